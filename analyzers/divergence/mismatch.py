"""What happened at a position at which the ranks of a group make calls that do not agree."""

from dataclasses import replace

from colltrace.analyzers.divergence.blame import blame, blame_at_origin
from colltrace.analyzers.divergence.classify import Diagnosis, Edit, diagnose
from colltrace.analyzers.divergence.dispute import (
    Dispute,
    DisputeSide,
    calls_at,
    furthest_rank,
    sides_by_agreement,
)
from colltrace.analyzers.divergence.lane_calls import LaneCalls, side_by_side
from colltrace.analyzers.divergence.origin import (
    PASSES,
    Shift,
    added_calls,
    first_unequal_work,
    hidden_shift,
)
from colltrace.analyzers.evidence import Evidence
from colltrace.format.ops import Lane
from colltrace.trace.log import ABSENT, Call, LaneKey


def examine_mismatch(evidence: Evidence, key: LaneKey, seq: int) -> Dispute | None:
    """The dispute at a position; None if the calls there fit each other after all."""
    sides = sides_by_agreement(calls_at(evidence, key, seq))
    if len(sides) < 2:
        return None
    dispute = _with_culprits(evidence, key, seq, sides, blame(evidence, key, seq, sides))
    culprits = blame_at_origin(evidence, dispute) or _blame_at_shift(evidence, dispute)
    if culprits != dispute.culprits:
        return _with_culprits(evidence, key, seq, sides, culprits)
    return dispute


def _blame_at_shift(evidence: Evidence, dispute: Dispute) -> tuple[int, ...]:
    """The culprits of an earlier shift, which a host that runs ahead can make look like a swap."""
    if dispute.silent or dispute.diagnosis.edit not in (Edit.SWAP, Edit.ARGUMENT):
        return ()
    key, seq = dispute.key, dispute.seq
    ranks = dispute.usual.call.rank, dispute.deviant.call.rank
    usual, deviant = side_by_side(evidence, key, seq, *ranks)
    shift = hidden_shift(usual, deviant, seq - usual.first)
    if shift is None:
        return ()
    earlier = _moved_back(evidence, dispute, usual.first + shift.start, shift)
    return blame(evidence, key, earlier.seq, earlier.sides)


def _with_culprits(
    evidence: Evidence, key: LaneKey, seq: int, sides: list[DisputeSide], culprits: tuple[int, ...]
) -> Dispute:
    """The dispute between some sides, told as what the culprits did."""
    sides = sorted(sides, key=lambda side: not side.calls.keys().isdisjoint(culprits))
    ranks = furthest_rank(evidence, key, sides[0]), furthest_rank(evidence, key, sides[1])
    usual, deviant = side_by_side(evidence, key, seq, *ranks)
    index = seq - usual.first
    dispute = Dispute(key, seq, sides, culprits, diagnose(usual, deviant, index), agreed=index)
    if key.lane is Lane.CREATION:
        return dispute
    if dispute.diagnosis.edit in (Edit.SWAP, Edit.ARGUMENT):
        # Steps that are shifted against each other look swapped, but a swap adds no call.
        shift = added_calls(usual, deviant, index)
        if shift is None or not shift.rejoins:
            return with_outcome(dispute, usual, deviant)
    dispute = with_origin(evidence, dispute, usual, deviant, hidden_shift(usual, deviant, index))
    if not culprits or dispute.unequal_work:
        return dispute
    if dispute.diagnosis.edit not in (Edit.EXTRA, Edit.OTHER):
        return dispute
    index = dispute.seq - usual.first
    is_new = deviant.is_from_new_stack(index) and not usual.is_from_new_stack(index)
    return replace(dispute, from_new_stack=is_new)


def with_outcome(dispute: Dispute, usual: LaneCalls, deviant: LaneCalls) -> Dispute:
    """A swap or a wrong argument, with whether the ranks got through it."""
    index, count = dispute.seq - usual.first, dispute.diagnosis.count
    if dispute.diagnosis.edit is Edit.SWAP:
        later = (
            _counterpart(usual, deviant, index, count),
            _counterpart(deviant, usual, index, count),
        )
        dispute = replace(dispute, swapped_with=later)
    last = index + count - 1
    calls = [usual.call(last), deviant.call(last), *dispute.calls.values()]
    return replace(dispute, silent=all(call.done_ns != ABSENT for call in calls))


def _counterpart(own: LaneCalls, other: LaneCalls, index: int, count: int) -> Call:
    """The call with which one side of a swap makes up for the other's first call."""
    for tokens, theirs in ((own.site_tokens, other.site_tokens), (own.tokens, other.tokens)):
        for later in range(index + 1, index + count):
            if tokens[later] == theirs[index]:
                return own.call(later)
    return own.call(index + 1)


def with_origin(
    evidence: Evidence, dispute: Dispute, usual: LaneCalls, deviant: LaneCalls, shift: Shift | None
) -> Dispute:
    """A dispute over the number of calls, with where it began and what the ranks did there."""
    if shift is not None:
        dispute = _moved_back(evidence, dispute, usual.first + shift.start, shift)
    index = dispute.seq - usual.first
    if dispute.showed_at is None:
        work = first_unequal_work(usual, deviant, index)
        if work is not None:
            index = work.index
            dispute = replace(dispute, unequal_work=work, began_with=usual.call(index))
    work_done = {}
    for kind in PASSES:
        work_done[kind] = usual.passes_before(kind, index), deviant.passes_before(kind, index)
    return replace(dispute, work_done=work_done)


def _moved_back(evidence: Evidence, dispute: Dispute, seq: int, shift: Shift) -> Dispute:
    """The dispute at the earlier position of a shift, if both sides' calls there are kept."""
    calls = calls_at(evidence, dispute.key, seq)
    sides = [side.among(calls) for side in dispute.sides]
    if not sides[0].calls or not sides[1].calls:
        return dispute
    diagnosis = Diagnosis(Edit.OTHER)
    if shift.rejoins:
        diagnosis = Diagnosis(Edit.SKIP if shift.lacking > 0 else Edit.EXTRA, abs(shift.lacking))
    sides = [side for side in sides if side.calls]
    return replace(
        dispute,
        seq=seq,
        sides=sides,
        diagnosis=diagnosis,
        showed_at=dispute.seq,
        agreed=shift.start,
    )
