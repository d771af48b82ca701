"""Choosing the slots of a process that the checks may still need."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from colltrace.format.journal import Done, Kind, Release
from colltrace.format.segment import Ints, Mask
from colltrace.live.definitions import Traits
from colltrace.live.events import IS_MARK, IS_OF_A_CALL, IS_REPEATING, IS_SIGN_OF_FAULT
from colltrace.live.lanes import Lanes

Slots = NDArray[Any]

_CALLS_PER_LANE = 8  # that stay of a lane which is seldom used, to show its habit
MAX_OPEN_CALLS = 1 << 10  # of those older than the window
_MAX_SIGNS = 512  # the first and the newest so many of each kind and detail that may show a fault
_CALL, _SIZES, _STEP = int(Kind.CALL), int(Kind.SIZES), int(Kind.STEP)
_CANCELLED = Kind.RELEASE << 8 | Release.CANCELLED
_ENDS = np.zeros(1 << 16, bool)  # by a slot's kind and detail, as the two bytes of one number
_ENDS[[Kind.DONE << 8 | how for how in Done if how != Done.ENQUEUED]] = True
_ENDS[[Kind.RELEASE << 8 | how for how in Release if how != Release.HANDED_OVER]] = True


def needed(slots: Slots, window: int, traits: Traits, lanes: Lanes) -> Mask:
    """Which slots stay: those since the newest `window` calls, and older calls that matter.

    An older call matters if it is open or shows a fault, if a partner has yet to make it, or if it
    is one of its lane's last. Its events and the step around it stay with it. `traits` has a row
    for each call.
    """
    kinds = slots["kind"].astype(np.intp)
    at = (kinds == _CALL).nonzero()[0]
    keep = np.ones(len(slots), bool)
    if len(at) > window:
        owners = _owners(slots, kinds, at)
        has_ended = _have_ended(slots, kinds, owners, len(at))
        matters = _matter(slots["value"][at] - 1, traits, lanes, has_ended)
        signs = _signs_of_fault(slots, kinds)
        matters[owners[signs]] = True
        matters[-window - 1 : -1] = True
        matters[-1] = False
        keep = matters[owners]
        start = at[-window]
        keep[start:] |= ~IS_OF_A_CALL[kinds[start:]]
        keep[signs] = True
        keep[_steps_around(kinds, at[matters[:-1]])] = True
    for repeating in (IS_REPEATING, IS_MARK):
        keep[_surplus(repeating[kinds], at, window)] = False
    return keep


def _signs_of_fault(slots: Slots, kinds: Ints) -> Ints:
    """Where the first and the newest slots lie that may show a fault, or shift a lane's numbers."""
    sorts = kinds << 8 | slots["detail"]
    at: Ints = (IS_SIGN_OF_FAULT[kinds] | (sorts == _CANCELLED)).nonzero()[0]
    if len(at) <= 2 * _MAX_SIGNS:
        return at
    alike = [at[sorts[at] == sort] for sort in np.unique(sorts[at])]
    return np.concatenate([ends for own in alike for ends in (own[:_MAX_SIGNS], own[-_MAX_SIGNS:])])


def _owners(slots: Slots, kinds: Ints, at: Ints) -> Ints:
    """For each slot, which of the calls at these positions it concerns; their number for none."""
    indices = np.where(kinds == _SIZES, slots["ref"], slots["call"].astype(np.uint32))
    order = indices[at].argsort(kind="stable")  # threads may write calls out of order
    rising = indices[at[order]]
    found = rising.searchsorted(indices)
    is_known = (rising.take(found, mode="clip") == indices) & IS_OF_A_CALL[kinds]
    return np.where(is_known, order.take(found, mode="clip"), len(at))


def _have_ended(slots: Slots, kinds: Ints, owners: Ints, count: int) -> Mask:
    """Which of so many calls have a completion, or were given up."""
    has_ended = np.zeros(count + 1, bool)
    has_ended[owners[_ENDS[kinds << 8 | slots["detail"]]]] = True
    return has_ended[:-1]


def _matter(seq: Ints, traits: Traits, lanes: Lanes, has_ended: Mask) -> Mask:
    """Which calls are open, or among the last of their lanes. One spare row follows them."""
    shared = traits["lane"]
    own = np.sort(shared).searchsorted(shared)  # small numbers for this process's lanes
    newest = _highest_in_lane(own, seq)
    compared = np.minimum(newest, lanes.oldest_open[shared])
    behind = np.maximum(compared - _CALLS_PER_LANE, newest - MAX_OPEN_CALLS)
    matters = np.zeros(len(seq) + 1, bool)
    matters[:-1] = seq > np.maximum(behind, -1)
    queued = traits["queued"]
    if queued.any():  # on a device, a completion ends the lane's earlier calls too
        order = np.arange(len(seq))
        last_ended = _highest_in_lane(own, order * (has_ended & queued))
        has_ended = has_ended | (queued & (order < last_ended))
    matters[(~has_ended).nonzero()[0][-MAX_OPEN_CALLS:]] = True
    return matters


def _highest_in_lane(lanes: Ints, values: Ints) -> Ints:
    """For each call, the highest value of any call in its lane."""
    highest = np.full(len(lanes), -1)
    np.maximum.at(highest, lanes, values)
    found: Ints = highest[lanes]
    return found


def _surplus(is_repeat: Mask, calls_at: Ints, window: int) -> Ints:
    """Where the repeats lie that have more than `window` others between them and the next call."""
    at = is_repeat.nonzero()[0]
    if len(at) <= window:
        return at[:0]
    gap = np.searchsorted(calls_at, at)
    in_long_gap: Ints = at[:-window][gap[:-window] == gap[window:]]
    return in_long_gap


def _steps_around(kinds: Ints, positions: Ints) -> Ints:
    """Where the STEP slots lie that number the calls at these positions, and the newest one."""
    steps: Ints = (kinds == _STEP).nonzero()[0]
    if not len(steps):
        return steps
    following = steps.searchsorted(positions)
    around = np.concatenate((following - 1, following, [len(steps)]))
    found: Ints = steps.take(around, mode="clip")
    return found
