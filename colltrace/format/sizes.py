"""The sizes of calls that share a signature, as arrays. layouts.py says what the numbers mean."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from colltrace.format.layouts import places_of
from colltrace.format.records import Signature, SizeLayout

_Ints = NDArray[np.int64]
Numbers = NDArray[np.integer[Any]]  # of the narrowest type that holds them


class CallSizes(NamedTuple):
    """The numbers of all of a segment's calls, end to end."""

    counts: Numbers  # for each call, how many it has
    numbers: Numbers

    def of_first(self, count: int) -> "CallSizes":
        """The numbers of the first calls."""
        counts = self.counts[:count]
        return CallSizes(counts, self.numbers[: counts.sum(dtype=np.int64)])


class SizeTable(NamedTuple):
    """The sizes of the calls of one shared signature, with a row for each.

    Two all_reduces of float32[3,4] and float32[5,4], as a rank's calls at positions 7 and 9:

        positions [7, 9]    numbers [[48, 3, 4], [80, 5, 4]]
        columns() {"nbytes": [48, 80], "shapes": ([[3, 4], [5, 4]],)}
    """

    layout: SizeLayout
    positions: _Ints  # rising
    numbers: Numbers

    def columns(self) -> dict[str, Any]:
        """The size fields that these calls have, each as in a Signature but with a row a call."""
        return places_of(self.layout).pick(lambda place: self.numbers[:, place])

    def row_at(self, position: int) -> list[int] | None:
        """The numbers of the call at a position; None if they were lost."""
        row = self.positions.searchsorted(position)
        if position not in self.positions[row : row + 1]:
            return None
        numbers: list[int] = self.numbers[row].tolist()
        return numbers


def narrowed(numbers: _Ints) -> Numbers:
    """The numbers in the narrowest type that holds them, and that mixes with int64."""
    if numbers.min(initial=0) < 0 or numbers.max(initial=0) >> 32:
        return numbers
    return numbers.astype(np.min_scalar_type(numbers.max(initial=0)))


def size_tables(
    sizes: CallSizes | None, refs: _Ints, signatures: Mapping[int, Signature]
) -> dict[int, SizeTable]:
    """A table for each shared signature of a segment, by ref. `refs` has each call's."""
    if sizes is None:
        return {}
    counts = sizes.counts.astype(np.int64)
    starts = counts.cumsum() - counts
    sized = np.flatnonzero(counts)
    by_ref = sized[np.argsort(refs[sized], kind="stable")]
    distinct, firsts = np.unique(refs[by_ref], return_index=True)
    tables = {}
    for ref, rows in zip(distinct.tolist(), np.split(by_ref, firsts)[1:], strict=True):
        layout = signatures[ref].layout if ref in signatures else None
        if layout is None:
            continue
        width = places_of(layout).width
        whole = rows[counts[rows] == width]
        if len(whole):
            numbers = sizes.numbers[starts[whole, np.newaxis] + np.arange(width)]
            tables[ref] = SizeTable(layout, whole, numbers)
    return tables


def variant_numbers(signatures: _Ints, count: int, tables: Sequence[SizeTable]) -> _Ints:
    """For each call, its row in a list of `count` signatures followed by the rows of `tables`."""
    if not tables:
        return signatures
    sized = np.concatenate([table.positions for table in tables])
    variants = signatures.copy()
    variants[sized] = count + np.arange(len(sized))
    return variants


def readable_column(table: SizeTable, name: str, otherwise: object) -> list[Any]:
    """One size field of each call, as the calls table shows it: a number, or else JSON."""
    column = table.columns().get(name)
    if column is None:
        return [otherwise] * len(table.positions)
    if isinstance(column, tuple):
        pattern = "[" + ",".join(map(_list_pattern, column)) + "]"
        column = np.hstack(column)
    elif column.ndim > 1:
        pattern = _list_pattern(column)
    else:
        return list(column.tolist())
    return [pattern % tuple(row) for row in column.tolist()]


def _list_pattern(matrix: Numbers) -> str:
    """The format that gives a row of a matrix as JSON, such as "[%d,%d]"."""
    return "[" + ",".join(["%d"] * matrix.shape[1]) + "]"
