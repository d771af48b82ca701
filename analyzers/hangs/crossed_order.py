"""Calls on different groups that ranks enqueue in opposite orders.

Enqueueing never blocks, but a device may run only the older call until it is complete. Whether it
does depends on streams, free cores and NCCL's version, so such a job may run for weeks, or hang.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations

import numpy as np

from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding
from colltrace.analyzers.model.rank_state import all_groups
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.wording.calls import describe, place, sides_of
from colltrace.format.ops import Lane
from colltrace.format.ranks import Ranges, from_ranges
from colltrace.format.segment import Ints
from colltrace.trace.log import Call, LaneKey, RankLog

_WINDOW = 1024  # the newest calls of a group that are compared
_MAX_GROUPS = 12  # of a rank: its busiest
_MAX_NOTES, _MAX_EXAMINED = 3, 12
_NEVER = np.iinfo(np.int64).max
_HINT = (
    "Enqueue calls on groups that share ranks in one order on every rank. NCCL's kernels wait for "
    "their peers on the device, where each may keep the other from starting."
)

_Pair = tuple[LaneKey, LaneKey]


@dataclass(frozen=True)
class _Interleaving:
    """For each call of one group from `first` on, where the other group stood on any rank."""

    first: int
    before: Ints  # the highest seq that a rank enqueued before it
    after: Ints  # the lowest seq that a rank enqueued after it

    @property
    def stop(self) -> int:
        return self.first + len(self.before)

    def joined(self, other: "_Interleaving") -> "_Interleaving":
        stop = max(self.stop, other.stop)
        first = max(min(self.first, other.first), stop - _WINDOW)
        before, after = np.full(stop - first, -1), np.full(stop - first, _NEVER)
        for part in (self, other):
            if part.stop > first:
                skip, span = max(first - part.first, 0), slice(max(part.first - first, 0), None)
                here = before[: part.stop - first][span], after[: part.stop - first][span]
                np.maximum(here[0], part.before[skip:], out=here[0])
                np.minimum(here[1], part.after[skip:], out=here[1])
        return _Interleaving(first, before, after)


_Interleavings = dict[_Pair, _Interleaving]


class Interleavings:
    def __init__(self, evidence: Evidence) -> None:
        pass

    def map(self, log: RankLog) -> _Interleavings:
        keys = {log.lane_key(signature) for signature in log.signatures if signature.queued}
        if len(keys) < 2:
            return {}
        # A stand-in for a call has no true place among the others.
        placed = log.per_call([s.queued and s.op != "unknown" for s in log.signatures])
        placed &= log.seq >= 0
        lanes = {k: p[placed[p]] for k, p in log.lanes.items() if k.lane is Lane.COLLECTIVE}
        used = sorted((k for k in lanes if len(lanes[k])), key=lambda k: (-len(lanes[k]), k))
        groups = log.groups_by_id
        return {
            (one, other): _interleaving(log.seq, lanes[one], lanes[other])
            for one, other in combinations(sorted(used[:_MAX_GROUPS]), 2)
            if _share_ranks(groups[one.group].members, groups[other.group].members)
        }

    def merge(self, left: _Interleavings, right: _Interleavings) -> _Interleavings:
        for pair, part in right.items():
            left[pair] = left[pair].joined(part) if pair in left else part
        return left


@lru_cache(maxsize=1 << 12)
def _share_ranks(one: Ranges, other: Ranges) -> bool:
    """At least two: one rank cannot disagree with itself."""
    few, many = sorted((one, other), key=lambda ranges: len(from_ranges(ranges)))
    spans = [range(*bounds) for bounds in many]
    shared = (rank for rank in from_ranges(few) if any(rank in span for span in spans))
    return next(shared, None) is not None and next(shared, None) is not None


def _interleaving(seq: Ints, own: Ints, other: Ints) -> _Interleaving:
    stop = int(seq[own].max()) + 1
    own = own[seq[own] >= stop - _WINDOW]
    first = int(seq[own].min())
    neighbours = np.concatenate(([-1], seq[other], [_NEVER]))
    slots = np.searchsorted(other, own)
    before, after = np.full(stop - first, -1), np.full(stop - first, _NEVER)
    before[seq[own] - first], after[seq[own] - first] = neighbours[slots], neighbours[slots + 1]
    return _Interleaving(first, before, after)


@dataclass(frozen=True)
class _BothCalls:
    pair: _Pair
    seqs: tuple[int, int]

    def map(self, log: RankLog) -> dict[int, list[Call]]:
        positions = [log.position_of(*where) for where in zip(self.pair, self.seqs, strict=True)]
        found = sorted(position for position in positions if position is not None)
        return {log.rank: [log.call(position) for position in found]} if len(found) == 2 else {}

    def merge(
        self, left: dict[int, list[Call]], right: dict[int, list[Call]]
    ) -> dict[int, list[Call]]:
        left.update(right)
        return left


def find(evidence: Evidence) -> Iterator[Finding]:
    notes: dict[object, Finding] = {}
    for pair, seqs in list(_crossings(evidence.survey(Interleavings)))[:_MAX_EXAMINED]:
        one, other = (evidence.derive(all_groups)[key.group].ranks for key in pair)
        calls = evidence.trace.fold(_BothCalls(pair, seqs), set(one) & set(other))
        if len({_group_id(both[0]) for both in calls.values()}) > 1:
            alike = frozenset((c.signature.op, site(c.frames)) for c in next(iter(calls.values())))
            notes.setdefault(alike, _note(evidence, calls))
    yield from list(notes.values())[:_MAX_NOTES]


def _crossings(interleavings: _Interleavings) -> Iterator[tuple[_Pair, tuple[int, int]]]:
    for pair, seen in sorted(interleavings.items()):
        crossed = np.flatnonzero(seen.before >= seen.after)
        if len(crossed):
            yield pair, (seen.first + int(crossed[0]), int(seen.after[crossed[0]]))


def _group_id(call: Call) -> str | None:
    return call.group.id if call.group else None


def _on_group(call: Call) -> str:
    name = (call.group.name or call.group.id) if call.group else ""
    return f"{describe(call.signature)} on group {name}"


def _note(evidence: Evidence, calls: dict[int, list[Call]]) -> Finding:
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
