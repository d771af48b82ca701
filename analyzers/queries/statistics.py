"""Latency, waiting and bandwidth for each group, operation, size class and call site."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.model.timing.arrays import Members, group_median, ratio
from colltrace.analyzers.model.timing.clocks import sampled_waits
from colltrace.analyzers.model.timing.sample import sample
from colltrace.analyzers.model.timing.survey import plan, timing_survey
from colltrace.analyzers.model.timing.times import times_of
from colltrace.format.columns import user_frames
from colltrace.format.ops import Traffic, operation
from colltrace.format.records import Frame, Signature
from colltrace.format.segment import Ints
from colltrace.trace.log import ABSENT, RankLog

_BINS_PER_OCTAVE = 32  # so a percentile is right to about 1%


@dataclass(frozen=True)
class LatencyRow:
    """Counts and latencies are of all members' calls. The last three come from the sample."""

    group: str
    group_size: int
    op: str
    size_class: int  # a power of two of bytes that no call exceeds
    site: str
    calls: int
    bytes: int
    total_ns: int
    p50_ns: int | None
    p90_ns: int | None
    p99_ns: int | None
    max_ns: int | None
    waiting_share: float | None
    algbw_gb_s: float | None
    busbw_gb_s: float | None


class _Key(NamedTuple):
    group: str
    group_size: int
    op: str
    size_class: int
    frames: tuple[Frame, ...]


@dataclass
class _Tally:
    """Of a size that does not grow with the number of calls, but for those of the sample."""

    calls: int
    bytes: int
    total_ns: int
    max_ns: int
    low: int  # the first bin of `bins`
    bins: Ints
    sampled: list[tuple[int, Ints]]  # a rank, and the indices and sizes of its calls in the sample

    def add(self, other: "_Tally") -> None:
        self.calls += other.calls
        self.bytes += other.bytes
        self.total_ns += other.total_ns
        self.max_ns = max(self.max_ns, other.max_ns)
        self.sampled += other.sampled
        parts = [(part.low, part.bins) for part in (self, other) if len(part.bins)]
        if parts:
            self.low = min(low for low, _ in parts)
            self.bins = np.zeros(max(low + len(bins) for low, bins in parts) - self.low, np.int64)
            for low, bins in parts:
                self.bins[low - self.low :][: len(bins)] += bins

    def percentiles(self) -> list[int | None]:
        if not len(self.bins):
            return [None] * 4
        counts = self.bins.cumsum()
        bins = self.low + counts.searchsorted(np.array([0.5, 0.9, 0.99]) * counts[-1])
        middles = np.minimum(2 ** ((bins + 0.5) / _BINS_PER_OCTAVE), self.max_ns)
        return [*middles.astype(np.int64).tolist(), self.max_ns]


_Tallies = dict[_Key, _Tally]


class _Latencies:
    def __init__(self, evidence: Evidence) -> None:
        self._plan = evidence.derive(plan)

    def map(self, log: RankLog) -> _Tallies:
        if not log.calls_before_failure:
            return {}
        keys: dict[_Key, int] = {}
        facts = [_classify(log, signature) for signature in log.signatures]
        table = [(keys.setdefault(key, len(keys)), nbytes, size) for key, nbytes, size in facts]
        row, nbytes, size = np.array(table, np.int64)[log.calls.signature].T
        times = times_of(log)
        latency = np.where(times.done == ABSENT, ABSENT, np.maximum(times.done - times.start, 1))
        sampled = self._plan.positions(self._plan.steps.bounds(log))
        of_row, in_sample = Members(row, len(keys)), Members(row[sampled], len(keys))
        tallies = {}
        for key, number in keys.items():
            calls, picked = (members.of(np.array([number])) for members in (of_row, in_sample))
            if len(calls):
                own = [(log.rank, np.array([picked, size[sampled[picked]]]))] if len(picked) else []
                tallies[key] = _tally(nbytes[calls], latency[calls], own)
        return tallies

    def merge(self, left: _Tallies, right: _Tallies) -> _Tallies:
        for key, tally in right.items():
            if left.setdefault(key, tally) is not tally:
                left[key].add(tally)
        return left


def statistics(evidence: Evidence) -> list[LatencyRow]:
    """The rows that took most time come first."""
    evidence.gather([timing_survey, _Latencies])
    merged: dict[tuple[str, int, str, int, str], _Tally] = {}
    for key, tally in evidence.survey(_Latencies).items():
        name = (key.group, key.group_size, key.op, key.size_class, site(key.frames))
        if merged.setdefault(name, tally) is not tally:
            merged[name].add(tally)
    shares, speeds = _from_sample(evidence, list(merged.values()))
    rows = []
    for (name, tally), share, speed in zip(merged.items(), shares, speeds, strict=True):
        factor = bus_factor(name[2], name[1])
        bus = None if speed is None or factor is None else speed * factor
        p50, p90, p99, most = tally.percentiles()
        totals = tally.calls, tally.bytes, tally.total_ns
        rows.append(LatencyRow(*name, *totals, p50, p90, p99, most, share, speed, bus))
    return sorted(rows, key=lambda row: (-row.total_ns, -row.calls))


def bus_factor(op: str, members: int) -> float | None:
    """What nccl-tests multiplies algorithm bandwidth by, so that it compares with a link's."""
    traffic = operation(op).traffic
    if traffic is None:
        return None
    share = (members - 1) / max(members, 1)
    factors = {
        Traffic.WHOLE: 1.0,
        Traffic.ALL_BUT_OWN_SHARE: share,
        Traffic.TWICE_ALL_BUT_OWN_SHARE: 2 * share,
    }
    return factors[traffic]


def _classify(log: RankLog, signature: Signature) -> tuple[_Key, int, int]:
    """Its row, its input, and its size as nccl-tests counts it: the whole array of all ranks."""
    group, op = log.groups.get(signature.group), signature.op
    members = len(group.ranks) if group else 0
    nbytes = size = max(signature.nbytes or 0, 0)
    if op in ("all_gather", "gather"):
        size = signature.out_nbytes or nbytes * members
    elif op == "scatter":
        size = nbytes or (signature.out_nbytes or 0) * members
    size = min(max(size, 0), 1 << 62)
    size_class = 1 << (size - 1).bit_length() if size else 0
    frames = user_frames(log.frames(signature.stack))
    frames = frames[:1] if frames and frames[0].file else frames  # native ones are not yet sorted
    return _Key(group.id if group else "", members, op, size_class, frames), nbytes, size


def _tally(nbytes: Ints, latency: Ints, sampled: list[tuple[int, Ints]]) -> _Tally:
    known = latency[latency != ABSENT]
    bins = (np.log2(known) * _BINS_PER_OCTAVE).astype(np.int64)
    low = int(bins.min()) if len(bins) else 0
    totals = int(nbytes.sum()), int(known.sum()), int(known.max(initial=0))
    return _Tally(len(nbytes), *totals, low, np.bincount(bins - low), sampled)


def _from_sample(evidence: Evidence, tallies: list[_Tally]) -> list[list[float | None]]:
    """Each row's share of waiting, and its median of size over the time of transfer alone."""
    sampled, waits = evidence.derive(sample), evidence.derive(sampled_waits)
    firsts = sampled.rank.searchsorted(np.arange(evidence.trace.world_size))
    row, size = np.zeros((2, len(sampled.rank)), np.int64)
    known = np.zeros(len(row), bool)
    for number, tally in enumerate(tallies):
        for rank, (indices, sizes) in tally.sampled:
            calls = firsts[rank] + indices
            calls = calls[calls < len(row)]  # a live trace may have grown between two readings
            row[calls], size[calls], known[calls] = number, sizes[: len(calls)], True
    known &= waits.ended & (np.bincount(sampled.op)[sampled.op] >= sampled.calls.members)
    known &= sampled.calls.members > 1
    row, size = row[known], size[known]
    waiting, transfer = (waits.ready - waits.start)[known], (waits.done - waits.ready)[known]
    waited, total = (np.bincount(row, ns, len(tallies)) for ns in (waiting, waiting + transfer))
    moved = (size > 0) & (transfer > 0)
    speeds = group_median(row[moved], size[moved] / transfer[moved], len(tallies))
    shares = np.where(total > 0, ratio(waited, total), np.nan)
    return [[None if np.isnan(x) else x for x in column.tolist()] for column in (shares, speeds)]
