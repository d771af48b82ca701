"""Waits that end at a thread: ranks that failed, or are elsewhere while others wait for them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding, Precedence
from colltrace.analyzers.kinds import Cause
from colltrace.analyzers.model.hardware import are_lost_hosts, cause_of_end
from colltrace.analyzers.model.mpi_errors import ENDED_BY_MPI, crashed_in_mpi
from colltrace.analyzers.model.open_calls import SECOND, Wait
from colltrace.analyzers.model.rank_state import RankState
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.model.unrecorded import (
    awaited_libraries,
    libraries_that_gave_up,
    named,
    unrecorded_libraries,
)
from colltrace.analyzers.model.waits import patience
from colltrace.analyzers.model.waits.deaths import (
    died_first,
    earliest_on_each_host,
    was_aborted_waiting,
)
from colltrace.analyzers.model.waits.executors import Executor, Status
from colltrace.analyzers.model.waits.graph import WaitGraph, wait_graph, waits_at
from colltrace.analyzers.text import duration, verb
from colltrace.analyzers.wording.calls import describe, first_line, sides_of
from colltrace.analyzers.wording.memory import memory_lines
from colltrace.analyzers.wording.unrecorded import unblamed
from colltrace.analyzers.wording.waits import longest, wait_fields, waiting_sides
from colltrace.analyzers.wording.windows import lock_lines
from colltrace.format.journal import Failure
from colltrace.format.records import Frame

_OUTLIVED_NS = 2 * SECOND  # ranks that are stopped together end closer than this
_WORTH_A_NOTE_NS = SECOND
_TELLING_SILENCE_NS = 5 * SECOND  # heartbeats may take seconds to cross a network file system


@dataclass(frozen=True)
class _Absence:
    """One way of being absent, with its finding's words."""

    kind: str
    summary: str  # may name {who}, {are}, {at}, {ending}, {others} and {age}
    hint: str  # may name {noun}


_CRASHED = _Absence(
    "rank_failed",
    "{who} {ending}{at}",
    "This is the first failure. Mend it; the other ranks' errors follow from it.",
)
_DIED = _Absence(
    "rank_failed",
    "{who} {ending} while the others ran on",
    "Look at its host: dmesg for the out-of-memory killer, its output for a crash in native code, "
    "and the scheduler's log for a lost node.",
)
_SILENT = _Absence(
    "rank_stuck",
    "{who} stopped responding, while {others}",
    "Its process stopped altogether: a frozen or lost host, SIGSTOP, or native code that holds "
    "the GIL. If it is still there, `py-spy dump --native` shows where.",
)
_ELSEWHERE = _Absence(
    "rank_stuck",
    "{who} {are} stuck{at}, while {others}",
    "Find what holds it at this line, such as a data loader, a lock or storage. If the work is "
    "only slow, raise the group's timeout, or --stall-limit here.",
)
_CAME_TOO_LATE = replace(_ELSEWHERE, summary="{who} stayed{at} until the others had timed out")
_BUSY = _Absence(
    "rank_stuck",
    "{who} went on with other calls{at}, while {others}",
    "It never came to the call that they wait in. Look for a condition around that call; or, if it "
    "only comes late, raise the group's timeout, or --stall-limit here.",
)
_NOT_IN_NEW_GROUP = replace(
    _ELSEWHERE,
    hint=_ELSEWHERE.hint + " If it never means to call new_group, it must: every rank has to.",
)
_NEVER_JOINED = _Absence(
    "rank_failed",
    "{who} never joined, while {others}",
    "It was stopped before it came to init_process_group. Look for slow or stuck work before that "
    "call, such as an import from shared storage or a download.",
)
_NO_GRADIENTS = _Absence(
    "missing_call",
    "{who} finished a backward pass without reducing gradients, and {others}",
    "A backward pass that leaves some parameter without a gradient never reduces its bucket. Use "
    "every parameter on every rank, or pass find_unused_parameters=True to "
    "DistributedDataParallel.",
)
_BEHIND = _Absence(
    "rank_stuck",
    "{who} never made a call in which {others}",
    "It is stuck after its last call, has failed, or skipped this one: a {noun} cannot tell "
    "which. Read its output, or record the job with COLLTRACE_DIR to see its line.",
)
_LATE = _Absence(
    "rank_late",
    "{who} {are} {age} late, and {others}",
    "Nothing shows a fault so far. If a wait this long is already wrong for this job, lower "
    "--stall-limit.",
)
_BRIEFLY_SILENT = _Absence(
    "rank_late",
    "{who} stopped giving signs of life, and {others}",
    "It may have been killed, or be in native code that holds the GIL; the trace cannot tell yet. "
    "Look at its host: dmesg for the out-of-memory killer, and its output for a crash.",
)
_LATE_IN_SNAPSHOT = _Absence(
    "rank_late",
    "{who} had yet to make a call in which {others}",
    "A healthy job looks the same in mid-step. Dump it again: if nothing has moved, it hangs.",
)
_DEVICE_HINT = (
    " A line that copies or reads a tensor waits for the GPU, so a kernel that never ends looks "
    "the same: see nvidia-smi, and look for an Xid in dmesg."
)
_BAD_MEMORY_HINT = (
    "MPI trusts the addresses and handles that it is given. Check that each buffer is as large as "
    "its count and datatype say and has not been freed, and that each handle was created."
)


_OF_THE_LIVING = (_ELSEWHERE, _NOT_IN_NEW_GROUP, _BUSY, _LATE, _BRIEFLY_SILENT)
_WITHOUT_LIFE = (_DIED, _SILENT, _BRIEFLY_SILENT)
_LIKE_BEING_STOPPED = (_SILENT, _BRIEFLY_SILENT, _LATE, _NEVER_JOINED)


def find(evidence: Evidence) -> Iterator[Finding]:
    """One finding for each set of ranks that are absent in the same way, at the same line."""
    graph = evidence.derive(wait_graph)
    alike = defaultdict(list)
    for rank, absence in sorted(_absences(evidence, graph).items()):
        state = graph.states[rank]
        where = site(_stack(state, absence)) if "{at}" in absence.summary else ""
        library = _may_wait_in(state, absence)
        alike[absence, library, state.end.name if state.end else "", where].append(state)
    for (absence, library, *_), states in alike.items():
        finding = _finding(evidence, absence, states)
        yield unblamed(finding, library) if library else finding


def _may_wait_in(state: RankState, absence: _Absence) -> str:
    """The unrecorded libraries in which an absent rank may only have waited for others, or ""."""
    if absence is _CRASHED:
        return libraries_that_gave_up(state)
    if absence is _SILENT:
        return named(each for each in unrecorded_libraries(state.process) if each.waits_with_gil)
    if absence in (_ELSEWHERE, _CAME_TOO_LATE, _NOT_IN_NEW_GROUP):
        return awaited_libraries(state, _stack(state, absence))
    return ""


def _absences(evidence: Evidence, graph: WaitGraph) -> dict[int, _Absence]:
    """How each rank is absent that failed by itself, or at which waits end."""
    failed = dict.fromkeys(evidence.derive(died_first), _DIED)
    for rank, state in graph.states.items():
        if state.crashed and not was_aborted_waiting(graph, state):
            failed[rank] = _CRASHED
    awaited = {}
    for root in graph.roots():
        is_stopped_for_it = bool(failed) and root.state.interrupted
        if root.is_queue or graph.status(root) is not Status.RUNNING:
            continue
        absence = _absence_of_awaited(graph, root)
        if root.inside and absence in _OF_THE_LIVING:
            continue  # it may be waiting itself, so it is for inside_call.py
        if absence and not (is_stopped_for_it and absence in _LIKE_BEING_STOPPED):
            awaited[root.rank] = absence
    for absence in (_SILENT, _DIED):
        gone = [graph.states[rank] for rank in awaited if awaited[rank] is absence]
        for rank in {state.rank for state in gone} - {s.rank for s in earliest_on_each_host(gone)}:
            del awaited[rank]
    return awaited | failed


def _absence_of_awaited(graph: WaitGraph, root: Executor) -> _Absence | None:
    """How a thread that others wait for is absent. None if it is only a victim."""
    state, wait = root.state, root.longest_awaited
    if wait is None:
        return None
    if state.interrupted and not state.process.initialized:  # nothing shows what it did
        return _NEVER_JOINED if graph.is_overdue(wait, patience.WORK_LIMIT_S) else _late(wait)
    if graph.patience.came_too_late(state):
        return _CAME_TOO_LATE
    # A side thread may lose its connection once those who awaited the main one have given up.
    if state.failure is not None and not _broke_after_timeout(graph, state, wait):
        return None
    if not state.process.shows.waits and graph.is_overdue(wait):
        return _BEHIND
    if state.process.may_be_moving:
        return _LATE_IN_SNAPSHOT
    return _absence_by_life(graph, state, wait)


def _absence_by_life(graph: WaitGraph, state: RankState, wait: Wait) -> _Absence | None:
    """How a recorded rank is absent, by its signs of life during the longest wait for it."""
    is_alive = graph.patience.lived_through(state, wait)
    if state.interrupted and state.wrote_end and 2 * state.idle_ns < wait.age_ns:
        return None  # it obeyed a stop signal, which ranks that are blocked cannot
    if _is_outlived(graph, state, wait):
        return _DIED
    if is_alive and _skipped_gradients(state, wait) and graph.is_overdue(wait):
        return _NO_GRADIENTS
    if is_alive and 2 * state.idle_ns < wait.age_ns:
        return _absence_of_busy(graph, wait)
    if not graph.is_overdue(wait, _limit_s(state)):
        return _absence_within_limit(state, wait, is_alive)
    if not is_alive:
        return _SILENT
    return _NOT_IN_NEW_GROUP if wait.call.signature.op == "new_group" else _ELSEWHERE


def _is_outlived(graph: WaitGraph, state: RankState, wait: Wait) -> bool:
    """Whether a rank is gone from a job that runs on, and is not just the first to be stopped."""
    if not state.is_gone or state.interrupted or not graph.patience.running:
        return False
    if wait.age_ns < _OUTLIVED_NS:
        return False
    if state.process.clock != graph.states[wait.call.rank].process.clock:
        return True  # two hosts' clocks cannot tell a second
    return graph.patience.reaches(wait.until_ns - state.last_ns, _OUTLIVED_NS // 2)


def _absence_within_limit(state: RankState, wait: Wait, is_alive: bool) -> _Absence | None:
    """How a rank is absent that has not yet been waited for too long."""
    should_have_beaten = state.process.shows.heartbeats and wait.age_ns >= _TELLING_SILENCE_NS
    if should_have_beaten and not (is_alive or state.interrupted):
        return _BRIEFLY_SILENT
    return _late(wait)


def _absence_of_busy(graph: WaitGraph, wait: Wait) -> _Absence | None:
    """How a rank is absent that made other calls during a wait for it, and so is not stuck."""
    if wait.call.signature.thread and wait.call.failure is None:
        return None  # a thread may listen for as long as the job runs
    is_limited = graph.patience.stall_limit_s is not None or graph.patience.first_timeout
    if is_limited and graph.is_overdue(wait):
        return _BUSY
    return _late(wait)


def _late(wait: Wait) -> _Absence | None:
    """The absence of a rank that is only late; None if the wait for it is not worth a note."""
    return _LATE if wait.age_ns >= _WORTH_A_NOTE_NS else None


def _limit_s(state: RankState) -> float:
    """How long a rank may stay away, by what its threads are seen to do."""
    if _is_parked(state):
        return patience.CALL_LIMIT_S
    if state.is_moving:
        return patience.LONGEST_LIMIT_S
    return patience.WORK_LIMIT_S


def _is_parked(state: RankState) -> bool:
    """Whether all threads of a rank wait to be woken, so that none is left to wake them."""
    return all(thread.is_parked for thread in state.threads.values())


def _broke_after_timeout(graph: WaitGraph, state: RankState, wait: Wait) -> bool:
    """Whether a rank lost a connection only once this wait for it had timed out."""
    if state.failure is not Failure.BROKEN or wait.call.failure is not Failure.TIMEOUT:
        return False
    gave_up_ns = graph.states[wait.call.rank].wall_ns(wait.until_ns)
    return state.wall_ns(state.broke_ns or 0) >= gave_up_ns - SECOND


def _skipped_gradients(state: RankState, wait: Wait) -> bool:
    """Whether a rank went through the backward pass in which it should have made this call."""
    return wait.call.signature.purpose == "gradients" and state.backward_since_call


def _finding(evidence: Evidence, absence: _Absence, states: list[RankState]) -> Finding:
    """The finding for ranks that are absent alike."""
    first, ranks = states[0], tuple(state.rank for state in states)
    waits = _waits_for(evidence.derive(wait_graph), set(ranks))
    is_fault = absence.kind != "rank_late"
    where = site(_stack(first, absence))
    words = {"who": evidence.names.subject(ranks), "are": verb(ranks, "is", "are")}
    words |= {"at": f" at {where}" if where else "", "ending": _ending(first, ranks)}
    fields: dict[str, Any] = {"step": first.step}
    hint = absence.hint.format(noun=first.process.shows.noun)
    if absence is _CRASHED and first.end and crashed_in_mpi(first.end, first.end_stack):
        hint = _BAD_MEMORY_HINT
    if absence is _ELSEWHERE and first.device and not _is_parked(first):
        hint += _DEVICE_HINT
    if waits:
        words["others"] = f"{evidence.names.subject(waits)} {verb(waits, 'waits', 'wait')}"
        words["age"] = duration(longest(waits).age_ns)
        details = lock_lines(states) if any(w.is_on_window for w in waits.values()) else []
        if absence is _CRASHED and _skipped_gradients(first, longest(waits)):
            details.append(
                "before that, it finished a backward pass without reducing its gradients"
            )
            hint = _NO_GRADIENTS.hint
        fields = wait_fields(evidence, waits, *details)
    if absence in _WITHOUT_LIFE:
        fields["details"] = (*fields.get("details", ()), *memory_lines(evidence, first))
    own = sides_of((state.rank, _what(state, absence), _stack(state, absence)) for state in states)
    return Finding(
        kind=absence.kind,
        severity="error" if is_fault else "note",
        summary=absence.summary.format_map(defaultdict(lambda: "others wait", words)),
        hint=hint,
        culprits=ranks if is_fault else (),
        sides=own + waiting_sides(evidence, waits),
        cause=_cause(evidence, absence, states),
        precedence=Precedence.ABSENCE if is_fault else Precedence.ADVICE,
        call_indices={state.rank: state.last_call.index for state in states if state.last_call},
        **fields,
    )


def _cause(evidence: Evidence, absence: _Absence, states: list[RankState]) -> Cause | None:
    """Whether the program or a host is at fault, where the absence shows it."""
    if absence in (_DIED, _SILENT) and not any(state.end or state.reaped for state in states):
        return "host" if are_lost_hosts(evidence, [state.rank for state in states]) else None
    if absence in (_CRASHED, _DIED):
        return cause_of_end(states[0])
    if absence is _ELSEWHERE and _is_parked(states[0]):
        return "program"
    return None


def _waits_for(graph: WaitGraph, ranks: set[int]) -> dict[int, Wait]:
    """The other ranks' waits for these, or else in the calls inside which these died."""
    waits = graph.waits_for(
        executor for rank in sorted(ranks) for executor in graph.executors[rank]
    )
    if not waits:
        waits = waits_at(g for g in graph.gates if not g.needs and not ranks.isdisjoint(g.peers))
    return {rank: wait for rank, wait in waits.items() if rank not in ranks}


def _ending(state: RankState, ranks: tuple[int, ...] = (0,)) -> str:
    """How a rank ended, or several like it, such as "raised ValueError"."""
    end, was = state.end, verb(ranks, "was", "were")
    if end is None and state.reaped and state.reaped.signal:
        return f"{was} killed by {state.reaped.signal}"
    if end is None:
        return "died without a word"
    if end.how == "exception":
        return f"raised {end.name}"
    if end.how == "signal":
        inside = " inside MPI" if crashed_in_mpi(end, state.end_stack) else ""
        return f"{was} ended by {end.name}{inside}"
    if end.how == ENDED_BY_MPI:
        return f"failed in {end.name}"
    if end.how == "abort":
        return f"aborted with status {end.code}"
    return f"exited with status {end.code}"


def _what(state: RankState, absence: _Absence) -> str:
    """What an absent rank's side says of it."""
    call, end = state.last_call, state.end
    last_call = describe(call.signature) if call and call.signature.op != "unknown" else ""
    was_seen = bool(state.stack or state.end_stack)
    if absence is _CRASHED and end and end.name and end.message:
        return f"{end.name}: {first_line(end.message)}"
    if absence is _CRASHED:
        return _ending(state)
    if absence in _WITHOUT_LIFE:
        return "last seen here" if was_seen else f"no sign of life after {last_call or 'its start'}"
    if was_seen or state.away_stack:
        return "alive, and not in the call"
    return f"not in the call; last made {last_call}" if last_call else "not in the call"


def _stack(state: RankState, absence: _Absence) -> tuple[Frame, ...]:
    """The best stack that is known of an absent rank."""
    stacks = [state.stack, state.end_stack]
    if absence in (_CRASHED, _DIED, _SILENT):
        stacks.reverse()
    if absence is _CAME_TOO_LATE:
        stacks = [state.away_stack]
    if state.last_call:
        stacks.append(state.last_call.frames)
    return next(filter(None, stacks), ())


ANALYZER = Analyzer(find)
