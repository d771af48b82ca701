"""The calls that a rank has open when its log ends, or when its communication first fails."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from colltrace.format.journal import Kind, Pending, Release, WaitFor
from colltrace.format.ops import Lane, is_lock_or_epoch
from colltrace.format.records import Frame
from colltrace.format.segment import Ints, Mask
from colltrace.trace.log import ABSENT, Call, LaneKey, RankLog

SECOND = 1_000_000_000
MAX_MESSAGES = 256  # open ones that are followed, for each peer
_POLL_SILENCE_NS = 3 * SECOND  # a spinning rank records a poll about once a second
_POLLS_OF_A_SPIN = 100  # in that time; a rank that polls less is working in between
_ASKED_WITHIN_NS = 2 * SECOND  # a recorder asks the device once its host has been idle this long
_OTHER_HALF = {Lane.SEND: Lane.RECV, Lane.RECV: Lane.SEND}
_REACHED: dict[int, bool] = {Pending.UNREACHED: False, Pending.REACHED: True}


@dataclass(frozen=True)
class Wait:
    """A rank's open call: one message, or a lane's calls from `call` to `last_seq`.

    A thread that is blocked in all_reduce number 7 waits for 7 to 7. DDP's buckets 7 to 9 show no
    completion until all are done, so they are one wait for 7 to 9. A device that was seen to be at
    number 7 waits for 7 to 7, however far its host has run ahead; in the replay of a graph, for
    all that the graph has in the lane.
    """

    call: Call
    key: LaneKey
    last_seq: int
    since_ns: int
    until_ns: int  # when it failed, or else when the log ends
    certain: bool  # its thread or stream is known to be unable to go on without it
    one_of: bool = False  # any of the rank's waits of this sort would release it
    frames: tuple[Frame, ...] = ()  # where it is awaited, if that is not where it was called
    # The rest is about calls on a device.
    presumed: bool = False  # nobody asked the device, so the call may well be complete
    reached: bool | None = None  # whether its stream has come to it
    holds_stream: bool = False  # what is enqueued after it may have to wait for it
    whole: "Wait | None" = None  # if this is only a replay's first call in the lane: all of them

    @property
    def age_ns(self) -> int:
        """How long the wait has lasted."""
        return max(0, self.until_ns - self.since_ns)

    @property
    def is_message(self) -> bool:
        """Whether the call is a send, a receive or a probe."""
        return self.key.lane in _OTHER_HALF

    @property
    def is_on_window(self) -> bool:
        """Whether the call waits for a lock or an epoch."""
        return self.key.lane is Lane.NONE

    @property
    def is_in_replay(self) -> bool:
        """Whether the device has begun a graph's replay that holds the calls, and not ended it."""
        return self.call.signature.replayed and bool(self.reached) and not self.presumed

    @property
    def peer_key(self) -> LaneKey:
        """The lane in which a peer makes its part of the call."""
        if not self.is_message:
            return self.key
        return LaneKey(self.key.group, _OTHER_HALF[self.key.lane], self.call.rank)

    @property
    def blocks_thread(self) -> bool:
        """Whether a thread is inside the call. Gradients are open all through a backward pass."""
        signature = self.call.signature
        return self.certain and not signature.queued and signature.purpose != "gradients"


def unfinished(log: RankLog) -> Mask:
    """Calls that are neither complete, refused nor abandoned."""
    pending: Mask = log.done_ns == ABSENT
    if log.has_events(Kind.RELEASE) and pending.any():
        releases = log.events_of(Kind.RELEASE)
        given_up = log.column(releases, releases.detail, releases.detail != Release.HANDED_OVER)
        pending &= given_up == ABSENT
    if log.has_events(Kind.FAILED):
        pending &= ~log.never_made
        pending[log.calls_before_failure :] = False
    return pending


def find_waits(log: RankLog, pending: Mask, active_ns: int) -> tuple[Wait, ...]:
    """What the rank's threads and devices wait for, oldest first."""
    if not pending.any():
        return ()
    queued = log.per_call([signature.queued for signature in log.signatures])
    on_host = pending & ~queued
    waits: list[Wait] = []
    if on_host.any():
        waits += _host_waits(log, on_host, active_ns)
        waits += _window_waits(log, on_host)
    for key, calls in _by_lane(log, pending & queued):
        waits.append(_device_wait(log, key, calls, active_ns))
    return tuple(sorted(waits, key=lambda wait: wait.call.index))


def open_messages(log: RankLog, pending: Mask) -> tuple[Call, ...]:
    """The host's sends and receives that are posted, and could still meet their other half."""
    posted = [s.op in ("send", "recv") and not s.queued for s in log.signatures]
    if not any(posted):
        return ()
    is_open = (pending & log.per_call(posted)) | freed_receives(log)
    return tuple(map(log.call, np.flatnonzero(is_open)[-MAX_MESSAGES:]))


def freed_receives(log: RankLog) -> Mask:
    """The receives whose request was freed while they were pending, so that no end is ever seen."""
    releases = log.events_of(Kind.RELEASE)
    freed: Mask = log.column(releases, releases.call, releases.detail == Release.FREED) != ABSENT
    return freed & log.per_call([signature.op == "recv" for signature in log.signatures])


def _by_lane(log: RankLog, chosen: Mask) -> Iterator[tuple[LaneKey, Ints]]:
    """The positions of the chosen calls in each lane. A probe waits like a receive."""
    for key, positions in log.lanes.items():
        own = positions[chosen.take(positions)]
        if len(own):
            yield key, own
    probes = [signature.op == "probe" for signature in log.signatures]
    if not any(probes):
        return
    for position in np.flatnonzero(chosen & log.per_call(probes))[-MAX_MESSAGES:]:
        call = log.call(position)
        if call.group:
            yield LaneKey(call.group.id, Lane.RECV, call.signature.peer), np.array([position])


def _host_waits(log: RankLog, pending: Mask, active_ns: int) -> Iterator[Wait]:
    """The waits of threads: one for a lane's collectives, and one for each message."""
    failed = pending & (log.failed_ns != ABSENT)
    one_of = pending & _awaited_among_others(log, active_ns)
    # A backward pass ends by waiting for its gradients.
    gradients = log.per_call([signature.purpose == "gradients" for signature in log.signatures])
    certain = failed | (pending & (gradients | _in_open_wait(log)))
    # The waits of a framework, or of a future that was given the handle, cannot be seen.
    releases = log.events_of(Kind.RELEASE)
    unseen = log.per_call([signature.mode == "managed" for signature in log.signatures])
    unseen |= log.column(releases, releases.call) != ABSENT
    blocked = certain | (one_of & (log.wait_ns != ABSENT))
    for key, calls in _by_lane(log, certain | one_of | (pending & unseen)):
        if certain[calls].any():
            calls = calls[certain[calls]]
        units = [calls]
        if key.lane >= Lane.SEND:  # messages with tags overtake each other
            units = list(calls[-MAX_MESSAGES:, np.newaxis])
        for unit in units:
            first = int(unit[np.argmax(failed[unit])])
            call = log.call(first)
            since_ns = int(log.wait_ns[first])
            if not certain[first]:
                since_ns = max(since_ns, active_ns)
            elif since_ns == ABSENT:
                since_ns = int(log.calls.issued_ns[unit[-1]])
            yield Wait(
                call=call,
                key=key,
                last_seq=int(log.seq[unit].max()),
                since_ns=since_ns,
                until_ns=_until_ns(log, call),
                certain=bool(blocked[first]),
                one_of=bool(one_of[first] & ~failed[first]),
                frames=_wait_site(log, call),
            )


def _window_waits(log: RankLog, pending: Mask) -> Iterator[Wait]:
    """The waits for locks and epochs: at most one for each thread, in its last call."""
    on_window = pending & log.per_call([is_lock_or_epoch(s.op) for s in log.signatures])
    for position in np.flatnonzero(on_window)[-MAX_MESSAGES:]:
        call = log.call(position)
        if call.group and position == last_position(log, call.signature.thread):
            yield Wait(
                call=call,
                key=LaneKey(call.group.id, Lane.NONE, call.signature.peer),
                last_seq=ABSENT,
                since_ns=call.issued_ns,
                until_ns=_until_ns(log, call),
                certain=call.signature.mode == "blocking",
            )


def last_position(log: RankLog, thread: str) -> int:
    """The position of a thread's last call, up to the first failure; ABSENT if it made none."""
    own = log.per_call([signature.thread == thread for signature in log.signatures])
    return int(np.flatnonzero(own[: log.calls_before_failure]).max(initial=ABSENT))


def _device_wait(log: RankLog, key: LaneKey, calls: Ints, active_ns: int) -> Wait:
    """A device's wait at the oldest of a lane's unfinished calls; if that is unsure, the newest."""
    queued = log.per_call([signature.queued for signature in log.signatures])
    queued[log.calls_before_failure :] = False
    asked_ns = _asked_ns(log, queued)
    seen = calls[(asked_ns[calls] != ABSENT) | (log.failed_ns[calls] != ABSENT)]
    if not len(seen) and _silence_is_evidence(log, key, calls, active_ns):
        seen = calls
    if not len(seen):
        seen = calls[_in_open_wait(log)[calls]]  # the host is still inside the call
    position = int(seen[0] if len(seen) else calls[-1])
    call = log.call(position)
    awaited = call.signature.mode != "handle" or log.wait_ns[position] != ABSENT
    holds_stream = bool(awaited and not _is_overtaken(log, position, queued))
    since_ns = active_ns
    if call.failure is not None:
        since_ns = call.issued_ns
    elif holds_stream and asked_ns[position] != ABSENT:  # other threads may be busy meanwhile
        since_ns = min(active_ns, int(asked_ns[position]))
    wait = Wait(
        call=call,
        key=key,
        last_seq=call.seq,
        since_ns=since_ns,
        until_ns=_until_ns(log, call),
        certain=holds_stream and _is_awaited_at_once(log, position),
        frames=_wait_site(log, call),
        presumed=not len(seen),
        reached=_has_reached(log, position),
        holds_stream=holds_stream,
    )
    if call.signature.replayed and not wait.presumed:
        return _for_whole_replay(log, wait, calls)
    return wait


def _for_whole_replay(log: RankLog, wait: Wait, calls: Ints) -> Wait:
    """A wait at a replay's last call in a lane, as one for all its calls there."""
    replayed = log.per_call([signature.replayed for signature in log.signatures])
    first, last = log.call(int(calls[replayed[calls]][0])), wait.call
    first = replace(first, failed_ns=last.failed_ns, failure=last.failure, error=last.error)
    return replace(wait, call=first, certain=wait.holds_stream)


def _is_overtaken(log: RankLog, position: int, queued: Mask) -> bool:
    """Whether a later call on the stream of a queued call is complete."""
    done = queued[position:] & (log.done_ns[position:] != ABSENT)
    if not done.any():
        return False
    stream = log.signature_at(position).stream
    beside = log.per_call([signature.stream == stream for signature in log.signatures])
    return bool((done & beside[position:]).any())


def _asked_ns(log: RankLog, queued: Mask) -> Ints:
    """When the device was first asked about each call, since the host last enqueued something.

    An earlier answer may be long out of date.
    """
    asked = log.events_of(Kind.PENDING)
    if not len(asked.call):
        return log.column(asked, asked.time_ns)
    return log.column(asked, asked.time_ns, asked.time_ns >= log.calls.issued_ns[queued].max())


def _is_awaited_at_once(log: RankLog, position: int) -> bool:
    """Whether a call was waited for before the next one, outside its batch, was made."""
    if log.wait_ns[position] == ABSENT:
        return False
    alone = log.per_call([not signature.batched for signature in log.signatures])
    later_ns = log.calls.issued_ns[position + 1 :][alone[position + 1 :]]
    return bool(ABSENT < log.wait_ns[position] <= later_ns.min(initial=log.last_ns))


def _silence_is_evidence(log: RankLog, key: LaneKey, calls: Ints, active_ns: int) -> bool:
    """Whether the log would hold a completion of these calls, had there been one."""
    if not log.process.shows.heartbeats:
        return True
    if log.signature_at(int(calls[0])).unwatched:
        return False
    if log.ended_ns - active_ns < _ASKED_WITHIN_NS:
        return False
    # NCCL's own counts mix a group's messages with its collectives, and cannot always be read.
    if any(other.group == key.group and other.lane >= Lane.SEND for other in log.lanes):
        return len(calls) == 1 and bool((log.done_ns[log.lanes[key]] != ABSENT).any())
    watched = log.per_call([s.queued and not s.unwatched for s in log.signatures])
    return bool((log.done_ns[watched] != ABSENT).any())


def _has_reached(log: RankLog, position: int) -> bool | None:
    """Whether a call's stream has come to it. None where the log does not say."""
    if log.has_events(Kind.DEVICE_START) and log.device_start_ns[position] != ABSENT:
        return True
    if not log.has_events(Kind.PENDING):
        return None
    asked = log.events_of(Kind.PENDING)
    answers = asked.detail[asked.call == log.calls.call[position]]
    return _REACHED.get(int(answers[-1])) if len(answers) else None


def _until_ns(log: RankLog, call: Call) -> int:
    """The time up to which a call is known to have been open."""
    if call.failure is not None:
        return call.failed_ns
    return log.broke_ns or log.ended_ns


def _in_open_wait(log: RankLog) -> Mask:
    """The calls that a thread began to wait for, unless it has made another call since."""
    waits = log.events_of(Kind.WAIT)
    waiting: Mask = (log.wait_ns != ABSENT) & (log.returned_ns == ABSENT)
    waiting &= log.column(waits, waits.detail) != WaitFor.ANY
    alone = log.per_call([not signature.batched for signature in log.signatures])
    alone[log.calls_before_failure :] = False
    for thread in {signature.thread for signature in log.signatures}:
        own = log.per_call([signature.thread == thread for signature in log.signatures])
        latest_ns = log.calls.issued_ns[own & alone].max(initial=0)
        waiting &= ~own | (log.wait_ns >= latest_ns)
    return waiting


def _awaited_among_others(log: RankLog, active_ns: int) -> Mask:
    """The calls of a wait for any, or of a polling loop, that the rank is in now."""
    waits, polls = log.events_of(Kind.WAIT), log.events_of(Kind.POLL)
    for_any = waits.detail == WaitFor.ANY
    awaited = np.zeros(len(log), bool)
    if waits.time_ns[for_any].max(initial=ABSENT) >= active_ns:
        awaited |= log.column(waits, waits.time_ns, for_any) != ABSENT
    recent = polls.time_ns >= max(active_ns, log.last_ns - _POLL_SILENCE_NS)
    if polls.value[recent].sum() >= _POLLS_OF_A_SPIN:
        awaited |= log.column(polls, polls.time_ns) != ABSENT
    return awaited


def _wait_site(log: RankLog, call: Call) -> tuple[Frame, ...]:
    """The stack of the last wait or poll for a call."""
    for kind in filter(log.has_events, (Kind.WAIT, Kind.POLL)):
        events = log.events_of(kind)
        stacks = events.ref[events.call == call.index]
        if len(stacks):
            return log.frames(int(stacks[-1]))
    return ()
