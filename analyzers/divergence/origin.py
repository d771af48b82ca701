"""Where a divergence began. Calls that look alike can hide a skip for many steps."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from colltrace.analyzers.divergence.lane_calls import LaneCalls
from colltrace.analyzers.divergence.stacks import are_alternatives
from colltrace.analyzers.model.edits import skip_length
from colltrace.format.journal import Kind
from colltrace.format.segment import Ints, Mask

# What a rank may do between two calls of a lane. CALL stands for those of its other lanes.
PASSES = (Kind.FORWARD, Kind.BACKWARD, Kind.STEP)
_WORK = (*PASSES, Kind.CALL)
# Ranks whose sites differ more often run code of their own, in which no skip would show.
_MAX_STARTS_TRIED = 64


class Shift(NamedTuple):
    """From the index `start` on, the deviant rank lacks some calls; if negative, it has more."""

    start: int
    lacking: int
    rejoins: bool = True  # otherwise the rank with more calls never gets back to the other's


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
    """The first skipped or added call before `index` that only the calls' stacks show."""
    alternative = _alternatives(usual, deviant)
    stacks = _as_one_call(usual.stacks, deviant.stacks, alternative)
    sites = _as_one_call(usual.site_tokens, deviant.site_tokens, alternative)
    shifts = [_single_skip(*sites, index), _single_skip(*stacks, index)]
    shifts.append(added_calls(usual, deviant, index))
    return min(filter(None, shifts), key=lambda shift: shift.start, default=None)


def added_calls(usual: LaneCalls, deviant: LaneCalls, index: int) -> Shift | None:
    """A shift before `index` that is due to calls from stacks which only one rank uses."""
    one, other = _as_one_call(usual.stacks, deviant.stacks, _alternatives(usual, deviant))
    shift = _calls_of_its_own(one[: index + 1], other[: index + 1])
    if shift is None or shift.start >= index:
        return None
    return shift


def _alternatives(usual: LaneCalls, deviant: LaneCalls) -> Ints:
    """The indices at which two ranks make agreeing calls in different arms of one branch."""
    count = min(len(usual), len(deviant))
    one, other = usual.stacks[:count], deviant.stacks[:count]
    differing = np.flatnonzero((one != other) & (usual.tokens[:count] == deviant.tokens[:count]))
    pairs = one[differing] << 32 | other[differing]
    _, firsts, which = np.unique(pairs, return_index=True, return_inverse=True)
    answers = []
    for index in differing[firsts].tolist():
        answers.append(are_alternatives(usual.call(index).frames, deviant.call(index).frames))
    found: Ints = differing[np.array(answers, bool)[which]]
    return found


def _as_one_call(one: Ints, other: Ints, indices: Ints) -> tuple[Ints, Ints]:
    """Two ranks' tokens, made equal at some indices."""
    other = other.copy()
    other[indices] = one[indices]
    return one, other


def _single_skip(one: Ints, other: Ints, index: int) -> Shift | None:
    """One stretch that a rank leaves out, after which the tokens agree right up to `index`."""
    count = min(len(one), len(other), index)
    for start in np.flatnonzero(one[:count] != other[:count])[:_MAX_STARTS_TRIED].tolist():
        for sign, full, lacking in ((1, one, other), (-1, other, one)):
            skipped, agreed = skip_length(full, lacking, start)
            if skipped and start + skipped + agreed >= min(index + 1, len(full)):
                return Shift(start, sign * skipped)
    return None


def _calls_of_its_own(one: Ints, other: Ints) -> Shift | None:
    """Where calls from stacks that only one rank uses put the two out of step for good.

    one    A L A L A        L is its own, and from the first on each A comes later
    other  A A A A A
    """
    mine, theirs = np.flatnonzero(np.isin(one, other)), np.flatnonzero(np.isin(other, one))
    count = min(len(mine), len(theirs))
    if not np.array_equal(one[mine[:count]], other[theirs[:count]]):
        return None
    if len(mine) != len(theirs):  # a rank that is behind makes its next shared call after its end
        mine, theirs = np.append(mine, len(one)), np.append(theirs, len(other))
    leads = mine[: count + 1] - theirs[: count + 1]
    first = int(np.flatnonzero(leads == 0).max(initial=-1)) + 1
    if first == len(leads):
        return None
    return Shift(int(min(mine[first], theirs[first])), int(leads[first]), rejoins=first < count)


def first_unequal_work(usual: LaneCalls, deviant: LaneCalls, index: int) -> UnequalWork | None:
    """The first call up to `index` that two ranks reached by different amounts of work."""
    count = min(len(usual), len(deviant), index + 1)
    same_line = usual.site_tokens[:count] == deviant.site_tokens[:count]
    comparable = same_line[1:] & same_line[:-1]  # other branches rightly do other work
    found = []
    for kind in _WORK:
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
