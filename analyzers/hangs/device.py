"""Waits that end at a queue: ranks that enqueued calls which their device does not carry out."""

from collections.abc import Iterator

from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding, Precedence, Side
from colltrace.analyzers.model.open_calls import Wait
from colltrace.analyzers.model.unrecorded import named, unrecorded_libraries
from colltrace.analyzers.model.waits.graph import WaitGraph, wait_graph
from colltrace.analyzers.text import verb
from colltrace.analyzers.wording.calls import describe, sides_of
from colltrace.analyzers.wording.unrecorded import unblamed
from colltrace.analyzers.wording.waits import call_indices, wait_fields

_HINT = (
    "Its host went on, so the fault lies below Python. Look for an Xid in dmesg and nvidia-smi on "
    "that host, a CUDA error in that rank's output, or a kernel that never ends."
)


def find(evidence: Evidence) -> Iterator[Finding]:
    """A finding for devices that never finished a call, and one for those that never began it."""
    graph = evidence.derive(wait_graph)
    oldest: dict[int, Wait] = {}
    for root in graph.roots():
        if root.stalled_at and graph.is_overdue(root.stalled_at):
            known = oldest.get(root.rank, root.stalled_at)
            oldest[root.rank] = min(known, root.stalled_at, key=lambda wait: wait.call.index)
    calls = {(wait.key, wait.call.seq): wait for wait in oldest.values()}
    passed = {call for call, wait in calls.items() if _peers_past(graph, wait)}
    behind = {rank: wait for rank, wait in oldest.items() if (wait.key, wait.call.seq) in passed}
    if behind:
        yield _finding(evidence, behind, "completed")
    if unbegun := {rank: wait for rank, wait in oldest.items() if rank not in behind}:
        yield _finding(evidence, unbegun, "started")


def _peers_past(graph: WaitGraph, wait: Wait) -> list[int]:
    """The members that have completed a collective."""
    if wait.is_message or wait.call.group is None:
        return []
    members = graph.states.keys() & wait.call.group.ranks
    return [r for r in members if graph.states[r].completed.get(wait.key, 0) > wait.call.seq]


def _finding(evidence: Evidence, waits: dict[int, Wait], peers_have: str) -> Finding:
    """The finding for devices that have not done what their peers have."""
    graph, ranks = evidence.derive(wait_graph), tuple(waits)
    calls = {(wait.key, wait.call.seq): wait for wait in waits.values()}
    peers = {peer for wait in calls.values() for peer in _peers_past(graph, wait)}
    if not peers:
        peers.update(graph.waits_for(queue for rank in ranks for queue in graph.executors[rank]))
    sides = sides_of(
        (rank, f"enqueued {describe(wait.call.signature)}, never {peers_have}", wait.call.frames)
        for rank, wait in waits.items()
    )
    if peers := peers.difference(ranks):
        sides += (Side(tuple(sorted(peers)), f"{peers_have} it"),)
    device, its = verb(ranks, "its device", "their devices"), verb(ranks, "its", "their")
    finding = Finding(
        kind="device_stalled",
        severity="error",
        summary=f"{evidence.names.subject(ranks)} enqueued calls that {device} never {peers_have}, "
        f"though {its} peers did",
        hint=_HINT,
        culprits=ranks,
        sides=sides,
        precedence=Precedence.ABSENCE,
        call_indices=call_indices(waits),
        **wait_fields(evidence, waits),
    )
    for rank, wait in waits.items():
        # Other kernels lie before a call that has not started, and anywhere in a graph.
        may_be_elsewhere = peers_have == "started" or wait.call.signature.replayed
        library = named(unrecorded_libraries(graph.states[rank].process))
        if may_be_elsewhere and library:
            return unblamed(finding, library)
    return finding


ANALYZER = Analyzer(find)
