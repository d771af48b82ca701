"""Calls that look alike, made in swapped order. The job runs on with its numbers mixed."""

import hashlib
from dataclasses import dataclass

import numpy as np

from colltrace.analyzers.divergence.classify import Diagnosis, Edit
from colltrace.analyzers.divergence.dispute import Dispute, blame, compared, with_outcome
from colltrace.analyzers.divergence.sequence import Sequence, site_at_depth
from colltrace.analyzers.divergence.sides import Camp, calls_at
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.edits import swap_length
from colltrace.analyzers.model.rank_state import all_groups
from colltrace.analyzers.model.signatures import SITE, signature_codes
from colltrace.format.columns import user_frames
from colltrace.format.records import Frame
from colltrace.format.segment import Ints
from colltrace.format.source import branches_of
from colltrace.trace.log import Call, LaneKey, RankLog
from colltrace.trace.symbols import resolve_frames

_MAX_ROUTES = 16
_MAX_TRIES = 128
_DEPTHS = (1, 2, 3, None)

_Routes = dict[bytes, list[int]]


@dataclass(frozen=True)
class _RoutesThrough:
    """Sorts ranks by the sites from which they made the calls at some positions."""

    key: LaneKey
    positions: Ints

    def map(self, log: RankLog) -> _Routes:
        own = log.lanes.get(self.key, np.empty(0, np.int64))
        own = own[np.isin(log.seq[own], self.positions)]
        sites = signature_codes(log)[log.calls.signature[own], SITE]
        return {hashlib.blake2b(sites.tobytes()).digest(): [log.rank]} if len(own) > 1 else {}

    def merge(self, left: _Routes, right: _Routes) -> _Routes:
        for route, ranks in right.items():
            left.setdefault(route, []).extend(ranks)
        return left


def find_swap(evidence: Evidence, key: LaneKey, positions: Ints) -> Dispute | None:
    """The first swap among the positions at which only the call sites differ."""
    if len(positions) < 2:
        return None
    members = evidence.derive(all_groups)[key.group].ranks
    routes = evidence.trace.fold(_RoutesThrough(key, positions), members)
    leaders = [ranks[0] for ranks in sorted(routes.values(), key=len, reverse=True)[:_MAX_ROUTES]]
    swaps = [_first_swap(evidence, key, positions, leaders[0], rank) for rank in leaders[1:]]
    found = min(filter(None, swaps), key=lambda swap: swap.seq, default=None)
    return _dispute(evidence, key, found) if found else None


@dataclass(frozen=True)
class _Swap:
    seq: int
    length: int
    depth: int | None
    ranks: tuple[int, int]


def _first_swap(
    evidence: Evidence, key: LaneKey, positions: Ints, one: int, other: int
) -> _Swap | None:
    first, second = compared(evidence, key, int(positions[0]), one, other)
    count = min(len(first), len(second), int(positions[-1]) + 1 - first.first)
    for depth in _DEPTHS:
        tokens = [(side.tokens << 32 | side.sites(depth))[:count] for side in (first, second)]
        differing = np.flatnonzero(tokens[0] != tokens[1])
        # A call from a line that the other rank never uses is from the rank's own branch.
        shared = np.isin(tokens[0][differing], tokens[1]) & np.isin(tokens[1][differing], tokens[0])
        differing = differing[shared & np.isin(differing + first.first, positions)]
        for at in differing[:_MAX_TRIES].tolist():
            length = swap_length(tokens[0], tokens[1], at)
            if (
                length
                and _stays_level(tokens[0], tokens[1], at, length)
                and all(
                    _makes_both(side, own, at, length, theirs[at])
                    for side, own, theirs in zip((first, second), tokens, tokens[::-1], strict=True)
                )
            ):
                return _Swap(first.first + at, length, depth, (one, other))
    return None


def _stays_level(one: Ints, other: Ints, at: int, length: int) -> bool:
    """Swaps never let a rank get ahead in one call. Choices that depend on the data do."""
    lead = np.cumsum((one == one[at]).astype(np.int64) - (other == one[at]))
    return bool(np.abs(lead).max() <= np.abs(lead[at : at + length]).max())


def _makes_both(side: Sequence, tokens: Ints, at: int, length: int, wanted: int) -> bool:
    """Whether a rank makes its own call and then the other's in one round, as a swap needs."""
    later = at + int(np.argmax(tokens[at : at + length] == wanted))
    # Where no steps are marked, a call that comes round again shows that a round has ended.
    one_round = side.steps[-1] > 0 or len(set(tokens[at : at + length].tolist())) == length
    in_one_step = bool(one_round and side.steps[at] == side.steps[later])
    return in_one_step and not _take_turns(side.call(at), side.call(later))


def _take_turns(one: Call, other: Call) -> bool:
    """Calls in two arms of one `if` are one call, whichever arm a rank takes in each round."""
    frames = [user_frames(resolve_frames(call.frames))[::-1] for call in (one, other)]
    for mine, theirs in zip(*frames, strict=False):
        if (mine.file, mine.line) != (theirs.file, theirs.line):
            return mine.file == theirs.file and (_excludes(mine, theirs) or _excludes(theirs, mine))
    return False


def _excludes(one: Frame, other: Frame) -> bool:
    other_arms = {branch.statement: branch.arm for branch in branches_of(other)}
    for branch in branches_of(one):
        if branch.jump is not None and branch.jump < other.line:
            return True
        if other_arms.get(branch.statement, branch.arm) != branch.arm:
            return True
    return False


def _dispute(evidence: Evidence, key: LaneKey, swap: _Swap) -> Dispute | None:
    by_site: dict[int, Camp] = {}
    for rank, call in sorted(calls_at(evidence, key, swap.seq).items()):
        by_site.setdefault(site_at_depth(call.signature, call.frames, swap.depth), Camp()).calls[
            rank
        ] = call
    camps = [camp for camp in by_site.values() if not camp.calls.keys().isdisjoint(swap.ranks)]
    if len(camps) < 2:
        return None
    camps.sort(key=lambda camp: -len(camp.calls))
    culprits = blame(evidence, key, swap.seq, camps)
    camps.sort(key=lambda camp: camp.ranks[0] in culprits)
    ranks = [next(rank for rank in swap.ranks if rank in camp.calls) for camp in camps]
    usual, odd = compared(evidence, key, swap.seq, *ranks)
    diagnosis = Diagnosis(Edit.SWAP, swap.length)
    dispute = Dispute(key, swap.seq, camps, culprits, diagnosis, agreed=swap.seq - usual.first)
    return with_outcome(dispute, usual, odd)
