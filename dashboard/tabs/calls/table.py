"""The server's side of the grid of calls: filtering, sorting and paging as AG Grid asks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from colltrace.analyzers.queries.calls import OUTCOMES, CallDescription, FlatCalls
from colltrace.report.text import plain

_Condition = Mapping[str, Any]  # of AG Grid's filter model: {"type": "lessThan", "filter": 3}
_SortKey = Mapping[str, str]  # of its sort model: {"colId": "rank", "sort": "desc"}

_NUMBER_TESTS = {
    "equals": pc.equal,
    "notEqual": pc.not_equal,
    "lessThan": pc.less,
    "lessThanOrEqual": pc.less_equal,
    "greaterThan": pc.greater,
    "greaterThanOrEqual": pc.greater_equal,
}
_TEXT_TESTS = {
    "contains": pc.match_substring,
    "notContains": lambda texts, part: pc.invert(pc.match_substring(texts, part)),
    "equals": pc.equal,
    "notEqual": pc.not_equal,
    "startsWith": pc.starts_with,
}
NUMBER_FILTERS, TEXT_FILTERS = [*_NUMBER_TESTS, "inRange"], list(_TEXT_TESTS)


class GridRows:
    """Calls as an Arrow table. Columns that repeat are dictionaries, tested once for each value."""

    def __init__(self, calls: FlatCalls) -> None:
        self.ranks = calls.ranks
        self._columns = {}
        for name, values in calls.numbers.items():
            self._columns[name] = pa.array(values, from_pandas=True)  # which makes NaN a null
        self._columns["outcome"] = pa.DictionaryArray.from_arrays(calls.outcome, list(OUTCOMES))
        for name in CallDescription._fields:
            values = _described_values(calls.descriptions, name)
            self._columns[name] = pa.DictionaryArray.from_arrays(calls.description, values)
        self._last: tuple[object, Any] = None, None  # a request and its rows: paging repeats it

    def page(
        self, filters: Mapping[str, _Condition], sort: Sequence[_SortKey], start: int, stop: int
    ) -> tuple[list[dict[str, Any]], int]:
        """These rows of those that pass the filters, in order; and how many pass."""
        request, rows = self._last
        if request != (filters, sort):
            rows = self._sorted(self._passing(filters), sort)
            self._last = (filters, sort), rows
        return pa.table(self._columns).take(rows[start:stop]).to_pylist(), len(rows)

    def _passing(self, filters: Mapping[str, _Condition]) -> Any:
        """The numbers of the rows that meet every condition."""
        passes = pa.repeat(True, len(self._columns["call"]))
        for name, condition in filters.items():
            if name in self._columns:
                passes = pc.and_(passes, _meets(self._columns[name], condition))
        return pc.indices_nonzero(passes)

    def _sorted(self, rows: Any, sort: Sequence[_SortKey]) -> Any:
        """These rows in order, with blanks last."""
        # A stable sort for each key, from the last, counts where one for all would compare.
        for key in reversed(sort):
            values = _sortable(self._columns[key["colId"]]).take(rows)
            order = "descending" if key["sort"] == "desc" else "ascending"
            rows = rows.take(pc.array_sort_indices(values, order=order))
        return rows


def _described_values(descriptions: list[CallDescription], name: str) -> Any:
    """One field of every description. Text is as the grid shows it, so that filters match that."""
    values = [getattr(description, name) for description in descriptions]
    if CallDescription.__annotations__[name] is str:
        return pa.array(map(plain, values), pa.string())
    return pa.array(np.array(values, float), from_pandas=True)


def _sortable(column: Any) -> Any:
    """Numbers that sort as a column does. For a dictionary, the rank of each row's value."""
    if not pa.types.is_dictionary(column.type):
        return column
    ranks = pc.rank(column.dictionary, tiebreaker="dense")
    return pc.if_else(column.dictionary.is_valid(), ranks, None).take(column.indices)


def _meets(column: Any, condition: _Condition) -> Any:
    """Which rows of a column meet a condition. A blank is only ever "not equal"."""
    if pa.types.is_dictionary(column.type):
        return _meets(column.dictionary, condition).take(column.indices)
    if pa.types.is_string(column.type):
        met = _test_texts(column, condition)
    else:
        met = _test_numbers(column.cast(pa.float64(), safe=False), condition)
    if met is None:
        return pa.repeat(True, len(column))
    return met.fill_null(condition["type"] == "notEqual")


def _test_texts(texts: Any, condition: _Condition) -> Any:
    """Which texts meet a condition, in any case. None if it is incomplete or unknown."""
    how, given = condition.get("type"), condition.get("filter")
    if how not in _TEXT_TESTS or not isinstance(given, str):
        return None
    return _TEXT_TESTS[how](pc.utf8_lower(texts), plain(given).lower())


def _test_numbers(numbers: Any, condition: _Condition) -> Any:
    """Which numbers meet a condition. None if it is incomplete or unknown."""
    how, given, upper = condition.get("type"), condition.get("filter"), condition.get("filterTo")
    if not isinstance(given, int | float):
        return None
    if how in _NUMBER_TESTS:
        return _NUMBER_TESTS[how](numbers, float(given))
    if how != "inRange" or not isinstance(upper, int | float):
        return None
    return pc.and_(pc.greater_equal(numbers, float(given)), pc.less_equal(numbers, float(upper)))
