"""The smallest edits that turn one rank's sequence of tokens into another's."""

from collections import Counter

import numpy as np

from colltrace.format.segment import Ints

# A longer edit is reported as ranks that make different calls, with the same place and culprits.
_MAX_SWAP = 512
_MAX_SKIP = 512
_LOOK_AHEAD = 4096  # calls; sequences that agree for so long are taken to agree for good


def swap_length(one: Ints, other: Ints, index: int) -> int:
    """The length of the shortest stretch from `index` that holds the same calls on both; else 0.

    For A B C against B A C it is 2.
    """
    surplus: Counter[int] = Counter()
    end = index + _MAX_SWAP
    stretch = zip(one[index:end].tolist(), other[index:end].tolist(), strict=False)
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
    if len(differing):
        return int(differing[0]), False
    return count, True


def agreement_but_for_order(one: Ints, other: Ints) -> int:
    """The length of the longest start of two sequences that holds the same calls in any order."""
    count = min(len(one), len(other), _LOOK_AHEAD)
    level = np.flatnonzero(np.cumsum(one[:count] - other[:count]) == 0)
    return int(level.max(initial=-1)) + 1


def skip_length(full: Ints, lacking: Ints, index: int) -> tuple[int, int]:
    """How many calls `lacking` leaves out at `index`, and for how many they agree again after.

    For A B C D against A C D, at index 1, that is 1 and 2. Both are 0 if no skip fits.
    """
    best = (0, 0)
    if index >= len(lacking):
        return best
    ahead = full[index + 1 : index + 1 + _MAX_SKIP]
    for skipped in (np.flatnonzero(ahead == lacking[index]) + 1).tolist():
        agreed, to_the_end = agreement_after(full[index + skipped :], lacking[index:])
        if to_the_end:
            return skipped, agreed
        if agreed > max(best[1], 1):
            best = skipped, agreed
    return best


def run_around(tokens: Ints, index: int) -> range:
    """The stretch of equal calls that holds `index`."""
    others = np.flatnonzero(tokens != tokens[index])
    before, after = others[others < index], others[others > index]
    return range(int(before.max(initial=-1)) + 1, int(after.min(initial=len(tokens))))
