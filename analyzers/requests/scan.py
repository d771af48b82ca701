"""Finding, in one rank's log, the calls and handles that it misused."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.format.journal import Failure, Kind, Release
from colltrace.format.records import BadRequest, Frame
from colltrace.format.segment import Mask
from colltrace.trace.log import ABSENT, Call, RankLog

_MAX_SITES = 16
_LEAVING = ("finalize", "destroy")


class Fault(Enum):
    REFUSED = auto()
    AFTER_DESTROY = auto()
    BAD_HANDLE = auto()
    OVERWRITTEN = auto()
    DROPPED = auto()
    PENDING = auto()  # when its group was destroyed, or the process ended


@dataclass(frozen=True)
class Misuse:
    """The first of `count` at one call site."""

    fault: Fault
    rank: int
    count: int
    frames: tuple[Frame, ...]
    index: int  # of the rank's call at or before it
    call: Call | None = None
    related: Call | None = None  # the call that overwrote its request
    handle: BadRequest | None = None
    went_on: bool = True  # the rank completed a later call


class Misuses:
    def __init__(self, evidence: Evidence) -> None:
        pass

    def map(self, log: RankLog) -> list[Misuse]:
        return [*_invalid_calls(log), *_bad_handles(log), *_leaked(log)]

    def merge(self, left: list[Misuse], right: list[Misuse]) -> list[Misuse]:
        left += right
        return left


def _by_site(log: RankLog, chosen: Mask) -> list[tuple[int, int]]:
    """For each call site among the chosen calls: the first position, and how many there are."""
    positions = np.flatnonzero(chosen[: log.calls_before_failure])
    stacks = np.array([s.stack for s in log.signatures])[log.calls.signature[positions]]
    _, first, counts = np.unique(stacks, return_index=True, return_counts=True)
    return sorted(zip(positions[first].tolist(), counts.tolist(), strict=True))[:_MAX_SITES]


def _went_on(log: RankLog, time_ns: int) -> bool:
    communicates = log.per_call([signature.op not in _LEAVING for signature in log.signatures])
    later = communicates & (log.calls.issued_ns > time_ns) & (log.returned_ns != ABSENT)
    return bool(later.any() or (log.end and log.end.how == "exit" and not log.end.code))


def _invalid_calls(log: RankLog) -> list[Misuse]:
    after_destroy = _after_destroy(log)
    if not len(log.events_of(Kind.FAILED).call) and not after_destroy.any():
        return []
    refused = log.failure == Failure.REFUSED
    found = []
    for fault, chosen in (
        (Fault.REFUSED, refused),
        (Fault.AFTER_DESTROY, after_destroy & ~refused),
    ):
        for position, count in _by_site(log, chosen):
            call = log.call(position)
            went_on = _went_on(log, call.issued_ns)
            found.append(
                Misuse(fault, log.rank, count, call.frames, call.index, call, went_on=went_on)
            )
    return found


def _endings(log: RankLog) -> Iterator[tuple[int, Mask]]:
    """The position of each call that ends groups, and the calls on those groups."""
    leaving = [signature.op in _LEAVING for signature in log.signatures]
    if not any(leaving):
        return
    groups = np.array([signature.group for signature in log.signatures])[log.calls.signature]
    for position in np.flatnonzero(log.per_call(leaving))[-_MAX_SITES:].tolist():
        if log.signatures[log.calls.signature[position]].op == "finalize":
            yield position, np.isin(groups, groups[: position + 1])
        else:  # a request of MPI's keeps its communicator alive
            requests = log.events_of(Kind.REQUEST)
            yield position, (groups == groups[position]) & (log.column(requests, requests.call) < 0)


def _after_destroy(log: RankLog) -> Mask:
    """A backend may let such a call through, for as long as something else holds the group."""
    late = np.zeros(len(log), bool)
    if log.per_call([signature.op in _LEAVING for signature in log.signatures])[:-1].any():
        for position, ended in _endings(log):
            late[position + 1 :] |= ended[position + 1 :] & (log.seq[position + 1 :] >= 0)
    return late


def _bad_handles(log: RankLog) -> list[Misuse]:
    by_site: dict[tuple[int, str], list[BadRequest]] = {}
    for bad in log.notes_of(BadRequest):
        by_site.setdefault((bad.stack, bad.state), []).append(bad)
    return [
        Misuse(
            Fault.BAD_HANDLE,
            log.rank,
            len(others) + 1,
            log.frames(bad.stack),
            int(log.calls.call[log.calls.issued_ns <= bad.time_ns].max(initial=0)),
            call=None if bad.call is None else log.call_by_index(bad.call),
            handle=bad,
            went_on=_went_on(log, bad.time_ns),
        )
        for bad, *others in list(by_site.values())[:_MAX_SITES]
    ]


def _leaked(log: RankLog) -> list[Misuse]:
    if log.problems or not any(signature.mode == "handle" for signature in log.signatures):
        return []
    releases = log.events_of(Kind.RELEASE)
    unseen = log.per_call([signature.mode == "handle" for signature in log.signatures])
    unseen &= (log.wait_ns == ABSENT) & (log.returned_ns == ABSENT) & (log.failed_ns == ABSENT)
    unseen &= log.column(releases, releases.call, releases.detail != Release.DROPPED) == ABSENT
    if not unseen.any():
        return []
    unseen &= ~_covered_by_later_wait(log)
    dropped_ns = log.column(releases, releases.time_ns, releases.detail == Release.DROPPED)
    # An exception drops every handle as it unwinds, and that is not their fault.
    working = log.per_call([signature.op not in _LEAVING for signature in log.signatures])
    last_work_ns = log.calls.issued_ns[: log.calls_before_failure][
        working[: log.calls_before_failure]
    ].max(initial=0)
    dropped = (dropped_ns != ABSENT) & (dropped_ns < last_work_ns)
    leaked = unseen & (dropped | _outlived_group(log))
    return [_leak(log, at, count, dropped_ns[at] != ABSENT) for at, count in _by_site(log, leaked)]


def _covered_by_later_wait(log: RankLog) -> Mask:
    """A device runs a group's calls in order, so waiting for one waits for those before it."""
    covered = np.zeros(len(log), bool)
    queued = log.per_call([signature.queued for signature in log.signatures])
    for positions in log.lanes.values():
        waited = positions[queued[positions] & (log.wait_ns[positions] != ABSENT)]
        covered[positions[positions < waited.max(initial=ABSENT)]] = True
    return covered & queued


def _outlived_group(log: RankLog) -> Mask:
    end = log.end
    clean = log.broke_ns is None and (end is None or (end.how == "exit" and not end.code))
    outlived = np.full(len(log), clean and end is not None and log.sigterm is None)
    for position, ended in _endings(log) if clean else ():
        outlived[:position] |= ended[:position]
    return outlived


def _leak(log: RankLog, position: int, count: int, dropped: bool) -> Misuse:
    call = log.call(position)
    requests = log.events_of(Kind.REQUEST)
    addresses = log.column(requests, requests.value)
    reused = np.flatnonzero(addresses[position + 1 :] == addresses[position]) + position + 1
    if addresses[position] > 0 and len(reused):
        related = log.call(int(reused[0]))
        return Misuse(Fault.OVERWRITTEN, log.rank, count, call.frames, call.index, call, related)
    fault = Fault.DROPPED if dropped else Fault.PENDING
    return Misuse(fault, log.rank, count, call.frames, call.index, call)
