"""Calls in a form that can be filtered, sorted and paged in a fraction of a second."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.model.timing.clocks import corrected_clocks
from colltrace.analyzers.wording.calls import payload
from colltrace.format.records import Signature
from colltrace.format.segment import Ints, Mask
from colltrace.trace.log import ABSENT, RankLog

Filter = Mapping[str, Any]  # one column's part of AG Grid's filter model

MAX_CALLS = 2_500_000
_OUTCOMES = np.array(["done", "failed", "enqueued", "unfinished"], object)
_DESCRIBED = ("group", "op", "payload", "owner", "site", "nbytes", "peer")
_NUMBER_TESTS: dict[str, Callable[[Any, Any], Any]] = {
    "equals": operator.eq,
    "notEqual": operator.ne,
    "lessThan": operator.lt,
    "lessThanOrEqual": operator.le,
    "greaterThan": operator.gt,
    "greaterThanOrEqual": operator.ge,
}
_TEXT_TESTS: dict[str, Callable[[str, str], bool]] = {
    "contains": operator.contains,
    "notContains": lambda text, part: part not in text,
    "equals": operator.eq,
    "notEqual": operator.ne,
    "startsWith": str.startswith,
}
NUMBER_FILTERS, TEXT_FILTERS = [*_NUMBER_TESTS, "inRange"], list(_TEXT_TESTS)


class CallIndex:
    """Holds as many of the ranks as fit. What repeats is kept once, with a code for each call."""

    def __init__(self, evidence: Evidence, ranks: Sequence[int]) -> None:
        clocks = evidence.derive(corrected_clocks)
        self.ranks: list[int] = []
        distinct: dict[tuple[Any, ...], int] = {}
        parts, count = [], 0
        for rank in ranks:
            if count >= MAX_CALLS:
                break
            log = evidence.trace.log(rank)
            codes = [distinct.setdefault(_described(log, s), len(distinct)) for s in log.signatures]
            parts.append(
                _columns(log, codes) | {"issued": clocks.shared(rank, log.calls.issued_ns) / 1e9}
            )
            self.ranks.append(rank)
            count += len(log)
        self._numbers = {
            name: np.concatenate([p.pop(name) for p in parts]) for name in list(parts[0])
        }
        code = self._numbers.pop("code")
        self._coded = {"outcome": (_OUTCOMES, self._numbers.pop("outcome"))}
        for position, name in enumerate(_DESCRIBED):
            kind = float if name in ("nbytes", "peer") else object
            self._coded[name] = np.array([row[position] for row in distinct], kind), code
        self._last: tuple[object, Ints] = (None, np.empty(0, np.int64))

    def __len__(self) -> int:
        return len(self._numbers["call"])

    def page(
        self, filters: Mapping[str, Filter], sort: Sequence[Filter], start: int, stop: int
    ) -> tuple[list[dict[str, Any]], int]:
        """These rows of those that pass, and how many pass."""
        asked, order = self._last
        if asked != (filters, sort):
            order = self._sorted(self._passing(filters), sort)
            self._last = (filters, sort), order
        chosen = order[start:stop]
        columns = {name: values[chosen] for name, values in self._numbers.items()}
        columns |= {name: values[codes[chosen]] for name, (values, codes) in self._coded.items()}
        rows = zip(*(values.tolist() for values in columns.values()), strict=True)
        cells = (zip(columns, row, strict=True) for row in rows)
        return [{name: value for name, value in row if value == value} for row in cells], len(order)

    def _passing(self, filters: Mapping[str, Filter]) -> Ints:
        passes = np.ones(len(self), bool)
        for name, wanted in filters.items():
            if name in self._numbers:
                passes &= _test(self._numbers[name], wanted)
            elif name in self._coded:
                values, codes = self._coded[name]
                passes &= _test(values, wanted)[codes]
        return np.flatnonzero(passes)

    def _sorted(self, rows: Ints, sort: Sequence[Filter]) -> Ints:
        for by in reversed(sort):
            if by["colId"] in self._coded:
                values, codes = self._coded[by["colId"]]
                places = np.unique(values, return_inverse=True)[1].astype(np.float32)
                keys = np.where(values == values, places, np.nan)[codes[rows]]
            else:
                keys = self._numbers[by["colId"]][rows]
            # Negating keeps equal rows in order, and blanks last.
            rows = rows[np.argsort(-keys if by["sort"] == "desc" else keys, kind="stable")]
        return rows


def _described(log: RankLog, signature: Signature) -> tuple[Any, ...]:
    group = log.groups.get(signature.group)
    return (
        (group.name or group.id) if group else "",
        signature.op,
        payload(signature),
        signature.owner or "",
        site(log.frames(signature.stack)),
        signature.nbytes,
        signature.root if signature.peer is None else signature.peer,
    )


def _columns(log: RankLog, codes: list[int]) -> dict[str, NDArray[Any]]:
    is_done = log.done_ns != ABSENT
    endings = [is_done, log.failed_ns != ABSENT, log.returned_ns != ABSENT]
    return {
        "code": np.array(codes, np.int32)[log.calls.signature],
        "outcome": np.select(endings, [0, 1, 2], 3).astype(np.int8),
        "rank": np.full(len(log), log.rank, np.int32),
        "call": log.calls.call,
        "step": log.calls.step,
        "seq": np.where(log.seq == ABSENT, np.nan, log.seq),
        "took": np.where(is_done, (log.done_ns - log.calls.issued_ns) / 1e6, np.nan),
    }


def _test(values: NDArray[Any], wanted: Filter) -> Mask:
    """A condition that is incomplete or unknown passes everything."""
    how, given = wanted.get("type", ""), wanted.get("filter")
    if values.dtype == object and how in _TEXT_TESTS and isinstance(given, str):
        return np.array([_TEXT_TESTS[how](text.lower(), given.lower()) for text in values], bool)
    if values.dtype != object and isinstance(given, int | float):
        if how in _NUMBER_TESTS:
            return np.asarray(_NUMBER_TESTS[how](values, float(given)))
        if how == "inRange" and isinstance(wanted.get("filterTo"), int | float):
            return np.asarray((values >= float(given)) & (values <= float(wanted["filterTo"])))
    return np.ones(len(values), bool)
