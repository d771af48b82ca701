"""Cycles that began when a rank left out a call on a file or a window, or added one.

Files and windows number their calls apart from their communicator's, so no comparison of one
group's calls shows this. The cycle does: some ranks wait on the file, and the rest have gone on.
"""

from collections.abc import Iterator

import numpy as np

from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding, Precedence
from colltrace.analyzers.model.history import departs_at, stack_tokens
from colltrace.analyzers.model.majority import minority
from colltrace.analyzers.model.open_calls import Wait
from colltrace.analyzers.model.waits.cycles import Cycle, cycles
from colltrace.analyzers.model.waits.executors import Gate
from colltrace.analyzers.model.waits.graph import wait_graph
from colltrace.analyzers.text import verb
from colltrace.analyzers.wording.calls import call_name
from colltrace.analyzers.wording.waits import call_indices, longest, wait_fields, waiting_sides
from colltrace.format.ops import WHEN_LASTING, Lane, OperationScope, operation

_Waits = dict[int, Wait]  # by rank

_MAX_CYCLES = 8  # these two bound how many ranks are read again
_MAX_HISTORIES = 64
_LOOK_BACK = 4  # calls: a rank that skips half of an epoch's four gets through the others
_HINTS = {
    OperationScope.FILE: "Every rank that opened the file must make each collective call on it. "
    "One with nothing to read or write passes a count of 0, or all use the independent form.",
    OperationScope.WINDOW: "Every rank of the window must make each fence and free it, also one "
    "that has nothing to transfer.",
}
_EPOCH_HINT = (
    "Each MPI_Win_start needs an MPI_Win_post from its targets, and each MPI_Win_wait an "
    "MPI_Win_complete from its origins, even in a round with nothing to transfer."
)


def find(evidence: Evidence) -> Iterator[Finding]:
    """A finding for each such cycle in which the votes or the ranks' habits show who strayed."""
    for cycle in evidence.derive(cycles)[:_MAX_CYCLES]:
        gates = list(dict.fromkeys(cycle.gates.values()))
        found = _in_epochs(evidence, cycle, [gate for gate in gates if _is_epoch(evidence, gate)])
        collectives = list(filter(_is_attached_collective, gates))
        if collectives and all(gate.key.lane is not Lane.NONE for gate in gates):
            found = _in_collective(evidence, cycle, collectives[0])
        if found:
            yield found


def _is_attached_collective(gate: Gate) -> bool:
    """Whether a gate is a collective on a file or a window."""
    scope = operation(longest(gate.waits).call.signature.op).scope
    return gate.key.lane is Lane.COLLECTIVE and scope is not OperationScope.GROUP


def _is_epoch(evidence: Evidence, gate: Gate) -> bool:
    """Whether a gate waits for the other side of an epoch."""
    if gate.key.lane is not Lane.NONE:
        return False
    return bool(evidence.derive(wait_graph).windows.epoch_peers(longest(gate.waits)))


def _in_collective(evidence: Evidence, cycle: Cycle, gate: Gate) -> Finding | None:
    """The finding for a collective that only some of its members have made."""
    callers = gate.waits
    missing = {rank: wait for rank, wait in cycle.waits.items() if rank in gate.missing}
    if not missing:
        return None
    # Where other ranks take part in the other calls, those who made this one are no majority.
    same_ranks = all(_is_collective_of(other, gate.peers) for other in cycle.gates.values())
    strayed = minority([callers, missing]) if same_ranks else ()
    strayed = strayed or _by_habit(evidence, missing, callers)
    hint = _HINTS[operation(longest(callers).call.signature.op).scope]
    if not strayed and same_ranks:
        strayed = _by_habit(evidence, callers, missing)
    if not strayed:
        return None
    who, name = evidence.names.subject(strayed), call_name(longest(callers).call.signature)
    if strayed[0] in callers:
        others = f"{evidence.names.subject(missing)} {verb(missing, 'calls', 'call')}"
        theirs = call_name(longest(missing).call.signature)
        summary = f"{who} {verb(strayed, 'calls', 'call')} {name} where {others} {theirs}"
    else:
        others = f"{evidence.names.subject(callers)} {verb(callers, 'waits', 'wait')}"
        summary = f"{who} {verb(strayed, 'skips', 'skip')} {name}, in which {others}"
    return _finding(evidence, summary, hint, strayed, callers, missing)


def _in_epochs(evidence: Evidence, cycle: Cycle, gates: list[Gate]) -> Finding | None:
    """The finding for ranks that have gone on to other calls, and owe their part of an epoch."""
    callers: _Waits = {}
    awaited: set[int] = set()
    for gate in gates:
        callers |= gate.waits
        awaited.update(gate.missing)
    missing = {rank: cycle.waits[rank] for rank in awaited.difference(callers) & cycle.waits.keys()}
    windows = evidence.derive(wait_graph).windows
    if not missing or any(windows.is_in_epoch(rank, gates[0].key.group) for rank in missing):
        return None  # one that has begun its part and not ended it is for unreleased.py
    strayed = _by_habit(evidence, missing, callers)
    went_on = all(wait.key.lane is Lane.COLLECTIVE for wait in missing.values())
    if not strayed and went_on and len(missing) < len(callers):
        strayed = tuple(sorted(missing))
    if not strayed:
        return None
    who = f"{evidence.names.subject(strayed)} {verb(strayed, 'skips', 'skip')}"
    others = f"{evidence.names.subject(callers)} {verb(callers, 'waits', 'wait')}"
    summary = f"{who} an epoch on a window that {others} for"
    return _finding(evidence, summary, _EPOCH_HINT, strayed, callers, missing)


def _is_collective_of(gate: Gate, ranks: tuple[int, ...]) -> bool:
    """Whether a gate is a collective of just these ranks."""
    return gate.key.lane is Lane.COLLECTIVE and set(gate.peers) == set(ranks)


def _by_habit(evidence: Evidence, suspects: _Waits, others: _Waits) -> tuple[int, ...]:
    """The suspects that have left the order of their earlier steps, if the others have not."""
    if len(suspects) > _MAX_HISTORIES or _has_strayed(evidence, longest(others)):
        return ()
    return tuple(rank for rank in sorted(suspects) if _has_strayed(evidence, suspects[rank]))


def _has_strayed(evidence: Evidence, wait: Wait) -> bool:
    """Whether one of a rank's last calls is not what its earlier steps had at that point."""
    log = evidence.trace.log(wait.call.rank)
    steady = log.per_call([signature.op not in WHEN_LASTING for signature in log.signatures])
    tokens = stack_tokens(log)[steady & (log.calls.call <= wait.call.index)]
    return any(departs_at(tokens, int(at)) for at in np.arange(len(tokens))[-_LOOK_BACK:])


def _finding(
    evidence: Evidence,
    summary: str,
    hint: str,
    culprits: tuple[int, ...],
    callers: _Waits,
    missing: _Waits,
) -> Finding:
    """The finding for ranks that wait on a file or a window, and those that they wait for."""
    return Finding(
        kind="missing_call",
        severity="error",
        summary=summary,
        hint=hint,
        culprits=culprits,
        sides=waiting_sides(evidence, callers | missing),
        precedence=Precedence.DIVERGENCE,
        call_indices=call_indices(callers | missing),
        **wait_fields(evidence, callers),
    )


ANALYZER = Analyzer(find)
