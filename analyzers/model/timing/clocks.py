"""One time for all ranks, from the moments at which their calls end together."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.timing.arrays import (
    Floats,
    Members,
    group_max,
    group_mean,
    group_median,
    mixed,
    numbered,
    ratio,
)
from colltrace.analyzers.model.timing.excerpt import Excerpt, Needs
from colltrace.analyzers.model.timing.sample import StepSample, sample
from colltrace.analyzers.model.timing.waiting import Waits, split
from colltrace.format.segment import Ints, Mask
from colltrace.trace.log import ABSENT

_OPS_PER_CHANNEL = 24
_BLOCKED_NS = 200_000  # a shorter wait may have found its call long complete
_TOLERANCE_NS = 1_000_000
_MAX_DRIFT = 500e-6


@dataclass(frozen=True)
class Clocks:
    """Arrays by rank. Shared time is in nanoseconds since the run's first call."""

    anchor_ns: Ints  # what its own clock read at one agreed moment of its wall clock
    offset_ns: Floats  # how far that wall clock is ahead
    drift: Floats
    measured: Mask  # False where only the wall clock places it
    zero_ns: float = 0.0
    end_ns: float = 0.0

    def shared(self, rank: Any, own_ns: Any) -> Any:
        wall = own_ns - self.anchor_ns[rank]
        return wall * (1 - self.drift[rank]) - (self.offset_ns[rank] + self.zero_ns)

    def own(self, rank: Any, shared_ns: Any) -> Any:
        wall = (shared_ns + self.zero_ns + self.offset_ns[rank]) / (1 - self.drift[rank])
        return wall + self.anchor_ns[rank]

    def waits(self, calls: Excerpt, ranks: Ints, op: Ints) -> Waits:
        times = (self.shared(ranks, own) for own in (calls.start, calls.wait, calls.done))
        return split(calls, op, *times)


class _Meetings(NamedTuple):
    """A row for each call in a few operations of every channel."""

    rank: Ints
    op: Ints
    channel: Ints
    start: Ints
    done: Ints  # ABSENT unless it had to wait for all the others
    met: Ints  # a moment that is nearly the same for all of the operation
    doubt: Ints  # how poor a witness it is; ABSENT for none at all


def corrected_clocks(evidence: Evidence) -> Clocks:
    sampled = evidence.derive(sample)
    meetings = _meetings(sampled)
    claimed = clock_owners(evidence)
    clocks = _fit(evidence, meetings, claimed)
    impossible, alone = _impossible(clocks, meetings), np.arange(len(claimed))
    if impossible and (claimed != alone).any():  # some that claim one clock may not share it
        apart = _fit(evidence, meetings, alone)
        clocks = apart if _impossible(apart, meetings) < impossible else clocks
    if not sampled.timings:
        return clocks
    own = np.array([(timing.first_ns, timing.last_ns) for timing in sampled.timings]).T
    first, last = clocks.shared(sampled.ranks, own)
    return replace(clocks, zero_ns=first.min(), end_ns=last.max() - first.min())


def sampled_waits(evidence: Evidence) -> Waits:
    sampled = evidence.derive(sample)
    return evidence.derive(corrected_clocks).waits(sampled.calls, sampled.rank, sampled.op)


def clock_owners(evidence: Evidence) -> Ints:
    """For each rank, the lowest that claims the same clock."""
    owners, first = np.arange(evidence.trace.world_size), dict[str, int]()
    for rank, process in evidence.trace.processes.items():
        if process.clock:
            owners[rank] = first.setdefault(process.clock, rank)
    return owners


def _meetings(sampled: StepSample) -> _Meetings:
    calls = sampled.calls
    usable = np.flatnonzero((calls.done != ABSENT) & (np.bincount(sampled.op) > 1)[sampled.op])
    channel, _ = numbered(calls.channel[usable])
    ops_in_channel = np.bincount(channel)[channel] / calls.members[usable]
    lots = (mixed(calls.ordinal[usable]) / 2.0**64) % 1  # even over the run, and alike on all ranks
    drawn = lots * ops_in_channel < _OPS_PER_CHANNEL
    rows = usable[drawn]
    op, ops = numbered(sampled.op[rows])
    needs, start, wait, done = (c[rows] for c in (calls.needs, calls.start, calls.wait, calls.done))
    blocked = (done - wait > _BLOCKED_NS) & ((needs != Needs.NOBODY) | (wait == start))
    met = np.where(blocked, done, start + np.minimum(done - wait, _BLOCKED_NS))
    doubt = np.where(calls.members[rows] == 2, needs != Needs.ALL, 2 * (needs != Needs.ALL))
    witnessed = group_max(op, blocked | ((needs == Needs.ALL) & (wait == start)), ops)[op] > 0
    bound = np.where(needs <= Needs.SENDER, done, ABSENT)
    doubt = np.where(witnessed, doubt, ABSENT)
    return _Meetings(sampled.rank[rows], op, channel[drawn], start, bound, met, doubt)


def _impossible(clocks: Clocks, meetings: _Meetings) -> int:
    """In how many channels calls often end before those that they need have begun."""
    rank, op = meetings.rank, meetings.op
    last = group_max(op, clocks.shared(rank, meetings.start), len(op))[op]
    early = (meetings.done != ABSENT) & (clocks.shared(rank, meetings.done) < last - _TOLERANCE_NS)
    return int((group_mean(meetings.channel, group_max(op, early, len(op))[op], 0) > 0.25).sum())


def _fit(evidence: Evidence, meetings: _Meetings, owners: Ints) -> Clocks:
    processes, anchors = evidence.trace.processes, np.zeros(len(owners), np.int64)
    wall = processes[evidence.trace.ranks[0]].started_wall_ns
    for rank, process in processes.items():
        anchors[rank] = np.clip(float(wall - process.started_wall_ns), -1e18, 1e18)
        anchors[rank] += process.started_ns
    seen = _Meetings(*(column[meetings.doubt != ABSENT] for column in meetings))
    clock = owners[seen.rank]
    solver = _Solver(clock, seen, (seen.met - anchors[clock]).astype(float), len(owners))
    for seed in np.flatnonzero(np.bincount(clock)).tolist():
        solver.spread_from(seed)
    measured = solver.solved[owners] | (owners[evidence.trace.ranks] == owners.min()).all()
    return Clocks(anchors[owners], solver.offset[owners], solver.drift[owners], measured)


class _Solver:
    """Sets each clock by the operations that it shares with those already set."""

    def __init__(self, clock: Ints, meetings: _Meetings, wall: Floats, clocks: int) -> None:
        self.offset, self.drift = np.zeros((2, clocks))
        self.solved = np.zeros(clocks, bool)
        self._clock, self._op, self._doubt, self._wall = clock, meetings.op, meetings.doubt, wall
        self._moments = np.full(meetings.op.max(initial=0) + 1, np.nan)
        self._of_clock = Members(clock, clocks)
        self._of_op = Members(meetings.op, len(self._moments))

    def spread_from(self, seed: int) -> None:
        frontier = np.array([] if self.solved[seed] else [seed], np.int64)
        while len(frontier):
            self.solved[frontier] = True
            rows = self._of_clock.of(frontier)
            rows = rows[np.isnan(self._moments[self._op[rows]])]
            clock = self._clock[rows]
            moments = self._wall[rows] * (1 - self.drift[clock]) - self.offset[clock]
            ops, op = np.unique(self._op[rows], return_inverse=True)
            self._moments[ops] = group_median(op, moments, len(ops))
            rows = self._of_op.of(ops)
            frontier = self._set(rows[~self.solved[self._clock[rows]]])

    def _set(self, rows: Ints) -> Ints:
        clocks, clock = np.unique(self._clock[rows], return_inverse=True)
        best = -self._doubt[rows] == group_max(clock, -self._doubt[rows], len(clocks))[clock]
        wall = self._wall[rows[best]]
        errors = wall - self._moments[self._op[rows[best]]]
        self.offset[clocks], self.drift[clocks] = _lines(clock[best], wall, errors, len(clocks))
        return clocks


def _lines(group: Ints, x: Floats, y: Floats, count: int) -> tuple[Floats, Floats]:
    """Through the medians of each group's halves, and level unless the slope clears the noise."""
    half = 2 * group + (x > group_mean(group, x, count)[group])
    medians = (group_median(half, values, 2 * count, between=True) for values in (x, y))
    run, rise = (np.nan_to_num(both[1::2] - both[::2]) for both in medians)
    slope = ratio(rise, run).clip(-_MAX_DRIFT, _MAX_DRIFT)
    level = y - slope[group] * x
    noise = group_median(group, abs(level - group_median(group, level, count)[group]), count)
    slope[abs(slope * run) < 2 * noise] = 0
    return group_median(group, y - slope[group] * x, count), slope
