"""The cycles of the wait-for graph that will not resolve."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.open_calls import SECOND, Wait
from colltrace.analyzers.model.threads import MAIN, Thread
from colltrace.analyzers.model.waits.executors import Executor, Gate, Status
from colltrace.analyzers.model.waits.graph import WaitGraph, wait_graph
from colltrace.analyzers.model.waits.patience import WORK_LIMIT_S

# Ranks are read at different moments, and some calls return without their peers.
_SETTLED_NS = 3 * SECOND // 2

Node = Executor | Gate


@dataclass(frozen=True)
class Cycle:
    """Ranks that all wait for each other, and the gates at which they do."""

    gates: dict[int, Gate]  # by rank, in rising order
    proven: bool  # no member has a thread or a polling loop that might still open its way out

    @property
    def waits(self) -> dict[int, Wait]:
        """Each member's wait."""
        return {rank: gate.waits[rank] for rank, gate in self.gates.items()}


def cycles(evidence: Evidence) -> list[Cycle]:
    """All such cycles, by their lowest rank."""
    graph = evidence.derive(wait_graph)
    found = []
    for component in _components(graph):
        gates: dict[int, Gate] = {}
        for executor in (node for node in component if isinstance(node, Executor)):
            own = [gate for gate in executor.gates if gate in component]
            if executor.rank in gates:
                own.append(gates[executor.rank])
            if own:
                gates[executor.rank] = min(own, key=lambda g: g.waits[executor.rank].call.index)
        cycle = Cycle(dict(sorted(gates.items())), proven=False)
        waits = cycle.waits.values()
        free = [thread for rank in gates for thread in _free_threads(graph, rank)]
        sure = all(wait.certain for wait in waits)
        if _cannot_resolve(graph, component, cycle, sure and not _communicate(free)):
            proven = sure and not any(thread.may_call for thread in free)
            found.append(Cycle(cycle.gates, proven))
    return sorted(found, key=lambda cycle: min(cycle.gates))


def _free_threads(graph: WaitGraph, rank: int) -> list[Thread]:
    """A rank's threads that no call holds, apart from those that torch runs for the main one."""
    state, free = graph.states[rank], []
    for (name, thread), executor in zip(state.threads.items(), graph.executors[rank], strict=False):
        is_own = thread.communicates or name not in (MAIN, "callback")
        if is_own and graph.status(executor) is Status.RUNNING:
            free.append(thread)
    return free


def _communicate(threads: list[Thread]) -> bool:
    """Whether any of these threads has made a call."""
    return any(thread.communicates for thread in threads)


def _cannot_resolve(graph: WaitGraph, component: set[Node], cycle: Cycle, sure: bool) -> bool:
    """Whether a cycle has settled, and none of its members can be released another way."""
    waits, gates = cycle.waits.values(), cycle.gates.values()
    if not all(_is_settled(graph, wait) for wait in waits):
        return False
    has_choice = any(wait.one_of for wait in waits) or any(gate.one_of for gate in gates)
    if sure and not has_choice:
        return True
    for node in component:
        for after in set(_successors(node)) - component:
            if isinstance(after, Gate) or not after.state.finished:
                return False
            if has_choice and isinstance(node, Gate) and not node.one_of:
                return False  # that finished rank is the cause: it may well owe the message too
    # No waiting ends a closed cycle, so it counts even in dumps of which the age is unknown.
    undated = all(graph.states[rank].undated for rank in cycle.gates)
    return sure or undated or any(map(graph.is_overdue, waits))


def _is_settled(graph: WaitGraph, wait: Wait) -> bool:
    """Whether a wait is old enough, for all that is known, to be no passing state."""
    if wait.call.failure is not None or graph.states[wait.call.rank].undated:
        return True
    if wait.presumed:  # a device may have buffered the message, or run the calls side by side
        return graph.is_overdue(wait, WORK_LIMIT_S)
    return wait.age_ns >= _SETTLED_NS


def _successors(node: Node) -> list[Node]:
    """What a node waits for."""
    if isinstance(node, Gate):
        return [*node.needs]
    return [*node.follows, *(gate for gate in node.gates if gate.needs)]


def _components(graph: WaitGraph) -> Iterator[set[Node]]:
    """The strongly connected components that hold a cycle, by Kosaraju's two searches."""
    order: list[Node] = []
    before: defaultdict[Node, list[Node]] = defaultdict(list)
    seen: set[Node] = set()
    stack: list[tuple[Node, bool]] = [(gate, False) for gate in graph.gates]
    while stack:
        node, is_finished = stack.pop()
        if is_finished:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            for after in _successors(node):
                before[after].append(node)
                stack.append((after, False))
    for start in reversed(order):
        component, frontier = set(), [start]
        while frontier:
            node = frontier.pop()
            if node in seen:
                seen.remove(node)
                component.add(node)
                frontier += before[node]
        if len(component) > 1:
            yield component
