"""Lists of ranks, stored as ranges so that a group of 100,000 takes a few bytes."""

from collections.abc import Iterable
from functools import lru_cache

MAX_RANKS = 1 << 20

Ranges = tuple[tuple[int, ...], ...]  # (start, stop, step), as for `range`


def to_ranges(ranks: Iterable[int]) -> Ranges:
    """Compress ranks, keeping their order.

    >>> to_ranges([0, 2, 4, 7])
    ((0, 5, 2), (7, 8, 1))
    """
    if isinstance(ranks, range) and len(ranks) > 1:
        return (_bounds(ranks[0], ranks[-1], ranks.step),)
    runs: list[tuple[int, int, int]] = []  # first, last, step
    for rank in ranks:
        if not runs:
            runs.append((rank, rank, 1))
            continue
        first, last, step = runs[-1]
        if first == last != rank:
            runs[-1] = first, rank, rank - first
        elif rank == last + step:
            runs[-1] = first, rank, step
        else:
            runs.append((rank, rank, 1))
    return tuple(_bounds(*run) for run in runs)


def _bounds(first: int, last: int, step: int) -> tuple[int, int, int]:
    """The arguments of the `range` that goes from one rank to another."""
    if step > 0:
        return first, last + 1, step
    return first, last - 1, step


@lru_cache(maxsize=4096)
def from_ranges(ranges: Ranges) -> tuple[int, ...]:
    """Expand ranges into ranks."""
    ranks: list[int] = []
    for bounds in ranges:
        ranks += range(*bounds)
    return tuple(ranks)


def check_ranges(ranges: Ranges) -> None:
    """Raise ValueError unless the ranges are safe to expand."""
    total = 0
    for start, stop, step in ranges:
        if not (0 <= start < MAX_RANKS and -1 <= stop <= MAX_RANKS and 0 < abs(step) < MAX_RANKS):
            raise ValueError(f"ranks must lie between 0 and {MAX_RANKS - 1}")
        total += len(range(start, stop, step))
    if total > MAX_RANKS:
        raise ValueError(f"a group has more than {MAX_RANKS} members")
