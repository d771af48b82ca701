"""Where slow ranks lose their time, what they do there, and who waits for them."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.timing.arrays import Floats
from colltrace.analyzers.model.timing.excerpt import Needs
from colltrace.analyzers.model.timing.gains import Mending
from colltrace.analyzers.model.timing.replay import Replay
from colltrace.analyzers.model.timing.sample import StepSample
from colltrace.format.columns import user_frames
from colltrace.format.journal import Kind
from colltrace.format.records import Frame, Sample
from colltrace.format.segment import Ints
from colltrace.trace.log import Call, RankLog
from colltrace.trace.symbols import resolve_frames

_MAX_PLACES = 6
_CHORE = re.compile(
    r"(?<![a-z])(checkpoint|ckpt|save|eval|evaluate|validate|validation|logger|logging)(?![a-z])"
    r"|^log"  # as the name of a function; elsewhere it is mostly a logarithm
)


@dataclass(frozen=True)
class SlowSite:
    """A gap between two calls. What explains it comes from the first of its ranks."""

    ranks: tuple[int, ...]
    after: Call
    before: Call
    is_wait: bool  # the gap ends where the rank waits for `before`, not where it makes it
    share: float  # of these ranks' delay
    collecting: float  # the share of that spent collecting garbage
    frames: tuple[Frame, ...]  # where stack samples found it, if they agree
    samples: tuple[int, int]  # how many did, of how many in the gap
    is_chore: bool  # it looks planned, as a checkpoint does
    waiters: tuple[int, ...]
    waited_in: Call | None


def find_places(evidence: Evidence, mending: Mending) -> list[SlowSite]:
    """Each rank counts for the gap in which it loses most. The costliest come first."""
    replay = mending.replay
    nodes = np.flatnonzero(mending.less_work)
    (slot, slots), lost = replay.slot, mending.less_work[nodes]
    pairs, pair = np.unique(replay.row[nodes] * slots + slot[nodes], return_inverse=True)
    totals = np.bincount(pair, lost)
    order = np.lexsort((-totals, pairs // slots))
    worst = order[np.diff(pairs[order] // slots, prepend=-1) != 0]
    costs = np.bincount(pairs[worst] % slots, totals[worst])
    places = []
    for number in np.argsort(-costs)[: min(np.count_nonzero(costs), _MAX_PLACES)]:
        there = nodes[np.isin(pair, worst[pairs[worst] % slots == number])]
        share = costs[number] / lost[np.isin(replay.row[nodes], replay.row[there])].sum()
        places.append(_place(evidence, mending, there, float(share)))
    return places


def is_stage(sampled: StepSample, ranks: tuple[int, ...]) -> bool:
    """Whether these ranks reduce among themselves, and exchange messages only with others."""
    inside = np.bincount(sampled.op, np.isin(sampled.rank, ranks))
    members = np.bincount(sampled.op)
    is_message = np.bincount(sampled.op, sampled.calls.needs == Needs.SENDER) > 0
    touched = (inside > 0) & (members > 1) & (members < len(sampled.ranks))
    closed, messages = (inside == members)[touched], is_message[touched]
    return bool(messages.any() and closed.any() and (closed != messages).all())


def call_at(evidence: Evidence, sampled: StepSample, index: int) -> Call:
    return evidence.trace.log(int(sampled.rank[index])).call(int(sampled.calls.position[index]))


def _place(evidence: Evidence, mending: Mending, nodes: Ints, share: float) -> SlowSite:
    replay = mending.replay
    sampled, rows = replay.sample, np.unique(replay.row[nodes])
    own = nodes[replay.row[nodes] == rows[0]]
    log, calls = evidence.trace.log(int(sampled.ranks[rows[0]])), replay.call[own]
    ends = np.where(replay.starts[own], sampled.calls.start[calls], sampled.calls.wait[calls])
    gaps = np.array([ends - replay.work[own], ends], float)
    lost = mending.less_work[own]
    position = int(sampled.calls.position[calls[lost.argmax()]])
    previous = max(int(log.calls.issued_ns.searchsorted(ends[lost.argmax()])) - 1, 0)
    is_wait = not replay.starts[own[0]]
    before, after = log.call(position), log.call(previous if is_wait else max(position - 1, 0))
    frames, samples = _sampled_frames(log, before, gaps, lost.sum() / replay.work[own].sum())
    pauses = log.events_of(Kind.PAUSE)
    paused = pauses.value[_within(gaps, pauses.time_ns - pauses.value / 2)].sum()
    waiting = _waiting_calls(replay, nodes, mending.gain.ranks)
    return SlowSite(
        ranks=tuple(sampled.ranks[rows].tolist()),
        after=after,
        before=before,
        is_wait=is_wait,
        share=share,
        collecting=min(float(paused / lost.sum()), 1.0),
        frames=frames,
        samples=samples,
        is_chore=_is_planned(log, after, before, len(sampled.plan.steps)) or _names_chore(frames),
        waiters=tuple(np.unique(sampled.rank[waiting]).tolist()),
        waited_in=call_at(evidence, sampled, waiting[0]) if len(waiting) else None,
    )


def _within(gaps: Floats, times: Floats) -> Ints:
    """The indices of the times that lie in a gap."""
    gap = gaps[1].searchsorted(times).clip(max=gaps.shape[1] - 1)
    return np.flatnonzero((gaps[0, gap] <= times) & (times <= gaps[1, gap]))


def _sampled_frames(
    log: RankLog, call: Call, gaps: Floats, lost_share: float
) -> tuple[tuple[Frame, ...], tuple[int, int]]:
    """A sample may as well catch the gap's ordinary work, so a few count only if that is small."""
    notes = [n for n in log.notes_of(Sample) if n.thread == call.signature.thread]
    inside = _within(gaps, np.array([note.time_ns for note in notes], float))
    stacks = [frames for index in inside if (frames := log.frames(notes[index].stack))]
    for line, count in Counter(user_frames(frames)[0] for frames in stacks).most_common(1):
        if 2 * count > len(stacks) and (count >= 3 or lost_share >= 0.75):
            frames = next(frames for frames in stacks if user_frames(frames)[0] == line)
            return resolve_frames(frames), (count, len(stacks))
    return (), (0, len(stacks))


def _is_planned(log: RankLog, after: Call, before: Call, steps: int) -> bool:
    """The job meets for the occasion, in a call that most steps lack."""
    for call in (before, after) if after.signature.op == "barrier" else (before,):
        made = call.signature
        alike = log.per_call([(s.op, s.stack) == (made.op, made.stack) for s in log.signatures])
        if alike.sum() <= 0.6 * steps:
            return True
    return False


def _names_chore(frames: tuple[Frame, ...]) -> bool:
    return any(_CHORE.search(f"{f.function} {f.source}".lower()) for f in user_frames(frames))


def _waiting_calls(replay: Replay, nodes: Ints, culprits: tuple[int, ...]) -> Ints:
    """The others' calls in the first operation after each gap in which they wait."""
    sampled, waits = replay.sample, replay.waits
    waited = (waits.ready > waits.start) & ~np.isin(sampled.rank, culprits)
    waited &= (sampled.calls.needs != Needs.NOBODY) | (waits.wait == waits.start)
    has_waiter = np.bincount(sampled.op, waited) > 0
    felt = np.flatnonzero(replay.starts & has_waiter[sampled.op[replay.call]])
    if not len(felt):
        return felt
    following = felt[felt.searchsorted(nodes).clip(max=len(felt) - 1)]
    following = following[replay.row[following] == replay.row[nodes]]
    return np.flatnonzero(waited & np.isin(sampled.op, sampled.op[replay.call[following]]))
