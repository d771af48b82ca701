"""Calls that hang although every member has made them."""

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.gates import Gate
from colltrace.analyzers.model.open_calls import Wait
from colltrace.analyzers.model.wait_graph import WaitGraph, wait_graph
from colltrace.format.journal import Failure


def stalled_waits(evidence: Evidence) -> dict[int, Wait]:
    graph = evidence.derive(wait_graph)
    return {rank: wait for gate in stalled_gates(graph) for rank, wait in gate.waits.items()}


def fatal_waits(evidence: Evidence) -> dict[int, Wait]:
    """Calls that all ranks made and in which some crashed, as a library does on bad settings."""
    graph = evidence.derive(wait_graph)
    crashed = (s for s in graph.states.values() if s.crashed and s.end and s.end.how != "exception")
    return {state.rank: wait for state in crashed for wait in state.waits if wait.certain}


def stalled_gates(graph: WaitGraph) -> list[Gate]:
    stopped = was_stopped(graph)
    return [
        gate
        for gate in graph.gates
        if not gate.missing
        and any(_is_stalled(graph, wait, stopped) for wait in gate.waits.values())
    ]


def was_stopped(graph: WaitGraph) -> bool:
    """Connections break when ranks are stopped, and that needs no explaining."""
    return any(
        state.interrupted or (state.end is None and not state.running and state.failure is None)
        for state in graph.states.values()
    )


def _is_stalled(graph: WaitGraph, wait: Wait, stopped: bool) -> bool:
    if wait.call.failure is Failure.BROKEN and not graph.is_overdue(wait):
        return not stopped
    # A device's completions are seen only now and then, so only a timeout shows its stall.
    known = wait.certain or wait.call.failure is not None or graph.states[wait.call.rank].is_dump
    return known and graph.is_overdue(wait) and not graph.waits_for_others(wait.call.rank)
