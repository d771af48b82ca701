"""Which calls a rank is held up in when its log ends, or when its communication first fails."""

from dataclasses import dataclass

import numpy as np

from colltrace.format import journal
from colltrace.format.journal import Failure, Kind, Release
from colltrace.format.ops import Lane
from colltrace.format.records import Frame
from colltrace.format.segment import Ints, Mask
from colltrace.trace.log import ABSENT, Call, LaneKey, RankLog

_POLL_SILENCE_NS = 3_000_000_000  # a spinning rank records a poll about once a second
_POLLS_OF_A_SPIN = 100  # in that time; a rank that polls less is working in between
_MAX_MESSAGES = 256


@dataclass(frozen=True)
class Wait:
    """A rank waiting for one message, or for a lane's calls from `call` to `last_seq`."""

    call: Call
    key: LaneKey
    last_seq: int
    age_ns: int
    certain: bool  # a thread is known to be blocked; otherwise the framework or a device may be
    one_of: bool = False  # any of the rank's waits of this sort would release it
    frames: tuple[Frame, ...] = ()  # where it waits, if that is not where it called

    @property
    def is_message(self) -> bool:
        return self.key.lane >= Lane.SEND


def unfinished(log: RankLog) -> Mask:
    """Calls that are neither complete, refused nor abandoned."""
    pending: Mask = log.done_ns == ABSENT
    if pending.any():
        releases = log.events_of(Kind.RELEASE)
        given_up = log.column(releases, releases.detail, releases.detail != Release.HANDED_OVER)
        pending &= (log.failure != Failure.REFUSED) & (given_up == ABSENT)
        pending[log.calls_before_failure :] = False
    return pending


def find_waits(log: RankLog, pending: Mask, active_ns: int) -> tuple[Wait, ...]:
    if not pending.any():
        return ()
    one_of = pending & _awaited_among_others(log, active_ns)
    failed = pending & (log.failed_ns != ABSENT)
    blocked = failed | (pending & _in_open_wait(log))
    implied = log.per_call([s.queued or s.mode == "managed" for s in log.signatures])
    # A released handle that is still pending has gone to a future, whose waits cannot be seen.
    releases = log.events_of(Kind.RELEASE)
    implied |= log.column(releases, releases.call) != ABSENT
    # Gradients are pending only inside a backward pass, which ends by waiting for them.
    gradients = log.per_call([s.purpose == "gradients" and not s.queued for s in log.signatures])
    certain = blocked | (pending & gradients)
    held_up = certain | one_of | (pending & implied)
    return tuple(
        _wait(log, key, calls, certain, one_of & ~failed, active_ns)
        for key, positions in _awaited_lanes(log, held_up)
        for calls in _units(log, key, positions, certain)
    )


def _awaited_lanes(log: RankLog, held_up: Mask) -> list[tuple[LaneKey, Ints]]:
    lanes = [(key, positions[held_up[positions]]) for key, positions in log.lanes.items()]
    probes = held_up & log.per_call([s.op == "probe" for s in log.signatures])
    for position in np.flatnonzero(probes)[-_MAX_MESSAGES:]:
        call = log.call(position)
        if call.group:
            key = LaneKey(call.group.id, Lane.RECV, call.signature.peer)
            lanes.append((key, np.array([position])))
    return [(key, positions) for key, positions in lanes if len(positions)]


def _units(log: RankLog, key: LaneKey, positions: Ints, certain: Mask) -> list[Ints]:
    """A lane's collectives make one wait. Messages with tags overtake each other, and cannot."""
    if certain[positions].any():
        positions = positions[certain[positions]]
    if key.lane < Lane.SEND or log.signatures[log.calls.signature[positions[0]]].queued:
        return [positions]
    return [positions[n : n + 1] for n in range(len(positions))[-_MAX_MESSAGES:]]


def _wait(
    log: RankLog, key: LaneKey, calls: Ints, certain: Mask, one_of: Mask, active_ns: int
) -> Wait:
    failed = calls[log.failed_ns[calls] != ABSENT]
    first = int(failed[0] if len(failed) else calls[0])
    call = log.call(first)
    since = int(log.wait_ns[first])
    if not certain[first]:
        since = max(since, call.issued_ns, active_ns) if call.failure is None else call.issued_ns
    elif since == ABSENT:
        since = int(log.calls.issued_ns[calls[-1]])
    until = log.broke_ns or log.ended_ns if call.failure is None else call.failed_ns
    return Wait(
        call=call,
        key=key,
        last_seq=int(log.seq[calls].max()),
        age_ns=max(0, until - since),
        certain=bool(certain[first] or (one_of[first] and log.wait_ns[first] != ABSENT)),
        one_of=bool(one_of[first]),
        frames=_wait_site(log, call),
    )


def _in_open_wait(log: RankLog) -> Mask:
    """A thread that has called again since is no longer in its wait, however it got out."""
    waits = log.events_of(Kind.WAIT)
    how = log.column(waits, waits.detail)
    waiting: Mask = (log.wait_ns != ABSENT) & (log.returned_ns == ABSENT)
    waiting &= how != journal.WaitFor.ANY
    for thread in {signature.thread for signature in log.signatures}:
        own = log.per_call([s.thread == thread for s in log.signatures])
        alone = own & log.per_call([not s.batched for s in log.signatures])
        latest = log.calls.issued_ns[: log.calls_before_failure][
            alone[: log.calls_before_failure]
        ].max(initial=0)
        waiting &= ~own | (log.wait_ns >= latest)
    return waiting


def _awaited_among_others(log: RankLog, active_ns: int) -> Mask:
    """The calls of a wait for any, or of a polling loop, that the rank is in now."""
    waits, polls = log.events_of(Kind.WAIT), log.events_of(Kind.POLL)
    for_any = waits.detail == journal.WaitFor.ANY
    awaited = np.zeros(len(log), bool)
    if waits.time_ns[for_any].max(initial=ABSENT) >= active_ns:
        awaited |= log.column(waits, waits.time_ns, for_any) != ABSENT
    recent = polls.time_ns >= max(active_ns, log.last_ns - _POLL_SILENCE_NS)
    if polls.value[recent].sum() >= _POLLS_OF_A_SPIN:
        awaited |= log.column(polls, polls.time_ns) != ABSENT
    return awaited


def _wait_site(log: RankLog, call: Call) -> tuple[Frame, ...]:
    for kind in (Kind.WAIT, Kind.POLL):
        events = log.events_of(kind)
        stacks = events.ref[events.call == call.index]
        if len(stacks):
            return log.frames(int(stacks[-1]))
    return ()


def open_messages(log: RankLog, pending: Mask) -> tuple[Call, ...]:
    """Sends and receives that are posted and could still meet their other half."""
    if not pending.any():
        return ()
    posted = log.per_call([s.op in ("send", "recv") and not s.queued for s in log.signatures])
    return tuple(map(log.call, np.flatnonzero(pending & posted)[-_MAX_MESSAGES:]))
