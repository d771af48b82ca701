"""Lists of ranks, stored as ranges so that a group of 100,000 takes a few bytes."""

from collections.abc import Iterable
from functools import lru_cache

MAX_RANKS = 1 << 20

Ranges = tuple[tuple[int, ...], ...]  # (start, stop, step), as for `range`


def to_ranges(ranks: Iterable[int]) -> Ranges:
    """Compress ranks, keeping their order."""
    if isinstance(ranks, range) and len(ranks) > 1:
        return ((ranks[0], ranks[-1] + (1 if ranks.step > 0 else -1), ranks.step),)
    runs: list[list[int]] = []  # first, last, step
    for rank in ranks:
        if runs and runs[-1][0] == runs[-1][1] != rank:
            runs[-1][1:] = rank, rank - runs[-1][0]
        elif runs and rank == runs[-1][1] + runs[-1][2]:
            runs[-1][1] = rank
        else:
            runs.append([rank, rank, 1])
    return tuple((first, last + (1 if step > 0 else -1), step) for first, last, step in runs)


@lru_cache(maxsize=4096)
def from_ranges(ranges: Ranges) -> tuple[int, ...]:
    return tuple(rank for bounds in ranges for rank in range(*bounds))


def check_ranges(ranges: Ranges) -> None:
    """Raise ValueError unless the ranges are safe to expand."""
    total = 0
    for start, stop, step in ranges:
        if not (0 <= start < MAX_RANKS and -1 <= stop <= MAX_RANKS and 0 < abs(step) < MAX_RANKS):
            raise ValueError(f"ranks must lie between 0 and {MAX_RANKS - 1}")
        total += len(range(start, stop, step))
    if total > MAX_RANKS:
        raise ValueError(f"a group has more than {MAX_RANKS} members")
