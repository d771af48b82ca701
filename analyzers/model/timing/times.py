"""When one rank reached its calls and was blocked in them, on its own clock."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from colltrace.format.journal import Done, Kind, Reached
from colltrace.format.segment import Events, Ints, Mask
from colltrace.trace.log import ABSENT, RankLog

_MAX_OPEN_AT_END = 8  # so many calls without a wait may just be those in flight when a job ended


class Times(NamedTuple):
    """Three moments of each of a rank's calls. The rank works whenever no call blocks it.

    An asynchronous all_reduce is issued at 100, the rank computes until it calls `wait()` at 130,
    and that returns at 180: `start` is 100, `wait` 130 and `done` 180, and the rank was blocked for
    50. For a blocking call, `wait` is `start`. For a call on a device, the moments are those at
    which its stream got there. `wait` and `done` are ABSENT where the call's end is unknown.
    """

    start: Ints
    wait: Ints
    done: Ints
    untimed: Mask  # the calls of which only the enqueueing is known

    def work_begins(self, positions: Ints) -> Ints:
        """When the rank turned from the previous call to the work before each of these calls."""
        previous = np.maximum(positions - 1, 0)
        following = np.minimum(positions, len(self.start) - 1)
        left = np.maximum(self.done[previous], self.start[previous])
        return np.where(positions == following, np.minimum(left, self.start[following]), left)

    def blocked_until(self, moments: Ints) -> Ints:
        """The time that the rank has been blocked by each moment. Waits that overlap count once."""
        begins, ends = self.wait, self.done
        if len(ends) > 1 and ends[-1] == ABSENT:  # as where the job hung
            begins, ends = begins[:-1], ends[:-1]
        lengths = ends - begins
        if (begins[1:] < ends[:-1]).any():
            order = np.argsort(begins, kind="stable")
            ends = np.maximum.accumulate(ends[order])
            lengths = lengths[order]
            np.minimum(ends[1:] - begins[order[1:]], ends[1:] - ends[:-1], out=lengths[1:])
        current = np.minimum(ends.searchsorted(moments), len(ends) - 1)
        to_come = np.minimum(np.maximum(ends[current] - moments, 0), lengths[current])
        blocked: Ints = lengths.cumsum()[current] - to_come
        return blocked

    def worked_until(self, moments: Ints) -> Ints:
        """A clock that stands still while the rank is blocked, read at each moment."""
        return moments - self.blocked_until(moments)


def times_of(log: RankLog) -> Times:
    """The times of all of a rank's calls."""
    start, done = log.calls.issued_ns, log.done_ns
    if not log.has_events(Kind.DEVICE_START) and queued_calls(log).all():
        unknown = np.full(len(log), ABSENT)
        return Times(start, unknown, unknown, untimed=np.ones(len(log), bool))
    wait, untimed = start, np.zeros(len(log), bool)
    if any(signature.mode != "blocking" for signature in log.signatures):
        wait, untimed = _host_waits(log), _awaited_unseen(log)
    if len({signature.thread for signature in log.signatures}) > 1:
        # The rank goes on working while a helper thread is blocked.
        wait = np.where(_on_busiest_thread(log), wait, done)
    if not log.process.shows.exact_times or any(signature.queued for signature in log.signatures):
        return _device_times(log, wait)
    return Times(start, np.minimum(wait, done), done, untimed)


def host_times(log: RankLog) -> Times:
    """The times of a rank's calls on its host, which is done with a queued one on enqueueing it."""
    dones = log.events_of(Kind.DONE)
    enqueued = log.column(dones, dones.time_ns, dones.detail == Done.ENQUEUED)
    returned = np.where(enqueued == ABSENT, log.returned_ns, enqueued)
    if not log.process.shows.waits:  # its ends are not the host's
        returned = np.full(len(log), ABSENT)
    wait = np.where(log.wait_ns == ABSENT, returned, np.minimum(log.wait_ns, returned))
    return Times(log.calls.issued_ns, wait, returned, np.zeros(len(log), bool))


def _host_waits(log: RankLog) -> Ints:
    """When the host began to wait for each call. Polling is waiting."""
    wait, polls = log.wait_ns, log.events_of(Kind.POLL)
    if len(polls.call):
        wait = np.where(wait == ABSENT, log.column(polls, polls.time_ns), wait)
    unseen = wait == ABSENT
    if not unseen.any():
        return wait
    earliest = _last_start_before(log.calls.issued_ns, log.done_ns)
    guess = np.where(log.done_how == Done.UPPER_BOUND, earliest, log.done_ns)
    return np.where(unseen, guess, wait)


def _awaited_unseen(log: RankLog) -> Mask:
    """The calls with no wait and no end, if the rank mostly waits unseen, as on futures."""
    unseen: Mask = (log.done_ns == ABSENT) & (log.wait_ns == ABSENT)
    if unseen.sum() <= max(len(log) // 2, _MAX_OPEN_AT_END):
        return np.zeros(len(log), bool)
    return unseen


def _last_start_before(start: Ints, done: Ints) -> Ints:
    """For each call, the last start of any before its end: the earliest an unseen wait began."""
    latest = np.maximum.accumulate(start)
    return np.maximum(latest[np.maximum(latest.searchsorted(done) - 1, 0)], start)


def queued_calls(log: RankLog) -> Mask:
    """Which calls only promise to run once they return: all, where times are not exact."""
    if not log.process.shows.exact_times:
        return np.ones(len(log), bool)
    return log.per_call([signature.queued for signature in log.signatures])


def reached_ns(log: RankLog, what: Reached) -> Ints:
    """When the caller's stream reached each call, or the wait for it; ABSENT unless timed."""
    events = log.events_of(Kind.DEVICE_START)
    return log.column(events, events.time_ns, events.detail == what)


def timed_waits_ns(log: RankLog, done: Ints) -> Ints:
    """When a stream with kernels reached its wait for each call; ABSENT unless that is known.

    A wait that the host enqueued after a side stream's call had ended says nothing: that stream may
    have had the kernels, and the host may have waited for it. FSDP's side streams have none.
    """
    events = log.events_of(Kind.DEVICE_START)
    enqueued = log.column(events, events.value, events.detail == Reached.WAIT)
    is_fsdps = log.per_call([bool(signature.owner) for signature in log.signatures])
    is_late = (enqueued > 0) & (enqueued > done)
    return np.where(is_late & ~is_fsdps, ABSENT, reached_ns(log, Reached.WAIT))


def slack_ns(log: RankLog, times: Times, positions: Ints) -> Ints:
    """How long each of these calls had been done when a stream came to wait for it.

    It is negative where the stream had to wait, and 0 where the wait was not timed.
    """
    if not log.has_events(Kind.DEVICE_START):
        return np.zeros(len(positions), np.int64)
    done, reached = times.done[positions], timed_waits_ns(log, times.done)[positions]
    return np.where((done == ABSENT) | (reached == ABSENT), 0, reached - done)


def _device_times(log: RankLog, host_wait: Ints) -> Times:
    """The times of a rank with queued calls. Those need a start on the device and their own end."""
    queued = queued_calls(log)
    if not log.has_events(Kind.DEVICE_START):
        done = np.where(queued, ABSENT, log.done_ns)
        return Times(log.calls.issued_ns, np.minimum(host_wait, done), done, queued)
    reached = reached_ns(log, Reached.CALL)
    started, ended = queued & (reached != ABSENT), _own_ends(log)
    untimed = queued & ~(started & (ended != ABSENT))
    start = np.where(started, reached, log.calls.issued_ns)
    done = np.select([untimed, queued], [ABSENT, ended], default=log.done_ns)
    wait = np.where(queued, _stream_waits(log, start, done), host_wait)
    return Times(start, np.minimum(wait, done), done, untimed)


def _own_ends(log: RankLog) -> Ints:
    """Each call's exact end, or else its tightest bound. That of a later call is too loose."""
    dones = log.events_of(Kind.DONE)
    real = np.flatnonzero(dones.detail != Done.ENQUEUED)
    order = real[np.lexsort((dones.time_ns[real], dones.detail[real] != Done.DEVICE))]
    best_first = Events(*(column[order] for column in dones))
    return log.column(best_first, best_first.time_ns)


def _stream_waits(log: RankLog, start: Ints, done: Ints) -> Ints:
    """When the caller's stream stopped for each queued call, by the best evidence for each."""
    timed_wait = timed_waits_ns(log, done)
    blocking = log.per_call([signature.mode == "blocking" for signature in log.signatures])
    bucket = log.per_call([signature.purpose == "gradients" for signature in log.signatures])
    managed = log.per_call([signature.mode == "managed" for signature in log.signatures])
    last_of_backward = _last_of_backward(log)
    never_awaited = ~managed & (log.wait_ns == ABSENT)
    conditions_and_waits = [
        (timed_wait != ABSENT, np.maximum(timed_wait, start)),
        (blocking, start),
        (bucket & (last_of_backward != ABSENT), np.maximum(start[last_of_backward], start)),
        (log.done_how != Done.UPPER_BOUND, start),
        (never_awaited, done),
    ]
    conditions, waits = zip(*conditions_and_waits, strict=True)
    wait: Ints = np.select(conditions, waits, default=_last_start_before(start, done))
    return wait


def _last_of_backward(log: RankLog) -> Ints:
    """For each call, the last call before the next end of a backward pass; ABSENT if none ends."""
    stops = log.calls.issued_ns.searchsorted(log.events_of(Kind.BACKWARD).time_ns, "right")
    stops = np.sort(stops)
    following = stops.searchsorted(np.arange(len(log)), "right")
    lasts: Ints = np.append(stops - 1, ABSENT)[following]
    return lasts


def _on_busiest_thread(log: RankLog) -> Mask:
    """Which calls were made on the thread that makes most of them."""
    counts = np.bincount(log.calls.signature, minlength=len(log.signatures))
    calls = Counter[str]()
    for signature, count in zip(log.signatures, counts.tolist(), strict=True):
        calls[signature.thread] += count
    [(busiest, _)] = calls.most_common(1)
    return log.per_call([signature.thread == busiest for signature in log.signatures])
