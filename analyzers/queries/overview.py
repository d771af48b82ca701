"""All ranks at a glance, for the live table and the dashboard."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Report
from colltrace.analyzers.model.cycles import cycles
from colltrace.analyzers.model.open_calls import Wait
from colltrace.analyzers.model.wait_graph import WaitGraph, wait_graph
from colltrace.analyzers.wording.calls import describe
from colltrace.format.records import Frame

RankCondition = Literal["culprit", "blocked", "finished", "dead", "running", "absent"]
Role = Literal["cycle", "root", "waiting"]


@dataclass(frozen=True)
class RankStatus:
    """One rank's row in the live table."""

    rank: int
    status: RankCondition
    host: str = ""
    doing: str = "left no trace"
    stack: tuple[Frame, ...] = ()  # where it was last; native frames are not yet resolved
    calls: int = 0
    step: int = 0
    idle_ns: int = 0


@dataclass(frozen=True)
class WaitNode:
    """Ranks that do the same at the same line, in the same role."""

    ranks: tuple[int, ...]
    doing: str
    stack: tuple[Frame, ...]
    role: Role


@dataclass(frozen=True)
class FoldedWaits:
    """The wait-for graph with like ranks as one node."""

    nodes: list[WaitNode]
    edges: list[tuple[int, int]]  # positions in `nodes`: the first waits for the second


def rank_statuses(evidence: Evidence, report: Report) -> list[RankStatus]:
    """A row for each rank of the job."""
    graph = evidence.derive(wait_graph)
    culprits: set[int] = set()
    held_up: set[int] = set()
    for finding in report.alarms:
        culprits.update(finding.culprits)
        held_up.update(finding.blocked)
    statuses = []
    for rank in range(report.world_size):
        condition = "culprit" if rank in culprits else _condition(graph, rank, rank in held_up)
        state = graph.states.get(rank)
        if state is None:
            statuses.append(RankStatus(rank, condition))
            continue
        doing, stack = _doing(graph, rank)
        counts = (state.calls, state.step, state.idle_ns)
        statuses.append(RankStatus(rank, condition, state.process.host, doing, stack, *counts))
    return statuses


def folded_waits(evidence: Evidence) -> FoldedWaits:
    """The ranks that wait or are waited for, and who waits for whom."""
    graph = evidence.derive(wait_graph)
    roles: dict[int, Role] = {}
    for gate in graph.gates:
        roles.update(dict.fromkeys(gate.missing, "waiting"))
        roles.update({rank: "waiting" for rank in gate.waits if _held_in(graph, rank)})
    roles.update({root.rank: "root" for root in graph.roots()})
    for cycle in evidence.derive(cycles):
        roles.update(dict.fromkeys(cycle.gates, "cycle"))
    alike = defaultdict(list)
    for rank, role in sorted(roles.items()):
        alike[(*_doing(graph, rank), role)].append(rank)
    nodes = [WaitNode(tuple(ranks), *key) for key, ranks in alike.items()]
    node_of = {rank: number for number, node in enumerate(nodes) for rank in node.ranks}
    edges: set[tuple[int, int]] = set()
    for gate in graph.gates:
        for awaited in {node_of[rank] for rank in gate.missing}:
            edges.update((node_of[rank], awaited) for rank in gate.waits)
    return FoldedWaits(nodes, sorted(edges))


def _condition(graph: WaitGraph, rank: int, is_held_up: bool) -> RankCondition:
    """The condition of a rank that is no culprit."""
    state = graph.states.get(rank)
    if state is None or state.why_unknown:
        return "absent"
    if state.finished:
        return "finished"
    if is_held_up or _held_in(graph, rank):
        return "blocked"
    return "running" if state.running else "dead"


def _held_in(graph: WaitGraph, rank: int) -> Wait | None:
    """The wait that holds a rank: one that needs a peer, or else one that is known to block it."""
    gates = [gate for executor in graph.executors[rank] for gate in executor.gates]
    for gate in sorted(gates, key=lambda gate: not gate.needs):
        wait = gate.waits[rank]
        if gate.needs or wait.certain or wait.holds_stream:
            return wait
    return None


def _doing(graph: WaitGraph, rank: int) -> tuple[str, tuple[Frame, ...]]:
    """What a rank is doing, in words, and where."""
    state = graph.states[rank]
    last = state.last_call.frames if state.last_call else ()
    for executor in graph.executors[rank]:
        if executor.stalled_at:
            call = executor.stalled_at.call
            return f"its device is behind at {describe(call.signature)}", call.frames
    if wait := _held_in(graph, rank):
        return f"in {describe(wait.call.signature)}", wait.frames or wait.call.frames
    if state.finished:
        return "finished", last
    if state.why_unknown:
        return state.why_unknown, last
    if state.crashed and state.end:
        cause = state.end.name or f"status {state.end.code}"
        return f"failed: {cause}", state.end_stack or last
    return "outside any call", state.stack or state.end_stack or last
