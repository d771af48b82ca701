"""Lost time that is no rank's fault: imbalance that moves about, and slow transfer."""

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Finding, Side
from colltrace.analyzers.model.timing.arrays import (
    Floats,
    group_max,
    group_mean,
    group_median,
    mixed,
    numbered,
    ratio,
)
from colltrace.analyzers.model.timing.delays import Delays, habitual
from colltrace.analyzers.model.timing.excerpt import Needs
from colltrace.analyzers.model.timing.gains import Gain, sampled_replay
from colltrace.analyzers.model.timing.replay import Replay
from colltrace.analyzers.model.timing.sample import StepSample, sample
from colltrace.analyzers.stragglers.places import call_at
from colltrace.analyzers.stragglers.thresholds import Thresholds
from colltrace.analyzers.stragglers.wording import slowness, times_slower, what_if
from colltrace.analyzers.text import duration, verb
from colltrace.analyzers.wording.calls import describe
from colltrace.format.segment import Ints
from colltrace.trace.log import ABSENT
from colltrace.trace.symbols import resolve_frames

_SLOW_TRANSFER = 3  # times that of like calls in other groups, or earlier


def imbalance(evidence: Evidence, found: Delays, bars: Thresholds) -> Finding | None:
    work = found.work_ns[:, found.judged]
    usual = found.roles.usual(work)
    moving = float(np.median(np.fmax(work - usual, 0).max(axis=0)))
    by_row = np.nan_to_num(usual).mean(axis=1)
    uneven = float(by_row.max() - by_row.mean())
    if found.roles.dynamic or not _could_matter(evidence, found, bars, max(moving, uneven)):
        return None
    replay = evidence.derive(sampled_replay)
    within_roles = _evened(replay, found)
    gain = _gain(found, replay, replay.saving(replay.work - within_roles))
    is_moving = _matters(found, bars, gain)
    whole = gain
    if found.roles.count > 1 and (replay.sample.calls.needs == Needs.SENDER).any():
        scale = ratio(np.full(len(by_row), by_row.mean()), by_row)[replay.row]
        whole = _gain(found, replay, replay.saving(replay.work - within_roles * scale))
    busiest = found.ranks[by_row >= 0.9 * by_row.max()].tolist()
    stage = (
        f"{evidence.names.subject(busiest)} {verb(busiest, 'works', 'work')} "
        f"{duration(by_row.max() / found.pooled)} a step, and the least loaded stage "
        f"{duration(by_row.min() / found.pooled)}"
    )
    if is_moving:
        return _moving(found, bars, gain, [what_if(whole, "with even stages too"), stage], whole)
    if not _matters(found, bars, whole):
        return None
    summary = f"imbalance between the pipeline's stages slows the job {times_slower(whole)}"
    details = [what_if(whole, "with even stages"), stage]
    hint = "Move layers from the most loaded stage to the others."
    return slowness("uneven_stages", "note", summary, hint, whole, details=details)


def _moving(found: Delays, bars: Thresholds, gain: Gain, stages: list[str], whole: Gain) -> Finding:
    work = found.work_ns[:, found.judged]
    slowest = np.bincount(np.fmax(work - found.roles.usual(work), 0).argmax(axis=0))
    details = [
        what_if(gain, "if ranks that make the same calls had the same work"),
        f"{np.count_nonzero(slowest):,} ranks take turns at being the slowest, none in more than "
        f"{slowest.max():,} of {slowest.sum():,} {'steps' if found.pooled == 1 else 'stretches'}",
    ]
    with_stages = whole.slowdown >= gain.slowdown * bars.slowdown
    shown = whole if with_stages else gain
    return slowness(
        "imbalance",
        "warning" if bars.beyond_noise(gain.delay_ns, gain.slowdown) else "note",
        f"imbalance that moves from rank to rank slows the job {times_slower(shown)}; "
        "no rank is to blame",
        "Even out the batches, for instance by packing sequences of like length, and see that "
        "ranks do not compete for cores.",
        shown,
        details=details + stages * with_stages,
    )


def _evened(replay: Replay, found: Delays) -> Floats:
    """Each node's work, were it the mean of its role between the same calls in the same step."""
    cell, cells = numbered(mixed(replay.slot[0], found.roles.of_row[replay.row], replay.step))
    means = group_mean(cell, replay.work, cells)[cell]
    return np.where(replay.sample.judged[replay.step], means, replay.work)


def slow_transfer(evidence: Evidence, found: Delays, bars: Thresholds) -> Finding | None:
    """Even the rank that waits least spends long in its calls."""
    least = np.fmin.reduce(found.waiting_ns[:, found.judged], axis=0)
    if not _could_matter(evidence, found, bars, float(habitual(least).mean())):
        return None
    sampled = evidence.derive(sample)
    transfer = _transfers(sampled)
    excess = _excess_transfer(evidence, sampled, transfer)
    step = _step_ns(found) * sampled.judged.sum()
    is_fault = bars.could_matter(np.bincount(sampled.row, excess[sampled.op]).max(), step)
    if not is_fault and np.median(np.bincount(sampled.row, transfer[sampled.op])) < step / 2:
        return None
    replay = evidence.derive(sampled_replay)
    lost = (excess if is_fault else transfer)[sampled.op]
    saved = replay.saving(less_transfer=np.minimum(lost[replay.call], replay.transfer))
    gain = _gain(found, replay, saved)
    if not _matters(found, bars, gain):
        return None
    sides = [_transfer_side(evidence, sampled, lost, transfer[sampled.op], is_fault)]
    if not is_fault:
        summary = f"transfer takes {1 - 1 / gain.slowdown:.0%} of each step, with nobody late"
        hint = "Send less, or overlap it with work. `colltrace stats` shows the bandwidths."
        details = [what_if(gain, "if transfer took no time")]
        return slowness("transfer_bound", "note", summary, hint, gain, sides=sides, details=details)
    return slowness(
        "slow_transfer",
        "warning" if bars.beyond_noise(gain.delay_ns, gain.slowdown) else "note",
        f"slow transfer slows the job {times_slower(gain)}, with nobody late",
        "Check the links between these ranks. `colltrace stats` shows each group's bandwidth.",
        gain,
        sides=sides,
        details=[what_if(gain, "at the usual speed")],
    )


def _transfers(sampled: StepSample) -> Floats:
    """For each whole operation, how long its last member was blocked: no clocks are compared."""
    calls = sampled.calls
    known = (calls.done != ABSENT) & sampled.judged[sampled.step]
    known &= (np.bincount(sampled.op)[sampled.op] >= calls.members) & (calls.members > 1)
    return -group_max(sampled.op, np.where(known, calls.wait - calls.done, 0), sampled.ops)


def _excess_transfer(evidence: Evidence, sampled: StepSample, transfer: Floats) -> Floats:
    """For each operation of a channel that is far slower than its like, or than it was at first."""
    calls, one = sampled.calls, np.empty(sampled.ops, np.int64)
    one[sampled.op] = np.arange(len(sampled.op))
    ops = np.flatnonzero(transfer)
    one = one[ops]
    alike = mixed(calls.kind[one], calls.nbytes[one], calls.members[one])
    family, families = numbered(mixed(alike, _crosses_hosts(evidence, sampled)[ops]))
    lane, lanes = numbered(mixed(family, calls.channel[one]))
    cell = 3 * lane + 3 * sampled.step[one] // len(sampled.judged)
    medians = group_median(cell, transfer[ops], 3 * lanes).reshape(-1, 3)
    family_of = np.empty(lanes, np.int64)
    family_of[lane] = family
    of_lanes = group_median(lane, transfer[ops], lanes)
    usual = np.fmin(group_median(family_of, of_lanes, families)[family_of], medians[:, 0])[lane]
    is_slow = (medians.ravel()[cell] > _SLOW_TRANSFER * usual) & (np.bincount(lane)[lane] > 1)
    excess = np.zeros(sampled.ops)
    excess[ops] = np.maximum(transfer[ops] - usual, 0) * is_slow
    return excess


def _crosses_hosts(evidence: Evidence, sampled: StepSample) -> Ints:
    names = [evidence.trace.processes[rank].host for rank in sampled.ranks.tolist()]
    host = numbered(np.array(names))[0][sampled.row]
    highest, lowest = (group_max(sampled.op, h, sampled.ops) for h in (host, -host))
    return (highest + lowest > 0).astype(np.int64)


def _transfer_side(
    evidence: Evidence, sampled: StepSample, lost: Floats, transfer: Floats, is_fault: bool
) -> Side:
    """The ranks that lose much in the costliest kind of call."""
    kind, _ = numbered(sampled.calls.kind)
    worst = np.flatnonzero((kind == np.bincount(kind, lost).argmax()) & (lost > 0))
    by_row = np.bincount(sampled.row[worst], lost[worst])
    worst = worst[by_row[sampled.row[worst]] >= by_row.max() / 2]
    ranks = np.unique(sampled.rank[np.isin(sampled.op, sampled.op[worst])])
    call = call_at(evidence, sampled, worst[0])
    what = f"{describe(call.signature)} takes {duration(float(np.median(transfer[worst])))}"
    if is_fault:
        what += f", against {duration(float(np.median((transfer - lost)[worst])))} as a rule"
    return Side(tuple(ranks.tolist()), what, resolve_frames(call.frames))


def _step_ns(found: Delays) -> float:
    return float(habitual(found.step_ns[found.judged]).mean()) / found.pooled


def _could_matter(evidence: Evidence, found: Delays, bars: Thresholds, column_ns: float) -> bool:
    columns = int(found.judged.sum())
    return (
        bars.worth_a_note(column_ns * columns, columns * found.pooled)
        and bars.could_matter(column_ns / found.pooled, _step_ns(found))
        and evidence.derive(sample).plan.share == 1
    )


def _matters(found: Delays, bars: Thresholds, gain: Gain) -> bool:
    steps = int(found.judged.sum()) * found.pooled
    return gain.slowdown >= bars.slowdown and bars.worth_a_note(gain.delay_ns * steps, steps)


def _gain(found: Delays, replay: Replay, saved_ns: float) -> Gain:
    sampled = replay.sample
    steps = sampled.plan.sample[sampled.judged]
    step = float(found.step_ns[steps // found.pooled].mean()) / found.pooled
    saved = min(saved_ns / len(steps), step * 0.999)
    return Gain((), saved, step, step - saved, sampled.basis)
