"""What happened at a position at which the ranks of a group make calls that do not agree."""

from dataclasses import replace

from colltrace.analyzers.divergence.blame import blame
from colltrace.analyzers.divergence.classify import Diagnosis, Edit, diagnose
from colltrace.analyzers.divergence.dispute import (
    Dispute,
    calls_at,
    furthest_rank,
    sides_by_agreement,
)
from colltrace.analyzers.divergence.lane_calls import LaneCalls, side_by_side
from colltrace.analyzers.divergence.origin import first_unequal_work, hidden_shift
from colltrace.analyzers.evidence import Evidence
from colltrace.format.ops import Lane
from colltrace.trace.log import ABSENT, Call, LaneKey


def examine_mismatch(evidence: Evidence, key: LaneKey, seq: int) -> Dispute | None:
    """The dispute at a position; None if the calls there fit each other after all."""
    sides = sides_by_agreement(calls_at(evidence, key, seq))
    if len(sides) < 2:
        return None
    culprits = blame(evidence, key, seq, sides)
    sides.sort(key=lambda side: side.ranks[0] in culprits)
    ranks = furthest_rank(evidence, key, sides[0]), furthest_rank(evidence, key, sides[1])
    usual, deviant = side_by_side(evidence, key, seq, *ranks)
    index = seq - usual.first
    dispute = Dispute(key, seq, sides, culprits, diagnose(usual, deviant, index), agreed=index)
    if key.lane is Lane.CREATION:
        return dispute
    if dispute.diagnosis.edit in (Edit.SWAP, Edit.ARGUMENT):
        return with_outcome(dispute, usual, deviant)
    return with_origin(evidence, dispute, usual, deviant)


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
    evidence: Evidence, dispute: Dispute, usual: LaneCalls, deviant: LaneCalls
) -> Dispute:
    """A dispute over the number of calls, with where it began if that was earlier."""
    index = dispute.seq - usual.first
    shift = hidden_shift(usual, deviant, index)
    if shift is not None:
        calls = calls_at(evidence, dispute.key, usual.first + shift.start)
        sides = [side.among(calls) for side in dispute.sides]
        if sides[0].calls and sides[1].calls:
            edit = Edit.SKIP if shift.lacking > 0 else Edit.EXTRA
            return replace(
                dispute,
                seq=usual.first + shift.start,
                sides=[side for side in sides if side.calls],
                diagnosis=Diagnosis(edit, abs(shift.lacking)),
                showed_at=dispute.seq,
                agreed=shift.start,
            )
    work = first_unequal_work(usual, deviant, index)
    if work is None:
        return dispute
    return replace(dispute, unequal_work=work, began_with=usual.call(work.index))
