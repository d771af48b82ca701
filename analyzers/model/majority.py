"""Who is outvoted."""

from collections.abc import Collection, Sequence


def minority(sides: Sequence[Collection[int]]) -> tuple[int, ...]:
    """All ranks outside the largest side; none where several sides are largest."""
    most = max(map(len, sides))
    if sum(len(side) == most for side in sides) > 1:
        return ()
    return tuple(sorted(rank for side in sides if len(side) < most for rank in side))
