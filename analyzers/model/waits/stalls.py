"""Calls that hang or fail although every member has made them."""

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.open_calls import Wait
from colltrace.analyzers.model.waits.executors import Gate
from colltrace.analyzers.model.waits.graph import WaitGraph, wait_graph, waits_at
from colltrace.analyzers.model.waits.patience import CALL_LIMIT_S, LONGEST_LIMIT_S
from colltrace.format.journal import Failure
from colltrace.format.ops import operation

_START_UP_LIMIT_S = 2 * CALL_LIMIT_S  # a rank that has no file yet may still be importing


def stalled_gates(evidence: Evidence) -> list[Gate]:
    """The gates that need nobody, and have stayed shut too long."""
    graph = evidence.derive(wait_graph)
    stopped = was_stopped(graph)
    stalled = []
    for gate in graph.gates:
        if not gate.needs and any(_is_stalled(graph, w, stopped) for w in gate.waits.values()):
            stalled.append(gate)
    return stalled


def stalled_waits(evidence: Evidence) -> dict[int, Wait]:
    """The waits at stalled gates, by rank."""
    return waits_at(evidence.derive(stalled_gates))


def fatal_waits(evidence: Evidence) -> dict[int, Wait]:
    """The calls in which ranks crashed, as a library does on settings that do not fit."""
    waits = {}
    for rank, state in evidence.derive(wait_graph).states.items():
        if state.crashed and state.end and state.end.how != "exception":
            for wait in state.waits:
                if wait.certain:
                    waits[rank] = wait
    return waits


def was_stopped(graph: WaitGraph) -> bool:
    """Whether ranks were ended from outside. That breaks connections, and needs no explaining."""
    for state in graph.states.values():
        vanished = state.end is None and not state.running
        if state.interrupted or (vanished and state.failure is None):
            return True
    return False


def _is_stalled(graph: WaitGraph, wait: Wait, stopped: bool) -> bool:
    """Whether a wait that needs nobody shows a fault."""
    limit_s = CALL_LIMIT_S
    if operation(wait.call.signature.op).waits_outside:
        limit_s = LONGEST_LIMIT_S
    if wait.call.signature.op == "init" and not graph.all_joined:
        limit_s = _START_UP_LIMIT_S
    if not graph.is_overdue(wait, limit_s):
        return wait.call.failure is Failure.BROKEN and not stopped
    is_held = wait.certain or wait.holds_stream or wait.call.failure is not None
    if graph.states[wait.call.rank].process.shows.waits and not is_held:
        return False
    # It may be stopped by another call that lacks a peer, or whose place in the queue is unsure.
    for executor in graph.executors[wait.call.rank]:
        if any(gate.needs for gate in executor.gates) or any(w.presumed for w in executor.later):
            return False
    return True
