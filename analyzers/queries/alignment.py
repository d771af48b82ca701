"""A stretch of one group's sequence, with ranks that did the same folded into one row."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from colltrace.analyzers.model.edits import skip_length, swap_length
from colltrace.analyzers.model.history import call_tokens
from colltrace.analyzers.model.signatures import differences
from colltrace.format.ops import Lane
from colltrace.format.segment import Ints
from colltrace.trace.log import ABSENT, Call, LaneKey, RankLog
from colltrace.trace.trace import Trace

Mark = Literal["", "differs", "swapped", "skipped", "extra"]


@dataclass(frozen=True)
class Cell:
    call: Call  # as the row's first rank made it
    pending: bool
    # Against the first row. "skipped" marks the call that the row made in place of missing ones.
    mark: Mark = ""


@dataclass
class Row:
    ranks: list[int]
    cells: list[Cell | None]  # None: the rank made no call at this position, or it is not kept
    tokens: Ints = field(repr=False)
    sited: Ints = field(repr=False)


@dataclass(frozen=True)
class Alignment:
    first_seq: int
    rows: list[Row]  # the largest first


@dataclass(frozen=True)
class _Window:
    key: LaneKey
    first: int
    count: int

    def map(self, log: RankLog) -> dict[bytes, list[int]]:
        if self.key.group not in log.groups_by_id:
            return {}
        positions = self.positions(log)
        pending = np.append(log.done_ns == ABSENT, False)[positions]
        return {_tokens(log, positions, True).tobytes() + pending.tobytes(): [log.rank]}

    def merge(
        self, left: dict[bytes, list[int]], right: dict[bytes, list[int]]
    ) -> dict[bytes, list[int]]:
        for variant, ranks in right.items():
            left.setdefault(variant, []).extend(ranks)
        return left

    def positions(self, log: RankLog) -> Ints:
        own = log.lanes.get(self.key, np.empty(0, np.int64))
        offsets = log.seq[own] - self.first
        inside = (offsets >= 0) & (offsets < self.count)
        positions = np.full(self.count, ABSENT)
        positions[offsets[inside]] = own[inside]
        return positions


def align(
    trace: Trace,
    group: str,
    lane: Lane,
    first_seq: int,
    count: int,
    ranks: Iterable[int] | None = None,
) -> Alignment:
    """Give the group's members as `ranks`, to spare reading the others."""
    window = _Window(LaneKey(group, lane), first_seq, count)
    variants = sorted(trace.fold(window, ranks).values(), key=lambda own: (-len(own), own[0]))
    rows = [_row(trace.log(own[0]), window, own) for own in variants]
    for row in rows[1:]:
        _mark(rows[0], row)
    return Alignment(first_seq, rows)


def _tokens(log: RankLog, positions: Ints, with_sites: bool) -> Ints:
    return np.append(call_tokens(log, with_sites=with_sites), 0)[positions]


def _row(log: RankLog, window: _Window, ranks: list[int]) -> Row:
    positions = window.positions(log)
    calls = [None if position == ABSENT else log.call(position) for position in positions.tolist()]
    cells = [Cell(call, call.done_ns == ABSENT) if call else None for call in calls]
    return Row(ranks, cells, _tokens(log, positions, False), _tokens(log, positions, True))


def _mark(usual: Row, row: Row) -> None:
    one, other = (np.trim_zeros(side.sited, "b") for side in (usual, row))
    swapped_until, shifted = 0, False
    for at, (theirs, own) in enumerate(zip(usual.cells, row.cells, strict=True)):
        if theirs is None or own is None or one[at] == other[at]:
            continue
        differs = bool(differences(theirs.call.signature, own.call.signature))
        swapped_until = max(swapped_until, 0 if shifted else at + swap_length(one, other, at))
        mark: Mark = "swapped" if at < swapped_until else "differs" if differs else ""
        if mark == "differs" and not shifted:
            mark = _shift(np.trim_zeros(usual.tokens, "b"), np.trim_zeros(row.tokens, "b"), at)
            shifted = mark != "differs"
        row.cells[at] = Cell(own.call, own.pending, mark)


def _shift(one: Ints, other: Ints, at: int) -> Mark:
    if skip_length(one, other, at)[0]:
        return "skipped"
    return "extra" if skip_length(other, one, at)[0] else "differs"
