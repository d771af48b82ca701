"""What the job would gain if some ranks were as fast as their peers."""

from dataclasses import dataclass

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.timing.arrays import Floats, column_any, group_mean, ratio
from colltrace.analyzers.model.timing.clocks import corrected_clocks, sampled_times
from colltrace.analyzers.model.timing.delays import Delays, delays, without_outliers
from colltrace.analyzers.model.timing.replay import Replay
from colltrace.analyzers.model.timing.steps import MIN_REPEATS
from colltrace.analyzers.model.timing.survey import sample, sample_among
from colltrace.format.segment import Ints, Mask

MAX_SLOWDOWN = 1000  # keeps the ratio finite where a step holds nothing but the delay
_MAX_RANKED = 8  # each rank in the ranking costs a replay
_LEAST_WEIGHT = 1e-6  # spreads a delay over all of a rank's work where no gap stands out


@dataclass(frozen=True)
class Gain:
    """How long a step takes, and how long it would take with a cause of delay removed.

    Rank 2 works 60 ms longer than its peers and a step takes 90 ms. If all wait for it,
    `mended_step_ns` is 30 ms and the `slowdown` is 3. If other work hides half, it is 60 ms.
    """

    ranks: tuple[int, ...]  # whose delay is removed; none for imbalance or transfer
    delay_ns: float  # a step, on average
    step_ns: float
    mended_step_ns: float
    basis: str  # how this was estimated, in words

    @property
    def slowdown(self) -> float:
        """How many times longer a step takes than it need."""
        if not self.mended_step_ns:
            return 1.0
        return self.step_ns / self.mended_step_ns


@dataclass(frozen=True)
class WhatIf:
    """A replay without some ranks' delay: the work taken from each node, and what that gains."""

    replay: Replay
    less_work: Floats
    gain: Gain


def sampled_replay(evidence: Evidence) -> Replay:
    """The replay of the run's sample."""
    clocks = evidence.derive(corrected_clocks)
    return Replay(evidence.derive(sample), clocks, evidence.derive(sampled_times))


def replay_covering(evidence: Evidence, columns: Mask) -> Replay:
    """A replay that holds some of these columns' steps, from a new sample if need be."""
    plan = evidence.derive(sample).plan
    if columns[plan.sampled_columns].any():
        return evidence.derive(sampled_replay)
    steps = np.flatnonzero(np.repeat(columns, plan.pooled))
    again, clocks = sample_among(evidence, steps), evidence.derive(corrected_clocks)
    return Replay(again, clocks, clocks.shared_times(again.calls, again.rank, again.op))


def gains(evidence: Evidence) -> list[Gain]:
    """The gain of removing one rank's delay, for the ranks that delay most, largest first."""
    found = evidence.derive(delays)
    if found.judged.sum() < MIN_REPEATS:
        return []
    totals = without_outliers(found.delay_ns[:, found.judged]).sum(axis=1)
    rows = np.argsort(-totals, kind="stable")[:_MAX_RANKED]
    replay, ranking = evidence.derive(sampled_replay), []
    for row in rows[totals[rows] > 0]:
        ranking.append(without_delay(replay, found, np.array([row]), found.judged[None]).gain)
    return sorted(ranking, key=lambda gain: (-round(gain.slowdown, 2), -gain.delay_ns))


def without_delay(replay: Replay, found: Delays, rows: Ints, slow: Mask, since: int = 0) -> WhatIf:
    """Remove these rows' delay in their `slow` columns. The gain is of the columns from `since`.

    The whole run tells the delay, and the replay tells what share of it holds the job up.
    """
    sampled = replay.sample
    work = np.array([timing.sampled_work_ns for timing in sampled.timings])
    excess = np.zeros(work.shape)
    is_slow = slow[:, sampled.plan.sampled_columns]
    excess[rows] = np.where(is_slow, found.roles.excess(work)[rows], 0)
    less_work = _share_among_nodes(replay, found, rows, excess)
    felt, basis = _felt_share(replay, less_work, excess.max(axis=0).sum())
    span = found.judged & (np.arange(len(found.judged)) >= since)
    worst = np.where(slow, found.delay_ns[rows], 0).max(axis=0)
    delay = float(without_outliers(worst[span]).mean()) / found.pooled
    step = _slowest_pace(found, rows, span)
    mended = max(step - felt * delay, step / MAX_SLOWDOWN)
    ranks = tuple(found.ranks[rows].tolist())
    return WhatIf(replay, less_work, Gain(ranks, delay, step, mended, basis))


def _felt_share(replay: Replay, less_work: Floats, delay_ns: float) -> tuple[float, str]:
    """The share of a delay in the sample that holds the job up, and how that is known."""
    sampled = replay.sample
    if sampled.plan.share < 1:
        return 1.0, "the ranks' work alone, since one step is too large to replay"
    if not delay_ns:
        return 0.0, sampled.basis
    return max(float(replay.saving(less_work) / delay_ns), 0.0), sampled.basis


def _slowest_pace(found: Delays, rows: Ints, columns: Mask) -> float:
    """The mean time of a step, for the median rank or one of these rows, whichever is longest.

    Where ranks are loosely coupled, most may run ahead of the one that sets the pace.
    """
    own = np.nan_to_num(found.work_ns[rows] + found.waiting_ns[rows])
    paces = without_outliers(np.vstack([found.step_ns, own])[:, columns]).mean(axis=1)
    return float(paces.max()) / found.pooled


def _share_among_nodes(replay: Replay, found: Delays, rows: Ints, excess: Floats) -> Floats:
    """Each node's part of its step's excess, which goes to the gaps where peers are faster."""
    gap, gaps = replay.gaps
    in_slow_step = column_any(excess > 0)[replay.step]
    peers = found.roles.peers(rows)[replay.row] & in_slow_step
    usual = group_mean(gap[peers], replay.work[peers], gaps)
    nodes = np.flatnonzero(excess[replay.row, replay.step])
    row, work = replay.row[nodes], replay.work[nodes]
    pairs, pair = np.unique(row * gaps + gap[nodes], return_inverse=True)
    means = group_mean(pair, work, len(pairs))
    share_beyond_usual = ratio(means - usual[pairs % gaps], means).clip(0)
    weight = work * (share_beyond_usual + _LEAST_WEIGHT)[pair]
    cell = row * excess.shape[1] + replay.step[nodes]
    shares = ratio(weight, np.bincount(cell, weight)[cell])
    less_work = np.zeros(len(gap))
    less_work[nodes] = np.minimum(excess.ravel()[cell] * shares, work)
    return less_work
