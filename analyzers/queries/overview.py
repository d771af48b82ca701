"""Each rank's condition and call, as the verdict has them, for the live table and the dashboard."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Finding, Report, Side
from colltrace.analyzers.kinds import KINDS
from colltrace.analyzers.model.open_calls import Wait
from colltrace.analyzers.model.rank_state import RankState
from colltrace.analyzers.model.waits.cycles import cycles
from colltrace.analyzers.model.waits.graph import WaitGraph, wait_graph, waits_at
from colltrace.analyzers.model.waits.stalls import stalled_waits
from colltrace.analyzers.queries.findings import blamed_ranks, holding_findings
from colltrace.analyzers.wording.calls import describe
from colltrace.analyzers.wording.waits import awaited_calls, waiting_sides
from colltrace.format.records import Frame
from colltrace.trace.log import Call

RankCondition = Literal[
    "culprit",
    "late",
    "stuck",
    "idle",
    "blocked",
    "dead",
    "stopped",
    "running",
    "finished",
    "absent",
]

# By a finding's kind, the condition of its parties that are neither blamed nor in a wait.
_CONDITION_OF_PARTY: dict[str, RankCondition] = {
    "rank_late": "late",
    "rank_stuck": "stuck",
    "standstill": "idle",
    "call_stalled": "blocked",  # as in MPI_Finalize, which is no wait
}


@dataclass(frozen=True)
class RankStatus:
    """One rank at the end of its trace.

    A rank that waits for a stuck one is "blocked", `doing` "in all_reduce float32[16] on group
    data", with that call as `held_in`. The stuck one is a "culprit", in its finding's words.
    """

    rank: int
    status: RankCondition
    host: str = ""
    doing: str = "left no trace"
    stack: tuple[Frame, ...] = ()  # where it was last; native frames may not yet be resolved
    calls: int = 0
    step: int = 0
    idle_ns: int = 0
    held_in: Call | None = None  # the call that it waits in, or that its device is behind at


class _Activity(NamedTuple):
    """What a rank is doing, in words; where; and in which call."""

    doing: str
    stack: tuple[Frame, ...]
    call: Call | None = None


class _Party(NamedTuple):
    """A rank's place in a finding about a hang."""

    finding: Finding
    side: Side


def rank_statuses(evidence: Evidence, report: Report) -> list[RankStatus]:
    """The status of each rank of the job."""
    graph = evidence.derive(wait_graph)
    waiting = _waiting_activities(evidence, shown_waits(evidence, report))
    parties, culprits = _parties_to_hangs(report), blamed_ranks(report)
    held_up: set[int] = set()
    for finding in holding_findings(report):
        held_up.update(finding.blocked)
    statuses = []
    for rank in range(report.world_size):
        state, party = graph.states.get(rank), parties.get(rank)
        if state is None:
            statuses.append(RankStatus(rank, "culprit" if rank in culprits else "absent"))
            continue
        condition, activity = _own_condition(state, report), _own_activity(graph, state)
        if rank in waiting:
            condition, activity = "blocked", waiting[rank]
        elif party is not None:
            condition = _CONDITION_OF_PARTY.get(party.finding.kind, condition)
            activity = _Activity(party.side.what, party.side.stack or activity.stack, activity.call)
        elif rank in held_up:
            condition = "blocked"
        if rank in culprits:
            condition = "culprit"
        doing, stack, call = activity
        counts = state.calls, state.step, state.idle_ns
        statuses.append(
            RankStatus(rank, condition, state.process.host, doing, stack, *counts, call)
        )
    return statuses


def shown_waits(evidence: Evidence, report: Report) -> dict[int, Wait]:
    """The one wait that screens show for each waiting rank.

    A rank may have several, as on a device's streams. The one that findings name comes first, and
    then the one that leads to a cause in the fewest steps.
    """
    graph = evidence.derive(wait_graph)
    roots = graph.roots()
    named = graph.waits_for(roots)
    in_cycles: dict[int, Wait] = {}
    for cycle in evidence.derive(cycles):
        in_cycles |= cycle.waits
    ends = {root.rank for root in roots} - in_cycles.keys()
    for finding in holding_findings(report):
        if finding.kind in ("rank_failed", "rank_stuck"):
            ends.update(finding.culprits)
    waits: dict[int, Wait] = {}
    for found in (named, in_cycles, evidence.derive(stalled_waits)):
        _add_new(waits, found, ends)
    frontier = sorted(ends | waits.keys())
    while frontier:
        executors = [own for rank in frontier for own in graph.executors.get(rank, ())]
        frontier = _add_new(waits, graph.waits_for(executors), ends)
    _add_new(waits, _other_waits(graph, report), ends)
    return waits


def _add_new(waits: dict[int, Wait], found: dict[int, Wait], ends: set[int]) -> list[int]:
    """Add the waits of ranks that have none yet, and at which waits do not end. Gives those."""
    new = [rank for rank in found if rank not in waits and rank not in ends]
    for rank in new:
        waits[rank] = found[rank]
    return new


def _other_waits(graph: WaitGraph, report: Report) -> dict[int, Wait]:
    """The waits that are known to hold their ranks, and any wait of a rank that findings name."""
    named: set[int] = set()
    for finding in holding_findings(report):
        named.update(finding.parties, finding.blocked)
    waits = {}
    for rank, wait in waits_at(graph.gates).items():
        if rank in named:
            waits[rank] = wait
    for gate in graph.gates:
        for rank, wait in gate.waits.items():
            if gate.needs or wait.certain or wait.holds_stream:
                waits.setdefault(rank, wait)
    return waits


def _waiting_activities(evidence: Evidence, waits: dict[int, Wait]) -> dict[int, _Activity]:
    """Each waiting rank's call, in the words that findings use."""
    calls = awaited_calls(evidence, waits)
    activities = {}
    for side in waiting_sides(evidence, waits):
        for rank in side.ranks:
            stack = calls[rank].frames or waits[rank].frames
            activities[rank] = _Activity(side.what, stack, calls[rank])
    return activities


def _parties_to_hangs(report: Report) -> dict[int, _Party]:
    """The ranks of which a finding about a hang says what they do, with the first that does."""
    parties: dict[int, _Party] = {}
    for finding in holding_findings(report):
        if KINDS[finding.kind].view != "waits":
            continue
        described = set(finding.culprits)
        if finding.kind in _CONDITION_OF_PARTY:
            described = finding.parties
        for side in finding.sides:
            for rank in described.intersection(side.ranks):
                parties.setdefault(rank, _Party(finding, side))
    return parties


def _own_condition(state: RankState, report: Report) -> RankCondition:
    """The condition of a rank that neither waits nor is named by a finding."""
    if state.why_unknown:
        return "absent"
    if state.finished:
        return "finished"
    if state.running:
        return "running"
    if state.crashed or state.failure is not None:
        return "dead"
    if report.running and not state.interrupted:
        return "dead"
    return "stopped"


def _own_activity(graph: WaitGraph, state: RankState) -> _Activity:
    """What a rank that does not wait is doing, by its own log."""
    last = state.last_call.frames if state.last_call else ()
    stalled = [own.stalled_at.call for own in graph.executors[state.rank] if own.stalled_at]
    if stalled:
        call = min(stalled, key=lambda call: call.index)
        return _Activity(f"its device is behind at {describe(call.signature)}", call.frames, call)
    if state.finished:
        return _Activity("finished", last)
    if state.why_unknown:
        return _Activity(state.why_unknown, last)
    if state.crashed and state.end:
        cause = state.end.name or f"status {state.end.code}"
        return _Activity(f"failed: {cause}", state.end_stack or last)
    return _Activity("outside any call", state.stack or state.end_stack or last)
