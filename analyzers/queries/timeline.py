"""Some ranks' calls in shared time, with waiting apart from transfer."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.timing.arrays import Floats, group_sizes, row_hashes
from colltrace.analyzers.model.timing.calls import CallTable, call_matrix, joined, number_operations
from colltrace.analyzers.model.timing.clocks import Clocks, corrected_clocks
from colltrace.analyzers.model.timing.delays import delays
from colltrace.analyzers.model.timing.times import Times, times_of
from colltrace.format.ops import ANY
from colltrace.format.segment import Ints, Mask
from colltrace.trace.log import ABSENT, RankLog

# How much is read to learn whom the shown calls waited for, so that a click answers in seconds.
_MAX_PARTNERS = 1024
_MAX_PARTNER_CALLS = 2_000_000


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


class _Part(NamedTuple):
    """Some of one rank's calls, as a `call_matrix`."""

    rank: int
    matrix: Ints


@dataclass(frozen=True)
class _Shown:
    """The calls of one rank that are shown, with the flags of their `Spans`."""

    log: RankLog
    matrix: Ints
    finished: Mask
    timed: Mask
    truncated: bool


@dataclass(frozen=True)
class _CallsOfOperations:
    """The fold that finds all calls of some operations."""

    keys: Ints  # of the operations, sorted

    def map(self, log: RankLog) -> list[_Part]:
        """One rank's calls in these operations."""
        matrix = call_matrix(log, times_of(log), np.arange(len(log)))
        keys = _operation_keys(CallTable(*matrix))
        found = self.keys.take(self.keys.searchsorted(keys), mode="clip") == keys
        return [_Part(log.rank, matrix[:, found])]

    def merge(self, left: list[_Part], right: list[_Part]) -> list[_Part]:
        """The calls of both."""
        left += right
        return left


def timeline(
    evidence: Evidence,
    ranks: Iterable[int],
    start_ns: float = 0,
    end_ns: float = math.inf,
    max_calls: int = 5000,
) -> dict[int, Spans]:
    """The calls that overlap a range of shared time, for each of these ranks that left a file."""
    trace, clocks = evidence.trace, evidence.derive(corrected_clocks)
    shown, parts = {}, []
    for rank in dict.fromkeys(ranks):
        if rank in trace.processes:
            shown[rank] = _select(trace.log(rank), clocks, start_ns, end_ns, max_calls)
            parts.append(_Part(rank, shown[rank].matrix))
    partners, all_read = _partners(evidence, shown)
    parts += _calls_of_partners(evidence, shown, partners)
    calls, part = joined([part.matrix for part in parts])
    op, _ = number_operations(calls)
    times = clocks.shared_times(calls, np.array([part.rank for part in parts], np.int64)[part], op)
    lacks_member = (group_sizes(op) < calls.members) & all_read
    result, first = {}, 0
    for rank, one in shown.items():
        own = slice(first, first + len(one.timed))
        first = own.stop
        start, end = times.start[own], times.done[own]
        ready = np.where(lacks_member[own] & ~one.finished, end, times.ready[own])
        flags = one.finished, one.timed, one.truncated
        result[rank] = Spans(calls.position[own], start, ready, end, *flags)
    return result


def _operation_keys(calls: CallTable) -> Ints:
    """For each call, a hash that the calls of its operation share."""
    return row_hashes(calls.channel, calls.ordinal)


def _select(log: RankLog, clocks: Clocks, start_ns: float, end_ns: float, limit: int) -> _Shown:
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
    end = np.select([failed, hung], [log.failed_ns, log.last_ns], default=done)
    times = Times(start, np.where(done == ABSENT, start, wait), end, untimed)
    first, last = clocks.shared(log.rank, np.array([start, np.maximum(start, end)]))
    inside = np.flatnonzero((last >= start_ns - 1) & (first <= end_ns))
    kept = inside[:limit]
    finished = ~(failed | hung)[kept]
    return _Shown(log, call_matrix(log, times, kept), finished, timed[kept], len(inside) > limit)


def _partners(evidence: Evidence, shown: dict[int, _Shown]) -> tuple[list[int], bool]:
    """The ranks that the shown ones meet, and whether that is all: if too many, the slowest."""
    ranks: set[int] = set()
    most_calls = 1
    for one in shown.values():
        most_calls = max(most_calls, len(one.timed))
        for key in one.log.lanes:
            if key.peer is None or key.peer == ANY:
                ranks.update(one.log.groups_by_id[key.group].ranks)
            else:
                ranks.add(key.peer)
    ranks &= evidence.trace.processes.keys()
    room = min(_MAX_PARTNERS, _MAX_PARTNER_CALLS // most_calls)
    if len(ranks) <= room:
        return sorted(ranks), True
    found = evidence.derive(delays)
    worst = found.ranks[np.argsort(-found.delay_ns.sum(axis=1), kind="stable")].tolist()
    return [rank for rank in worst if rank in ranks][:room], False


def _calls_of_partners(
    evidence: Evidence, shown: dict[int, _Shown], partners: list[int]
) -> list[_Part]:
    """The partners' calls that meet the shown calls, and are not shown themselves."""
    calls, _ = joined([one.matrix for one in shown.values()])
    keys = np.unique(_operation_keys(calls))
    if not partners or not len(keys):
        return []
    parts = []
    for rank, matrix in evidence.trace.fold(_CallsOfOperations(keys), partners):
        if rank in shown:  # its own call in an operation may lie outside the range
            known = CallTable(*shown[rank].matrix).position
            matrix = matrix[:, ~np.isin(CallTable(*matrix).position, known)]
        parts.append(_Part(rank, matrix))
    return parts
