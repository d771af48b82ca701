"""All ranks at a glance, for the live table and the dashboard."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Report
from colltrace.analyzers.model.cycles import cycles
from colltrace.analyzers.model.gates import Gate
from colltrace.analyzers.model.rank_state import RankState, RankStates
from colltrace.analyzers.model.wait_graph import WaitGraph, wait_graph
from colltrace.analyzers.wording.calls import describe
from colltrace.format.records import Frame

Status = Literal["culprit", "blocked", "finished", "dead", "running", "absent"]
Role = Literal["cycle", "root", "waiting"]


@dataclass(frozen=True)
class RankStatus:
    rank: int
    status: Status
    host: str = ""
    doing: str = "left no trace"
    stack: tuple[Frame, ...] = ()  # where it was last; native frames are not yet resolved
    calls: int = 0
    step: int = 0
    idle_ns: int = 0


@dataclass(frozen=True)
class WaitNode:
    ranks: tuple[int, ...]
    doing: str
    stack: tuple[Frame, ...]
    role: Role


@dataclass(frozen=True)
class FoldedWaits:
    nodes: list[WaitNode]
    edges: list[tuple[int, int]]  # positions in `nodes`: the first waits for the second


def rank_statuses(evidence: Evidence, report: Report) -> list[RankStatus]:
    states, graph = evidence.survey(RankStates), evidence.derive(wait_graph)
    culprits = {rank for finding in report.alarms for rank in finding.culprits}
    stopping = (finding for finding in report.alarms if finding.can_stop_a_job)
    held_up = {rank for finding in stopping for rank in finding.blocked}
    statuses = []
    for rank in range(report.world_size):
        state = states.get(rank)
        if state is None:
            statuses.append(RankStatus(rank, "culprit" if rank in culprits else "absent"))
            continue
        status = "culprit" if rank in culprits else _status(graph, state, rank in held_up)
        facts = (state.calls, state.step, state.idle_ns)
        statuses.append(RankStatus(rank, status, state.process.host, *_doing(graph, rank), *facts))
    return statuses


def _status(graph: WaitGraph, state: RankState, held_up: bool) -> Status:
    if state.finished:
        return "finished"
    if state.blind:
        return "absent"
    if held_up or _gate(graph, state.rank):
        return "blocked"
    return "running" if state.running else "dead"


def _gate(graph: WaitGraph, rank: int) -> Gate | None:
    gates = graph.waits_at.get(rank, ())
    held = [gate for gate in gates if gate.missing] or [g for g in gates if g.waits[rank].certain]
    return held[0] if held else None


def _doing(graph: WaitGraph, rank: int) -> tuple[str, tuple[Frame, ...]]:
    state = graph.states[rank]
    last = state.last_call.frames if state.last_call else ()
    if gate := _gate(graph, rank):
        call = gate.waits[rank].call
        return f"in {describe(call.signature)}", gate.waits[rank].frames or call.frames
    if state.finished:
        return "finished", last
    if state.blind:
        return state.blind, last
    if state.crashed and state.end:
        return f"failed: {state.end.name or f'status {state.end.code}'}", state.end_stack or last
    return "outside any call", state.stack or state.end_stack or last


def folded_waits(evidence: Evidence) -> FoldedWaits:
    """Ranks that do the same at the same line, in the same role, are one node."""
    graph = evidence.derive(wait_graph)
    in_cycle = {rank for cycle in evidence.derive(cycles) for rank in cycle.gates}
    alike = defaultdict(list)
    for rank in sorted({*graph.awaited_at, *(r for r in graph.waits_at if _gate(graph, r))}):
        waiting = graph.waits_for_others(rank) or rank not in graph.awaited_at
        role: Role = "cycle" if rank in in_cycle else "waiting" if waiting else "root"
        alike[(*_doing(graph, rank), role)].append(rank)
    nodes = [WaitNode(tuple(ranks), *key) for key, ranks in alike.items()]
    node_of = {rank: number for number, node in enumerate(nodes) for rank in node.ranks}
    edges = {
        (waiter, awaited)
        for gate in graph.gates
        if gate.missing
        for awaited in {node_of[rank] for rank in gate.missing}
        for waiter in {node_of[rank] for rank in gate.waits}
    }
    return FoldedWaits(nodes, sorted(edges))
