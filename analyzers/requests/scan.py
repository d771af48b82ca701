"""Finding, in one rank's log, the calls and handles that it misused."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.mpi_errors import fatal_error
from colltrace.analyzers.model.open_calls import freed_receives
from colltrace.format.journal import BufferFault, Failure, Kind, Release
from colltrace.format.records import BadRequest, End, Frame, MpiError
from colltrace.format.segment import Ints, Mask
from colltrace.trace.log import ABSENT, Call, RankLog

MAX_SITES = 16  # of each fault on each rank, which bounds what a large job's survey holds
_ENDING_OPS = ("finalize", "destroy")


class Fault(Enum):
    """The ways in which a call or its handle can be misused."""

    REFUSED = auto()  # the library rejected an argument
    FATAL = auto()  # MPI ended the rank over an argument of a call that is not recorded
    BEFORE_INIT = auto()
    AFTER_FINALIZE = auto()
    AFTER_DESTROY = auto()  # a call on a group that had been destroyed
    BAD_HANDLE = auto()  # a wait, test, start or free on a handle that names no live request
    OVERWRITTEN = auto()  # another call wrote the request's variable before any wait
    DROPPED = auto()  # the handle's last reference was lost before any wait
    PENDING = auto()  # no wait had come when its group was destroyed, or the process ended
    FREED = auto()  # a receive's request was freed while it was pending
    OVERLAPPING = auto()  # a receive shares bytes with one that is pending
    CHANGED = auto()  # the data of a send changed before its wait


_FATAL_FAULTS = {
    "invalid": Fault.FATAL,
    "before_init": Fault.BEFORE_INIT,
    "after_finalize": Fault.AFTER_FINALIZE,
}


@dataclass(frozen=True)
class Misuse:
    """All that one rank did wrong in one way at one line, described by the first time.

    A loop that stores three `MPI_Isend`s in one variable and then waits once gives `OVERWRITTEN`
    with a `count` of 2, the first send as `call`, and the second as `other`.
    """

    fault: Fault
    rank: int
    count: int
    frames: tuple[Frame, ...]
    index: int  # of the rank's call at or before it
    call: Call | None = None  # for a bad handle, the call that it last named
    other: Call | None = None  # the call that it collides with
    handle: BadRequest | None = None
    error: MpiError | None = None  # with which MPI ended the rank at this line
    went_on: bool = True  # the rank completed a later call, or ended well


@dataclass
class FoundMisuses:
    """The misuses of some ranks."""

    misuses: list[Misuse] = field(default_factory=list)
    has_more_sites: bool = False  # some rank has more than MAX_SITES of one fault


class Misuses:
    """The survey that finds each rank's misuses."""

    def __init__(self, evidence: Evidence) -> None:
        pass

    def map(self, log: RankLog) -> FoundMisuses:
        """The misuses of one rank."""
        found = FoundMisuses()
        for scan in (_refused, _after_destroy, _bad_handles, _leaked, _freed, _overlaps, _changed):
            for number, misuse in enumerate(scan(log)):
                if number == MAX_SITES:
                    found.has_more_sites = True
                    break
                found.misuses.append(misuse)
        if error := fatal_error(log):
            found.misuses = _with_fatal_error(log, error, found.misuses)
        return found

    def merge(self, left: FoundMisuses, right: FoundMisuses) -> FoundMisuses:
        """The misuses of two sets of ranks."""
        left.misuses += right.misuses
        left.has_more_sites |= right.has_more_sites
        return left


def _with_fatal_error(log: RankLog, error: MpiError, misuses: list[Misuse]) -> list[Misuse]:
    """The misuses with MPI's own verdict: as a part of the one at its line, or else as one more."""
    frames = log.frames(error.stack)
    for at, misuse in enumerate(misuses):
        if misuse.fault in (Fault.REFUSED, Fault.BAD_HANDLE) and misuse.frames == frames:
            return [*misuses[:at], replace(misuse, error=error, went_on=False), *misuses[at + 1 :]]
    if error.fault not in _FATAL_FAULTS:
        return misuses
    fault, index = _FATAL_FAULTS[error.fault], int(log.calls.call.max(initial=0))
    return [*misuses, Misuse(fault, log.rank, 1, frames, index, error=error, went_on=False)]


def _refused(log: RankLog) -> Iterator[Misuse]:
    """The calls that the library rejected."""
    if len(log.events_of(Kind.FAILED).call):
        yield from _invalid_calls(log, Fault.REFUSED, log.failure == Failure.REFUSED)


def _after_destroy(log: RankLog) -> Iterator[Misuse]:
    """The calls on a destroyed group that the library let through, as something still held it."""
    if _ends_groups(log)[:-1].any():
        late = (_group_ended_at(log) < np.arange(len(log))) & (log.seq != ABSENT)
        yield from _invalid_calls(log, Fault.AFTER_DESTROY, late)


def _invalid_calls(log: RankLog, fault: Fault, chosen: Mask) -> Iterator[Misuse]:
    """One misuse for each line among the chosen calls."""
    for position, count in _by_site(log, chosen):
        call = log.call(position)
        went_on = _went_on(log, call.issued_ns)
        yield Misuse(fault, log.rank, count, call.frames, call.index, call, went_on=went_on)


def _bad_handles(log: RankLog) -> Iterator[Misuse]:
    """The handles that named no live request, by line and by what had become of them."""
    by_site = defaultdict(list)
    for bad in log.notes_of(BadRequest):
        by_site[bad.stack, bad.state].append(bad)
    for alike in by_site.values():
        first = alike[0]
        yield Misuse(
            Fault.BAD_HANDLE,
            log.rank,
            count=len(alike),
            frames=log.frames(first.stack),
            index=int(log.calls.call[log.calls.issued_ns <= first.time_ns].max(initial=0)),
            call=None if first.call is None else log.call_by_index(first.call),
            handle=first,
            went_on=_went_on(log, first.time_ns),
        )


def _leaked(log: RankLog) -> Iterator[Misuse]:
    """The asynchronous calls that were never waited for, and no longer can be."""
    if log.problems:  # the wait may be in the damaged part
        return
    unawaited = _never_awaited(log)
    if not unawaited.any():
        return
    unawaited &= ~_covered_by_later_wait(log) & ~_freed_by_collector(log)
    releases = log.events_of(Kind.RELEASE)
    dropped_ns = log.column(releases, releases.time_ns, releases.detail == Release.DROPPED)
    # An exception drops every handle as it unwinds, and that is not their fault.
    dropped_in_work = (dropped_ns != ABSENT) & (dropped_ns < _last_work_ns(log))
    leaked = unawaited & (dropped_in_work | _outlived_group(log))
    for position, count in _by_site(log, leaked):
        call, overwriter = log.call(position), _overwriter(log, position)
        if overwriter:
            fault = Fault.OVERWRITTEN
        elif dropped_ns[position] != ABSENT:
            fault = Fault.DROPPED
        else:
            fault = Fault.PENDING
        yield Misuse(fault, log.rank, count, call.frames, call.index, call, overwriter)


def _freed_by_collector(log: RankLog) -> Mask:
    """The sends that MPI.jl lets a program forget. One that never arrives is still found."""
    if "julia" not in log.process.versions:
        return np.zeros(len(log), bool)
    return log.per_call([signature.op == "send" for signature in log.signatures])


def _freed(log: RankLog) -> Iterator[Misuse]:
    """The receives that were freed while pending."""
    if log.has_events(Kind.RELEASE):
        yield from _survived(log, Fault.FREED, freed_receives(log))


def _overlaps(log: RankLog) -> Iterator[Misuse]:
    """The receives into memory that another is still to fill."""
    if not log.has_events(Kind.BUFFER):
        return
    events = log.events_of(Kind.BUFFER)
    others = log.column(events, events.value, events.detail == BufferFault.OVERLAPS)
    chosen = others != ABSENT
    if log.end and _is_success(log.end):  # a receive that was never waited for is its own finding
        chosen &= ~np.isin(others, log.calls.call[_never_awaited(log)])
    for position, count in _by_site(log, chosen):
        call, other = log.call(position), log.call_by_index(int(others[position]))
        yield Misuse(Fault.OVERLAPPING, log.rank, count, call.frames, call.index, call, other)


def _changed(log: RankLog) -> Iterator[Misuse]:
    """The sends whose data changed while they were pending."""
    if log.has_events(Kind.BUFFER):
        events = log.events_of(Kind.BUFFER)
        changed = log.column(events, events.call, events.detail == BufferFault.CHANGED) != ABSENT
        yield from _survived(log, Fault.CHANGED, changed)


def _survived(log: RankLog, fault: Fault, chosen: Mask) -> Iterator[Misuse]:
    """One misuse for each line among the chosen calls, of a kind that stops no rank."""
    for position, count in _by_site(log, chosen):
        call = log.call(position)
        yield Misuse(fault, log.rank, count, call.frames, call.index, call)


def _never_awaited(log: RankLog) -> Mask:
    """Which calls gave a handle that was not waited for, completed, freed or handed over."""
    has_handle = log.per_call([signature.mode == "handle" for signature in log.signatures])
    if not has_handle.any():
        return has_handle
    releases = log.events_of(Kind.RELEASE)
    released = log.column(releases, releases.call, releases.detail != Release.DROPPED) != ABSENT
    seen = (log.wait_ns != ABSENT) | (log.returned_ns != ABSENT) | (log.failed_ns != ABSENT)
    unawaited: Mask = has_handle & ~seen & ~released
    return unawaited


def _covered_by_later_wait(log: RankLog) -> Mask:
    """Which calls are on a device ahead of one that was waited for, which waits for them too."""
    covered = np.zeros(len(log), bool)
    queued = log.per_call([signature.queued for signature in log.signatures])
    for positions in log.lanes.values():
        waited = positions[queued[positions] & (log.wait_ns[positions] != ABSENT)]
        covered[positions[positions < waited.max(initial=ABSENT)]] = True
    return covered & queued


def _last_work_ns(log: RankLog) -> int:
    """When the rank was last in a call that ends no group, up to any failure.

    A recorder may notice a dropped handle only while the next call is under way.
    """
    is_work = ~_ends_groups(log)
    is_work[log.calls_before_failure :] = False
    last_ns = log.calls.issued_ns[is_work].max(initial=0)
    awaited = is_work & (log.wait_ns != ABSENT)
    if (awaited & (log.returned_ns == ABSENT)).any():
        return log.broke_ns or log.ended_ns
    return int(log.returned_ns[awaited].max(initial=last_ns))


def _outlived_group(log: RankLog) -> Mask:
    """Which calls came before an orderly end of their group or of the process."""
    if log.broke_ns is not None:
        return np.zeros(len(log), bool)
    if log.end is not None:
        if not _is_success(log.end):
            return np.zeros(len(log), bool)
        if log.sigterm is None:
            return np.ones(len(log), bool)
    ended_at = _group_ended_at(log)
    outlived: Mask = (np.arange(len(log)) < ended_at) & (ended_at < len(log))
    return outlived


def _overwriter(log: RankLog, position: int) -> Call | None:
    """The next call that stored its request in the same variable as this one."""
    requests = log.events_of(Kind.REQUEST)
    addresses = log.column(requests, requests.value)
    if addresses[position] <= 0:
        return None
    later = np.flatnonzero(addresses[position + 1 :] == addresses[position])
    if not len(later):
        return None
    return log.call(position + 1 + int(later[0]))


def _ends_groups(log: RankLog) -> Mask:
    """Which calls end one group, or all."""
    return log.per_call([signature.op in _ENDING_OPS for signature in log.signatures])


def _group_ended_at(log: RankLog) -> Ints:
    """For each call, the position of the first call that ends its group; else the log's length.

    A request of MPI's keeps its communicator alive, so only `finalize` ends that.
    """
    refs = [signature.group for signature in log.signatures]
    groups = np.unique(refs, return_inverse=True)[1][log.calls.signature]
    positions = np.arange(len(log))
    destroyed_at = np.full(len(refs), len(log))
    finalized_at = destroyed_at.copy()
    is_finalize = log.per_call([signature.op == "finalize" for signature in log.signatures])
    is_destroy = _ends_groups(log) & ~is_finalize
    np.minimum.at(destroyed_at, groups[is_destroy], positions[is_destroy])
    for position in positions[is_finalize][::-1].tolist():
        finalized_at[groups[: position + 1]] = position  # groups made later start afresh
    requests = log.events_of(Kind.REQUEST)
    has_request = log.column(requests, requests.call) != ABSENT
    # Calls that the framework does not watch are on communicators of the program's own.
    is_unwatched = log.per_call([signature.unwatched for signature in log.signatures])
    ended_at = np.where(is_unwatched, len(log), finalized_at[groups])
    return np.where(has_request, ended_at, np.minimum(ended_at, destroyed_at[groups]))


def _by_site(log: RankLog, chosen: Mask) -> list[tuple[int, int]]:
    """For each call site among the chosen calls: the first position, and how many there are."""
    positions = np.flatnonzero(chosen[: log.calls_before_failure])
    stacks = np.array([s.stack for s in log.signatures])[log.calls.signature[positions]]
    _, first, counts = np.unique(stacks, return_index=True, return_counts=True)
    return sorted(zip(positions[first].tolist(), counts.tolist(), strict=True))


def _went_on(log: RankLog, time_ns: int) -> bool:
    """Whether the rank got through a later call, or ended well."""
    if log.end and _is_success(log.end):
        return True
    later = ~_ends_groups(log) & (log.calls.issued_ns > time_ns) & (log.returned_ns != ABSENT)
    return bool(later.any())


def _is_success(end: End) -> bool:
    """Whether a process ended by itself, and reported no error."""
    return end.how == "exit" and not end.code
