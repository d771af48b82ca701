"""A rank that left out or repeated a round on one group, steps before ranks wait in a cycle.

All its calls on that group still agree with the others', each one round late or early. What shows
is that between two of them it did the work of two rounds or of none, and the others of one.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from colltrace.analyzers.divergence.classify import Diagnosis, Edit
from colltrace.analyzers.divergence.dispute import Dispute, DisputeSide, calls_at
from colltrace.analyzers.divergence.lane_calls import side_by_side
from colltrace.analyzers.divergence.origin import UnequalWork, first_unequal_work
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.waits.cycles import cycles
from colltrace.format.ops import Lane
from colltrace.trace.log import LaneKey

# Each costs the reading of its ranks' files.
_MAX_CALLS = 64
_MAX_SUSPECTS = 1024


class _BlockedCall(NamedTuple):
    """A collective in a cycle: who waits in it, and who has not made it."""

    key: LaneKey
    seq: int
    waiting: tuple[int, ...]  # `seq` is the last position that the first of these has issued
    missing: tuple[int, ...]


def _calls_in_cycles(evidence: Evidence) -> list[_BlockedCall]:
    """The collectives through which the wait graph's cycles run."""
    calls = []
    for cycle in evidence.derive(cycles):
        for gate in dict.fromkeys(cycle.gates.values()):
            if gate.key.lane is Lane.COLLECTIVE:
                seq = next(iter(gate.waits.values())).last_seq
                calls.append(_BlockedCall(gate.key, seq, tuple(gate.waits), gate.missing))
    return calls


def disputes_before_cycles(evidence: Evidence) -> Iterator[Dispute]:
    """The rounds that were left out or repeated on the groups that cycles run through."""
    calls = evidence.derive(_calls_in_cycles)
    if len(calls) > _MAX_CALLS:
        evidence.unchecked.append(
            f"an earlier skip was looked for before {_MAX_CALLS} of the {len(calls):,} calls in "
            "which ranks wait for each other"
        )
    for call in calls[:_MAX_CALLS]:
        dispute = _dispute_before(evidence, call)
        if dispute is not None:
            yield dispute


def _dispute_before(evidence: Evidence, blocked: _BlockedCall) -> Dispute | None:
    """A round that the missing ranks left out, or that the waiting ones repeated."""
    waiter, absent = blocked.waiting[0], blocked.missing[0]
    ahead, behind = side_by_side(evidence, blocked.key, blocked.seq, waiter, absent)
    # On a device the missing ranks may have enqueued the call, so only those before it count.
    work = first_unequal_work(ahead, behind, blocked.seq - ahead.first - 1)
    if work is None or not work.habit:
        return None
    if (work.usual, work.deviant) == (work.habit, 2 * work.habit):
        edit, suspects, innocent = Edit.SKIP, blocked.missing, waiter
    elif (work.usual, work.deviant) == (0, work.habit):
        edit, suspects, innocent = Edit.EXTRA, tuple(sorted(blocked.waiting)), absent
        work = replace(work, usual=work.deviant, deviant=work.usual)
    else:
        return None
    if len(suspects) > _MAX_SUSPECTS:
        evidence.unchecked.append(
            f"{len(suspects):,} ranks may have left out or repeated a call, too many to compare"
        )
        return None
    # Ranks that were only held up look like the guilty ones in the cycle, but not where it began.
    culprits = tuple(rank for rank in suspects if _unequal_work(evidence, blocked, innocent, rank))
    usual = DisputeSide(calls_at(evidence, blocked.key, ahead.first + work.index))
    deviant = DisputeSide({rank: usual.calls.pop(rank) for rank in culprits if rank in usual.calls})
    if not deviant.calls or not usual.calls:
        return None
    return Dispute(
        blocked.key,
        usual.call.seq,
        [usual, deviant],
        culprits,
        Diagnosis(edit),
        unequal_work=work,
        began_with=usual.call,
    )


def _unequal_work(
    evidence: Evidence, blocked: _BlockedCall, one: int, other: int
) -> UnequalWork | None:
    """Where two ranks first did unequal work between their calls on the blocked call's group."""
    first, second = side_by_side(evidence, blocked.key, blocked.seq, one, other)
    return first_unequal_work(first, second, blocked.seq - first.first - 1)
