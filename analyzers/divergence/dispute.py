"""Working out what happened at one position on which a group's ranks differ."""

from dataclasses import dataclass, replace

from colltrace.analyzers.divergence.classify import Diagnosis, Edit, diagnose
from colltrace.analyzers.divergence.origin import Drift, first_drift, hidden_shift
from colltrace.analyzers.divergence.sequence import Sequence, side_by_side
from colltrace.analyzers.divergence.sides import Calls, Camp, calls_at, camps_of, witness
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.history import departs_at
from colltrace.analyzers.model.majority import minority
from colltrace.format.ops import Lane
from colltrace.trace.log import ABSENT, Call, LaneKey

_MAX_TIED_CAMPS = 8


@dataclass(frozen=True)
class Dispute:
    key: LaneKey
    seq: int
    camps: list[Camp]  # the usual side, the odd one, then any others
    culprits: tuple[int, ...]
    diagnosis: Diagnosis
    following: tuple[Call | None, Call | None] = (None, None)  # in a swap, each side's other call
    drift: Drift | None = None
    drift_call: Call | None = None
    surfaced: int | None = None  # the later position at which a hidden skip showed
    silent: bool = False  # all ranks got through, and stayed in step
    agreed: int = 0  # calls before it that were seen to agree
    groups: int = 1  # on how many groups the same happened


def examine(evidence: Evidence, key: LaneKey, seq: int) -> Dispute | None:
    camps = camps_of(calls_at(evidence, key, seq))
    if len(camps) < 2:
        return None
    culprits = blame(evidence, key, seq, camps)
    camps.sort(key=lambda camp: camp.ranks[0] in culprits)
    usual, odd = compared(evidence, key, seq, *(witness(evidence, key, c) for c in camps[:2]))
    at = seq - usual.first
    dispute = Dispute(key, seq, camps, culprits, diagnose(usual, odd, at), agreed=at)
    if key.lane is Lane.CREATION:
        return dispute
    if dispute.diagnosis.edit is Edit.SWAP or dispute.diagnosis.edit is Edit.ARGUMENT:
        return with_outcome(dispute, usual, odd)
    return with_origin(evidence, dispute, usual, odd)


def compared(
    evidence: Evidence, key: LaneKey, seq: int, one: int, other: int
) -> tuple[Sequence, Sequence]:
    return side_by_side(evidence.trace.log(one), evidence.trace.log(other), key, seq)


def blame(evidence: Evidence, key: LaneKey, seq: int, camps: list[Camp]) -> tuple[int, ...]:
    """The minority; on a tie, those who depart from their own earlier steps; else nobody."""
    outvoted = minority([camp.ranks for camp in camps])
    largest = [camp for camp in camps if len(camp.calls) == len(camps[0].calls)]
    if outvoted or len(largest) > _MAX_TIED_CAMPS:
        return outvoted
    steady = []
    for camp in largest:
        own = Sequence(evidence.trace.log(camp.call.rank), key, seq)
        if departs_at(own.sited, seq - own.first) is False:
            steady.append(camp)
    if len(steady) != 1:
        return ()
    return tuple(sorted(rank for camp in camps if camp is not steady[0] for rank in camp.calls))


def with_outcome(dispute: Dispute, usual: Sequence, odd: Sequence) -> Dispute:
    """For a swap or a wrong argument, after which the ranks may well go on."""
    at, count = dispute.seq - usual.first, dispute.diagnosis.count
    last = at + count - 1
    through = all(side.call(last).done_ns != ABSENT for side in (usual, odd))
    if dispute.diagnosis.edit is Edit.SWAP:
        following = _counterpart(usual, odd, at, count), _counterpart(odd, usual, at, count)
        dispute = replace(dispute, following=following)
    return replace(dispute, silent=through and _all_done(dispute.camps))


def _counterpart(side: Sequence, other: Sequence, at: int, count: int) -> Call:
    """Where one side makes the call that the other made first."""
    for tokens, wanted in ((side.sited, other.sited[at]), (side.tokens, other.tokens[at])):
        for later in range(at + 1, at + count):
            if tokens[later] == wanted:
                return side.call(later)
    return side.call(at + 1)


def _all_done(camps: list[Camp]) -> bool:
    return all(call.done_ns != ABSENT for camp in camps for call in camp.calls.values())


def with_origin(evidence: Evidence, dispute: Dispute, usual: Sequence, odd: Sequence) -> Dispute:
    at = dispute.seq - usual.first
    if shift := hidden_shift(usual, odd, at):
        start, count = shift
        calls = calls_at(evidence, dispute.key, usual.first + start)
        camps = [_those_of(camp, calls) for camp in dispute.camps]
        if camps[0].calls and camps[1].calls:
            return replace(
                dispute,
                seq=usual.first + start,
                camps=[camp for camp in camps if camp.calls],
                diagnosis=Diagnosis(Edit.SKIP if count > 0 else Edit.EXTRA, abs(count)),
                surfaced=dispute.seq,
                agreed=start,
            )
    drift = first_drift(usual, odd, at)
    return replace(dispute, drift=drift, drift_call=usual.call(drift.at) if drift else None)


def _those_of(camp: Camp, calls: Calls) -> Camp:
    return Camp({rank: calls[rank] for rank in camp.calls if rank in calls})
