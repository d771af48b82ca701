"""Latency, waiting and bandwidth for each group, operation, size class and call site."""

from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.model.timing.arrays import (
    Floats,
    GroupIndex,
    group_median,
    group_sizes,
    ratio,
)
from colltrace.analyzers.model.timing.clocks import sampled_times
from colltrace.analyzers.model.timing.survey import TimingSurvey, plan, sample
from colltrace.analyzers.model.timing.times import times_of
from colltrace.format.columns import user_frames
from colltrace.format.ops import Traffic, operation
from colltrace.format.records import Frame, Signature
from colltrace.format.segment import Ints
from colltrace.trace.log import ABSENT, RankLog

_BINS_PER_OCTAVE = 32  # so a percentile is right to about 1%
_MAX_BYTES = 1 << 62  # keeps a nonsensical size within 64 bits
_SIZE_CLASSES = np.append(0, 1 << np.arange(_MAX_BYTES.bit_length()))  # the largest size of each
_K = TypeVar("_K")


@dataclass(frozen=True)
class LatencyRow:
    """One row of `colltrace stats`: all members' calls of one kind.

    Four ranks that each all_reduce 100 KB at one line 40 times give a row with `size_class`
    131,072 and 160 `calls`. The last three fields come from the sampled steps.
    """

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
    """What the calls of one row have in common, before their frames are resolved to a site."""

    group: str
    group_size: int
    op: str
    size_class: int
    frames: tuple[Frame, ...]


class _SampledCalls(NamedTuple):
    """Those of one rank's calls in a row that are in the sample."""

    rank: int
    indices: Ints  # among the rank's sampled calls
    sizes: Ints


@dataclass
class _Tally:
    """The sums and the histogram of a row. Only `sampled` grows with the number of calls."""

    calls: int
    bytes: int
    total_ns: int
    max_ns: int
    low: int  # the number of the first bin in `bins`
    bins: Ints
    sampled: list[_SampledCalls]

    def add(self, other: "_Tally") -> None:
        """Count another tally's calls in."""
        self.calls += other.calls
        self.bytes += other.bytes
        self.total_ns += other.total_ns
        self.max_ns = max(self.max_ns, other.max_ns)
        self.sampled += other.sampled
        if not len(self.bins):
            self.low, self.bins = other.low, other.bins
        elif len(other.bins):
            low = min(self.low, other.low)
            high = max(self.low + len(self.bins), other.low + len(other.bins))
            bins = np.zeros(high - low, np.int64)
            for part in (self, other):
                bins[part.low - low :][: len(part.bins)] += part.bins
            self.low, self.bins = low, bins

    def percentiles(self) -> list[int | None]:
        """The 50th, 90th and 99th percentile of latency, and its maximum."""
        if not len(self.bins):
            return [None] * 4
        counts = self.bins.cumsum()
        bins = self.low + counts.searchsorted(np.array([0.5, 0.9, 0.99]) * counts[-1])
        middles = np.minimum(2 ** ((bins + 0.5) / _BINS_PER_OCTAVE), self.max_ns)
        return [*middles.astype(np.int64).tolist(), self.max_ns]


_Tallies = dict[_Key, _Tally]


class _Latencies:
    """The fold that tallies all calls by row."""

    def __init__(self, evidence: Evidence) -> None:
        self._plan = evidence.derive(plan)

    def map(self, log: RankLog) -> _Tallies:
        """The tallies of one rank's calls."""
        if not log.calls_before_failure:
            return {}
        keys: dict[_Key, int] = {}
        inputs = np.maximum(log.nbytes, 0)
        sizes = _sizes(log, inputs)
        row = _number_rows(log, sizes, keys)
        times = times_of(log)
        latency = np.where(times.done == ABSENT, ABSENT, np.maximum(times.done - times.start, 1))
        sampled = self._plan.sampled_positions(log)
        in_run, in_sample = GroupIndex(row, len(keys)), GroupIndex(row[sampled], len(keys))
        tallies = {}
        for key, number in keys.items():
            calls, picked = in_run.of_one(number), in_sample.of_one(number)
            if len(calls):
                tallies[key] = _tally(inputs[calls], latency[calls])
            if len(picked):
                tallies[key].sampled.append(_SampledCalls(log.rank, picked, sizes[sampled[picked]]))
        return tallies

    def merge(self, left: _Tallies, right: _Tallies) -> _Tallies:
        """The tallies of both."""
        for key, tally in right.items():
            _add_to(left, key, tally)
        return left


def statistics(evidence: Evidence) -> list[LatencyRow]:
    """The rows of `colltrace stats`. Those that took most time come first."""
    evidence.gather([TimingSurvey, _Latencies])
    merged: dict[tuple[str, int, str, int, str], _Tally] = {}
    for key, tally in evidence.survey(_Latencies).items():
        _add_to(
            merged, (key.group, key.group_size, key.op, key.size_class, site(key.frames)), tally
        )
    shares, speeds = _waiting_and_bandwidth(evidence, list(merged.values()))
    rows = []
    for (name, tally), share, speed in zip(merged.items(), shares, speeds, strict=True):
        _, members, op, _, _ = name
        totals = tally.calls, tally.bytes, tally.total_ns
        p50, p90, p99, most = tally.percentiles()
        rates = _known(share), _known(speed), _known(speed * _bus_factor(op, members))
        rows.append(LatencyRow(*name, *totals, p50, p90, p99, most, *rates))
    return sorted(rows, key=lambda row: (-row.total_ns, -row.calls))


def _add_to(tallies: dict[_K, _Tally], key: _K, tally: _Tally) -> None:
    """Count a tally in under its key."""
    if key in tallies:
        tallies[key].add(tally)
    else:
        tallies[key] = tally


def _known(number: float) -> float | None:
    """The number, or None for NaN."""
    if np.isnan(number):
        return None
    return float(number)


def _bus_factor(op: str, members: int) -> float:
    """What nccl-tests multiplies algorithm bandwidth by to compare it with a link's; else NaN."""
    share = (members - 1) / max(members, 1)
    factors = {
        Traffic.WHOLE: 1.0,
        Traffic.ALL_BUT_OWN_SHARE: share,
        Traffic.TWICE_ALL_BUT_OWN_SHARE: 2 * share,
        None: np.nan,
    }
    return factors[operation(op).traffic]


def _number_rows(log: RankLog, sizes: Ints, keys: dict[_Key, int]) -> Ints:
    """The number of each call's row. The rows' keys are added to `keys`."""
    pairs = log.calls.signature * len(_SIZE_CLASSES) + _SIZE_CLASSES.searchsorted(sizes)
    table = np.zeros(len(log.signatures) * len(_SIZE_CLASSES), np.int64)
    for pair in np.flatnonzero(np.bincount(pairs)).tolist():
        signature, size_class = divmod(pair, len(_SIZE_CLASSES))
        key = _key(log, log.signatures[signature], int(_SIZE_CLASSES[size_class]))
        table[pair] = keys.setdefault(key, len(keys))
    rows: Ints = table[pairs]
    return rows


def _key(log: RankLog, signature: Signature, size_class: int) -> _Key:
    """The row of a signature's calls in one class of sizes."""
    group_id = log.groups[signature.group].id if signature.group in log.groups else ""
    frames = user_frames(log.frames(signature.stack))
    if frames and frames[0].file:  # native frames are not yet sorted into the user's and others
        frames = frames[:1]
    return _Key(group_id, _group_size(log, signature), signature.op, size_class, frames)


def _group_size(log: RankLog, signature: Signature) -> int:
    """How many members a call's group has; 0 if that is not known."""
    if signature.group not in log.groups:
        return 0
    return len(log.groups[signature.group].ranks)


def _sizes(log: RankLog, inputs: Ints) -> Ints:
    """Calls' sizes as nccl-tests counts them: for a gather or a scatter, the array of all ranks."""
    members = np.array([_group_size(log, signature) for signature in log.signatures])
    members, outputs = members[log.calls.signature], log.size_column("out_nbytes")
    gathers = log.per_call(
        [signature.op in ("all_gather", "gather") for signature in log.signatures]
    )
    scatters = log.per_call([signature.op == "scatter" for signature in log.signatures])
    conditions = [gathers & (outputs > 0), gathers, scatters & (inputs == 0)]
    sizes: Ints = np.select(conditions, [outputs, inputs * members, outputs * members], inputs)
    return sizes.clip(0, _MAX_BYTES)


def _tally(nbytes: Ints, latency: Ints) -> _Tally:
    """The tally of calls with these inputs and latencies."""
    known = latency[latency != ABSENT]
    bins = (np.log2(known) * _BINS_PER_OCTAVE).astype(np.int64)
    low = int(bins.min()) if len(bins) else 0
    totals = int(nbytes.sum()), int(known.sum()), int(known.max(initial=0))
    return _Tally(len(nbytes), *totals, low, np.bincount(bins - low), [])


def _waiting_and_bandwidth(evidence: Evidence, tallies: list[_Tally]) -> tuple[Floats, Floats]:
    """Each row's share of waiting, and its median of size over transfer time; NaN if unknown."""
    sampled, times = evidence.derive(sample), evidence.derive(sampled_times)
    firsts = sampled.rank.searchsorted(np.arange(evidence.trace.world_size))
    row, size = np.zeros((2, len(sampled.rank)), np.int64)
    known = np.zeros(len(row), bool)
    for number, tally in enumerate(tallies):
        for rank, indices, sizes in tally.sampled:
            calls = firsts[rank] + indices
            calls = calls[calls < len(row)]  # a live trace may have grown between two readings
            row[calls], size[calls], known[calls] = number, sizes[: len(calls)], True
    members = sampled.calls.members
    known &= times.ended & (members > 1) & (group_sizes(sampled.op) >= members)
    row, size = row[known], size[known]
    waiting, transfer = (times.ready - times.start)[known], (times.done - times.ready)[known]
    waited = np.bincount(row, waiting, len(tallies))
    total = np.bincount(row, waiting + transfer, len(tallies))
    moved = (size > 0) & (transfer > 0)
    speeds = group_median(row[moved], size[moved] / transfer[moved], len(tallies))
    return np.where(total > 0, ratio(waited, total), np.nan), speeds
