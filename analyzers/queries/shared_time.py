"""The time axis that all ranks share: seconds since the run's first call, on corrected clocks."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.timing.clocks import corrected_clocks
from colltrace.analyzers.queries.timeline import Spans
from colltrace.format.ops import Lane
from colltrace.trace.log import RankLog

# Margins around the last calls, as shares of their time. The last call needs room to end.
_MARGIN_BEFORE, _MARGIN_AFTER = 0.02, 0.2


class TimeRange(NamedTuple):
    """A range of shared time, in seconds."""

    start: float
    stop: float

    @property
    def length(self) -> float:
        """The seconds between its ends."""
        return self.stop - self.start


def run_seconds(evidence: Evidence) -> float:
    """How long the run lasts, up to the last sign of life of any rank."""
    return float(evidence.derive(corrected_clocks).end_ns) / 1e9


def clocks_are_measured(evidence: Evidence, ranks: list[int]) -> bool:
    """Whether calls that ended together place all these ranks, and not just their wall clocks."""
    return bool(evidence.derive(corrected_clocks).measured[ranks].all())


def issued_ns(evidence: Evidence, log: RankLog, position: int) -> float:
    """When the call at a position of a log was issued, in nanoseconds of shared time."""
    clocks = evidence.derive(corrected_clocks)
    return float(clocks.shared(log.rank, log.calls.issued_ns[position]))


def range_of_last_calls(evidence: Evidence, ranks: list[int], count: int) -> TimeRange:
    """The time in which these ranks issued their last `count` calls, or else the whole run."""
    times = []
    for log in map(evidence.trace.log, ranks):
        lanes = [own[-count:] for key, own in log.lanes.items() if key.lane != Lane.CREATION]
        if lanes:
            last = np.sort(np.concatenate(lanes))[-count:]
            times += [issued_ns(evidence, log, last[0]), issued_ns(evidence, log, last[-1])]
    whole = run_seconds(evidence)
    if len(set(times)) < 2:
        return TimeRange(0.0, whole)
    calls = TimeRange(min(times) / 1e9, max(times) / 1e9)
    before, after = _MARGIN_BEFORE * calls.length, _MARGIN_AFTER * calls.length
    return TimeRange(calls.start - before, min(calls.stop + after, whole + before))


def time_shares(spans: Spans, edges: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The shares of waiting and of transfer in a rank's finished calls, between `edges` seconds."""
    times_ns = np.array([spans.start_ns, spans.ready_ns, spans.end_ns])
    start, ready, end = times_ns[:, spans.finished] / 1e9
    return _share_covered(start, ready, edges), _share_covered(ready, end, edges)


def enqueue_counts(spans: Spans, edges: NDArray[Any]) -> NDArray[Any]:
    """How many calls of which only the enqueueing is known lie between each two `edges` seconds."""
    counts, _ = np.histogram(spans.start_ns[spans.finished & ~spans.timed] / 1e9, edges)
    return counts


def _share_covered(starts: NDArray[Any], ends: NDArray[Any], edges: NDArray[Any]) -> NDArray[Any]:
    """How much of the time between each two edges at least one of the spans covers."""
    if not len(starts):
        return np.zeros(len(edges) - 1)
    # Cut off what earlier spans already cover, so that none overlap.
    order = np.argsort(starts)
    ends = np.maximum.accumulate(ends[order])
    starts = np.maximum(starts[order], np.append(-np.inf, ends[:-1]))
    # The time covered so far grows in a straight line during each span.
    covered = np.cumsum(ends - starts)
    times = np.column_stack((starts, ends)).ravel()
    totals = np.column_stack((covered - (ends - starts), covered)).ravel()
    return np.asarray(np.diff(np.interp(edges, times, totals)) / np.diff(edges))
