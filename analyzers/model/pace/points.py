"""One rank's way from call to call, and what its stack samples and collections say of it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from colltrace.analyzers.model.timing.times import Times
from colltrace.format.journal import Kind
from colltrace.format.records import Sample
from colltrace.format.segment import Ints, Mask
from colltrace.trace.log import ABSENT, RankLog

# The watchdog takes a sample about this often. In a stall it writes one only when the thread moves.
_SAMPLE_EVERY_NS = 1_000_000_000


class Points(NamedTuple):
    """The moments at which a rank makes a call or waits for one, in the order of time.

    Two asynchronous calls and a wait for each are four points. A blocking call is one.
    """

    position: Ints  # of the call
    is_wait: Mask
    time_ns: Ints
    holder: Ints  # the position of the call that blocks the rank after this point, if any does

    @property
    def latest(self) -> Ints:
        """For each point, the position of the last call that was made by then."""
        last_start = np.maximum.accumulate(np.where(self.is_wait, 0, np.arange(len(self.is_wait))))
        return self.position[last_start]


def points_of(log: RankLog, times: Times, wanted: slice) -> Points:
    """The points of the timed calls at some positions."""
    made = np.arange(len(log))[wanted]
    made = made[~times.untimed[made]]
    awaited = made[_has_own_wait(log, times)[made]]
    position = np.append(made, awaited)
    is_wait = np.arange(len(position)) >= len(made)
    time_ns = np.append(times.start[made], np.maximum(times.wait, times.start)[awaited])
    order = np.lexsort((position, is_wait, time_ns))
    position, is_wait, time_ns = position[order], is_wait[order], time_ns[order]
    # Of calls that are awaited together, the one that ends last holds the rank.
    until = np.where(times.wait[position] <= time_ns, times.done[position], ABSENT)
    is_latest = until == np.maximum.accumulate(until)
    holder = np.maximum.accumulate(np.where(is_latest, np.arange(len(until)), 0))
    return Points(position, is_wait, time_ns, position[holder])


def _has_own_wait(log: RankLog, times: Times) -> Mask:
    """The calls that are waited for apart from making them."""
    blocking = log.per_call([signature.mode == "blocking" for signature in log.signatures])
    managed = log.per_call([signature.mode == "managed" for signature in log.signatures])
    awaited = managed | (log.wait_ns != ABSENT) | (times.done > times.wait)
    own: Mask = ~blocking & awaited & (times.done != ABSENT)
    return own


def stack_samples(log: RankLog, times: Times, points: Points) -> Counter[tuple[int, int]]:
    """How often a thread was seen at work, by the point that it was heading for and its stack."""
    by_thread = defaultdict(list)
    for note in log.notes_of(Sample):
        by_thread[note.thread].append(note)
    hits = Counter[tuple[int, int]]()
    for thread in {signature.thread for signature in log.signatures} & by_thread.keys():
        for point, stack, count in _placed(by_thread[thread], times, points):
            if log.signatures[log.calls.signature[points.position[point]]].thread == thread:
                hits[point, stack] += count
    return hits


def _placed(notes: list[Sample], times: Times, points: Points) -> Iterator[tuple[int, int, int]]:
    """Of one thread's samples outside calls: the next point, the stack, and its weight."""
    taken = np.array([note.time_ns for note in notes], np.int64)
    following = points.time_ns.searchsorted(taken)
    at_work = times.blocked_until(taken + 1) == times.blocked_until(taken)
    for index in np.flatnonzero(at_work & (following > 0) & (following < len(points.time_ns))):
        holds_until = min([points.time_ns[following[index]], *taken[index + 1 : index + 2]])
        count = 1 + max(int(holds_until - taken[index]), 0) // _SAMPLE_EVERY_NS
        yield int(following[index]), notes[index].stack, count


def collections(log: RankLog, points: Points) -> Ints:
    """For each point, how long the rank collected garbage on its way there."""
    pauses, count = log.events_of(Kind.PAUSE), len(points.time_ns)
    following = points.time_ns.searchsorted(pauses.time_ns - pauses.value // 2)
    return np.bincount(following, pauses.value, count + 1)[:count].astype(np.int64)
