"""Reductions over groups of array elements. Groups are numbered from 0."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from colltrace.format.segment import Ints, Mask

Floats = NDArray[np.floating[Any]]


def numbered(keys: NDArray[Any]) -> tuple[Ints, int]:
    """A group's number for each key, and how many groups there are."""
    distinct, groups = np.unique(keys, return_inverse=True)
    return groups, len(distinct)


def group_max(groups: Ints, values: NDArray[Any], count: int) -> Floats:
    """Minus infinity for an empty group."""
    result = np.full(count, -np.inf)
    np.maximum.at(result, groups, values.astype(float, copy=False))
    return result


def group_mean(groups: Ints, values: Floats, count: int) -> Floats:
    """Zero for an empty group."""
    return ratio(np.bincount(groups, values, count), np.bincount(groups, minlength=count))


def group_median(groups: Ints, values: Floats, count: int, *, between: bool = False) -> Floats:
    """The lower of the two middle values, or halfway `between` them. NaN for an empty group."""
    sizes = np.bincount(groups, minlength=count)
    ordered = np.append(values[np.lexsort((values, groups))], np.nan)
    firsts = sizes.cumsum() - sizes
    lower, upper = (ordered[np.where(sizes, firsts + n // 2, -1)] for n in (sizes - 1, sizes))
    return (lower + upper) / 2 if between else lower


def column_median(matrix: Floats) -> Floats:
    """The lower median, so that up to half of the numbers may be too large."""
    return column_quantile(matrix, 1 / 2)


def column_quantile(matrix: Floats, share: float) -> Floats:
    """In each column, the least number that this share of its numbers do not exceed."""
    rows = np.ceil((~np.isnan(matrix)).sum(axis=0) * share - 1e-6).astype(np.int64) - 1
    ordered: Floats = np.sort(matrix, axis=0)[np.maximum(rows, 0), np.arange(matrix.shape[1])]
    return ordered


def any_row(matrix: Mask) -> Mask:
    """For each column."""
    return np.asarray(matrix.any(axis=0))


def ratio(above: NDArray[Any], below: NDArray[Any]) -> Floats:
    """Zero where there is nothing to divide by."""
    result: Floats = np.divide(above, below, out=np.zeros(above.shape), where=below > 0)
    return result


def spread(starts: Ints, stops: Ints) -> Ints:
    """All these ranges, one after the other."""
    sizes = stops - starts
    indices: Ints = np.repeat(stops - sizes.cumsum(), sizes) + np.arange(sizes.sum())
    return indices


def mixed(*columns: Ints) -> Ints:
    """One 64-bit hash for each row."""
    result = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        result = (result ^ (result >> 29)) + column
        result *= -0x61C8864680B583EB
    return result


class Members:
    """Finds the elements of a few groups without looking at the rest."""

    def __init__(self, groups: Ints, count: int) -> None:
        self._order = np.argsort(groups, kind="stable")
        self._bounds = np.append(0, np.bincount(groups, minlength=count).cumsum())

    def of(self, groups: Ints) -> Ints:
        return self._order[spread(self._bounds[groups], self._bounds[groups + 1])]
