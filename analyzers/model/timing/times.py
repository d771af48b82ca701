"""When one rank reached its calls and was blocked in them, on its own clock."""

from typing import NamedTuple

import numpy as np

from colltrace.format.journal import Done, Kind
from colltrace.format.segment import Ints, Mask
from colltrace.trace.log import ABSENT, RankLog

_FEW_CALLS = 8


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
        if len(ends) > 1 and ends[-1] == ABSENT:  # as where the job hung
            begins, ends = begins[:-1], ends[:-1]
        lengths = ends - begins
        if (begins[1:] < ends[:-1]).any():
            order = np.argsort(begins, kind="stable")
            ends, lengths = np.maximum.accumulate(ends[order]), lengths[order]
            np.minimum(ends[1:] - begins[order[1:]], ends[1:] - ends[:-1], out=lengths[1:])
        current = np.minimum(ends.searchsorted(moments), len(ends) - 1)
        to_come = np.minimum(np.maximum(ends[current] - moments, 0), lengths[current])
        blocked: Ints = lengths.cumsum()[current] - to_come
        return blocked


def times_of(log: RankLog) -> Times:
    start, done = log.calls.issued_ns, log.done_ns
    blocking = all(signature.mode == "blocking" for signature in log.signatures)
    wait = start if blocking else _waits(log)
    if len({signature.thread for signature in log.signatures}) > 1:
        wait = np.where(_on_busiest_thread(log), wait, done)
    if log.is_dump or any(signature.queued for signature in log.signatures):
        return _on_device(log, wait)
    unseen = None if blocking else (done == ABSENT) & (log.wait_ns == ABSENT)
    if unseen is not None and unseen.sum() <= max(len(log) // 2, _FEW_CALLS):
        unseen = None  # otherwise the rank waits where no recorder sees it, as on futures
    return Times(start, np.minimum(wait, done), done, unseen)


def _waits(log: RankLog) -> Ints:
    """Polling is waiting."""
    wait, polls = log.wait_ns, log.events_of(Kind.POLL)
    if len(polls.call):
        wait = np.where(wait == ABSENT, log.column(polls, polls.time_ns), wait)
    unseen = wait == ABSENT
    if not unseen.any():
        return wait
    guess = _last_start(log.calls.issued_ns, log.done_ns)
    return np.where(unseen, np.where(log.done_how == Done.UPPER_BOUND, guess, log.done_ns), wait)


def _last_start(start: Ints, done: Ints) -> Ints:
    """A framework or a stream waits unseen, at the earliest from the last call that it started."""
    latest = np.maximum.accumulate(start)
    return np.maximum(latest[np.maximum(latest.searchsorted(done) - 1, 0)], start)


def _on_device(log: RankLog, host_wait: Ints) -> Times:
    """A queued call counts only with both its start on the device and an end of its own."""
    queued = log.per_call([signature.queued or log.is_dump for signature in log.signatures])
    started, dones = queued & (log.device_start_ns != ABSENT), log.events_of(Kind.DONE)
    ended = log.column(dones, dones.time_ns, dones.detail != Done.ENQUEUED) != ABSENT
    untimed = queued & ~(started & ended)
    start = np.where(started, log.device_start_ns, log.calls.issued_ns)
    done = np.where(untimed, ABSENT, log.done_ns)
    wait = np.where(log.done_how == Done.UPPER_BOUND, _last_start(start, done), start)
    return Times(start, np.minimum(np.where(queued, wait, host_wait), done), done, untimed)


def _on_busiest_thread(log: RankLog) -> Mask:
    """The rank goes on working while a helper thread is blocked."""
    threads = [signature.thread for signature in log.signatures]
    calls = dict.fromkeys(threads, 0)
    for thread, count in zip(threads, np.bincount(log.calls.signature).tolist(), strict=False):
        calls[thread] += count
    busiest = max(calls, key=calls.__getitem__)
    return log.per_call([thread == busiest for thread in threads])
