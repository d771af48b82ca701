"""The finding that names slow ranks."""

from dataclasses import replace

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Finding, Side
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.model.timing.arrays import any_row
from colltrace.analyzers.model.timing.delays import Delays
from colltrace.analyzers.model.timing.gains import mend, replay_covering
from colltrace.analyzers.rank_names import compact
from colltrace.analyzers.stragglers.places import SlowSite, find_places, is_stage
from colltrace.analyzers.stragglers.suspects import Habit, Suspects, find_suspects, habit_of
from colltrace.analyzers.stragglers.thresholds import Thresholds
from colltrace.analyzers.stragglers.wording import slowness, times_slower, what_if
from colltrace.analyzers.text import duration, plural, verb
from colltrace.analyzers.wording.calls import located
from colltrace.trace.log import Call
from colltrace.trace.symbols import resolve_frames

# Rank 0 has chores. With no sign of one, it may still pause this often, or at such a period.
_CHORES, _CHORE_PERIOD = 4, 10
_MAX_STEPS_SHOWN, _MAX_STEPS_LISTED = 8, 1000
_HINTS = {
    "garbage": "Call gc.freeze() after start-up, or gc.disable() and then gc.collect() on all "
    "ranks in the same step.",
    "chore": "This looks like a checkpoint, an evaluation or logging. If it costs too much, do it "
    "less often, in the background, or share it among the ranks.",
    "stage": "Move layers from this stage to the others.",
    "host": "Check that host for throttling, other processes and slow storage, or replace it.",
    "rank": "Look there for work that the other ranks do not have, such as larger inputs or slow "
    "loading. If the work is the same, check its device and host.",
}


def blame(evidence: Evidence, found: Delays, bars: Thresholds) -> Finding | None:
    suspects = find_suspects(found, bars)
    if suspects is None:
        return None
    habit, slow = suspects.habit, any_row(suspects.slow)
    replay = replay_covering(evidence, slow)
    mending = mend(replay, found, suspects.rows, suspects.slow, habit.since)
    gain, ranks = mending.gain, mending.gain.ranks
    places = find_places(evidence, mending)
    if gain.slowdown < bars.slowdown or not places:
        return None
    scope = "stage" if is_stage(replay.sample, ranks) else _host_or_rank(evidence, ranks)
    cause = _cause(habit, places, ranks) or scope
    who = evidence.names.subject(ranks) + (", a whole pipeline stage," * (scope == "stage"))
    onset = int(found.steps[habit.since]) if habit.pattern == "late_onset" else None
    whose = f"rank {ranks[0]}'s" if len(ranks) == 1 else "their"
    span = "steps" if onset is None else "since then, steps"
    finding = slowness(
        habit.pattern,
        "note" if cause == "chore" else "warning",
        f"{who} {verb(ranks, 'slows', 'slow')} the job {times_slower(gain)}, {_when(found, habit)}",
        _HINTS[cause],
        gain,
        sides=_sides(found, suspects, places),
        details=[what_if(gain, f"without {whose} delay", span), *_which_steps(found, habit)],
        scope=scope,
        slow_steps=list(habit.steps[:_MAX_STEPS_LISTED]),
        period=habit.period,
    )
    waited = np.nan_to_num(found.waiting_ns[:, slow]).sum(axis=1)
    held_up = found.ranks[waited >= found.delay_ns[suspects.rows][:, slow].max(axis=0).sum() / 2]
    blocked = tuple(sorted(set(held_up.tolist()) - finding.parties - set(ranks)))
    return replace(finding, culprits=() if cause == "chore" else ranks, blocked=blocked, step=onset)


def _host_or_rank(evidence: Evidence, ranks: tuple[int, ...]) -> str:
    processes = evidence.trace.processes
    hosts = {processes[rank].host for rank in ranks}
    on_them = sum(process.host in hosts for process in processes.values())
    return "host" if on_them == len(ranks) > len(hosts) else "rank"


def _cause(habit: Habit, places: list[SlowSite], ranks: tuple[int, ...]) -> str:
    if places[0].collecting >= 0.5:
        return "garbage"
    is_seldom = len(habit.steps) <= _CHORES or (habit.period or 0) >= _CHORE_PERIOD
    is_chore = (ranks == (0,) and is_seldom) or all(place.is_chore for place in places)
    return "chore" if habit.pattern == "intermittent" and is_chore else ""


def _when(found: Delays, habit: Habit) -> str:
    if habit.pattern == "persistent":
        return "step after step"
    if habit.pattern == "late_onset":
        return f"from {'about ' * (found.pooled > 1)}step {found.steps[habit.since]} on"
    if habit.period:
        return f"once in {habit.period} steps"
    if found.pooled > 1:
        return "now and then"
    return f"in {len(habit.steps):,} of {plural(int(found.judged.sum()), 'step')}"


def _which_steps(found: Delays, habit: Habit) -> list[str]:
    lines = []
    if habit.steps:
        shown = ", ".join(map(str, habit.steps[:_MAX_STEPS_SHOWN]))
        more = len(habit.steps) - _MAX_STEPS_SHOWN
        which = "steps" if found.pooled == 1 else f"stretches of {found.pooled} steps from"
        lines.append(f"slow {which} {shown}" + (f" and {more:,} more" if more > 0 else ""))
    if not found.marked and habit.pattern != "persistent":
        lines.append("the job marks no steps, so these count the repeats of its calls from 0")
    return lines


def _sides(found: Delays, suspects: Suspects, places: list[SlowSite]) -> list[Side]:
    ranks = found.ranks[suspects.rows]
    sides, seen = [], set(ranks.tolist())
    for place in places:
        theirs = np.isin(ranks, place.ranks)
        slow = suspects.slow[theirs]
        delay = float(np.median(found.delay_ns[suspects.rows[theirs]][slow])) / found.pooled
        habit = habit_of(found, any_row(slow))
        when = "" if habit.pattern == suspects.habit.pattern else f", {_when(found, habit)}"
        per = "in a slow step" if habit.steps else "a step"
        what = f"{verb(place.ranks, 'loses', 'lose')} {duration(delay)} {per}{when}{_where(place)}"
        sides.append(Side(place.ranks, what, place.frames or resolve_frames(place.before.frames)))
    if rest := seen.difference(*(place.ranks for place in places)):
        sides.append(Side(tuple(sorted(rest)), f"{verb(rest, 'loses', 'lose')} time elsewhere"))
    for place in places:
        waiters = tuple(rank for rank in place.waiters if rank not in seen)
        seen.update(waiters)
        if waiters and place.waited_in:
            whom = f"{verb(place.ranks, 'rank', 'ranks')} {compact(place.ranks)}"
            what = f"{verb(waiters, 'waits', 'wait')} for {whom} in {place.waited_in.signature.op}"
            sides.append(Side(waiters, what, resolve_frames(place.waited_in.frames)))
    return sides


def _where(place: SlowSite) -> str:
    after, before = (_named(call) for call in (place.after, place.before))
    if place.is_wait:
        before = f"the wait for {before}"
    elif after == before:
        before = "the next"
    share = "" if place.share >= 0.9 else f", {place.share:.0%} of it"
    text = f"{share} between {after} and {before}"
    if place.collecting >= 0.2:
        text += f"; {place.collecting:.0%} is garbage collection"
    if place.frames:
        text += f"; {place.samples[0]} of {plural(place.samples[1], 'stack sample')} there:"
    return text


def _named(call: Call) -> str:
    where = site(call.frames)
    return f"{call.signature.op} at {where}" if where else located(call)
