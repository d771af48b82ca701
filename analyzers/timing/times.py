"""When one rank reached its calls and was blocked in them, on its own clock."""

from typing import NamedTuple

import numpy as np

from colltrace.format.journal import Done, Kind
from colltrace.format.segment import Ints, Mask
from colltrace.trace.log import ABSENT, RankLog


class Times(NamedTuple):
    """A call blocks from `wait` to `done`. Both are ABSENT where its end is unknown."""

    start: Ints
    wait: Ints
    done: Ints
    untimed: Mask | None = None  # the calls of which only the enqueueing is known

    def before(self, positions: Ints) -> Ints:
        """When the rank turned from the previous call to the work that precedes each of these."""
        previous = np.maximum(positions - 1, 0)
        following = np.minimum(positions, len(self.start) - 1)
        left = np.maximum(self.done[previous], self.start[previous])
        return np.where(positions == following, np.minimum(left, self.start[following]), left)

    def blocked_until(self, moments: Ints) -> Ints:
        """The time blocked so far at each moment. Waits that overlap count once."""
        begins, ends = self.wait, self.done
        if (begins[1:] < begins[:-1]).any():
            order = np.argsort(begins, kind="stable")
            begins, ends = begins[order], ends[order]
        ends = np.maximum.accumulate(ends)
        lengths = ends - begins
        np.minimum(lengths[1:], ends[1:] - ends[:-1], out=lengths[1:])
        current = np.minimum(ends.searchsorted(moments), len(ends) - 1)
        to_come = np.minimum(np.maximum(ends[current] - moments, 0), lengths[current])
        blocked: Ints = lengths.cumsum()[current] - to_come
        return blocked


def times_of(log: RankLog) -> Times:
    start, done, untimed = log.issues.issued_ns, log.done_ns, None
    blocking = all(signature.mode == "blocking" for signature in log.signatures)
    wait = start if blocking else _waits(log)
    if len({signature.thread for signature in log.signatures}) > 1:
        wait = np.where(_on_busiest_thread(log), wait, done)
    if any(signature.queued for signature in log.signatures):
        queued = log.per_call([signature.queued for signature in log.signatures])
        timed = queued & (log.device_start_ns != ABSENT)
        untimed = queued & ~timed
        start, wait = (np.where(timed, log.device_start_ns, host) for host in (start, wait))
        done = np.where(queued & (untimed | (log.done_how != Done.DEVICE)), ABSENT, done)
    return Times(start, np.minimum(wait, done), done, untimed)


def _waits(log: RankLog) -> Ints:
    """Polling is waiting. A framework waits unseen, from the last call that the rank issued."""
    wait, done, issued = log.wait_ns, log.done_ns, log.issues.issued_ns
    polls = log.events_of(Kind.POLL)
    if len(polls.call):
        wait = np.where(wait == ABSENT, log.column(polls, polls.time_ns), wait)
    unseen = np.flatnonzero(wait == ABSENT)
    if len(unseen):
        ends, wait = done[unseen], wait.copy()
        last_issue = issued[np.maximum(issued.searchsorted(ends) - 1, unseen)]
        wait[unseen] = np.where(log.done_how[unseen] == Done.UPPER_BOUND, last_issue, ends)
    return wait


def _on_busiest_thread(log: RankLog) -> Mask:
    """The rank goes on working while a helper thread is blocked."""
    threads = [signature.thread for signature in log.signatures]
    calls = dict.fromkeys(threads, 0)
    for thread, count in zip(threads, np.bincount(log.issues.signature).tolist(), strict=False):
        calls[thread] += count
    busiest = max(calls, key=calls.__getitem__)
    return log.per_call([thread == busiest for thread in threads])
