"""The finding that names slow ranks."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Finding, Side
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.model.timing.arrays import column_any
from colltrace.analyzers.model.timing.delays import Delays
from colltrace.analyzers.model.timing.gains import Gain, WhatIf, replay_covering, without_delay
from colltrace.analyzers.model.timing.steps import MIN_REPEATS
from colltrace.analyzers.model.timing.thresholds import Thresholds
from colltrace.analyzers.rank_names import compact
from colltrace.analyzers.stragglers.places import SlowGap, find_slow_gaps, is_stage
from colltrace.analyzers.stragglers.reasons import MOSTLY_GARBAGE, SlowPart, is_planned, slow_part
from colltrace.analyzers.stragglers.suspects import Pattern, Suspects, find_suspects
from colltrace.analyzers.stragglers.wording import (
    step_name,
    step_times,
    straggler_finding,
    times_slower,
)
from colltrace.analyzers.text import duration, plural, verb
from colltrace.analyzers.wording.calls import located
from colltrace.trace.log import Call
from colltrace.trace.symbols import resolve_frames

_MAX_STEPS_SHOWN = 8  # in the text
_MAX_STEPS_LISTED = 1000  # in the JSON
_SOME_GARBAGE = 0.2  # of the delay: less is not worth naming
_NEARLY_ALL = 0.9  # of a rank's delay: the rest is noise, so the gap's share is not given
_HINTS = {
    "garbage": "Call gc.freeze() after start-up, or gc.disable() and then gc.collect() on all "
    "ranks in the same step.",
    "planned": "The ranks meet just for this, as for a checkpoint or an evaluation. If it costs "
    "too much, do it less often, in the background, or share it among the ranks.",
    "stage": "Move layers from this stage to the others.",
    "host": "Check that host for throttling, other processes and slow storage, or replace it.",
    "periodic": "Look there for something that only this rank does at intervals, such as saving "
    "or logging. Do it less often, in the background, or on all ranks in the same step.",
    "rank": "Look there for work that the other ranks do not have, such as larger inputs or slow "
    "loading. If the work is the same, check its device and host.",
}
_PART_HINTS = {
    "device": "The kernels take longer there. If the rank has no larger inputs than the "
    "others, check its GPU's clocks, temperature and other processes with `nvidia-smi -q`, or "
    "replace it.",
    "host": "The GPU runs out of work there. Look for slow loading, logging or saving on the "
    "CPU, or too few cores.",
    "unclear": "Look there for slow work on the CPU, such as loading. If the host waits for "
    "the GPU there, as in .item() or .cuda(), the kernels before that are what is slow.",
}


class _Case(NamedTuple):
    """Suspects whose delay does slow the job, with what it costs and where it arises."""

    suspects: Suspects
    what_if: WhatIf
    gaps: list[SlowGap]


def slow_ranks(evidence: Evidence, found: Delays, thresholds: Thresholds) -> Iterator[Finding]:
    """The findings for the ranks whose delay slows the job.

    A delay that the program plans gets a note. Its steps are then left out, so that it neither
    hides a straggler nor is blamed with one.
    """
    while found.judged.sum() >= MIN_REPEATS:
        case = _weigh(evidence, found, thresholds, find_suspects(found, thresholds))
        if case is None:
            return
        planned: list[int] = []
        for gap in case.gaps:
            if is_planned(evidence, found, case.suspects, gap):
                planned += gap.ranks
        if not planned:
            yield _finding(evidence, found, case, planned=False)
            return
        pausing = case.suspects.only(found, planned)
        case = _weigh(evidence, found, thresholds, pausing)
        if case is not None:
            yield _finding(evidence, found, case, planned=True)
        found = replace(found, judged=found.judged & ~column_any(pausing.slow))


def _weigh(
    evidence: Evidence, found: Delays, thresholds: Thresholds, suspects: Suspects | None
) -> _Case | None:
    """Replay the job without the suspects' delay. None if that gains too little."""
    if suspects is None:
        return None
    replay = replay_covering(evidence, column_any(suspects.slow))
    what_if = without_delay(replay, found, suspects.rows, suspects.slow, suspects.pattern.since)
    if what_if.gain.slowdown < thresholds.slowdown:
        return None
    gaps = find_slow_gaps(evidence, what_if)
    if not gaps:
        return None
    return _Case(suspects, what_if, gaps)


def _finding(evidence: Evidence, found: Delays, case: _Case, *, planned: bool) -> Finding:
    """The finding for a case: a warning, or for a planned delay a note without culprits."""
    suspects, what_if, gaps = case
    gain, ranks, pattern = what_if.gain, what_if.gain.ranks, suspects.pattern
    scope, part = _scope(evidence, what_if), slow_part(found, suspects)
    who = evidence.names.subject(ranks)
    if scope == "stage":
        who += ", a whole pipeline stage,"
    slows = verb(ranks, "slows", "slow")
    summary = f"{who} {slows} the job {times_slower(gain)}, {_when(found, pattern)}"
    details = [_step_times(gain, pattern)]
    if found.exposed < 1:
        details.append("calls on side streams overlap work, so these figures are rough")
    extra: dict[str, Any] = {
        "scope": scope,
        "slow_steps": list(pattern.steps[:_MAX_STEPS_LISTED]),
        "period": pattern.period,
    }
    if part is not None:
        verdict, reason = _part_in_words(part, ranks)
        summary += f": {verdict}"
        details.append(reason)
        extra["slow_part"] = part.name
    finding = straggler_finding(
        pattern.name,
        "note",
        summary,
        _HINTS["planned"] if planned else _hint(case, scope, part),
        gain,
        sides=[*_slow_sides(found, suspects, gaps), *_waiting_sides(ranks, gaps)],
        details=details + _which_steps(found, pattern),
        **extra,
    )
    blocked = _held_up(found, suspects) - finding.parties
    finding = replace(finding, blocked=tuple(sorted(blocked)))
    if pattern.name == "late_onset":
        finding = replace(finding, step=int(found.steps[pattern.since]))
    if planned:
        return finding
    return replace(finding, severity="warning", culprits=ranks)


def _part_in_words(part: SlowPart, ranks: tuple[int, ...]) -> tuple[str, str]:
    """The end of the summary that names the slow part, and the line that says what shows it."""
    busy = f"{duration(part.busy_ns)} a step, against {duration(part.peers_busy_ns)} on other ranks"
    if part.name == "device":
        verdict = verb(ranks, "its device is slow", "their devices are slow")
        return verdict, f"calls are enqueued in time, and wait behind kernels for {busy}"
    if part.name == "unclear":
        verdict = verb(ranks, "its host enqueues late", "their hosts enqueue late")
        return verdict, "no rank has kernels queued at its calls, so the host or its device is slow"
    verdict = verb(ranks, "its host is slow", "their hosts are slow")
    return verdict, f"calls are enqueued late; they wait behind kernels for {busy}"


def _hint(case: _Case, scope: str, part: SlowPart | None) -> str:
    """What to try about a straggler, by the most specific thing that the trace shows."""
    name = part.name if part else None
    if case.gaps[0].collecting >= MOSTLY_GARBAGE and name != "device":
        return _HINTS["garbage"]
    if scope == "stage" and name != "host":
        return _HINTS["stage"]
    if part is not None:
        return _PART_HINTS[part.name]
    if case.suspects.pattern.period:
        return _HINTS["periodic"]
    return _HINTS[scope]


def _scope(evidence: Evidence, what_if: WhatIf) -> str:
    """What the slow ranks make up: a pipeline's "stage", each "host" that they are on, or not."""
    ranks, processes = what_if.gain.ranks, evidence.trace.processes
    if is_stage(what_if.replay.sample, ranks):
        return "stage"
    hosts = {processes[rank].host for rank in ranks}
    on_those_hosts = sum(process.host in hosts for process in processes.values())
    if on_those_hosts == len(ranks) > len(hosts):
        return "host"
    return "rank"


def _held_up(found: Delays, suspects: Suspects) -> set[int]:
    """The ranks that wait, in the slow steps, for at least half as long as the delay lasts."""
    slow = column_any(suspects.slow)
    waited = np.nan_to_num(found.waiting_ns[:, slow]).sum(axis=1)
    delay = found.delay_ns[suspects.rows][:, slow].max(axis=0).sum()
    return set(found.ranks[waited >= delay / 2].tolist())


def _when(found: Delays, pattern: Pattern) -> str:
    """A pattern in words, such as "once in 10 steps"."""
    if pattern.name == "persistent":
        return "step after step"
    if pattern.name == "late_onset":
        return f"from {step_name(found, pattern.since)} on"
    if pattern.period:
        return f"once in {pattern.period} steps"
    if found.pooled > 1:
        return "now and then"
    return f"in {len(pattern.steps):,} of {plural(int(found.judged.sum()), 'step')}"


def _step_times(gain: Gain, pattern: Pattern) -> str:
    """The line that says how long steps take with the delay and without."""
    whose = verb(gain.ranks, f"rank {gain.ranks[0]}'s", "their")
    if pattern.name == "late_onset":
        return step_times(gain, f"without {whose} delay", "since then, steps")
    return step_times(gain, f"without {whose} delay")


def _which_steps(found: Delays, pattern: Pattern) -> list[str]:
    """The lines that list the slow steps, and say how steps are counted."""
    lines = []
    if pattern.steps:
        which = "steps" if found.pooled == 1 else f"stretches of {found.pooled} steps from"
        line = f"slow {which} {', '.join(map(str, pattern.steps[:_MAX_STEPS_SHOWN]))}"
        if len(pattern.steps) > _MAX_STEPS_SHOWN:
            line += f" and {len(pattern.steps) - _MAX_STEPS_SHOWN:,} more"
        lines.append(line)
    if not found.marked and pattern.name != "persistent":
        lines.append("the job marks no steps, so these count the repeats of its calls from 0")
    return lines


def _slow_sides(found: Delays, suspects: Suspects, gaps: list[SlowGap]) -> list[Side]:
    """A side for the slow ranks of each gap, and one for those of further gaps."""
    sides, rest = [], set(found.ranks[suspects.rows].tolist())
    for gap in gaps:
        rest -= set(gap.ranks)
        own = suspects.only(found, gap.ranks)
        part = slow_part(found, own)
        if part is not None and part.name == "device":
            gap = replace(gap, stack=None, collecting=0)  # the host was ahead, and elsewhere
        what = _loss(found, own, suspects.pattern) + _where(gap)
        if gap.stack is None:
            sides.append(Side(gap.ranks, what, resolve_frames(gap.before.frames)))
            continue
        what += f"; {gap.stack.hits} of {plural(gap.stack.total, 'stack sample')} there:"
        sides.append(Side(gap.ranks, what, gap.stack.frames))
    if rest:
        sides.append(Side(tuple(sorted(rest)), f"{verb(rest, 'loses', 'lose')} time elsewhere"))
    return sides


def _loss(found: Delays, some: Suspects, overall: Pattern) -> str:
    """How much some suspects lose in a step, and when, unless that is the overall pattern."""
    delay = float(np.median(found.delay_ns[some.rows][some.slow])) / found.pooled
    per_step = "in a slow step" if some.pattern.steps else "a step"
    text = f"{verb(some.rows.tolist(), 'loses', 'lose')} {duration(delay)} {per_step}"
    if some.pattern.name != overall.name:
        text += f", {_when(found, some.pattern)}"
    return text


def _where(gap: SlowGap) -> str:
    """The calls around a gap in words, to follow the amount that is lost."""
    after, before = _named(gap.after), _named(gap.before)
    if gap.is_wait:
        before = f"the wait for {before}"
    elif after == before:
        before = "the next"
    text = f" between {after} and {before}"
    if gap.share < _NEARLY_ALL:
        text = f", {gap.share:.0%} of it{text}"
    if gap.collecting >= _SOME_GARBAGE:
        text += f"; {gap.collecting:.0%} is garbage collection"
    return text


def _named(call: Call) -> str:
    """A call's operation and site, such as "all_reduce at train.py:20"."""
    where = site(call.frames)
    if not where:
        return located(call)
    return f"{call.signature.op} at {where}"


def _waiting_sides(slow: tuple[int, ...], gaps: list[SlowGap]) -> list[Side]:
    """A side for the ranks that wait directly for each gap's ranks. No rank is on two sides."""
    sides, seen = [], set(slow)
    for gap in gaps:
        waiters = tuple(sorted(set(gap.waiters) - seen))
        if not waiters or gap.waited_in is None:
            continue
        seen.update(waiters)
        whom = f"{verb(gap.ranks, 'rank', 'ranks')} {compact(gap.ranks)}"
        what = f"{verb(waiters, 'waits', 'wait')} for {whom} in {gap.waited_in.signature.op}"
        sides.append(Side(waiters, what, resolve_frames(gap.waited_in.frames)))
    return sides
