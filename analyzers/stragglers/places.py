"""Where slow ranks lose their time, what they do there, and who waits for them."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.timing.arrays import Floats, group_any
from colltrace.analyzers.model.timing.calls import Needs
from colltrace.analyzers.model.timing.gains import WhatIf
from colltrace.analyzers.model.timing.replay import Replay
from colltrace.analyzers.model.timing.survey import StepSample
from colltrace.analyzers.model.timing.times import times_of
from colltrace.format.columns import user_frames
from colltrace.format.journal import Kind
from colltrace.format.records import Frame, Sample
from colltrace.format.segment import Ints
from colltrace.trace.log import Call, RankLog
from colltrace.trace.symbols import resolve_sample

_MAX_PLACES = 6  # a finding says of ranks at further places that they lose time elsewhere
# A stack sample may as well catch a gap's ordinary work. So this many must agree,
_ENOUGH_SAMPLES = 3
_MOSTLY_DELAY = 0.75  # unless this share of the gap is delay


class SampledStack(NamedTuple):
    """Where the watchdog's stack samples found a rank in a gap."""

    frames: tuple[Frame, ...]
    hits: int  # how many samples did
    total: int  # of all samples in the gap


@dataclass(frozen=True)
class SlowGap:
    """A gap between two calls in which some ranks lose time. The details are the first rank's.

    Rank 2 loads its batch slowly, in a loop with one all_reduce. `after` and `before` are that
    all_reduce in consecutive steps, `stack` is in the loader, and the other ranks are `waiters`.
    """

    ranks: tuple[int, ...]
    after: Call
    before: Call
    is_wait: bool  # the gap ends where the rank waits for `before`, not where it makes it
    share: float  # of these ranks' delay
    collecting: float  # the share of that spent collecting garbage
    stack: SampledStack | None  # None unless the samples agree
    waiters: tuple[int, ...]
    waited_in: Call | None


def find_slow_gaps(evidence: Evidence, what_if: WhatIf) -> list[SlowGap]:
    """The gaps in which the slow ranks lose most, one for each rank. The costliest come first."""
    replay = what_if.replay
    gap, gaps = replay.gaps
    nodes = np.flatnonzero(what_if.less_work)
    row, lost = replay.row[nodes], what_if.less_work[nodes]
    pairs, pair = np.unique(row * gaps + gap[nodes], return_inverse=True)
    pair_row, pair_gap = np.divmod(pairs, gaps)
    totals = np.bincount(pair, lost)
    order = np.lexsort((-totals, pair_row))
    worst = order[np.diff(pair_row[order], prepend=-1) != 0]  # each row's costliest pair
    costs = np.bincount(pair_gap[worst], totals[worst])
    found = []
    for number in np.argsort(-costs)[: min(np.count_nonzero(costs), _MAX_PLACES)]:
        there = nodes[np.isin(pair, worst[pair_gap[worst] == number])]
        share = costs[number] / lost[np.isin(row, replay.row[there])].sum()
        found.append(_describe_gap(evidence, what_if, there, float(share)))
    return found


def is_stage(sampled: StepSample, ranks: tuple[int, ...]) -> bool:
    """Whether these ranks reduce among themselves, and exchange messages only with others."""
    inside = np.bincount(sampled.op, np.isin(sampled.rank, ranks))
    members = np.bincount(sampled.op)
    is_message = group_any(sampled.op, sampled.calls.needs == Needs.SENDER, sampled.ops)
    theirs = (inside > 0) & (members > 1) & (members < len(sampled.ranks))
    among_them, messages = (inside == members)[theirs], is_message[theirs]
    if not messages.any() or not among_them.any():
        return False
    return bool((among_them != messages).all())


def call_at(evidence: Evidence, sampled: StepSample, index: int) -> Call:
    """One of the sample's calls, with all that explains it."""
    return evidence.trace.log(int(sampled.rank[index])).call(int(sampled.calls.position[index]))


def _describe_gap(evidence: Evidence, what_if: WhatIf, nodes: Ints, share: float) -> SlowGap:
    """The gap that these nodes of the replay end."""
    replay = what_if.replay
    sampled, rows = replay.sample, np.unique(replay.row[nodes])
    own = nodes[replay.row[nodes] == rows[0]]
    log, calls = evidence.trace.log(int(sampled.ranks[rows[0]])), replay.call[own]
    waits = sampled.calls.wait[calls] + sampled.calls.early_by[calls]
    ends = np.where(replay.starts[own], sampled.calls.start[calls], waits)
    spans = np.array([ends - replay.work[own], ends], float)
    lost = what_if.less_work[own]
    costliest = lost.argmax()
    position = int(sampled.calls.position[calls[costliest]])
    is_wait = not replay.starts[own[0]]
    previous = position - 1
    if is_wait:
        previous = int(np.maximum.accumulate(times_of(log).start).searchsorted(ends[costliest])) - 1
    before, after = log.call(position), log.call(max(previous, 0))
    stack = _sampled_stack(log, before, spans, lost.sum() / replay.work[own].sum())
    waiting = _waiting_calls(replay, nodes, what_if.gain.ranks)
    return SlowGap(
        ranks=tuple(sampled.ranks[rows].tolist()),
        after=after,
        before=before,
        is_wait=is_wait,
        share=share,
        collecting=min(_collecting_ns(log, spans) / float(lost.sum()), 1.0),
        stack=stack,
        waiters=tuple(np.unique(sampled.rank[waiting]).tolist()),
        waited_in=call_at(evidence, sampled, waiting[0]) if len(waiting) else None,
    )


def _within(spans: Floats, times: Floats) -> Ints:
    """The indices of the times that lie in one of the spans, whose two rows are begins and ends."""
    begins, ends = spans
    span = ends.searchsorted(times).clip(max=len(ends) - 1)
    return np.flatnonzero((begins[span] <= times) & (times <= ends[span]))


def _collecting_ns(log: RankLog, spans: Floats) -> float:
    """How long a rank collected garbage in these spans of its time."""
    pauses = log.events_of(Kind.PAUSE)
    middles = pauses.time_ns - pauses.value / 2
    return float(pauses.value[_within(spans, middles)].sum())


def _sampled_stack(
    log: RankLog, call: Call, spans: Floats, lost_share: float
) -> SampledStack | None:
    """The line at which most samples found a call's thread in these spans, if there is one."""
    notes = [note for note in log.notes_of(Sample) if note.thread == call.signature.thread]
    counts, stacks = Counter[Frame](), dict[Frame, tuple[Frame, ...]]()
    for index in _within(spans, np.array([note.time_ns for note in notes], float)):
        frames = resolve_sample(log.frames(notes[index].stack))
        if frames:
            line = replace(user_frames(frames)[0], offset=0)  # a native line has many
            counts[line] += 1
            stacks.setdefault(line, frames)
    if not counts:
        return None
    [(line, count)] = counts.most_common(1)
    if 2 * count <= counts.total():
        return None
    if count < _ENOUGH_SAMPLES and lost_share < _MOSTLY_DELAY:
        return None
    return SampledStack(stacks[line], count, counts.total())


def _waiting_calls(replay: Replay, nodes: Ints, culprits: tuple[int, ...]) -> Ints:
    """The other ranks' calls in the first operation after each node in which they wait."""
    sampled, times = replay.sample, replay.times
    waited = (times.ready > times.start) & ~np.isin(sampled.rank, culprits)
    waited &= (sampled.calls.needs != Needs.NOBODY) | (times.wait == times.start)
    has_waiter = group_any(sampled.op, waited, sampled.ops)
    felt = np.flatnonzero(replay.starts & has_waiter[sampled.op[replay.call]])
    if not len(felt):
        return felt
    following = felt.take(felt.searchsorted(nodes), mode="clip")
    following = following[replay.row[following] == replay.row[nodes]]
    return np.flatnonzero(waited & np.isin(sampled.op, sampled.op[replay.call[following]]))
