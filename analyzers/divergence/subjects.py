"""Calls from one line with equal arguments, to which ranks bring data of different names."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from colltrace.analyzers.divergence.classify import Diagnosis, Edit
from colltrace.analyzers.divergence.dispute import Dispute, DisputeSide, calls_at
from colltrace.analyzers.divergence.lane_calls import LaneCalls, side_by_side
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.edits import swap_length
from colltrace.analyzers.model.majority import minority
from colltrace.analyzers.model.signatures import UNKNOWN, subject_codes
from colltrace.format.segment import Ints
from colltrace.trace.log import ABSENT, LaneKey

_MAX_SIDES = 4  # each costs a close comparison; with more, ranks have names of their own
_MIN_HABIT = 3  # calls from a line that agreed, before another name there is a fault


class _Mix(NamedTuple):
    """The first position at which two ranks mix data of different names."""

    seq: int
    ranks: tuple[int, int]
    steady_rank: int | None  # the one that keeps the order of all earlier rounds
    agreed: int


def find_mixed_subjects(
    evidence: Evidence, key: LaneKey, positions: Ints, *, swaps_only: bool
) -> Dispute | None:
    """The first fault among the positions at which only the calls' subjects differ.

    `swaps_only` is for a lane that falls out of step, where a skipped call shifts all later names.
    """
    if not len(positions):
        return None
    mixes = []
    examples = [side.ranks[0] for side in _sides_at(evidence, key, int(positions[0]))]
    for other in examples[1:_MAX_SIDES]:
        pair = side_by_side(evidence, key, int(positions[0]), examples[0], other)
        mixes += _mixes_between(*pair, int(positions[-1]), swaps_only)
    if mixes:
        return _dispute(evidence, key, min(mixes, key=lambda mix: mix.seq))
    if len(examples) > _MAX_SIDES:
        evidence.unchecked.append(
            f"at call {positions[0]:,}, ranks know their data by {len(examples):,} different "
            f"names, of which {_MAX_SIDES} were checked for another order"
        )
    return None


def _sides_at(evidence: Evidence, key: LaneKey, seq: int) -> list[DisputeSide]:
    """The calls at a position that have a subject, sorted by it into sides, the largest first."""
    sides: defaultdict[str, DisputeSide] = defaultdict(DisputeSide)
    for rank, call in calls_at(evidence, key, seq).items():
        if call.signature.subject:
            sides[call.signature.subject].calls[rank] = call
    return sorted(sides.values(), key=lambda side: -len(side.calls))


def _mixes_between(one: LaneCalls, other: LaneCalls, last: int, swaps_only: bool) -> list[_Mix]:
    """For each line, the first fault between two ranks up to the seq `last`."""
    count = max(0, min(len(one), len(other), last + 1 - one.first))
    own, theirs = _subjects(one)[:count], _subjects(other)[:count]
    sites = one.site_tokens[:count]
    comparable = (sites == other.site_tokens[:count]) & (own != UNKNOWN) & (theirs != UNKNOWN)
    ranks = one.log.rank, other.log.rank
    mixes = []
    for site in np.unique(sites[comparable & (own != theirs)]):
        indices = np.flatnonzero(comparable & (sites == site))
        orders = own[indices], theirs[indices]
        start = int(np.argmax(orders[0] != orders[1]))
        if not _is_a_fault(*orders, start, swaps_only):
            continue
        steady_rank = None
        for rank, order in zip(ranks, orders, strict=True):
            if _keeps_its_rounds(order, start):
                steady_rank = rank
        index = int(indices[start])
        mixes.append(_Mix(one.first + index, ranks, steady_rank, index))
    return mixes


def _subjects(calls: LaneCalls) -> Ints:
    """The code of each call's subject."""
    return subject_codes(calls.log).astype(np.int64)[calls.log.calls.signature[calls.positions]]


def _is_a_fault(one: Ints, other: Ints, start: int, swaps_only: bool) -> bool:
    """Whether two ranks' names at a line, which part at `start`, are names that they share.

    They are if both go through the same ones, or if one leaves a name that both had used.
    """
    if swap_length(one, other, start):
        return True
    if swaps_only:
        return False
    if np.array_equal(np.unique(one), np.unique(other)):
        return True
    if start < _MIN_HABIT:
        return False
    return one[start] in one[:start] or other[start] in other[:start]


def _keeps_its_rounds(names: Ints, index: int) -> bool:
    """Whether the names up to and with an index are more than two rounds in one order."""
    period = len(np.unique(names[:index]))
    if not period or index < 2 * period:
        return False
    return np.array_equal(names[period : index + 1], names[: index + 1 - period])


def _dispute(evidence: Evidence, key: LaneKey, mix: _Mix) -> Dispute | None:
    """A fault between two ranks, as a dispute between all that made the call."""
    sides = _sides_at(evidence, key, mix.seq)
    if len(sides) < 2:
        return None
    culprits = minority([side.ranks for side in sides])
    if not culprits and mix.steady_rank is not None:
        departing = [side for side in sides if mix.steady_rank not in side.calls]
        culprits = tuple(sorted(rank for side in departing for rank in side.calls))
    sides.sort(key=lambda side: side.ranks[0] in culprits)
    silent = all(side.call.done_ns != ABSENT for side in sides)
    diagnosis = Diagnosis(Edit.SUBJECT)
    return Dispute(key, mix.seq, sides, culprits, diagnosis, silent=silent, agreed=mix.agreed)
