"""Ranks that others wait for on a window, and that will not return to it.

Such a rank has finished, or waits for those others in a call of another kind, with a lock held or
an epoch open. One that is merely slow or stuck is for `hangs/absent_rank.py`.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding, Precedence
from colltrace.analyzers.model.open_calls import Wait
from colltrace.analyzers.model.waits.cycles import cycles
from colltrace.analyzers.model.waits.graph import WaitGraph, wait_graph
from colltrace.analyzers.text import verb
from colltrace.analyzers.wording.calls import sides_of
from colltrace.analyzers.wording.waits import call_indices, longest, wait_fields, waiting_sides
from colltrace.analyzers.wording.windows import lock_line
from colltrace.format.ops import Lane
from colltrace.format.records import Frame


@dataclass(frozen=True)
class _Debt:
    """What a rank owes, in a finding's words."""

    summary: str  # names {who}, {do} and {others}
    hint: str


_UNLOCK = _Debt(
    "{who} {do} not release a lock on a window that {others} for",
    "Call MPI_Win_unlock on every path after MPI_Win_lock, and before waiting for other ranks.",
)
_COMPLETE = _Debt(
    "{who} {do} not complete an epoch on a window that {others} for",
    "Call MPI_Win_complete on every path after MPI_Win_start, and before waiting for other ranks.",
)
_TAKE_PART = _Debt(
    "{who} finished without an epoch on a window that {others} for",
    "Each MPI_Win_start needs an MPI_Win_post from its targets, and each MPI_Win_wait an "
    "MPI_Win_complete from its origins. Compare the groups that the ranks pass.",
)


@dataclass
class _Claim:
    """The ranks that owe the same, and those that wait for it."""

    debtors: dict[int, tuple[Frame, ...]] = field(default_factory=dict)  # with where it began
    waits: dict[int, Wait] = field(default_factory=dict)
    details: list[str] = field(default_factory=list)
    is_exclusive: bool = False


def find(evidence: Evidence) -> Iterator[Finding]:
    """One finding for each kind of debt."""
    graph = evidence.derive(wait_graph)
    gates = [gate for gate in graph.gates if gate.key.lane is Lane.NONE]
    elsewhere = _waiting_elsewhere(evidence) if gates else {}
    claims: defaultdict[_Debt, _Claim] = defaultdict(_Claim)
    for gate in gates:
        for rank in gate.missing:
            if rank in elsewhere or graph.states[rank].finished:
                _add_claim(graph, claims, rank, gate.waits)
    for debt, claim in claims.items():
        # Where most hold a shared lock all along, it is the exclusive one that is out of place.
        if debt is not _UNLOCK or claim.is_exclusive or len(claim.debtors) <= len(claim.waits):
            yield _finding(evidence, debt, claim, elsewhere)


def _waiting_elsewhere(evidence: Evidence) -> dict[int, Wait]:
    """The waits in cycles, but for those for locks and epochs."""
    waits: dict[int, Wait] = {}
    for cycle in evidence.derive(cycles):
        waits |= {rank: wait for rank, wait in cycle.waits.items() if not wait.is_on_window}
    return waits


def _add_claim(
    graph: WaitGraph, claims: dict[_Debt, _Claim], rank: int, waits: dict[int, Wait]
) -> None:
    """Note what a rank owes to those at one gate, if it owes anything."""
    wait, state = longest(waits), graph.states[rank]
    if state.finished and not graph.is_overdue(wait):
        return  # ranks are read at different moments
    frames = state.last_call.frames if state.last_call else ()
    if held := graph.windows.locks_in_the_way(wait).get(rank):
        claim, frames = claims[_UNLOCK], held[1].frames
        claim.is_exclusive |= held[1].exclusive
        claim.details = claim.details or [lock_line(rank, *held)]
    elif rank not in graph.windows.epoch_peers(wait):
        return
    elif graph.windows.is_in_epoch(rank, wait.key.group):
        claim = claims[_COMPLETE]
    elif state.finished:
        claim = claims[_TAKE_PART]
    else:
        return
    claim.debtors[rank] = frames
    claim.waits |= waits


def _finding(evidence: Evidence, debt: _Debt, claim: _Claim, elsewhere: dict[int, Wait]) -> Finding:
    """The finding for one kind of debt."""
    culprits = tuple(sorted(claim.debtors))
    own = {rank: elsewhere[rank] for rank in culprits if rank in elsewhere}
    finished = [(rank, "finished", claim.debtors[rank]) for rank in culprits if rank not in own]
    return Finding(
        kind="missing_call",
        severity="error",
        summary=debt.summary.format(
            who=evidence.names.subject(culprits),
            do=verb(culprits, "does", "do"),
            others=f"{evidence.names.subject(claim.waits)} {verb(claim.waits, 'waits', 'wait')}",
        ),
        hint=debt.hint,
        culprits=culprits,
        sides=sides_of(finished) + waiting_sides(evidence, own | claim.waits),
        precedence=Precedence.DIVERGENCE,
        call_indices=call_indices(own | claim.waits),
        **wait_fields(evidence, claim.waits, *claim.details),
    )


ANALYZER = Analyzer(find)
