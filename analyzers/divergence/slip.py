"""A rank that slipped by one round on a group, long before the cycle in which that shows."""

from collections.abc import Iterator
from dataclasses import replace

from colltrace.analyzers.divergence.classify import Diagnosis, Edit
from colltrace.analyzers.divergence.dispute import Dispute, compared
from colltrace.analyzers.divergence.origin import first_drift
from colltrace.analyzers.divergence.sides import Camp, calls_at
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.cycles import cycles
from colltrace.analyzers.model.gates import Gate
from colltrace.format.ops import Lane

_MAX_GATES = 64


def slips(evidence: Evidence) -> Iterator[Dispute]:
    gates = dict.fromkeys(g for cycle in evidence.derive(cycles) for g in cycle.gates.values())
    for gate in [gate for gate in gates if gate.key.lane is Lane.COLLECTIVE][:_MAX_GATES]:
        yield from filter(None, [_slip_before(evidence, gate)])


def _slip_before(evidence: Evidence, gate: Gate) -> Dispute | None:
    """Between two calls, one side did the work of two rounds or of none, and the other of one."""
    waiter, seq = next((rank, wait.last_seq) for rank, wait in gate.waits.items())
    ahead, behind = compared(evidence, gate.key, seq, waiter, gate.missing[0])
    drift = first_drift(ahead, behind, seq - ahead.first)
    if drift is None or not drift.habit:
        return None
    calls = calls_at(evidence, gate.key, ahead.first + drift.at)
    missing = set(gate.missing)
    camps = [Camp({r: c for r, c in calls.items() if (r in missing) == b}) for b in (False, True)]
    if (drift.usual, drift.odd) == (drift.habit, 2 * drift.habit):
        edit, guilty, reference = Edit.SKIP, gate.missing, waiter
    elif (drift.usual, drift.odd) == (0, drift.habit):
        edit, guilty, reference = Edit.EXTRA, tuple(sorted(gate.waits)), gate.missing[0]
        camps, drift = camps[::-1], replace(drift, usual=drift.odd, odd=drift.usual)
    else:
        return None
    # Ranks that were only held up look like the guilty ones at the gate, but not where it began.
    guilty = tuple(r for r in guilty if _drifts(evidence, gate, seq, reference, r))
    camps[0].calls.update({r: c for r, c in camps[1].calls.items() if r not in guilty})
    camps[1] = Camp({rank: calls[rank] for rank in guilty if rank in calls})
    if not camps[1].calls:
        return None
    call = camps[0].call
    return Dispute(gate.key, call.seq, camps, guilty, Diagnosis(edit), drift=drift, drift_call=call)


def _drifts(evidence: Evidence, gate: Gate, seq: int, reference: int, rank: int) -> bool:
    one, other = compared(evidence, gate.key, seq, reference, rank)
    return first_drift(one, other, seq - one.first) is not None
