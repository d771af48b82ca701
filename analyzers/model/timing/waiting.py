"""Matching calls across ranks, and splitting each into waiting for others and transfer."""

from typing import NamedTuple

import numpy as np

from colltrace.analyzers.model.timing.arrays import Floats, group_max, mixed, numbered
from colltrace.analyzers.model.timing.excerpt import Excerpt, Needs
from colltrace.format.segment import Ints, Mask
from colltrace.trace.log import ABSENT

EVERYONE, NO_ONE = -1, -2
_CLOCK_ERROR_NS = 20_000


class Waits(NamedTuple):
    """A row for each call, in shared time. One whose end is unknown ends as it starts."""

    start: Floats
    wait: Floats
    done: Floats
    ended: Mask
    awaited: Ints  # the call whose start it needed, EVERYONE of its operation, or NO_ONE
    ready: Floats  # when waiting for others ended and transfer began


def match(calls: Excerpt) -> tuple[Ints, int]:
    """The number of each call's operation, and how many there are."""
    alone = (calls.ordinal == ABSENT) | (calls.members < 2)
    return numbered(mixed(calls.channel, np.where(alone, ~np.arange(len(alone)), calls.ordinal)))


def split(calls: Excerpt, op: Ints, start: Floats, wait: Floats, done: Floats) -> Waits:
    """The times are the calls' own, moved to the shared clock."""
    ended = calls.done != ABSENT
    done = np.where(ended, np.maximum(done, start), start)
    wait = wait.clip(start, done)
    ready = group_max(op, start, len(op))[op]
    awaited = np.where(ended, EVERYONE, NO_ONE)
    too_late = ready > done + (done - wait) / 10 + _CLOCK_ERROR_NS
    left_early = np.flatnonzero(ended & too_late & (calls.needs >= Needs.SOME))
    if len(left_early):
        awaited[left_early] = _last_to_come(op, start, left_early, done[left_early])
        ready[left_early] = start[awaited[left_early]]
    awaited[(calls.needs == Needs.NOBODY) & (ready <= wait)] = NO_ONE
    return Waits(start, wait, done, ended, awaited, ready.clip(start, done))


def _last_to_come(op: Ints, start: Floats, calls: Ints, deadlines: Floats) -> Ints:
    """Complex numbers sort by their real part first, so one search serves all operations."""
    members = np.flatnonzero(np.isin(op, op[calls]))
    keys = op[members] + 1j * start[members]
    order = np.argsort(keys)
    return members[order[keys[order].searchsorted(op[calls] + 1j * deadlines, "right") - 1]]
