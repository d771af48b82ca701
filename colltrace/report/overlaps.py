"""Laying out calls that are in flight at the same time."""

import heapq
from collections.abc import Iterable


def levels(starts: Iterable[float], ends: Iterable[float]) -> list[int]:
    """For each span, in the order of their starts, the lowest level on which it overlaps none."""
    busy: list[tuple[float, int]] = []
    free: list[int] = []
    result = []
    for start, end in zip(starts, ends, strict=True):
        while busy and busy[0][0] <= start:
            heapq.heappush(free, heapq.heappop(busy)[1])
        level = heapq.heappop(free) if free else len(busy)
        heapq.heappush(busy, (end, level))
        result.append(level)
    return result
