"""Whether a running job can be given up."""

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Precedence, Report
from colltrace.analyzers.model.open_calls import SECOND
from colltrace.analyzers.model.rank_state import RankState
from colltrace.analyzers.model.waits.cycles import cycles
from colltrace.analyzers.model.waits.executors import Status
from colltrace.analyzers.model.waits.graph import WaitGraph, wait_graph, waits_at
from colltrace.trace.liveness import Liveness

_STILL_NS = 2 * SECOND  # longer than ranks are read apart


def is_hopeless(evidence: Evidence, report: Report) -> bool:
    """Whether no rank makes progress, and a finding proves that the waiting will not end.

    That a rank is elsewhere or silent proves nothing, unless the user has said how long it may be.
    """
    graph = evidence.derive(wait_graph)
    running = [state for state in graph.states.values() if state.running]
    if not running or not _stand_still(running, _STILL_NS):
        return False
    if any(state.failure is not None for state in running):
        return False  # it has caught the error, and may be saving its work
    waits = waits_at(graph.gates).values()
    stopping = [finding for finding in report.alarms if finding.can_stop_a_job]
    limit_s = graph.patience.stall_limit_s
    if limit_s is not None and stopping and _stand_still(running, int(limit_s * SECOND)):
        if any(map(graph.is_overdue, waits)):
            return True
        if not waits and not any(state.is_moving for state in running):
            return any(finding.precedence is Precedence.STANDSTILL for finding in stopping)
    if any(state.liveness is Liveness.UNKNOWN for state in graph.states.values()):
        return False
    if not any(wait.age_ns >= _STILL_NS for wait in waits) or _may_be_released(evidence, graph):
        return False
    # An old fault does not explain a wait elsewhere, which may only be a long transfer.
    groups = {finding.group for finding in stopping if finding.precedence <= Precedence.CYCLE}
    if groups and (graph.roots() or evidence.derive(cycles)):
        return True
    return any(gate.key.group in groups for gate in graph.gates if not gate.needs)


def _stand_still(running: list[RankState], for_ns: int) -> bool:
    """Whether none has made progress for so long. One that holds the GIL has no heartbeat."""
    newest_ns = max(state.wall_ns(state.last_ns) for state in running)
    for state in running:
        if max(state.idle_ns, newest_ns - state.wall_ns(state.active_ns)) < for_ns:
            return False
    return True


def _may_be_released(evidence: Evidence, graph: WaitGraph) -> bool:
    """Whether some wait ends at a rank that may yet come, or in a cycle that may yet open."""
    for root in graph.roots():
        if graph.status(root) is not Status.ENDED and not root.state.is_gone:
            return True
    return not all(cycle.proven for cycle in evidence.derive(cycles))
