"""Waits that end at a gate: calls that hang or fail although every known rank has made them."""

from collections.abc import Iterator

from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding, Precedence, Side
from colltrace.analyzers.model.open_calls import SECOND, Wait
from colltrace.analyzers.model.rank_state import LOST_PEER
from colltrace.analyzers.model.waits.graph import WaitGraph, wait_graph, waits_at
from colltrace.analyzers.model.waits.stalls import stalled_gates, was_stopped
from colltrace.analyzers.wording.calls import call_name
from colltrace.analyzers.wording.waits import call_indices, longest, wait_fields, waiting_sides
from colltrace.format.journal import Failure

_HUNG_BEFORE_STOP_NS = 60 * SECOND  # a call that a stop broke had hung, if it was this old
_BELOW_THE_CALLS = (
    "The trace shows no rank at fault, so look below the calls: the network, a device, or the "
    "library's own log (NCCL_DEBUG=INFO, or your MPI's debug level)."
)
_NEVER_JOINED = (
    "Check that the launcher started it, with the same address and world size, and read its "
    "output for a failure during start-up."
)
_NO_SNAPSHOT = (
    "It is stuck outside any call, or has failed: a rank may dump only when its own call times "
    "out. Read its output. If it wrote to a disk of its own, copy that file in here."
)
_NO_FILE = (
    "Nothing shows that it made the call. If it wrote to a disk of its own, copy that folder in "
    "here and analyze again."
)


def find(evidence: Evidence) -> Iterator[Finding]:
    """Findings for stalled calls, and for failed ones that nothing else explains."""
    graph, gates = evidence.derive(wait_graph), evidence.derive(stalled_gates)
    fileless = {rank for gate in gates for rank in gate.peers} - graph.states.keys()
    if lacking := waits_at(gate for gate in gates if not fileless.isdisjoint(gate.peers)):
        yield _fileless(evidence, tuple(sorted(fileless)), lacking)
    waits = waits_at(gate for gate in gates if fileless.isdisjoint(gate.peers))
    if not gates:
        waits = _failed_waits(graph)
    if first := _failed_first(waits):
        yield _first_failure(evidence, first, waits)
    elif waits:
        yield _stalled(evidence, waits)


def _failed_waits(graph: WaitGraph) -> dict[int, Wait]:
    """The waits that timed out or lost a peer. These must never pass for a healthy run."""
    stopped, failed = was_stopped(graph), {}
    for rank, state in graph.states.items():
        for wait in state.waits:
            is_explained = stopped and wait.age_ns < _HUNG_BEFORE_STOP_NS
            if wait.call.failure is Failure.BROKEN and not is_explained:
                failed[rank] = wait
            elif Failure.TIMEOUT in (wait.call.failure, state.failure):
                failed.setdefault(rank, wait)
    return failed


def _failed_first(waits: dict[int, Wait]) -> dict[int, Wait]:
    """Where most calls only lost a peer, the few with an error of their own."""
    if any(wait.call.failure is not Failure.BROKEN for wait in waits.values()):
        return {}
    own = {rank: wait for rank, wait in waits.items() if not LOST_PEER.search(wait.call.error)}
    return own if 2 * len(own) <= len(waits) else {}


def _fileless(evidence: Evidence, ranks: tuple[int, ...], waits: dict[int, Wait]) -> Finding:
    """The finding for members that left no file, while all others wait."""
    op = longest(waits).call.signature.op
    shows = evidence.derive(wait_graph).states[min(waits)].process.shows
    what, hint = "left no readable trace", _NO_FILE
    if op == "init":
        what, hint = "never joined", _NEVER_JOINED
    elif not shows.ending:
        what, hint = f"left no {shows.noun}", _NO_SNAPSHOT
    trace = evidence.trace
    # Of several without a file, most may be waiters whose files were lost, or never written.
    is_sure = op == "init" or trace.world_size - len(trace.ranks) == 1
    return Finding(
        kind="rank_failed",
        severity="error",
        summary=f"{evidence.names.subject(ranks)} {what}, and all others wait in {op}",
        hint=hint,
        culprits=ranks if is_sure and not trace.problems else (),  # theirs may be damaged files
        sides=(Side(ranks, "no trace"), *waiting_sides(evidence, waits)),
        precedence=Precedence.UNEXPLAINED,
        call_indices=call_indices(waits),
        **wait_fields(evidence, waits),
    )


def _first_failure(evidence: Evidence, first: dict[int, Wait], waits: dict[int, Wait]) -> Finding:
    """The finding for ranks whose call failed, so that the others lost their connection."""
    others = {rank: wait for rank, wait in waits.items() if rank not in first}
    op = longest(first).call.signature.op
    return Finding(
        kind="rank_failed",
        severity="error",
        summary=f"{op} failed first on {evidence.names.subject(first)}",
        hint="This is the first failure. Mend it; the other ranks only lost their connection.",
        culprits=tuple(sorted(first)),
        sides=waiting_sides(evidence, first) + waiting_sides(evidence, others),
        precedence=Precedence.UNEXPLAINED,
        call_indices=call_indices(waits),
        **wait_fields(evidence, first),
    )


def _stalled(evidence: Evidence, waits: dict[int, Wait]) -> Finding:
    """The finding for a call that hangs or fails with no rank at fault."""
    call, states = longest(waits).call, evidence.derive(wait_graph).states
    members = states.keys() & (call.group.ranks if call.group else ())
    details = []
    if unknown := [rank for rank in members if states[rank].why_unknown]:
        details.append(f"the trace does not say where {evidence.names.subject(unknown)} went")
    if all(wait.reached is False for wait in waits.values()):
        details.append("no device has reached the call: all are still busy with earlier work")
    what = "does not complete" if call.signature.queued else "does not return"
    if call.failure is not None:
        what = "failed"
    return Finding(
        kind="call_stalled",
        severity="error",
        summary=f"{call_name(call.signature)} {what} on {evidence.names.subject(waits)}",
        hint=_BELOW_THE_CALLS,
        sides=waiting_sides(evidence, waits),
        precedence=Precedence.UNEXPLAINED,
        call_indices=call_indices(waits),
        **wait_fields(evidence, waits, *details),
    )


ANALYZER = Analyzer(find)
