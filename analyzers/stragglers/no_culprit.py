"""Lost time that is no rank's fault: one long pause, imbalance that moves about, slow transfer."""

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Finding, Severity, Side
from colltrace.analyzers.model.timing.arrays import (
    Floats,
    group_max,
    group_mean,
    group_median,
    group_min,
    group_sizes,
    numbered,
    ratio,
    row_hashes,
)
from colltrace.analyzers.model.timing.calls import Needs
from colltrace.analyzers.model.timing.delays import Delays, without_outliers
from colltrace.analyzers.model.timing.gains import MAX_SLOWDOWN, Gain, sampled_replay
from colltrace.analyzers.model.timing.replay import Replay
from colltrace.analyzers.model.timing.survey import MAX_SAMPLE_CALLS, StepSample, plan, sample
from colltrace.analyzers.model.timing.thresholds import Thresholds
from colltrace.analyzers.stragglers.places import call_at
from colltrace.analyzers.stragglers.wording import (
    step_name,
    step_times,
    straggler_finding,
    times_slower,
)
from colltrace.analyzers.text import duration, verb
from colltrace.analyzers.wording.calls import describe
from colltrace.format.segment import Ints
from colltrace.trace.log import ABSENT
from colltrace.trace.symbols import resolve_frames

_LONG_PAUSE = 3  # times the longest delay that repeats; a shorter one is only its largest instance
_SLOW_TRANSFER = (
    3  # times that of like calls elsewhere or earlier; a shared link alone may halve it
)
_PHASES = 3  # parts of the run in which transfer is compared, so that a link may turn slow
_NEARLY_BUSIEST = 0.9  # of the most work: such ranks are named with the busiest stage
_TOO_LARGE = (
    f"stragglers: one step of all ranks has over {MAX_SAMPLE_CALLS:,} calls, too many to replay, "
    "so imbalance and slow transfer were not sought"
)


def pause(found: Delays, thresholds: Thresholds) -> Finding | None:
    """The note for one long delay, such as a checkpoint."""
    delay = np.where(found.judged, found.delay_ns, 0)
    row, column = np.unravel_index(delay.argmax(), delay.shape)
    lost, total = float(delay[row, column]), float(found.step_ns[found.judged].sum())
    if lost <= _LONG_PAUSE * without_outliers(delay.max(axis=0)).max():
        return None
    if not thresholds.worth_a_note(lost, 1) or not thresholds.could_matter(lost, total):
        return None
    step = step_name(found, int(column))
    summary = f"rank {found.ranks[row]} kept the others waiting for {duration(lost)} in {step}"
    hint = "Nothing, if that was a checkpoint, an evaluation or a compilation."
    return straggler_finding("pause", "note", summary, hint, None)


def imbalance(evidence: Evidence, found: Delays, thresholds: Thresholds) -> Finding | None:
    """The finding for uneven work: among the ranks of a role by turns, or else between stages."""
    if found.roles.dynamic:
        return None
    work = found.work_ns[:, found.judged]
    usual = found.roles.usual(work)
    moving_ns = float(np.median(np.fmax(work - usual, 0).max(axis=0)))
    load = np.nan_to_num(usual).mean(axis=1)  # of each row's role
    if not _worth_a_replay(evidence, found, thresholds, max(moving_ns, load.max() - load.mean())):
        return None
    replay = evidence.derive(sampled_replay)
    within_roles, with_stages = _gains_of_even_work(found, replay, load)
    stages = _stage_loads(evidence, found, load)
    if _matters(found, thresholds, within_roles):
        return _moving_imbalance(found, thresholds, within_roles, with_stages, stages)
    if not _matters(found, thresholds, with_stages):
        return None
    return straggler_finding(
        "uneven_stages",
        "note",
        f"imbalance between the pipeline's stages slows the job {times_slower(with_stages)}",
        "Move layers from the most loaded stage to the others.",
        with_stages,
        details=[step_times(with_stages, "with even stages"), stages],
    )


def _gains_of_even_work(found: Delays, replay: Replay, load: Floats) -> tuple[Gain, Gain]:
    """The gain of even work within each role, and that of even pipeline stages as well."""
    gap, _ = replay.gaps
    cell, cells = numbered(row_hashes(gap, found.roles.of_row[replay.row], replay.step))
    means = group_mean(cell, replay.work, cells)[cell]
    even = np.where(replay.sample.judged[replay.step], means, replay.work)
    saved = replay.saving(replay.work - even)
    hidden = saved * (1 - found.exposed)  # the replay takes all time in calls for waiting
    within_roles = _gain(found, replay, saved - hidden)
    has_messages = (replay.sample.calls.needs == Needs.SENDER).any()
    if found.roles.count == 1 or not has_messages:
        return within_roles, within_roles
    scale = ratio(np.full(len(load), load.mean()), load)[replay.row]
    return within_roles, _gain(found, replay, replay.saving(replay.work - even * scale) - hidden)


def _stage_loads(evidence: Evidence, found: Delays, load: Floats) -> str:
    """The line that sets the busiest stage's work against the lightest's."""
    busiest = found.ranks[load >= _NEARLY_BUSIEST * load.max()].tolist()
    return (
        f"{evidence.names.subject(busiest)} {verb(busiest, 'works', 'work')} "
        f"{duration(load.max() / found.pooled)} a step, and the least loaded stage "
        f"{duration(load.min() / found.pooled)}"
    )


def _moving_imbalance(
    found: Delays, thresholds: Thresholds, within_roles: Gain, with_stages: Gain, stages: str
) -> Finding:
    """The finding for ranks that take turns at being slow. Uneven stages count if they matter."""
    work = found.work_ns[:, found.judged]
    slowest = np.bincount(np.fmax(work - found.roles.usual(work), 0).argmax(axis=0))
    steps = "steps" if found.pooled == 1 else "stretches"
    details = [
        step_times(within_roles, "if ranks that make the same calls had the same work"),
        f"{np.count_nonzero(slowest):,} ranks take turns at being the slowest, none in more than "
        f"{slowest.max():,} of {slowest.sum():,} {steps}",
    ]
    gain = within_roles
    if with_stages.slowdown >= within_roles.slowdown * thresholds.slowdown:
        gain = with_stages
        details += [step_times(with_stages, "with even stages too"), stages]
    return straggler_finding(
        "imbalance",
        _severity(thresholds, within_roles),
        f"imbalance that moves from rank to rank slows the job {times_slower(gain)}; "
        "no rank is to blame",
        "Even out the batches, for instance by packing sequences of like length, and see that "
        "ranks do not compete for cores.",
        gain,
        details=details,
    )


def slow_transfer(evidence: Evidence, found: Delays, thresholds: Thresholds) -> Finding | None:
    """The finding for calls that take long even for the rank that comes last."""
    least_waiting = np.fmin.reduce(found.waiting_ns[:, found.judged], axis=0)
    if not _worth_a_replay(evidence, found, thresholds, without_outliers(least_waiting).mean()):
        return None
    sampled = evidence.derive(sample)
    by_op = _transfer_times(sampled)
    transfer = by_op[sampled.op]
    excess = _excess_transfer(evidence, sampled, by_op)[sampled.op]
    sample_ns = _step_ns(found) * sampled.judged.sum()
    if thresholds.could_matter(np.bincount(sampled.row, excess).max(), sample_ns):
        return _slower_than_usual(evidence, found, thresholds, transfer, excess)
    if found.exposed < 1:  # transfer overlaps work, by an amount that is not known
        return None
    if np.median(np.bincount(sampled.row, transfer)) >= sample_ns / 2:
        return _transfer_bound(evidence, found, thresholds, transfer)
    return None


def _slower_than_usual(
    evidence: Evidence, found: Delays, thresholds: Thresholds, transfer: Floats, excess: Floats
) -> Finding | None:
    """The finding for calls whose transfer takes `excess` longer than that of like calls."""
    gain = _gain_of_faster_transfer(evidence, found, excess)
    if not _matters(found, thresholds, gain):
        return None
    sampled = evidence.derive(sample)
    worst = _costliest_calls(sampled, excess)
    usual = duration(float(np.median((transfer - excess)[worst])))
    return straggler_finding(
        "slow_transfer",
        _severity(thresholds, gain),
        f"slow transfer slows the job {times_slower(gain)}, with nobody late",
        "Check the links between these ranks. `colltrace stats` shows each group's bandwidth.",
        gain,
        sides=[_transfer_side(evidence, worst, transfer, f", against {usual} as a rule")],
        details=[step_times(gain, "at the usual speed")],
    )


def _transfer_bound(
    evidence: Evidence, found: Delays, thresholds: Thresholds, transfer: Floats
) -> Finding | None:
    """The note for a job that spends most of its time on transfer at the usual speed."""
    gain = _gain_of_faster_transfer(evidence, found, transfer)
    if not _matters(found, thresholds, gain):
        return None
    worst = _costliest_calls(evidence.derive(sample), transfer)
    return straggler_finding(
        "transfer_bound",
        "note",
        f"transfer takes {1 - 1 / gain.slowdown:.0%} of each step, with nobody late",
        "Send less, or overlap it with work. `colltrace stats` shows the bandwidths.",
        gain,
        sides=[_transfer_side(evidence, worst, transfer)],
        details=[step_times(gain, "if transfer took no time")],
    )


def _transfer_times(sampled: StepSample) -> Floats:
    """For each operation, the shortest time that a member was blocked; 0 unless all are known."""
    calls = sampled.calls
    known = (calls.done != ABSENT) & sampled.judged[sampled.step]
    known &= (group_sizes(sampled.op) >= calls.members) & (calls.members > 1)
    return group_min(sampled.op, np.where(known, calls.done - calls.wait, 0), sampled.ops)


def _excess_transfer(evidence: Evidence, sampled: StepSample, transfer: Floats) -> Floats:
    """For each operation, its transfer time beyond the usual, if its series is far slower.

    A *family* is the operations alike in call site, size and members, and a *series* is those of
    one channel. The usual time is the family's, or the series' own at first if that is less.
    """
    calls, ops = sampled.calls, np.flatnonzero(transfer)
    call_of_op = np.empty(sampled.ops, np.int64)
    call_of_op[sampled.op] = np.arange(len(sampled.op))
    one, times = call_of_op[ops], transfer[ops]
    alike = row_hashes(calls.kind[one], calls.nbytes[one], calls.members[one])
    family, families = numbered(row_hashes(alike, _crosses_hosts(evidence, sampled)[ops]))
    series, count = numbered(row_hashes(family, calls.channel[one]))
    phase = _PHASES * sampled.step[one] // len(sampled.judged)
    by_phase = group_median(_PHASES * series + phase, times, _PHASES * count).reshape(-1, _PHASES)
    family_of = np.empty(count, np.int64)
    family_of[series] = family
    by_family = group_median(family_of, group_median(series, times, count), families)
    usual = np.fmin(by_family[family_of], by_phase[:, 0])[series]
    is_slow = (by_phase[series, phase] > _SLOW_TRANSFER * usual) & (group_sizes(series) > 1)
    excess = np.zeros(sampled.ops)
    excess[ops] = np.where(is_slow, np.maximum(times - usual, 0), 0)
    return excess


def _crosses_hosts(evidence: Evidence, sampled: StepSample) -> Ints:
    """For each operation, 1 if its members are on several hosts and otherwise 0."""
    names = [evidence.trace.processes[rank].host for rank in sampled.ranks.tolist()]
    host_of_row, _ = numbered(np.array(names))
    host, op = host_of_row[sampled.row], sampled.op
    return (group_max(op, host, sampled.ops) > group_min(op, host, sampled.ops)).astype(np.int64)


def _costliest_calls(sampled: StepSample, lost: Floats) -> Ints:
    """The calls of the kind that loses most, on the ranks that lose half as much as any there."""
    kind, _ = numbered(sampled.calls.kind)
    calls = np.flatnonzero((kind == np.bincount(kind, lost).argmax()) & (lost > 0))
    by_row = np.bincount(sampled.row[calls], lost[calls])
    costliest: Ints = calls[by_row[sampled.row[calls]] >= by_row.max() / 2]
    return costliest


def _transfer_side(evidence: Evidence, calls: Ints, transfer: Floats, remark: str = "") -> Side:
    """The side of all ranks that take part in these sampled calls, with how long those take."""
    sampled = evidence.derive(sample)
    ranks = np.unique(sampled.rank[np.isin(sampled.op, sampled.op[calls])])
    call = call_at(evidence, sampled, calls[0])
    what = f"{describe(call.signature)} takes {duration(float(np.median(transfer[calls])))}{remark}"
    return Side(tuple(ranks.tolist()), what, resolve_frames(call.frames))


def _gain_of_faster_transfer(evidence: Evidence, found: Delays, less: Floats) -> Gain:
    """The gain if each sampled call's transfer took this much less."""
    replay = evidence.derive(sampled_replay)
    saved = replay.saving(less_transfer=np.minimum(less[replay.call], replay.transfer))
    return _gain(found, replay, saved)


def _gain(found: Delays, replay: Replay, saved_ns: float) -> Gain:
    """The gain of a replay that saves this much in all its judged steps."""
    sampled = replay.sample
    columns = sampled.plan.sampled_columns[sampled.judged]
    step = float(found.step_ns[columns].mean()) / found.pooled
    saved = min(saved_ns / len(columns), step - step / MAX_SLOWDOWN)
    return Gain((), saved, step, step - saved, sampled.basis)


def _step_ns(found: Delays) -> float:
    """The mean time of a judged step."""
    return float(without_outliers(found.step_ns[found.judged]).mean()) / found.pooled


def _worth_a_replay(
    evidence: Evidence, found: Delays, thresholds: Thresholds, column_ns: float
) -> bool:
    """Whether losing this much in each column could be worth a finding, and a replay can tell."""
    columns = int(found.judged.sum())
    if not thresholds.worth_a_note(column_ns * columns, columns * found.pooled):
        return False
    if not thresholds.could_matter(column_ns / found.pooled, _step_ns(found)):
        return False
    if evidence.derive(plan).share < 1:
        evidence.unchecked.append(_TOO_LARGE)
        return False
    return True


def _matters(found: Delays, thresholds: Thresholds, gain: Gain) -> bool:
    """Whether a gain is worth a finding, both as a ratio and as time over the whole run."""
    if gain.slowdown < thresholds.slowdown:
        return False
    steps = int(found.judged.sum()) * found.pooled
    return thresholds.worth_a_note(gain.delay_ns * steps, steps)


def _severity(thresholds: Thresholds, gain: Gain) -> Severity:
    """A warning if a busy machine could not have caused the loss, and otherwise a note."""
    if thresholds.beyond_noise(gain.delay_ns, gain.slowdown):
        return "warning"
    return "note"
