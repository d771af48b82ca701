"""The cycles of the wait-for graph."""

from collections.abc import Iterator
from dataclasses import dataclass

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.gates import Gate
from colltrace.analyzers.model.open_calls import Wait
from colltrace.analyzers.model.wait_graph import SECOND, WaitGraph, wait_graph

# Ranks are read at different moments, and some calls return without their peers.
_SETTLED_NS = 3 * SECOND // 2

Node = int | Gate


@dataclass(frozen=True)
class Cycle:
    """Ranks that all wait for each other, and the gates at which they do."""

    gates: dict[int, Gate]  # by rank, in rising order
    proven: bool  # no member has a thread or a polling loop that might still open its way out


def cycles(evidence: Evidence) -> list[Cycle]:
    graph = evidence.derive(wait_graph)
    found = []
    for component in components(graph):
        ranks = sorted(node for node in component if isinstance(node, int))
        gates = {r: next(g for g in graph.waits_at[r] if g in component) for r in ranks}
        if _cannot_resolve(graph, component, gates):
            proven = all(_is_sure(graph, gate.waits[rank]) for rank, gate in gates.items())
            alone = not any(graph.states[rank].user_threads for rank in ranks)
            found.append(Cycle(gates, proven and alone))
    return sorted(found, key=lambda cycle: min(cycle.gates))


def _successors(graph: WaitGraph, node: Node) -> tuple[Node, ...]:
    if isinstance(node, Gate):
        return node.missing
    return tuple(gate for gate in graph.waits_at.get(node, ()) if gate.missing)


def _is_sure(graph: WaitGraph, wait: Wait) -> bool:
    """A synchronous call on a device holds up all that its thread enqueues after it."""
    signature = wait.call.signature
    held = wait.certain or (signature.queued and signature.mode == "blocking")
    return held and not graph.states[wait.call.rank].free_threads


def _cannot_resolve(graph: WaitGraph, component: set[Node], gates: dict[int, Gate]) -> bool:
    waits = [gate.waits[rank] for rank, gate in gates.items()]
    dated = (wait for wait in waits if not graph.states[wait.call.rank].undated)
    if any(wait.call.failure is None and wait.age_ns < _SETTLED_NS for wait in dated):
        return False
    sure = all(_is_sure(graph, wait) for wait in waits)
    choice = any(wait.one_of for wait in waits) or any(gate.one_of for gate in gates.values())
    if sure and not choice:
        return True
    if choice and any(_lacks_finished_rank(graph, gate) for gate in gates.values()):
        return False  # that rank is the cause: it may well owe the message too
    # Some member might be released another way, so nothing may lead out of the cycle.
    exits = {after for node in component for after in _successors(graph, node)} - component
    closed = all(isinstance(after, int) and graph.states[after].finished for after in exits)
    return closed and (sure or any(map(graph.is_overdue, waits)))


def _lacks_finished_rank(graph: WaitGraph, gate: Gate) -> bool:
    return not gate.one_of and any(graph.states[rank].finished for rank in gate.missing)


def components(graph: WaitGraph) -> Iterator[set[Node]]:
    """The strongly connected components that hold a cycle, by Kosaraju's two searches."""
    assigned: set[Node] = set()
    for start in reversed(_finishing_order(graph)):
        component, stack = set(), [start]
        while stack:
            node = stack.pop()
            if node not in assigned:
                assigned.add(node)
                component.add(node)
                stack += node.waits if isinstance(node, Gate) else graph.awaited_at.get(node, ())
        if len(component) > 1:
            yield component


def _finishing_order(graph: WaitGraph) -> list[Node]:
    order: list[Node] = []
    seen: set[Node] = set()
    stack: list[tuple[Node, bool]] = [(rank, False) for rank in graph.waits_at]
    while stack:
        node, finished = stack.pop()
        if finished:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack += ((after, False) for after in _successors(graph, node))
    return order
