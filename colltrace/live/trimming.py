"""Choosing the slots of a process that the checks may still need."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from colltrace.format.journal import Done, Kind, Release
from colltrace.format.segment import Ints, Mask

Slots = NDArray[Any]

_CALLS_PER_LANE = 8  # that stay of a lane which is seldom used, to show its habit
_MAX_OPEN_CALLS = 1 << 10  # of those older than the window


def _any_of(*kinds: Kind) -> Mask:
    """A table that says for each value of a byte whether it is one of these kinds."""
    return np.isin(np.arange(256), kinds)


_OF_A_CALL = _any_of(
    *(Kind.CALL, Kind.WAIT, Kind.DONE, Kind.FAILED, Kind.POLL),
    *(Kind.RELEASE, Kind.REQUEST, Kind.DEVICE_START, Kind.PENDING),
)
# These go on coming while a process makes no call.
_REPEATING = _any_of(Kind.HEARTBEAT, Kind.PENDING, Kind.POLL, Kind.MEMORY, Kind.PAUSE)
_MARKS = _any_of(Kind.STEP, Kind.FORWARD, Kind.BACKWARD)


class CallKind(NamedTuple):
    """What trimming needs to know of a signature."""

    lane: int  # a number of the process's own
    oldest_open: int  # the seq of the first place in its lane that a partner has yet to reach
    queued: bool


def needed(slots: Slots, window: int, kind_of: Callable[[int], CallKind]) -> Mask:
    """Which slots stay: those since the newest `window` calls, and older calls that matter.

    An older call matters if it is open, if a partner has yet to make it, or if it is one of its
    lane's last. Its events and the step around it stay with it.
    """
    kinds = slots["kind"]
    at = np.flatnonzero(kinds == Kind.CALL)
    keep = np.ones(len(slots), bool)
    if len(at) > window:
        matters = _matter(slots, at, window, kind_of)
        keep[: at[-window]] = False
        concerns = _OF_A_CALL[kinds]
        keep[concerns] = np.isin(slots["call"][concerns], slots["call"][at[matters]])
        keep[_steps_around(kinds, at[:-window][matters[:-window]])] = True
    for repeating in (_REPEATING, _MARKS):
        keep[_surplus(repeating[kinds], at, window)] = False
    keep[kinds == Kind.TEXT] = False
    return keep


def _surplus(is_repeat: Mask, calls_at: Ints, window: int) -> Ints:
    """Where the repeats lie that have more than `window` others between them and the next call."""
    at = np.flatnonzero(is_repeat)
    if len(at) <= window:
        return at[:0]
    gap = np.searchsorted(calls_at, at)
    in_long_gap: Ints = at[:-window][gap[:-window] == gap[window:]]
    return in_long_gap


def _matter(slots: Slots, at: Ints, window: int, kind_of: Callable[[int], CallKind]) -> Mask:
    """Which of the calls at these positions stay."""
    refs, which = np.unique(slots["ref"][at], return_inverse=True)
    lanes, oldest_open, queued = np.array(list(map(kind_of, refs.tolist())))[which].T
    seq = slots["value"][at] - 1
    newest = np.full(lanes.max() + 1, -1)
    np.maximum.at(newest, lanes, seq)
    behind = np.minimum(newest[lanes] - _CALLS_PER_LANE, oldest_open - _CALLS_PER_LANE)
    matters: Mask = (seq >= 0) & (seq > np.maximum(behind, newest[lanes] - _MAX_OPEN_CALLS))
    matters[np.flatnonzero(_open(slots, at, lanes, queued != 0))[-_MAX_OPEN_CALLS:]] = True
    failures = slots["call"][slots["kind"] == Kind.FAILED]
    if len(failures):
        matters |= np.isin(slots["call"][at], failures[:_MAX_OPEN_CALLS])
    matters[-window:] = True
    return matters


def _open(slots: Slots, at: Ints, lanes: Ints, queued: Mask) -> Mask:
    """Which calls have not ended. On a device, a completion ends the lane's earlier calls too."""
    kinds, details = slots["kind"], slots["detail"]
    ends = (kinds == Kind.DONE) & (details != Done.ENQUEUED)
    ends |= (kinds == Kind.RELEASE) & (details != Release.HANDED_OVER)
    has_ended = np.isin(slots["call"][at], slots["call"][ends])
    if queued.any():
        last_ended = np.full(lanes.max() + 1, -1)
        np.maximum.at(last_ended, lanes[has_ended & queued], at[has_ended & queued])
        has_ended |= queued & (at < last_ended[lanes])
    return ~has_ended


def _steps_around(kinds: NDArray[np.uint8], positions: Ints) -> Ints:
    """Where the STEP slots lie that number the calls at these positions, and the newest one."""
    steps = np.flatnonzero(kinds == Kind.STEP)
    if not len(steps):
        return steps
    following = np.searchsorted(steps, positions)
    around = np.concatenate((following - 1, following, [len(steps)]))
    return steps.take(around.clip(0, len(steps) - 1))
