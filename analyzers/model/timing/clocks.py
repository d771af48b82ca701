"""One time for all ranks, from the moments at which their calls end together."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.timing.arrays import (
    Floats,
    GroupIndex,
    group_any,
    group_max,
    group_mean,
    group_median,
    group_min,
    group_sizes,
    numbered,
    ratio,
    row_hashes,
)
from colltrace.analyzers.model.timing.calls import CallTable, Needs, SharedTimes, split_waiting
from colltrace.analyzers.model.timing.survey import StepSample, sample
from colltrace.format.segment import Ints, Mask
from colltrace.trace.log import ABSENT

_OPS_PER_CHANNEL = 24  # enough for a median in each half of the run
_BLOCKED_NS = 200_000  # a shorter wait may have found its call long complete
_TOLERANCE_NS = 1_000_000  # by which a call may seem to end too early on well fitted clocks
_OFTEN = 0.25  # of a channel's operations: more that end too early are no outliers
_MAX_DRIFT = 500e-6  # the fastest that NTP slews a clock
_MAX_WALL_GAP_NS = 1e18  # keeps a nonsensical wall clock within 64 bits


@dataclass(frozen=True)
class Clocks:
    """How to turn each rank's own time into shared time: nanoseconds since the run's first call.

    The arrays are indexed by rank. If rank 1's wall clock runs 3 ms ahead of rank 0's and gains
    20 µs a second, its `offset_ns` is 3e6 and its `drift` is 20e-6.
    """

    anchor_ns: Ints  # what its own clock read at one agreed moment of its wall clock
    offset_ns: Floats  # how far that wall clock is ahead
    drift: Floats
    measured: Mask  # False where only the wall clock places it
    zero_ns: float = 0.0  # the run's first call, from the agreed moment
    end_ns: float = 0.0  # the run's last sign of life, in shared time

    def shared(self, rank: Any, own_ns: Any) -> Any:
        """The shared time of a rank's own. Either may be an array."""
        wall = own_ns - self.anchor_ns[rank]
        return wall * (1 - self.drift[rank]) - (self.offset_ns[rank] + self.zero_ns)

    def shared_times(self, calls: CallTable, ranks: Ints, op: Ints) -> SharedTimes:
        """These calls in shared time, given the rank and the operation of each."""
        start, wait, done = self.shared(ranks, np.array([calls.start, calls.wait, calls.done]))
        return split_waiting(calls, op, start, wait, done)


class _SyncPoints(NamedTuple):
    """Calls that tie ranks' clocks together, from a few operations of each channel."""

    rank: Ints
    op: Ints
    channel: Ints
    start: Ints
    done: Ints  # ABSENT unless it had to wait for all the others
    moment: Ints  # one that is nearly the same for all calls of the operation
    doubt: Ints  # lower where the moment is more exact; ABSENT where it says nothing


def corrected_clocks(evidence: Evidence) -> Clocks:
    """The ranks' clocks, with offset and drift fitted to the sample."""
    sampled = evidence.derive(sample)
    points = _sync_points(sampled)
    claimed, own = clock_owners(evidence), np.arange(evidence.trace.world_size)
    clocks = _fit(evidence, points, claimed)
    impossible = _impossible_channels(clocks, points)
    if impossible and (claimed != own).any():  # some that claim one clock may not share it
        apart = _fit(evidence, points, own)
        if _impossible_channels(apart, points) < impossible:
            clocks = apart
    if not sampled.timings:
        return clocks
    lives = np.array([(timing.first_ns, timing.last_ns) for timing in sampled.timings]).T
    first, last = clocks.shared(sampled.ranks, lives)
    return replace(clocks, zero_ns=first.min(), end_ns=last.max() - first.min())


def sampled_times(evidence: Evidence) -> SharedTimes:
    """The calls of the sample in shared time."""
    sampled = evidence.derive(sample)
    return evidence.derive(corrected_clocks).shared_times(sampled.calls, sampled.rank, sampled.op)


def clock_owners(evidence: Evidence) -> Ints:
    """For each rank, the lowest rank that claims the same clock."""
    owners, first = np.arange(evidence.trace.world_size), dict[str, int]()
    for rank, process in evidence.trace.processes.items():
        if process.clock:
            owners[rank] = first.setdefault(process.clock, rank)
    return owners


def _sync_points(sampled: StepSample) -> _SyncPoints:
    """The sync points among the sample's calls."""
    rows, channel = _draw_calls(sampled)
    calls = CallTable(*(column[rows] for column in sampled.calls))
    op, ops = numbered(sampled.op[rows])
    needs_all, is_blocking = calls.needs == Needs.ALL, calls.wait == calls.start
    waited = calls.done - calls.wait
    was_held = (waited > _BLOCKED_NS) & ((calls.needs != Needs.NOBODY) | is_blocking)
    # A call that was held ends as the last one comes; that last one has only its start to show.
    moment = np.where(was_held, calls.done, calls.start + np.minimum(waited, _BLOCKED_NS))
    doubt = np.select([needs_all, calls.members == 2], [0, 1], default=2)
    is_tied = group_any(op, was_held | (needs_all & is_blocking), ops)[op]
    return _SyncPoints(
        rank=sampled.rank[rows],
        op=op,
        channel=channel,
        start=calls.start,
        done=np.where(calls.needs <= Needs.SENDER, calls.done, ABSENT),
        moment=moment,
        doubt=np.where(is_tied, doubt, ABSENT),
    )


def _draw_calls(sampled: StepSample) -> tuple[Ints, Ints]:
    """The calls of a few finished operations of each channel, and their channels' numbers."""
    calls = sampled.calls
    usable = np.flatnonzero((calls.done != ABSENT) & (group_sizes(sampled.op) > 1))
    channel, _ = numbered(calls.channel[usable])
    ops_in_channel = group_sizes(channel) / calls.members[usable]
    lots = (
        row_hashes(calls.ordinal[usable]) / 2.0**64
    ) % 1  # even over the run, alike on all ranks
    drawn = lots * ops_in_channel < _OPS_PER_CHANNEL
    return usable[drawn], channel[drawn]


def _impossible_channels(clocks: Clocks, points: _SyncPoints) -> int:
    """In how many channels calls often end, by these clocks, before those that they need begin."""
    rank, op = points.rank, points.op
    last_start = group_max(op, clocks.shared(rank, points.start), len(op))[op]
    early = (points.done != ABSENT) & (
        clocks.shared(rank, points.done) < last_start - _TOLERANCE_NS
    )
    share = group_mean(points.channel, group_any(op, early, len(op))[op], 0)
    return int((share > _OFTEN).sum())


def _fit(evidence: Evidence, points: _SyncPoints, owners: Ints) -> Clocks:
    """The clocks that fit the sync points, if each rank uses the clock of its owner."""
    anchors = _anchors(evidence)
    usable = points.doubt != ABSENT
    points = _SyncPoints(*(column[usable] for column in points))
    clock = owners[points.rank]
    solver = _Solver(clock, points, (points.moment - anchors[clock]).astype(float), len(owners))
    for seed in np.flatnonzero(np.bincount(clock)).tolist():
        solver.spread_from(seed)
    all_share_one = (owners[evidence.trace.ranks] == owners.min()).all()
    measured = solver.solved[owners] | all_share_one
    return Clocks(anchors[owners], solver.offset[owners], solver.drift[owners], measured)


def _anchors(evidence: Evidence) -> Ints:
    """What each rank's own clock read when its wall clock showed the first rank's start."""
    trace = evidence.trace
    anchors = np.zeros(trace.world_size, np.int64)
    wall = trace.processes[trace.ranks[0]].started_wall_ns
    for rank, process in trace.processes.items():
        gap = float(wall - process.started_wall_ns)
        anchors[rank] = np.clip(gap, -_MAX_WALL_GAP_NS, _MAX_WALL_GAP_NS)
        anchors[rank] += process.started_ns
    return anchors


class _Solver:
    """A breadth-first search that sets each clock by the operations it shares with those set."""

    def __init__(self, clock: Ints, points: _SyncPoints, wall: Floats, clocks: int) -> None:
        self.offset, self.drift = np.zeros((2, clocks))
        self.solved = np.zeros(clocks, bool)
        self._clock, self._op, self._doubt, self._wall = clock, points.op, points.doubt, wall
        self._moments = np.full(points.op.max(initial=0) + 1, np.nan)  # of operations, once dated
        self._by_clock = GroupIndex(clock, clocks)
        self._by_op = GroupIndex(points.op, len(self._moments))

    def spread_from(self, seed: int) -> None:
        """Take one clock as right, unless it is set already, and set all that it reaches."""
        if self.solved[seed]:
            return
        frontier = np.array([seed])
        while len(frontier):
            self.solved[frontier] = True
            rows = self._by_op.of(self._date_operations(frontier))
            frontier = self._set_clocks(rows[~self.solved[self._clock[rows]]])

    def _date_operations(self, clocks: Ints) -> Ints:
        """Give the undated operations of these clocks their shared time, and return them."""
        rows = self._by_clock.of(clocks)
        rows = rows[np.isnan(self._moments[self._op[rows]])]
        clock = self._clock[rows]
        moments = self._wall[rows] * (1 - self.drift[clock]) - self.offset[clock]
        ops, op = np.unique(self._op[rows], return_inverse=True)
        self._moments[ops] = group_median(op, moments, len(ops))
        return ops

    def _set_clocks(self, rows: Ints) -> Ints:
        """Fit the clocks of these sync points, each to its most exact ones, and return them."""
        clocks, clock = np.unique(self._clock[rows], return_inverse=True)
        best = self._doubt[rows] == group_min(clock, self._doubt[rows], len(clocks))[clock]
        wall = self._wall[rows[best]]
        errors = wall - self._moments[self._op[rows[best]]]
        self.offset[clocks], self.drift[clocks] = _fit_lines(clock[best], wall, errors, len(clocks))
        return clocks


def _fit_lines(group: Ints, x: Floats, y: Floats, count: int) -> tuple[Floats, Floats]:
    """The intercept and slope of a line for each group, through the medians of its two halves.

    A line is level unless its rise is twice the scatter around it.
    """
    is_later = x > group_mean(group, x, count)[group]
    half = np.where(is_later, 2 * group + 1, 2 * group)

    def change(values: Floats) -> Floats:
        """The later half's median less the earlier half's."""
        medians = group_median(half, values, 2 * count, between=True)
        return np.nan_to_num(medians[1::2] - medians[::2])

    run = change(x)
    slope = ratio(change(y), run).clip(-_MAX_DRIFT, _MAX_DRIFT)
    level = y - slope[group] * x
    scatter = group_median(group, abs(level - group_median(group, level, count)[group]), count)
    slope[abs(slope * run) < 2 * scatter] = 0
    return group_median(group, y - slope[group] * x, count), slope
