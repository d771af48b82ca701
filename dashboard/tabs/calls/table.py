"""The server's side of the grid of calls: filtering, sorting and paging as AG Grid asks."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from colltrace.analyzers.queries.calls import OUTCOMES, CallDescription, FlatCalls
from colltrace.dashboard.tabs.calls.filters import matching_numbers, matching_texts
from colltrace.errors import ColltraceError
from colltrace.report.text import plain

_SortKey = Mapping[str, str]  # of AG Grid's sort model: {"colId": "rank", "sort": "desc"}

DECIMALS = {"issued": 4, "took": 3}  # filters see a number as it is printed
_RANK_COLUMNS = ("rank", "peer")


class GridPage(NamedTuple):
    """Some of the rows that pass the filters."""

    rows: list[dict[str, Any]]
    passing: int  # how many pass in all
    problems: dict[str, str]  # by column, why its filter was left out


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
        # A request, with its rows and problems: paging repeats it.
        self._last: tuple[object, Any, dict[str, str]] = None, None, {}

    def page(
        self, filters: Mapping[str, str], sort: Sequence[_SortKey], start: int, stop: int
    ) -> GridPage:
        """These rows of those that pass, in order. `filters` holds what was typed, by column."""
        request, rows, problems = self._last
        if request != (filters, sort):
            passing, problems = self._passing(filters)
            rows = self._sorted(passing, sort)
            self._last = (filters, sort), rows, problems
        shown = {}
        for name, column in self._columns.items():
            shown[name] = _as_printed(name, column.take(rows[start:stop]))
        return GridPage(pa.table(shown).to_pylist(), len(rows), problems)

    def _passing(self, filters: Mapping[str, str]) -> tuple[Any, dict[str, str]]:
        """The numbers of the rows that meet every filter, and the problems of those left out."""
        passes, problems = pa.repeat(True, len(self._columns["call"])), {}
        for name in filters.keys() & self._columns.keys():
            try:
                passes = pc.and_(passes, _meets(name, self._columns[name], filters[name]))
            except ColltraceError as error:
                problems[name] = str(error)
        return pc.indices_nonzero(passes), problems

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


def _as_printed(name: str, column: Any) -> Any:
    """A column with as many decimals as the grid prints."""
    if name not in DECIMALS:
        return column
    return pc.round(column, DECIMALS[name])


def _sortable(column: Any) -> Any:
    """Numbers that sort as a column does. For a dictionary, the rank of each row's value."""
    if not pa.types.is_dictionary(column.type):
        return column
    ranks = pc.rank(column.dictionary, tiebreaker="dense")
    return pc.if_else(column.dictionary.is_valid(), ranks, None).take(column.indices)


def _meets(name: str, column: Any, typed: str) -> Any:
    """Which rows of a column meet what was typed under its heading."""
    if pa.types.is_dictionary(column.type):
        return _meets(name, column.dictionary, typed).take(column.indices)
    if pa.types.is_string(column.type):
        return matching_texts(column, typed)
    numbers = _as_printed(name, column.cast(pa.float64(), safe=False))
    return matching_numbers(numbers, typed, are_ranks=name in _RANK_COLUMNS)
