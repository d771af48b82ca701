"""Array helpers, mostly reductions over groups of elements. Groups are numbered from 0."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from colltrace.format.segment import Ints, Mask

Floats = NDArray[np.floating[Any]]

_GOLDEN_RATIO_64 = -0x61C8864680B583EB  # the usual multiplier of Fibonacci hashing


def numbered(keys: NDArray[Any]) -> tuple[Ints, int]:
    """A group's number for each key, and how many groups there are."""
    distinct, groups = np.unique(keys, return_inverse=True)
    return groups, len(distinct)


def group_sum(groups: Ints, values: NDArray[Any], count: int) -> Floats:
    """The sum of each group's values."""
    return np.bincount(groups, values, count).astype(float, copy=False)


def group_max(groups: Ints, values: NDArray[Any], count: int) -> Floats:
    """The largest value of each group; minus infinity for an empty one."""
    result = np.full(count, -np.inf)
    np.maximum.at(result, groups, values.astype(float, copy=False))
    return result


def group_min(groups: Ints, values: NDArray[Any], count: int) -> Floats:
    """The smallest value of each group; infinity for an empty one."""
    return -group_max(groups, -values, count)


def group_any(groups: Ints, values: Mask, count: int) -> Mask:
    """Whether each group holds a true value."""
    return np.bincount(groups[values], minlength=count) > 0


def group_mean(groups: Ints, values: NDArray[Any], count: int) -> Floats:
    """The mean of each group; zero for an empty one."""
    return ratio(np.bincount(groups, values, count), np.bincount(groups, minlength=count))


def group_median(groups: Ints, values: Floats, count: int, *, between: bool = False) -> Floats:
    """The median of each group; NaN for an empty one.

    Of two middle values it is the lower, or else halfway `between` them.
    """
    sizes = np.bincount(groups, minlength=count)
    ordered = np.append(values[np.lexsort((values, groups))], np.nan)
    firsts = sizes.cumsum() - sizes
    lower = ordered[np.where(sizes, firsts + (sizes - 1) // 2, -1)]
    if not between:
        return lower
    upper = ordered[np.where(sizes, firsts + sizes // 2, -1)]
    halfway: Floats = (lower + upper) / 2
    return halfway


def group_sizes(groups: Ints) -> Ints:
    """For each element, how many elements its group has."""
    return np.bincount(groups)[groups]


def column_median(matrix: Floats) -> Floats:
    """The lower median of each column, so that half of its numbers may be too large."""
    middles = np.maximum((~np.isnan(matrix)).sum(axis=0) - 1, 0) // 2
    medians: Floats = np.sort(matrix, axis=0)[middles, np.arange(matrix.shape[1])]
    return medians


def column_any(matrix: Mask) -> Mask:
    """Whether each column holds a true value."""
    return np.asarray(matrix.any(axis=0))


def ratio(above: NDArray[Any], below: NDArray[Any]) -> Floats:
    """The quotients, with zero where there is nothing to divide by."""
    result: Floats = np.divide(above, below, out=np.zeros(above.shape), where=below > 0)
    return result


def joined_ranges(starts: Ints, stops: Ints) -> Ints:
    """The numbers of all these ranges, one range after the other."""
    sizes = stops - starts
    indices: Ints = np.repeat(stops - sizes.cumsum(), sizes) + np.arange(sizes.sum())
    return indices


def row_hashes(*columns: Ints) -> Ints:
    """One 64-bit hash for each row of these columns."""
    result = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        result = (result ^ (result >> 29)) + column
        result *= _GOLDEN_RATIO_64
    return result


class GroupIndex:
    """An index that finds the elements of a few groups without looking at the rest."""

    def __init__(self, groups: Ints, count: int) -> None:
        self._order = np.argsort(groups, kind="stable")
        self._bounds = np.append(0, np.bincount(groups, minlength=count).cumsum())

    def of(self, groups: Ints) -> Ints:
        """The positions of these groups' elements."""
        return self._order[joined_ranges(self._bounds[groups], self._bounds[groups + 1])]

    def of_one(self, group: int) -> Ints:
        """The positions of one group's elements."""
        return self._order[self._bounds[group] : self._bounds[group + 1]]
