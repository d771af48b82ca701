"""Where a divergence began. Calls that look alike can hide a skip for many steps."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from colltrace.analyzers.divergence.lane_calls import LaneCalls
from colltrace.analyzers.model.edits import skip_length
from colltrace.format.journal import Kind
from colltrace.format.segment import Ints, Mask

# What a rank may do between two calls of a lane. CALL stands for those of its other lanes.
WORK = (Kind.FORWARD, Kind.BACKWARD, Kind.STEP, Kind.CALL)
# Ranks whose sites differ more often run code of their own, in which no skip would show.
_MAX_STARTS_TRIED = 64


class Shift(NamedTuple):
    """From the index `start` on, the deviant rank lacks some calls; if negative, it has more."""

    start: int
    lacking: int


@dataclass(frozen=True)
class UnequalWork:
    """Before the call at `index`, two ranks did a different amount of one kind of work."""

    index: int
    kind: Kind
    usual: int
    deviant: int
    times: int  # before how many calls that happened
    habit: int  # the amount on which they most often agreed


def hidden_shift(usual: LaneCalls, deviant: LaneCalls, index: int) -> Shift | None:
    """A skipped or added call before `index` that only the call sites show."""
    one, other = usual.site_tokens, deviant.site_tokens
    count = min(len(one), len(other), index)
    for start in np.flatnonzero(one[:count] != other[:count])[:_MAX_STARTS_TRIED].tolist():
        for sign, full, lacking in ((1, one, other), (-1, other, one)):
            skipped, agreed = skip_length(full, lacking, start)
            if skipped and start + skipped + agreed >= min(index + 1, len(full)):
                return Shift(start, sign * skipped)
    return None


def first_unequal_work(usual: LaneCalls, deviant: LaneCalls, index: int) -> UnequalWork | None:
    """The first call up to `index` that two ranks reached by different amounts of work."""
    count = min(len(usual), len(deviant), index + 1)
    same_line = usual.site_tokens[:count] == deviant.site_tokens[:count]
    comparable = same_line[1:] & same_line[:-1]  # other branches rightly do other work
    found = []
    for kind in WORK:
        one = np.diff(usual.work_before(kind)[:count])
        other = np.diff(deviant.work_before(kind)[:count])
        found.append(_unequal_work(kind, one, other, comparable))
    return min(filter(None, found), key=lambda work: work.index, default=None)


def _unequal_work(kind: Kind, usual: Ints, deviant: Ints, comparable: Mask) -> UnequalWork | None:
    """The first difference in two ranks' amounts of work between calls, unless they even out."""
    differing = np.flatnonzero((usual != deviant) & comparable)
    if usual[differing].sum() == deviant[differing].sum():
        return None
    mostly_differ = len(differing) * 2 > np.count_nonzero(usual | deviant)
    if kind is Kind.CALL and mostly_differ:
        return None  # the ranks have different roles, as a pipeline's stages do
    first = int(differing[0])
    habit = _commonest(usual[usual == deviant])
    return UnequalWork(
        first + 1, kind, int(usual[first]), int(deviant[first]), len(differing), habit
    )


def _commonest(amounts: Ints) -> int:
    """The most frequent value; 0 of none."""
    if not len(amounts):
        return 0
    values, times = np.unique(amounts, return_counts=True)
    return int(values[times.argmax()])
