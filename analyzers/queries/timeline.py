"""Some ranks' calls in shared time, with waiting apart from transfer."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.timing.arrays import Floats, mixed
from colltrace.analyzers.model.timing.clocks import Clocks, corrected_clocks
from colltrace.analyzers.model.timing.delays import delays
from colltrace.analyzers.model.timing.excerpt import Excerpt, excerpt, joined
from colltrace.analyzers.model.timing.times import Times, times_of
from colltrace.analyzers.model.timing.waiting import match
from colltrace.format.ops import ANY, Lane
from colltrace.format.segment import Ints, Mask
from colltrace.trace.log import ABSENT, RankLog

_MAX_PARTNERS = 1024
_MAX_PARTNER_CALLS = 2_000_000


@dataclass(frozen=True)
class Spans:
    """One rank's calls. Always start <= ready <= end."""

    position: Ints
    start_ns: Floats
    ready_ns: Floats  # the end of waiting for other ranks
    end_ns: Floats
    finished: Mask  # False where it hung or failed
    timed: Mask  # False where only its enqueueing is known
    truncated: bool


@dataclass(frozen=True)
class _Shown:
    log: RankLog
    matrix: Ints
    finished: Mask
    timed: Mask
    truncated: bool


@dataclass(frozen=True)
class _Partners:
    """Finds the other calls of some operations."""

    keys: Ints  # sorted

    def map(self, log: RankLog) -> list[tuple[int, Ints]]:
        matrix = excerpt(log, times_of(log), np.arange(len(log)))
        keys = _keys(Excerpt(*matrix))
        found = self.keys[self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)] == keys
        return [(log.rank, matrix[:, found])]

    def merge(
        self, left: list[tuple[int, Ints]], right: list[tuple[int, Ints]]
    ) -> list[tuple[int, Ints]]:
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
    logs = (trace.log(rank) for rank in dict.fromkeys(ranks) if rank in trace.processes)
    shown = {log.rank: _select(log, clocks, start_ns, end_ns, max_calls) for log in logs}
    parts = [(rank, one.matrix) for rank, one in shown.items()]
    keys = np.unique(_keys(joined([matrix for _, matrix in parts])[0]))
    partners, all_read = _partners(evidence, shown)
    if partners and len(keys):
        for rank, matrix in trace.fold(_Partners(keys), partners):
            # A shown rank's own call in an operation may lie outside the range.
            known = Excerpt(*shown[rank].matrix).position if rank in shown else keys[:0]
            parts.append((rank, matrix[:, ~np.isin(Excerpt(*matrix).position, known)]))
    calls, part = joined([matrix for _, matrix in parts])
    op, _ = match(calls)
    waits = clocks.waits(calls, np.array([rank for rank, _ in parts], np.int64)[part], op)
    deserted = (np.bincount(op)[op] < calls.members) & all_read
    result, first = {}, 0
    for rank, one in shown.items():
        own = slice(first, first := first + len(one.timed))
        start, end = waits.start[own], waits.done[own]
        ready = np.where(deserted[own] & ~one.finished, end, waits.ready[own])
        flags = one.finished, one.timed, one.truncated
        result[rank] = Spans(calls.position[own], start, ready, end, *flags)
    return result


def _keys(calls: Excerpt) -> Ints:
    return mixed(calls.channel, calls.ordinal)


def _select(log: RankLog, clocks: Clocks, start_ns: float, end_ns: float, limit: int) -> _Shown:
    """A call that never ended lasts until it failed, or until the rank's last sign of life."""
    start, wait, done, untimed = times_of(log)
    failed = log.failed_ns != ABSENT
    # A handle that nobody waits for has no recorded end either, though the rank goes on.
    at_end = np.arange(len(log)) >= np.flatnonzero(done != ABSENT).max(initial=0)
    timed = np.ones(len(log), bool)
    if untimed is not None:
        timed = ~untimed | (at_end & (log.device_start_ns != ABSENT) & (log.done_ns == ABSENT))
    hung = timed & (done == ABSENT) & ((log.wait_ns != ABSENT) | at_end)
    end = np.where(failed, log.failed_ns, np.where(hung, log.last_ns, done))
    times = Times(start, np.where(done == ABSENT, start, wait), end)
    first, last = clocks.shared(log.rank, np.array([start, np.maximum(start, end)]))
    inside = np.flatnonzero((last >= start_ns - 1) & (first <= end_ns))
    kept = inside[:limit]
    finished = ~(failed | hung)[kept]
    return _Shown(log, excerpt(log, times, kept), finished, timed[kept], len(inside) > limit)


def _partners(evidence: Evidence, shown: dict[int, _Shown]) -> tuple[list[int], bool]:
    """Whom these ranks' calls meet, and whether that is all. Of too many, those that delay most."""
    ranks: set[int] = set()
    for one in shown.values():
        for key in one.log.lanes:
            if key.lane >= Lane.SEND and key.peer not in (None, ANY):
                ranks.add(key.peer or 0)
            else:
                ranks.update(one.log.groups_by_id[key.group].ranks)
    ranks &= evidence.trace.processes.keys()
    most = max((len(one.timed) for one in shown.values()), default=0)
    room = min(_MAX_PARTNERS, _MAX_PARTNER_CALLS // max(most, 1))
    if len(ranks) <= room:
        return sorted(ranks), True
    found = evidence.derive(delays)
    worst = found.ranks[np.argsort(-found.delay_ns.sum(axis=1), kind="stable")].tolist()
    return [rank for rank in worst if rank in ranks][:room], False
