"""Whether a running job can be given up."""

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Finding, Precedence, Report
from colltrace.analyzers.model.cycles import cycles
from colltrace.analyzers.model.wait_graph import SECOND, WaitGraph, wait_graph

_STILL_NS = 2 * SECOND


def is_hopeless(evidence: Evidence, report: Report) -> bool:
    """No rank makes progress, and a finding proves that the waiting will not end.

    That a rank is elsewhere proves nothing, unless the user has said how long it may take.
    """
    graph = evidence.derive(wait_graph)
    running = [state for state in graph.states.values() if state.running]
    waiting = [state for state in running if state.waits]
    if not any(state.idle_ns >= _STILL_NS for state in waiting):
        return False
    newest_ns = max(state.wall_ns(state.last_ns) for state in running)
    # A rank that holds the GIL has no heartbeat to measure its idleness by.
    if any(max(s.idle_ns, newest_ns - s.wall_ns(s.active_ns)) < _STILL_NS for s in running):
        return False
    stopping = [finding for finding in report.findings if finding.can_stop_a_job]
    if graph.stall_limit_s is not None and _has_stalled(graph) and stopping:
        return True
    if any(
        graph.states[rank].running and not _is_done_or_held(graph, rank) for rank in graph.roots()
    ):
        return False
    if not all(cycle.proven for cycle in evidence.derive(cycles)):
        return False
    return any(_proves_hang(graph, finding) for finding in stopping)


def _has_stalled(graph: WaitGraph) -> bool:
    return any(graph.is_overdue(wait) for gate in graph.gates for wait in gate.waits.values())


def _is_done_or_held(graph: WaitGraph, rank: int) -> bool:
    state = graph.states[rank]
    in_call = any(
        wait.certain and wait.call.signature.purpose != "gradients" for wait in state.waits
    )
    return state.finished or state.end is not None or (in_call and not state.main_is_free)


def _proves_hang(graph: WaitGraph, finding: Finding) -> bool:
    """An old fault does not explain a wait elsewhere, which may only be a long transfer."""
    if finding.precedence > Precedence.CYCLE:
        return False
    return any(gate.missing or gate.key.group == finding.group for gate in graph.gates)
