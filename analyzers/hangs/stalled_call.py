"""Calls that hang or fail although every rank that left a trace has made them."""

from collections.abc import Iterator
from typing import Any

from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding, Precedence, Side
from colltrace.analyzers.model.gates import Gate
from colltrace.analyzers.model.open_calls import Wait
from colltrace.analyzers.model.rank_state import LOST_PEER
from colltrace.analyzers.model.stalls import stalled_gates, was_stopped
from colltrace.analyzers.model.wait_graph import SECOND, WaitGraph, wait_graph
from colltrace.analyzers.wording.calls import place
from colltrace.analyzers.wording.waits import longest, outcome, waiting_sides
from colltrace.format.journal import Failure
from colltrace.format.ops import Lane


def find(evidence: Evidence) -> Iterator[Finding]:
    graph = evidence.derive(wait_graph)
    gates = stalled_gates(graph)
    fileless = {rank for gate in gates for rank in gate.peers if rank not in graph.states}
    lacking = [gate for gate in gates if not fileless.isdisjoint(gate.peers)]
    if lacking:
        yield _fileless(evidence, sorted(fileless), _waits(lacking))
    if others := [gate for gate in gates if fileless.isdisjoint(gate.peers)]:
        yield _stalled(evidence, _waits(others))
    elif not gates and (broken := _broken_without_cause(graph)):
        yield _stalled(evidence, broken)


def _broken_without_cause(graph: WaitGraph) -> dict[int, Wait]:
    """A timeout or a lost connection must never pass for a healthy run."""
    stopped = was_stopped(graph)
    return {
        rank: wait
        for rank, state in graph.states.items()
        for wait in state.waits
        if wait.call.failure is Failure.TIMEOUT
        or (wait.call.failure is not None and (not stopped or wait.age_ns > 60 * SECOND))
    }


def _waits(gates: list[Gate]) -> dict[int, Wait]:
    return {rank: wait for gate in gates for rank, wait in gate.waits.items()}


def _fileless(evidence: Evidence, ranks: list[int], waits: dict[int, Wait]) -> Finding:
    wait, who = longest(waits), evidence.names.subject(ranks)
    never_joined = wait.call.signature.op == "init"
    unreadable = bool(evidence.trace.problems)  # their files may be the ones that are damaged
    return Finding(
        kind="rank_failed",
        severity="error",
        summary=f"{who} {'never joined' if never_joined else 'left no readable trace'}, and all "
        f"others wait in {wait.call.signature.op}",
        hint="Check that the launcher started it, with the same address and world size, and read "
        "its output for a failure during start-up."
        if never_joined
        else "It is the only one not known to have made the call. If it wrote to a disk of its "
        "own, copy that folder in here and analyze again.",
        culprits=() if unreadable else tuple(ranks),
        sides=(Side(tuple(ranks), "no trace"), *waiting_sides(evidence, waits)),
        details=(f"{place(evidence, wait.call)}; {outcome(evidence, waits)}",),
        **_where(wait, waits),
    )


def _stalled(evidence: Evidence, waits: dict[int, Wait]) -> Finding:
    wait, states = longest(waits), evidence.derive(wait_graph).states
    members = wait.call.group.ranks if wait.call.group else ()
    blind = [rank for rank in members if rank in states and states[rank].blind]
    failed = wait.call.failure is not None
    unknown = (
        [f"the trace does not say where {evidence.names.subject(blind)} went"] if blind else []
    )
    if own := _failed_otherwise(waits):
        return _first_failure(evidence, own, waits)
    return Finding(
        kind="call_stalled",
        severity="error",
        summary=f"{wait.call.signature.op} {'failed' if failed else 'does not return'} on "
        + evidence.names.subject(waits),
        hint="The trace shows no rank at fault, so look below the calls: the network, a "
        "device, or the library's own log (NCCL_DEBUG=INFO, or your MPI's debug level).",
        sides=waiting_sides(evidence, waits),
        details=(f"{place(evidence, wait.call)}; {outcome(evidence, waits)}", *unknown),
        **_where(wait, waits),
    )


def _failed_otherwise(waits: dict[int, Wait]) -> dict[int, Wait]:
    """Where most only lost a peer, the few with an error of their own were that peer."""
    broken = {rank: wait for rank, wait in waits.items() if wait.call.failure is Failure.BROKEN}
    own = {rank: wait for rank, wait in broken.items() if not LOST_PEER.search(wait.call.error)}
    return own if len(own) * 2 <= len(broken) == len(waits) else {}


def _first_failure(evidence: Evidence, own: dict[int, Wait], waits: dict[int, Wait]) -> Finding:
    call = longest(own).call
    return Finding(
        kind="rank_failed",
        severity="error",
        summary=f"{call.signature.op} failed first on {evidence.names.subject(own)}",
        hint="This is the first failure. Mend it; the other ranks only lost their connection.",
        culprits=tuple(sorted(own)),
        sides=waiting_sides(evidence, own)
        + waiting_sides(evidence, {rank: wait for rank, wait in waits.items() if rank not in own}),
        details=(f"{place(evidence, call)}; {outcome(evidence, own)}",),
        **_where(longest(own), waits),
    )


def _where(wait: Wait, waits: dict[int, Wait]) -> dict[str, Any]:
    return {
        "group": wait.key.group,
        "seq": wait.call.seq if wait.key.lane is Lane.COLLECTIVE else None,
        "step": wait.call.step,
        "precedence": Precedence.UNEXPLAINED,
        "at": {rank: own.call.index for rank, own in waits.items()},
    }


ANALYZER = Analyzer(find)
