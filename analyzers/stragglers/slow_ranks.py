"""The finding that names slow ranks."""

from dataclasses import replace

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Finding, Side
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.model.timing.arrays import column_any
from colltrace.analyzers.model.timing.delays import Delays
from colltrace.analyzers.model.timing.gains import Gain, WhatIf, replay_covering, without_delay
from colltrace.analyzers.rank_names import compact
from colltrace.analyzers.stragglers.places import SlowGap, find_slow_gaps, is_stage
from colltrace.analyzers.stragglers.suspects import Pattern, Suspects, find_suspects, pattern_of
from colltrace.analyzers.stragglers.thresholds import Thresholds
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

# Rank 0 has chores. With no sign of one, it may still pause this often, or at such a period.
_CHORES, _CHORE_PERIOD = 4, 10
_MAX_STEPS_SHOWN = 8  # in the text
_MAX_STEPS_LISTED = 1000  # in the JSON
_MOSTLY_GARBAGE = 0.5  # of the delay: garbage collection is then its cause
_SOME_GARBAGE = 0.2  # less is not worth naming
_NEARLY_ALL = 0.9  # of a rank's delay: the rest is noise, so the gap's share is not given
_HINTS = {
    "garbage": "Call gc.freeze() after start-up, or gc.disable() and then gc.collect() on all "
    "ranks in the same step.",
    "planned": "This looks like a checkpoint, an evaluation or logging. If it costs too much, do "
    "it less often, in the background, or share it among the ranks.",
    "stage": "Move layers from this stage to the others.",
    "host": "Check that host for throttling, other processes and slow storage, or replace it.",
    "rank": "Look there for work that the other ranks do not have, such as larger inputs or slow "
    "loading. If the work is the same, check its device and host.",
}


def slow_ranks(evidence: Evidence, found: Delays, thresholds: Thresholds) -> Finding | None:
    """The finding for the ranks whose delay slows the job, if there are any."""
    suspects = find_suspects(found, thresholds)
    if suspects is None:
        return None
    replay = replay_covering(evidence, column_any(suspects.slow))
    what_if = without_delay(replay, found, suspects.rows, suspects.slow, suspects.pattern.since)
    if what_if.gain.slowdown < thresholds.slowdown:
        return None
    gaps = find_slow_gaps(evidence, what_if)
    if not gaps:
        return None
    return _finding(evidence, found, suspects, what_if, gaps)


def _finding(
    evidence: Evidence, found: Delays, suspects: Suspects, what_if: WhatIf, gaps: list[SlowGap]
) -> Finding:
    """The finding for suspects that do slow the job. A planned pause is a note without culprits."""
    gain, ranks, pattern = what_if.gain, what_if.gain.ranks, suspects.pattern
    scope = _scope(evidence, what_if)
    cause = _cause(pattern, gaps, ranks) or scope
    who = evidence.names.subject(ranks)
    if scope == "stage":
        who += ", a whole pipeline stage,"
    slows = verb(ranks, "slows", "slow")
    finding = straggler_finding(
        pattern.name,
        "note",
        f"{who} {slows} the job {times_slower(gain)}, {_when(found, pattern)}",
        _HINTS[cause],
        gain,
        sides=[*_slow_sides(found, suspects, gaps), *_waiting_sides(ranks, gaps)],
        details=[_step_times(gain, pattern), *_which_steps(found, pattern)],
        scope=scope,
        slow_steps=list(pattern.steps[:_MAX_STEPS_LISTED]),
        period=pattern.period,
    )
    blocked = _held_up(found, suspects) - finding.parties
    finding = replace(finding, blocked=tuple(sorted(blocked)))
    if pattern.name == "late_onset":
        finding = replace(finding, step=int(found.steps[pattern.since]))
    if cause == "planned":
        return finding
    return replace(finding, severity="warning", culprits=ranks)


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


def _cause(pattern: Pattern, gaps: list[SlowGap], ranks: tuple[int, ...]) -> str:
    """The key in `_HINTS` of the delay's cause, or "" if the trace does not show one."""
    if gaps[0].collecting >= _MOSTLY_GARBAGE:
        return "garbage"
    is_seldom = len(pattern.steps) <= _CHORES or (pattern.period or 0) >= _CHORE_PERIOD
    is_chore = (ranks == (0,) and is_seldom) or all(gap.is_planned for gap in gaps)
    return "planned" if pattern.name == "intermittent" and is_chore else ""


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
        what = _loss(found, suspects, gap.ranks) + _where(gap)
        if gap.stack is None:
            sides.append(Side(gap.ranks, what, resolve_frames(gap.before.frames)))
            continue
        what += f"; {gap.stack.hits} of {plural(gap.stack.total, 'stack sample')} there:"
        sides.append(Side(gap.ranks, what, gap.stack.frames))
    if rest:
        sides.append(Side(tuple(sorted(rest)), f"{verb(rest, 'loses', 'lose')} time elsewhere"))
    return sides


def _loss(found: Delays, suspects: Suspects, ranks: tuple[int, ...]) -> str:
    """How much some of the suspects lose in a step, and when, if the rest differ in that."""
    theirs = np.isin(found.ranks[suspects.rows], ranks)
    slow = suspects.slow[theirs]
    delay = float(np.median(found.delay_ns[suspects.rows[theirs]][slow])) / found.pooled
    pattern = pattern_of(found, column_any(slow))
    per_step = "in a slow step" if pattern.steps else "a step"
    text = f"{verb(ranks, 'loses', 'lose')} {duration(delay)} {per_step}"
    if pattern.name != suspects.pattern.name:
        text += f", {_when(found, pattern)}"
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
