"""What the job would gain if some ranks were as fast as their peers."""

from dataclasses import dataclass

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.timing.arrays import Floats, any_row, group_mean, ratio
from colltrace.analyzers.model.timing.clocks import corrected_clocks, sampled_waits
from colltrace.analyzers.model.timing.delays import Delays, delays, habitual
from colltrace.analyzers.model.timing.replay import Replay
from colltrace.analyzers.model.timing.sample import sample, sample_among
from colltrace.analyzers.model.timing.steps import MIN_REPEATS
from colltrace.format.segment import Ints, Mask

_RANKED = 8


@dataclass(frozen=True)
class Gain:
    ranks: tuple[int, ...]
    delay_ns: float  # a step, on average
    step_ns: float
    mended_step_ns: float
    basis: str

    @property
    def slowdown(self) -> float:
        return self.step_ns / self.mended_step_ns if self.mended_step_ns else 1.0


@dataclass(frozen=True)
class Mending:
    """The work that some ranks would not do, node by node."""

    replay: Replay
    less_work: Floats
    gain: Gain


def sampled_replay(evidence: Evidence) -> Replay:
    clocks = evidence.derive(corrected_clocks)
    return Replay(evidence.derive(sample), clocks, evidence.derive(sampled_waits))


def gains(evidence: Evidence) -> list[Gain]:
    """For the ranks that delay most, each mended alone."""
    found = evidence.derive(delays)
    if found.judged.sum() < MIN_REPEATS:
        return []
    totals = habitual(found.delay_ns[:, found.judged]).sum(axis=1)
    rows = np.argsort(-totals, kind="stable")[:_RANKED]
    replay, slow = evidence.derive(sampled_replay), found.judged[None]
    ranking = [mend(replay, found, row, slow).gain for row in rows[totals[rows] > 0, None]]
    return sorted(ranking, key=lambda gain: (-round(gain.slowdown, 2), -gain.delay_ns))


def replay_covering(evidence: Evidence, columns: Mask) -> Replay:
    """Of the sample in hand, unless that misses all these columns of steps."""
    sampled = evidence.derive(sample)
    plan = sampled.plan
    if columns[plan.sample // plan.pooled].any():
        return evidence.derive(sampled_replay)
    again = sample_among(evidence, np.flatnonzero(np.repeat(columns, plan.pooled)))
    clocks = evidence.derive(corrected_clocks)
    return Replay(again, clocks, clocks.waits(again.calls, again.rank, again.op))


def mend(replay: Replay, found: Delays, rows: Ints, slow: Mask, since: int = 0) -> Mending:
    """Take away these rows' delay in their `slow` columns. The gain is of those from `since`."""
    sampled, plan = replay.sample, replay.sample.plan
    work = np.array([timing.sampled_work for timing in sampled.timings])
    excess = np.zeros(work.shape)
    excess[rows] = found.roles.excess(work)[rows] * slow[:, plan.sample // plan.pooled]
    less_work = _distribute(replay, found, rows, excess)
    # The replay tells how much of the delay holds the job up; the whole run tells the delay.
    in_sample = excess.max(axis=0).sum()
    if plan.share < 1:
        felt, basis = 1.0, "the ranks' work alone, since one step is too large to replay"
    else:
        felt, basis = replay.saving(less_work) / in_sample if in_sample else 0.0, sampled.basis
    span = found.judged & (np.arange(len(found.judged)) >= since)
    delay = habitual((found.delay_ns[rows] * slow).max(axis=0)[span]).mean() / found.pooled
    # Where ranks are loosely coupled, most may run ahead of the one that sets the pace.
    own = np.nan_to_num(found.work_ns[rows] + found.waiting_ns[rows])
    step = habitual(np.vstack([found.step_ns, own])[:, span]).mean(axis=1).max() / found.pooled
    mended = max(step - max(felt, 0) * delay, step / 1000)
    ranks = tuple(found.ranks[rows].tolist())
    return Mending(replay, less_work, Gain(ranks, float(delay), float(step), float(mended), basis))


def _distribute(replay: Replay, found: Delays, rows: Ints, excess: Floats) -> Floats:
    """Take each step's excess from between the call sites where the rank is slower than peers."""
    (slot, slots), role = replay.slot, found.roles.of_row
    innocent = np.ones(len(role), bool)
    innocent[rows] = False
    alike = innocent & np.isin(role, role[rows])
    peers = (alike if alike.any() else innocent)[replay.row] & any_row(excess > 0)[replay.step]
    usual = group_mean(slot[peers], replay.work[peers], slots)
    nodes = np.flatnonzero(excess[replay.row, replay.step])
    work, cell = replay.work[nodes], replay.row[nodes] * excess.shape[1] + replay.step[nodes]
    own, which = np.unique(replay.row[nodes] * slots + slot[nodes], return_inverse=True)
    means = group_mean(which, work, len(own))
    weight = work * (ratio(means - usual[own % slots], means).clip(0) + 1e-6)[which]
    less_work = np.zeros(len(slot))
    shares = ratio(weight, np.bincount(cell, weight)[cell])
    less_work[nodes] = np.minimum(excess.ravel()[cell] * shares, work)
    return less_work
