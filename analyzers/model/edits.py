"""The smallest edits that turn one rank's sequence into another's."""

from collections import Counter

import numpy as np

from colltrace.format.segment import Ints

_MAX_SWAP = 512
_MAX_SKIP = 512
_LOOK_AHEAD = 4096


def swap_length(one: Ints, other: Ints, at: int) -> int:
    """The length of the shortest stretch from `at` that holds the same calls on both; else 0."""
    surplus: Counter[int] = Counter()
    stretch = zip(
        one[at : at + _MAX_SWAP].tolist(), other[at : at + _MAX_SWAP].tolist(), strict=False
    )
    for length, pair in enumerate(stretch, 1):
        for token, change in zip(pair, (1, -1), strict=True):
            surplus[token] += change
            if not surplus[token]:
                del surplus[token]
        if not surplus:
            return length if length > 1 else 0
    return 0


def agreement_after(one: Ints, other: Ints) -> tuple[int, bool]:
    """For how many calls two sequences agree from their start, and whether that is all of one."""
    count = min(len(one), len(other), _LOOK_AHEAD)
    differing = np.flatnonzero(one[:count] != other[:count])
    return (int(differing[0]), False) if len(differing) else (count, True)


def agreement_but_for_order(one: Ints, other: Ints) -> int:
    """The longest start of two sequences that holds the same calls, as a recurring swap leaves."""
    count = min(len(one), len(other), _LOOK_AHEAD)
    return int(np.flatnonzero(np.cumsum(one[:count] - other[:count]) == 0).max(initial=-1)) + 1


def skip_length(full: Ints, lacking: Ints, at: int) -> tuple[int, int]:
    """How many calls `lacking` leaves out at `at`, and for how many they agree again after."""
    best = (0, 0)
    if at < len(lacking):
        for skipped in (
            np.flatnonzero(full[at + 1 : at + 1 + _MAX_SKIP] == lacking[at]) + 1
        ).tolist():
            agreed, to_the_end = agreement_after(full[at + skipped :], lacking[at:])
            if to_the_end:
                return skipped, agreed
            if agreed > max(best[1], 1):
                best = skipped, agreed
    return best


def run_around(tokens: Ints, at: int) -> range:
    """The stretch of equal calls that holds `at`."""
    others = np.flatnonzero(tokens != tokens[at])
    before, after = others[others < at], others[others > at]
    return range(int(before.max(initial=-1)) + 1, int(after.min(initial=len(tokens))))
