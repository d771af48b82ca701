"""Whether a running job can be given up."""

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Finding, Precedence, Report
from colltrace.analyzers.waits import SECOND, WaitGraph, wait_graph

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
    return any(_proves_hang(graph, finding) for finding in report.findings)


def _proves_hang(graph: WaitGraph, finding: Finding) -> bool:
    if not finding.can_stop_a_job or finding.precedence is Precedence.LEAK:
        return False
    if finding.precedence > Precedence.CYCLE:
        return graph.stall_limit_s is not None
    if finding.precedence is Precedence.ABSENCE and graph.stall_limit_s is None:
        parties = (graph.states[rank] for rank in finding.parties if rank in graph.states)
        return any(state.finished or state.crashed or not state.running for state in parties)
    return True
