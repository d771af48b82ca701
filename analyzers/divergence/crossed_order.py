"""Calls on different groups that ranks enqueue in opposite orders, in a job that got through.

Enqueueing never blocks, but a device may run only the older call until it is complete. Whether it
does depends on streams, free cores and NCCL's version, so such a job may run for weeks, or hang.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations, islice

import numpy as np

from colltrace.analyzers.evidence import Analyzer, Evidence, Survey
from colltrace.analyzers.finding import Finding
from colltrace.analyzers.model.rank_state import all_groups
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.wording.calls import describe, place, sides_of
from colltrace.format.ops import Lane
from colltrace.format.ranks import Ranges, from_ranges
from colltrace.format.records import NATIVE_THREAD, Signature
from colltrace.format.segment import Ints
from colltrace.trace.log import Call, LaneKey, RankLog

# The finding is only a note, so it is looked for in a bounded part of the trace.
_WINDOW = 1024  # the newest calls of a group
_MAX_GROUPS = 12  # the busiest of a rank
_MAX_EXAMINED = 12  # pairs of groups; each reads their shared ranks again
_MAX_NOTES = 3
_NEVER = np.iinfo(np.int64).max
_HINT = (
    "Enqueue calls on groups that share ranks in one order on every rank. NCCL's kernels wait for "
    "their peers on the device, where each may keep the other from starting."
)

_Pair = tuple[LaneKey, LaneKey]
_CallPairs = dict[int, list[Call]]  # by rank: two calls, in the order that it made them


@dataclass(frozen=True)
class _Interleaving:
    """For each call of one group from `first` on, where the other group stood on any rank."""

    first: int
    before: Ints  # the highest seq that a rank enqueued before it
    after: Ints  # the lowest seq that a rank enqueued after it

    @property
    def stop(self) -> int:
        """The seq after the last one that is covered."""
        return self.first + len(self.before)

    def joined(self, other: "_Interleaving") -> "_Interleaving":
        """What two sets of ranks show together, over the newest window."""
        stop = max(self.stop, other.stop)
        first = max(min(self.first, other.first), stop - _WINDOW)
        before, after = np.full(stop - first, -1), np.full(stop - first, _NEVER)
        for part in (self, other):
            start = max(first, part.first)
            if start < part.stop:
                kept, span = start - part.first, slice(start - first, part.stop - first)
                np.maximum(before[span], part.before[kept:], out=before[span])
                np.minimum(after[span], part.after[kept:], out=after[span])
        return _Interleaving(first, before, after)


_Interleavings = dict[_Pair, _Interleaving]


class Interleavings(Survey):
    """The survey of how ranks interleave each pair of groups that share ranks."""

    def map(self, log: RankLog) -> _Interleavings:
        if len({signature.group for signature in log.signatures if signature.queued}) < 2:
            return {}
        placed = log.per_call(list(map(_has_true_place, log.signatures)))
        placed &= log.seq >= 0
        lanes = {}
        for key, positions in log.lanes.items():
            if key.lane is Lane.COLLECTIVE and placed[positions].any():
                lanes[key] = positions[placed[positions]]
        busiest = sorted(lanes, key=lambda key: (-len(lanes[key]), key))[:_MAX_GROUPS]
        groups, found = log.groups_by_id, {}
        for one, other in combinations(sorted(busiest), 2):
            if _share_ranks(groups[one.group].members, groups[other.group].members):
                found[one, other] = _interleaving(log.seq, lanes[one], lanes[other])
        return found

    def merge(self, left: _Interleavings, right: _Interleavings) -> _Interleavings:
        for pair, part in right.items():
            left[pair] = left[pair].joined(part) if pair in left else part
        return left


@dataclass(frozen=True)
class _BothCalls:
    """The fold that fetches one call of each of two groups from every rank."""

    pair: _Pair
    seqs: tuple[int, int]

    def map(self, log: RankLog) -> _CallPairs:
        one = log.position_of(self.pair[0], self.seqs[0])
        other = log.position_of(self.pair[1], self.seqs[1])
        if one is None or other is None:
            return {}
        return {log.rank: [log.call(min(one, other)), log.call(max(one, other))]}

    def merge(self, left: _CallPairs, right: _CallPairs) -> _CallPairs:
        left.update(right)
        return left


def find(evidence: Evidence) -> Iterator[Finding]:
    """A note for each pair of lines whose calls ranks enqueue in opposite orders."""
    notes: dict[object, Finding] = {}
    groups = evidence.derive(all_groups)
    for pair, seqs in islice(_crossings(evidence.survey(Interleavings)), _MAX_EXAMINED):
        shared = set(groups[pair[0].group].ranks) & set(groups[pair[1].group].ranks)
        calls = evidence.trace.fold(_BothCalls(pair, seqs), shared)
        if len({_group_id(both[0]) for both in calls.values()}) > 1:
            lines = frozenset((call.signature.op, site(call.frames)) for call in calls[min(calls)])
            notes.setdefault(lines, _note(evidence, calls))
    yield from islice(notes.values(), _MAX_NOTES)


def _has_true_place(signature: Signature) -> bool:
    """Whether a call is queued, and recorded where the program made it among other groups' calls.

    A dump may only have counted it, and a library may have reported it late.
    """
    return signature.queued and signature.op != "unknown" and signature.thread != NATIVE_THREAD


@lru_cache(maxsize=1 << 12)
def _share_ranks(one: Ranges, other: Ranges) -> bool:
    """Whether two groups share at least two ranks; one cannot disagree with itself."""
    few, many = sorted((one, other), key=lambda ranges: len(from_ranges(ranges)))
    spans = [range(*bounds) for bounds in many]
    shared = (rank for rank in from_ranges(few) if any(rank in span for span in spans))
    return len(list(islice(shared, 2))) == 2


def _interleaving(seq: Ints, own: Ints, other: Ints) -> _Interleaving:
    """One rank's interleaving, from the positions of its calls on the two groups."""
    stop = int(seq[own].max()) + 1
    own = own[seq[own] >= stop - _WINDOW]
    first = int(seq[own].min())
    neighbours = np.concatenate(([-1], seq[other], [_NEVER]))
    slots = np.searchsorted(other, own)
    before, after = np.full(stop - first, -1), np.full(stop - first, _NEVER)
    before[seq[own] - first] = neighbours[slots]
    after[seq[own] - first] = neighbours[slots + 1]
    return _Interleaving(first, before, after)


def _crossings(interleavings: _Interleavings) -> Iterator[tuple[_Pair, tuple[int, int]]]:
    """For each pair of groups, the first two calls that came in both orders."""
    for pair, seen in sorted(interleavings.items()):
        crossed = np.flatnonzero(seen.before >= seen.after)
        if len(crossed):
            yield pair, (seen.first + int(crossed[0]), int(seen.after[crossed[0]]))


def _group_id(call: Call) -> str | None:
    """The id of a call's group."""
    return call.group.id if call.group else None


def _on_group(call: Call) -> str:
    """Such as "all_reduce float32[4] on group tensor"."""
    assert call.group is not None
    return f"{describe(call.signature)} on group {call.group.name or call.group.id}"


def _note(evidence: Evidence, calls: _CallPairs) -> Finding:
    """The note for two calls that ranks made in opposite orders."""
    first, second = calls[min(calls)]
    alike = {rank for rank, both in calls.items() if _group_id(both[0]) == _group_id(first)}
    return Finding(
        kind="crossed_order",
        severity="note",
        summary=f"{evidence.names.both(alike, calls.keys() - alike)} enqueue calls on two groups "
        "in opposite orders, which can deadlock on a GPU",
        hint=_HINT,
        sides=sides_of(
            (rank, f"{_on_group(one)}, then {_on_group(other)}", one.frames)
            for rank, (one, other) in calls.items()
        ),
        details=(f"{place(evidence, first)} and {place(evidence, second)}",),
        group=_group_id(first),
        seq=first.seq,
        step=first.step,
    )


ANALYZER = Analyzer(find, [Interleavings])
