"""Some ranks' calls in shared time, with waiting apart from transfer."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.timing.arrays import Floats
from colltrace.analyzers.model.timing.calls import (
    CallTable,
    Needs,
    SharedTimes,
    call_matrix,
    joined,
    split_waiting,
)
from colltrace.analyzers.model.timing.clocks import corrected_clocks
from colltrace.analyzers.model.timing.times import Times, times_of
from colltrace.analyzers.queries.arrivals import ArrivalFold, Arrivals, operation_keys
from colltrace.analyzers.queries.calls import open_positions
from colltrace.format.ops import ANY
from colltrace.format.segment import Ints, Mask
from colltrace.trace.log import ABSENT, RankLog


@dataclass(frozen=True)
class Spans:
    """One rank's calls as spans of shared time, where start <= ready <= end.

    A rank enters an all_reduce at 100 ms, the last member comes at 139 ms, and it ends at 140 ms:
    these are `start_ns`, `ready_ns` and `end_ns`.
    """

    position: Ints
    start_ns: Floats
    ready_ns: Floats  # the end of waiting for other ranks
    end_ns: Floats
    finished: Mask  # False where it hung or failed
    timed: Mask  # False where only its enqueueing is known
    truncated: bool  # the range holds more calls than these


@dataclass(frozen=True)
class _Shown:
    """The calls of one rank that are shown, with the flags of their `Spans`."""

    log: RankLog
    matrix: Ints
    finished: Mask
    timed: Mask
    truncated: bool


def timeline(
    evidence: Evidence,
    ranks: Iterable[int],
    start_ns: float = 0,
    end_ns: float = math.inf,
    max_calls: int = 5000,
) -> dict[int, Spans]:
    """The calls that overlap a range of shared time, for each of these ranks that left a file.

    Every rank that takes part in them is read, so a call's spans are the same in any selection.
    """
    trace, shown = evidence.trace, {}
    for rank in dict.fromkeys(ranks):
        if rank in trace.processes:
            shown[rank] = _select(evidence, trace.log(rank), start_ns, end_ns, max_calls)
    calls, part = joined([one.matrix for one in shown.values()])
    owners = np.array(list(shown), np.int64)[part]
    times, lacks_member = _shared_times(evidence, calls, owners, _partners(shown.values()))
    result, first = {}, 0
    for rank, one in shown.items():
        own = slice(first, first + len(one.timed))
        first = own.stop
        start, end = times.start[own], times.done[own]
        ready = np.where(lacks_member[own] & ~one.finished, end, times.ready[own])
        flags = one.finished, one.timed, one.truncated
        result[rank] = Spans(calls.position[own], start, ready, end, *flags)
    return result


def _select(evidence: Evidence, log: RankLog, start_ns: float, end_ns: float, limit: int) -> _Shown:
    """A rank's first `limit` calls in a range of shared time.

    A call that never ended lasts until it failed, or until the rank's last sign of life.
    """
    start, wait, done, untimed = times_of(log)
    failed = log.failed_ns != ABSENT
    # A handle that nobody waits for has no recorded end either, though the rank goes on.
    at_end = np.arange(len(log)) >= np.flatnonzero(done != ABSENT).max(initial=0)
    hung_on_device = at_end & (log.device_start_ns != ABSENT) & (log.done_ns == ABSENT)
    timed = ~untimed | hung_on_device
    hung = timed & (done == ABSENT) & ((log.wait_ns != ABSENT) | at_end)
    hung[open_positions(evidence, log)] = True
    end = np.select([failed, hung], [log.failed_ns, log.last_ns], default=done)
    times = Times(start, np.where(done == ABSENT, start, wait), end, untimed)
    clocks = evidence.derive(corrected_clocks)
    first, last = clocks.shared(log.rank, np.array([start, np.maximum(start, end)]))
    inside = np.flatnonzero((last >= start_ns - 1) & (first <= end_ns))
    kept = inside[:limit]
    finished = ~(failed | hung)[kept]
    return _Shown(log, call_matrix(log, times, kept), finished, timed[kept], len(inside) > limit)


def _partners(shown: Iterable[_Shown]) -> set[int]:
    """The ranks that take part in the shown calls, with the shown ones."""
    ranks, groups = set(), {}
    for one in shown:
        log = one.log
        ranks.add(log.rank)
        for number in np.unique(log.calls.signature[CallTable(*one.matrix).position]).tolist():
            signature = log.signatures[number]
            if signature.peer not in (None, ANY):
                ranks.add(signature.peer)
            elif signature.group in log.groups:
                group = log.groups[signature.group]
                groups[group.id] = group
    for group in groups.values():
        ranks.update(group.ranks)
    return ranks


def _shared_times(
    evidence: Evidence, calls: CallTable, owners: Ints, partners: set[int]
) -> tuple[SharedTimes, Mask]:
    """The times of these calls, and whether each one's operation lacks a member's call."""
    clocks = evidence.derive(corrected_clocks)
    start, wait, done = clocks.shared(owners, np.array([calls.start, calls.wait, calls.done]))
    meets = (calls.ordinal != ABSENT) & (calls.members > 1)
    keys, met_op = np.unique(operation_keys(calls)[meets], return_inverse=True)
    op = len(keys) + np.arange(len(meets))  # a call that meets no other is an operation by itself
    op[meets] = met_op
    arrivals = Arrivals(op[:0], start[:0], start[:0])
    if len(keys):
        may_leave_early = meets & (calls.needs >= Needs.SOME)
        asked = np.concatenate((np.arange(len(keys)), op[may_leave_early]))
        deadlines = np.append(np.full(len(keys), np.inf), np.maximum(start, done)[may_leave_early])
        fold = ArrivalFold(clocks, keys, asked, deadlines)
        arrivals = fold.thinned(evidence.trace.fold(fold, partners))
    came = np.bincount(arrivals.op, arrivals.weight, len(keys) + len(op))
    lacks_member = np.maximum(came[op], 1) < calls.members
    return _split_among(calls, op, (start, wait, done), arrivals), lacks_member


def _split_among(
    calls: CallTable, op: Ints, times: tuple[Floats, Floats, Floats], arrivals: Arrivals
) -> SharedTimes:
    """`split_waiting` for these calls, with each arrival as a further call that has no end."""
    endless = np.full((len(CallTable._fields), len(arrivals.op)), ABSENT)
    table, _ = joined([np.array(calls), endless])
    _, ops = np.unique(np.concatenate((op, arrivals.op)), return_inverse=True)
    start, wait, done = (np.concatenate((own, arrivals.start)) for own in times)
    return split_waiting(table, ops, start, wait, done)
