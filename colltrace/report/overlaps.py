"""Laying out calls that are in flight at the same time."""

import heapq
from collections.abc import Iterable


def levels(starts: Iterable[float], ends: Iterable[float]) -> list[int]:
    """For each span, in the order of their starts, the lowest level on which it overlaps none."""
    busy: list[tuple[float, int]] = []  # a heap of each open span's end and level
    free: list[int] = []  # a heap of levels
    result = []
    for start, end in zip(starts, ends, strict=True):
        while busy and busy[0][0] <= start:
            _, ended_level = heapq.heappop(busy)
            heapq.heappush(free, ended_level)
        level = len(busy)
        if free:
            level = heapq.heappop(free)
        heapq.heappush(busy, (end, level))
        result.append(level)
    return result
