"""Ranks that raised, and then hang in a call of their cleanup: in a handler, or at exit."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding, Precedence
from colltrace.analyzers.model.hardware import cause_of_error
from colltrace.analyzers.model.open_calls import Wait
from colltrace.analyzers.model.signatures import differences
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.model.waits.cycles import cycles
from colltrace.analyzers.model.waits.graph import WaitGraph, wait_graph, waits_at
from colltrace.analyzers.model.waits.patience import WORK_LIMIT_S
from colltrace.analyzers.wording.calls import first_line, located, sides_of
from colltrace.analyzers.wording.waits import call_indices, wait_fields, waiting_sides
from colltrace.format.records import End, Frame, Handling
from colltrace.trace.log import RankLog

_NO_ERRORS = ("SystemExit", "KeyboardInterrupt", "GeneratorExit", "StopIteration")
_Error = Handling | End
_Raised = tuple[Wait, _Error, tuple[Frame, ...]]  # the call that hangs, the error and its stack
_HINT = (
    "This is the first failure. Mend it, and make no collective call on the way out of an error: "
    "in `finally`, `except`, `__exit__` or an `atexit` function."
)


def find(evidence: Evidence) -> Iterator[Finding]:
    """One finding for each exception, by its type and line."""
    graph = evidence.derive(wait_graph)
    in_cycles = {rank for cycle in evidence.derive(cycles) for rank in cycle.gates}
    alike = defaultdict(list)
    for gate in graph.gates:
        handlers = [wait for wait in gate.waits.values() if _is_cleanup(graph, wait)]
        peers = _calls_of_peers(graph, handlers[0], gate.peers) if handlers else []
        for wait in handlers:
            is_unanswered = bool(gate.needs) and _others_went_on(graph, wait, gate.missing)
            is_mismatched = any(differences(wait.call.signature, p.call.signature) for p in peers)
            if is_mismatched or is_unanswered or wait.call.rank in in_cycles:
                log = evidence.trace.log(wait.call.rank)
                if error := _new_error(log, wait):
                    stack = log.frames(error.stack)
                    alike[error.name, site(stack)].append((wait, error, stack))
    for (name, where), raised in alike.items():
        own = {wait.call.rank: wait for wait, _, _ in raised}
        yield _finding(evidence, f"{name} at {where}" if where else name, own, raised)


def _is_cleanup(graph: WaitGraph, wait: Wait) -> bool:
    """Whether a call was made while an exception was handled, or after one ended the program."""
    call = wait.call
    return call.signature.in_handler or graph.states[call.rank].made_after_crash(call)


def _calls_of_peers(graph: WaitGraph, wait: Wait, peers: tuple[int, ...]) -> list[Wait]:
    """The peers' own waits at this collective's position that are no cleanup, one a kind."""
    found = {}
    for rank in graph.states.keys() & peers:
        for other in graph.states[rank].waits:
            is_here = other.key == wait.key and other.call.seq == wait.call.seq
            if is_here and not _is_cleanup(graph, other):
                found[other.call.signature] = other
    return list(found.values())


def _others_went_on(graph: WaitGraph, wait: Wait, missing: tuple[int, ...]) -> bool:
    """Whether an overdue wait is for ranks that kept working, unaware of the error."""
    if not graph.is_overdue(wait, WORK_LIMIT_S):
        return False
    return all(2 * graph.states[rank].idle_ns < wait.age_ns for rank in missing)


def _new_error(log: RankLog, wait: Wait) -> _Error | None:
    """The error that a call was made for, unless its handler has got through such calls before."""
    call = wait.call
    if not call.signature.in_handler:
        return log.end
    errors = [note for note in log.notes_of(Handling) if note.time_ns <= call.issued_ns]
    errors = [note for note in errors if note.thread == call.signature.thread]
    if not errors or errors[-1].name in _NO_ERRORS:
        return None
    # `finally` and `__exit__` make the call without an error too, which says nothing.
    alike = log.per_call([s.in_handler and s.stack == call.signature.stack for s in log.signatures])
    return None if np.any(alike & (log.calls.call < call.index)) else errors[-1]


def _finding(evidence: Evidence, what: str, own: dict[int, Wait], raised: list[_Raised]) -> Finding:
    """The finding for ranks that raised the same at the same line."""
    graph, call = evidence.derive(wait_graph), next(iter(own.values())).call
    gates = [gate for gate in graph.gates if not own.keys().isdisjoint(gate.peers)]
    others = {rank: wait for rank, wait in waits_at(gates).items() if rank not in own}
    sides = sides_of(
        (wait.call.rank, f"{error.name}: {first_line(error.message)}", stack)
        for wait, error, stack in raised
    )
    return Finding(
        kind="rank_failed",
        severity="error",
        summary=f"{evidence.names.subject(own)} raised {what}, and then hung while cleaning up",
        hint=_HINT,
        culprits=tuple(sorted(own)),
        sides=sides + waiting_sides(evidence, others),
        cause=cause_of_error(raised[0][1].name, raised[0][1].message),
        precedence=Precedence.INVALID,
        call_indices=call_indices(own),
        **wait_fields(evidence, own, f"on its way out, rank {call.rank} made {located(call)}"),
    )


ANALYZER = Analyzer(find)
