"""Jobs that stand still although nobody waits for another rank.

All ranks may be stuck in their own code, as when storage hangs; or in leaving their groups; or in
a call that has not yet lasted long enough to be called stalled.
"""

from collections.abc import Iterator

from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding, Precedence, Side
from colltrace.analyzers.model.open_calls import SECOND
from colltrace.analyzers.model.rank_state import RankState
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.model.threads import MAIN
from colltrace.analyzers.model.unrecorded import awaited_libraries, library_around
from colltrace.analyzers.model.waits.graph import WaitGraph, wait_graph, waits_at
from colltrace.analyzers.model.waits.patience import CALL_LIMIT_S, LONGEST_LIMIT_S
from colltrace.analyzers.text import duration, verb
from colltrace.analyzers.wording.calls import describe, inside, located, place, sides_of
from colltrace.analyzers.wording.hints import OPAQUE
from colltrace.analyzers.wording.waits import waiting_sides
from colltrace.format.records import Frame
from colltrace.trace.log import ABSENT

_UNDECIDED = (
    "Nothing shows a fault so far. If a pause this long is already wrong for this job, lower "
    "--stall-limit."
)
_SHARED_CAUSE = (
    "No rank waits for another, so look at what they share at this line: storage, a data loader "
    "or a service. If the work is only slow, raise --stall-limit."
)
_MAYBE_WAITING = (
    "They may wait for each other in {}, whose calls are not recorded. Look first at ranks that "
    "are somewhere else than most."
)
_IN_FLIGHT = "Wait for every call before leaving, and destroy groups in one order on all ranks."
_UNSEEN = "Look below the calls: a device, the network, or NCCL's own log (NCCL_DEBUG=INFO)."


def find(evidence: Evidence) -> Iterator[Finding]:
    """One finding, if every rank that has not left has been idle for longer than it ever was."""
    graph = evidence.derive(wait_graph)
    known = [state for state in graph.states.values() if not state.why_unknown]
    states = [state for state in known if not _has_left(state)]
    if not states or any(state.failure is not None for state in states):
        return
    if any(not root.is_queue for root in graph.roots()):
        return
    if not states[0].process.shows.waits:  # only its open calls can be seen to stand still
        if states[0].process.may_be_moving and waits_at(graph.gates):
            yield _in_call(evidence, states, is_fault=False)
        return
    yield from _of_recorded(evidence, states, all_known=len(known) == len(graph.states))


def _of_recorded(evidence: Evidence, states: list[RankState], all_known: bool) -> Iterator[Finding]:
    """The finding for ranks whose threads were watched."""
    graph = evidence.derive(wait_graph)
    usual_ns = max(state.longest_pause_ns for state in states)
    is_unusual = min(state.idle_ns for state in states) >= max(CALL_LIMIT_S * SECOND, usual_ns)
    finding, limit_s = _outside_calls, LONGEST_LIMIT_S
    if all(state.finalize for state in states):
        finding, limit_s = _in_finalize, CALL_LIMIT_S
    elif waits_at(graph.gates):
        finding = _in_call
    else:
        states = [state for state in states if not state.finalize]
    # A rank whose recording stopped may be at work.
    is_fault = all_known and _is_too_long(graph, states, limit_s)
    if finding is _outside_calls and graph.patience.stall_limit_s is None:
        if all(state.is_moving for state in states) and any(map(_main_moves, states)):
            return  # they work, and need not communicate
        is_fault = is_fault and not any(state.is_moving for state in states)
    if is_fault or is_unusual:
        yield finding(evidence, states, is_fault)


def _main_moves(state: RankState) -> bool:
    """Whether the main thread went from line to line in the later half of the rank's idle time."""
    return state.threads[MAIN].moved_ns > state.active_ns + state.idle_ns // 2


def _has_left(state: RankState) -> bool:
    """Whether a rank has ended its part in the job."""
    if state.finalize is not None:
        return state.finalize.done_ns != ABSENT or state.wrote_end
    return state.finished or state.crashed


def _is_too_long(graph: WaitGraph, states: list[RankState], limit_s: float) -> bool:
    """Whether all these ranks have been idle past the limit."""
    return all(graph.patience.is_too_long(state.idle_ns, state, limit_s) for state in states)


def _in_finalize(evidence: Evidence, states: list[RankState], is_fault: bool) -> Finding:
    """The finding for ranks that all hang in destroy_process_group or MPI_Finalize."""
    calls = [state.finalize for state in states if state.finalize]
    name, who = describe(calls[0].signature), evidence.names.subject([c.rank for c in calls])
    sides = sides_of((call.rank, f"in {name}", call.frames) for call in calls)
    details = []
    if left_open := next((state.last_open_call for state in states if state.last_open_call), None):
        details.append(
            f"rank {left_open.rank} left {located(left_open)} unfinished: "
            + place(evidence, left_open)
        )
    summary = f"{name} does not return on {who}"
    return _finding("call_stalled", summary, _IN_FLIGHT, states, sides, details, is_fault)


def _in_call(evidence: Evidence, states: list[RankState], is_fault: bool) -> Finding:
    """The finding for ranks that wait in calls, where no other check says why."""
    waits = waits_at(evidence.derive(wait_graph).gates)
    call = waits[min(waits)].call
    summary = (
        f"{evidence.names.subject(waits)} {verb(waits, 'waits', 'wait')} in {call.signature.op}"
    )
    sides = waiting_sides(evidence, waits)
    return _finding(
        "call_stalled", summary, _UNSEEN, states, sides, [place(evidence, call)], is_fault
    )


def _outside_calls(evidence: Evidence, states: list[RankState], is_fault: bool) -> Finding:
    """The finding for ranks that are all in their own code, or behind devices that are unseen."""
    ranks = [state.rank for state in states]
    who = evidence.names.subject(ranks)
    sides = sides_of(map(_place_of, states))
    call = states[0].last_call
    if call and all(state.waits for state in states):
        summary = f"{who} stopped after enqueueing {call.signature.op}"
        details = [place(evidence, call), "the trace does not show what the devices have finished"]
        return _finding("call_stalled", summary, _UNSEEN, states, sides, details, is_fault)
    where = site(sides[0].stack) if len(sides) == 1 else ""
    stuck = f"{verb(ranks, 'is', 'are')} stuck" if is_fault else verb(ranks, "stays", "stay")
    if any(state.inside for state in states):
        what = sides[0].what if len(sides) == 1 else "in or between calls"
        summary = f"{who} {stuck} {what}"
        return _finding("call_stalled", summary, OPAQUE, states, sides, [], is_fault)
    library = max(awaited_libraries(state, state.stack) for state in states)
    calls = "recorded call" if library else "call"
    summary = f"{who} {stuck} at {where}" if where else f"{who} {stuck} outside any {calls}"
    hint = _MAYBE_WAITING.format(library) if library else _SHARED_CAUSE
    return _finding("rank_stuck", summary, hint, states, sides, [], is_fault)


def _place_of(state: RankState) -> tuple[int, str, tuple[Frame, ...]]:
    """A rank that waits for no other that is known, what it does, and where."""
    if state.inside:
        return state.rank, inside(state.inside), state.inside.frames
    library = library_around(state.process, state.stack)
    return state.rank, f"inside {library}" if library else "outside any call", state.stack


def _finding(
    kind: str,
    summary: str,
    hint: str,
    states: list[RankState],
    sides: tuple[Side, ...],
    details: list[str],
    is_fault: bool,
) -> Finding:
    """An error of this kind, or a `standstill` note while it may still be a pause."""
    idle = duration(min(state.idle_ns for state in states))
    lines = (*details, f"no rank has made progress for {idle}")
    shows = states[0].process.shows
    if not shows.waits:
        lines = (
            *details,
            f"the {shows.noun}s do not say for how long, nor whether the job still moved",
        )
    last_call = states[0].last_call
    if not is_fault:
        return Finding("standstill", "note", summary, _UNDECIDED, sides=sides, details=lines)
    return Finding(
        kind=kind,
        severity="error",
        summary=summary,
        hint=hint,
        sides=sides,
        details=lines,
        group=last_call.group.id if last_call and last_call.group else None,
        step=states[0].step,
        precedence=Precedence.STANDSTILL,
        call_indices={state.rank: state.last_call.index for state in states if state.last_call},
    )


ANALYZER = Analyzer(find)
