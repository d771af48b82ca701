"""Calls that look alike, made in swapped order. The job runs on with its numbers mixed."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from colltrace.analyzers.divergence.blame import blame
from colltrace.analyzers.divergence.classify import Diagnosis, Edit
from colltrace.analyzers.divergence.dispute import Dispute, DisputeSide, calls_at
from colltrace.analyzers.divergence.lane_calls import LaneCalls, side_by_side, site_at_depth
from colltrace.analyzers.divergence.mismatch import with_outcome
from colltrace.analyzers.divergence.stacks import are_alternatives
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.edits import swap_length
from colltrace.analyzers.model.rank_state import all_groups
from colltrace.analyzers.model.signatures import SITE, signature_codes
from colltrace.format.segment import Ints
from colltrace.trace.log import LaneKey, RankLog

_MAX_ORDERS = 16  # each costs a close comparison of two ranks
_MAX_TRIES = 128  # each costs a pass over both ranks' calls
# A helper's line is the same for all that it reduces, so its callers' lines are tried in turn.
_DEPTHS = (1, 2, 3, None)

_RanksByOrder = dict[bytes, list[int]]


@dataclass(frozen=True)
class _SiteOrders:
    """A fold that sorts ranks by the sites from which they made the calls at some positions."""

    key: LaneKey
    positions: Ints

    def map(self, log: RankLog) -> _RanksByOrder:
        own = log.lanes.get(self.key, np.empty(0, np.int64))
        own = own[np.isin(log.seq[own], self.positions)]
        if len(own) < 2:
            return {}
        sites = signature_codes(log)[log.calls.signature[own], SITE]
        return {hashlib.blake2b(sites.tobytes()).digest(): [log.rank]}

    def merge(self, left: _RanksByOrder, right: _RanksByOrder) -> _RanksByOrder:
        for order, ranks in right.items():
            left.setdefault(order, []).extend(ranks)
        return left


@dataclass(frozen=True)
class _Swap:
    """`length` calls from `seq` on, which two ranks make from the same lines in another order."""

    seq: int
    length: int
    depth: int | None  # of the sites that show it
    ranks: tuple[int, int]


def find_swap(evidence: Evidence, key: LaneKey, positions: Ints) -> Dispute | None:
    """The first swap among the positions at which only the call sites differ."""
    if len(positions) < 2:
        return None
    group = evidence.derive(all_groups)[key.group]
    by_order = evidence.trace.fold(_SiteOrders(key, positions), group.ranks)
    examples = [ranks[0] for ranks in sorted(by_order.values(), key=len, reverse=True)]
    swaps = [_first_swap(evidence, key, positions, examples[0], r) for r in examples[1:_MAX_ORDERS]]
    first = min(filter(None, swaps), key=lambda swap: swap.seq, default=None)
    if first is not None:
        return _dispute(evidence, key, first)
    if len(examples) > _MAX_ORDERS:
        evidence.unchecked.append(
            f"on {evidence.names.group(group)}, ranks call from their lines in {len(examples):,} "
            f"different orders, of which {_MAX_ORDERS} were checked for swapped calls"
        )
    return None


def _first_swap(
    evidence: Evidence, key: LaneKey, positions: Ints, one: int, other: int
) -> _Swap | None:
    """The first swap between two ranks, at the least depth that shows one."""
    first, second = side_by_side(evidence, key, int(positions[0]), one, other)
    count = min(len(first), len(second), int(positions[-1]) + 1 - first.first)
    untried = False
    for depth in _DEPTHS:
        own = (first.tokens << 32 | first.sites(depth))[:count]
        theirs = (second.tokens << 32 | second.sites(depth))[:count]
        starts = _possible_starts(own, theirs)
        starts = starts[np.isin(starts + first.first, positions)]
        starts = _one_of_each_case(starts, own, theirs, first.steps)
        untried |= len(starts) > _MAX_TRIES
        for index in starts[:_MAX_TRIES].tolist():
            length = swap_length(own, theirs, index)
            if not length or not _stays_level(own, theirs, index, length):
                continue
            if not _makes_both(first, own, index, length, theirs[index]):
                continue
            if _makes_both(second, theirs, index, length, own[index]):
                return _Swap(first.first + index, length, depth, (one, other))
    if untried:
        evidence.unchecked.append(
            f"ranks {one} and {other} call from each other's lines in many different ways, of "
            f"which {_MAX_TRIES} were checked for swapped calls"
        )
    return None


def _possible_starts(one: Ints, other: Ints) -> Ints:
    """The indices at which each of two ranks calls from a line that the other uses elsewhere."""
    differing = np.flatnonzero(one != other)
    # A call from a line that the other rank never uses is from the rank's own branch.
    return differing[np.isin(one[differing], other) & np.isin(other[differing], one)]


def _one_of_each_case(starts: Ints, one: Ints, other: Ints, steps: Ints) -> Ints:
    """The starts, without those at which two ranks' next calls repeat an earlier start's."""
    here, following = starts, np.minimum(starts + 1, len(one) - 1)
    same_step = steps[here] == steps[following]
    cases = np.stack([one[here], other[here], one[following], other[following], same_step], axis=1)
    _, firsts = np.unique(cases, axis=0, return_index=True)
    return starts[np.sort(firsts)]


def _stays_level(one: Ints, other: Ints, index: int, length: int) -> bool:
    """Whether neither rank ever gets further ahead in this call than the swap puts it.

    Choices that depend on the data would let one get ahead.
    """
    lead = np.abs(np.cumsum((one == one[index]).astype(np.int64) - (other == one[index])))
    return bool(lead.max() <= lead[index : index + length].max())


def _makes_both(calls: LaneCalls, tokens: Ints, index: int, length: int, wanted: int) -> bool:
    """Whether a rank makes its own call and then the other's in one round, as a swap needs."""
    stretch = tokens[index : index + length]
    later = index + int(np.argmax(stretch == wanted))
    if calls.steps[index] != calls.steps[later]:
        return False
    # Where no steps are marked, a call that comes round again shows that a round has ended.
    if not calls.steps[-1] and len(np.unique(stretch)) < length:
        return False
    return not are_alternatives(calls.call(index).frames, calls.call(later).frames)


def _dispute(evidence: Evidence, key: LaneKey, swap: _Swap) -> Dispute | None:
    """A swap between two ranks, as a dispute between all that call as either does."""
    by_site: defaultdict[int, DisputeSide] = defaultdict(DisputeSide)
    for rank, call in calls_at(evidence, key, swap.seq).items():
        by_site[site_at_depth(call.signature, call.frames, swap.depth)].calls[rank] = call
    sides = [side for side in by_site.values() if not side.calls.keys().isdisjoint(swap.ranks)]
    if len(sides) < 2:
        return None
    sides.sort(key=lambda side: -len(side.calls))
    culprits = blame(evidence, key, swap.seq, sides)
    sides.sort(key=lambda side: side.ranks[0] in culprits)
    ranks = sorted(swap.ranks, key=lambda rank: rank in sides[1].calls)
    usual, deviant = side_by_side(evidence, key, swap.seq, *ranks)
    diagnosis = Diagnosis(Edit.SWAP, swap.length)
    dispute = Dispute(key, swap.seq, sides, culprits, diagnosis, agreed=swap.seq - usual.first)
    return with_outcome(dispute, usual, deviant)
