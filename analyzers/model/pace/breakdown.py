"""Where a job's step goes, from the whole logs of a few ranks that stand for the rest."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.pace.series import Pace, pace, step_spans
from colltrace.analyzers.model.pace.sites import CallSite, Stretch
from colltrace.analyzers.model.pace.tally import (
    Blocks,
    CallTally,
    KnownWaits,
    RankTally,
    StretchTally,
    TallyFold,
)
from colltrace.analyzers.model.timing.arrays import Floats, group_sizes, group_sum
from colltrace.analyzers.model.timing.clocks import sampled_times
from colltrace.analyzers.model.timing.delays import delays
from colltrace.analyzers.model.timing.survey import Plan, plan, sample
from colltrace.format.segment import Ints
from colltrace.trace.log import ABSENT

# So many ranks are read again, whatever the size of the job; fewer if they have many calls.
_MAX_RANKS, _MIN_RANKS = 32, 4
_MAX_CALLS = 8_000_000
_SLOWEST_RANKS = 2  # are read besides, since a straggler is seldom among the evenly spaced
_MAX_BLOCKS = 64


@dataclass(frozen=True)
class Breakdown:
    """The time in each call site and each stretch, in the steps of a pace, on the ranks read.

    Of 1,024 ranks, 32 may be read. Each then has a weight of about 1/32.
    """

    pace: Pace
    world_size: int
    weights: dict[int, float]  # by rank: the share of the job that it stands for
    block_steps: Floats  # how many steps each block has
    calls: dict[CallSite, dict[int, CallTally]]  # for each, by rank
    stretches: dict[Stretch, dict[int, StretchTally]]
    sampled_ns: Floats  # the mean rank's `RankTally.sampled_ns`

    def a_step(self, by_block: Floats) -> float:
        """A figure's mean over all blocks."""
        return float(np.average(by_block, weights=self.block_steps))

    def of_mean_rank(self, by_rank: Mapping[int, Floats]) -> float:
        """A figure's mean over all blocks and all ranks, with 0 for those that lack it."""
        return sum(self.weights[rank] * self.a_step(own) for rank, own in by_rank.items())

    def among(self, by_rank: Mapping[int, Floats]) -> Floats:
        """A figure's mean over the ranks that have it, for each block."""
        weights = [self.weights[rank] for rank in by_rank]
        means: Floats = np.average(list(by_rank.values()), axis=0, weights=weights)
        return means

    def in_parts(self, parts: float) -> "Breakdown":
        """This breakdown with each of its steps taken for so many."""
        counts = np.ceil(self.pace.counts * parts).astype(np.int64)
        calls, stretches = {}, {}
        for site, by_rank in self.calls.items():
            calls[site] = {rank: tally.divided(parts) for rank, tally in by_rank.items()}
        for stretch, work in self.stretches.items():
            stretches[stretch] = {rank: tally.divided(parts) for rank, tally in work.items()}
        finer = replace(self.pace, step_ns=self.pace.step_ns / parts, counts=counts)
        return replace(self, pace=finer, calls=calls, stretches=stretches)


def breakdown(evidence: Evidence) -> Breakdown:
    """The breakdown of the run's pace, which must not be empty."""
    return breakdown_of(evidence, evidence.derive(pace))


def breakdown_of(evidence: Evidence, part: Pace) -> Breakdown:
    """The breakdown of some steps."""
    return _read(evidence, part, _blocks(evidence.derive(plan), part))


def whole_run(evidence: Evidence) -> Breakdown:
    """The calls of a whole run as those of one step, without times."""
    count = len(evidence.derive(plan).steps)
    is_first = (np.arange(count) == 0).astype(np.int64)
    blocks = Blocks(np.zeros(count, np.int64), is_first, np.zeros(count))
    return _read(evidence, evidence.derive(pace).part(slice(0)), blocks)


def _block_of_column(part: Pace) -> Ints:
    """The block that each of a pace's columns is in."""
    return np.arange(len(part)) * min(len(part), _MAX_BLOCKS) // len(part)


def _blocks(planned: Plan, part: Pace) -> Blocks:
    """The blocks of a pace. Untimed steps between its columns count for their calls alone."""
    column = np.arange(len(planned.steps)) // planned.pooled
    index = np.maximum(part.columns.searchsorted(column, "right") - 1, 0)
    inside = (part.columns[0] <= column) & (column <= part.columns[-1])
    block = np.where(inside, _block_of_column(part)[index], ABSENT)
    scale = np.where(part.columns[index] == column, (part.usual_ns / part.step_ns)[index], 0)
    return Blocks(block, step_spans(planned.steps.numbers), scale)


def _read(evidence: Evidence, part: Pace, blocks: Blocks) -> Breakdown:
    """Read the ranks that stand for the job."""
    planned, weights = evidence.derive(plan), _weights(evidence, part)
    on_host = part.basis == "enqueue"
    fold = TallyFold(planned, blocks, _known_waits(evidence, list(weights), on_host), on_host)
    tallies: dict[int, RankTally] = evidence.trace.fold(fold, weights) if weights else {}
    calls = defaultdict[CallSite, dict[int, CallTally]](dict)
    stretches = defaultdict[Stretch, dict[int, StretchTally]](dict)
    sampled_ns = np.zeros((2, len(planned.sample)))
    for rank, tally in tallies.items():
        for site, own_calls in tally.calls.items():
            calls[site][rank] = own_calls
        for stretch, own_work in tally.stretches.items():
            stretches[stretch][rank] = own_work
        sampled_ns += weights[rank] * tally.sampled_ns
    steps: Floats = np.ones(1)
    if len(part):
        steps = group_sum(_block_of_column(part), part.counts, 1)
    size = evidence.trace.world_size
    return Breakdown(part, size, weights, steps, dict(calls), dict(stretches), sampled_ns)


def _weights(evidence: Evidence, part: Pace) -> dict[int, float]:
    """The ranks to read: evenly spaced through each role, and the slowest."""
    found, steps = evidence.derive(delays), evidence.derive(plan).steps
    rows = np.argsort(found.roles.of_row, kind="stable")
    if len(part) and part.basis != "enqueue":
        rows = rows[np.isfinite(found.work_ns[:, part.columns]).sum(axis=1)[rows] > 0]
    total = len(rows)
    room = int(np.clip(_MAX_CALLS // (steps.calls * len(steps)), _MIN_RANKS, _MAX_RANKS))
    if total <= room:
        return dict.fromkeys(np.sort(found.ranks[rows]).tolist(), 1 / max(total, 1))
    delay = np.nansum(found.delay_ns[:, part.columns], axis=1)[rows]
    slowest = np.argsort(-delay, kind="stable")[:_SLOWEST_RANKS]
    counts = dict.fromkeys(found.ranks[rows[slowest]].tolist(), 1)
    for share in np.array_split(np.delete(rows, slowest), room - _SLOWEST_RANKS):
        counts[int(found.ranks[share[0]])] = len(share)
    return {rank: counts[rank] / total for rank in sorted(counts)}


def _known_waits(evidence: Evidence, ranks: list[int], on_host: bool) -> dict[int, KnownWaits]:
    """For each of these ranks, its sampled calls of which all members' times are known."""
    if on_host or not ranks:
        return dict.fromkeys(ranks, KnownWaits(np.arange(0), np.zeros(0)))
    sampled, times = evidence.derive(sample), evidence.derive(sampled_times)
    known = times.ended & (group_sizes(sampled.op) >= sampled.calls.members)
    known_waits = {}
    for rank in ranks:
        own = np.arange(*sampled.rank.searchsorted([rank, rank + 1]))
        own = own[known[own]]
        known_waits[rank] = KnownWaits(
            sampled.calls.position[own], times.ready[own] - times.start[own]
        )
    return known_waits
