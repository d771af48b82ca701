"""Ranks that failed, or that are elsewhere while others wait for them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding, Precedence
from colltrace.analyzers.model.fates import Fate, fates, went_past
from colltrace.analyzers.model.open_calls import Wait
from colltrace.analyzers.model.rank_state import RankState
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.model.wait_graph import SECOND, WaitGraph, wait_graph
from colltrace.analyzers.text import duration, verb
from colltrace.analyzers.wording.calls import describe, first_line, place, sides_of
from colltrace.analyzers.wording.waits import awaited_calls, longest, outcome, waiting_sides
from colltrace.format.journal import Failure
from colltrace.format.ops import Lane
from colltrace.format.records import Frame

_UNUSED_PARAMETERS = (
    "A backward pass that leaves some parameter without a gradient never reduces its bucket. Use "
    "every parameter on every rank, or pass find_unused_parameters=True to DistributedDataParallel."
)
_HINTS = {
    Fate.CRASHED: "This is the first failure. Mend it; the other ranks' errors follow from it.",
    Fate.DIED: "Look at its host: dmesg for the out-of-memory killer, its output for a crash in "
    "native code, and the scheduler's log for a lost node.",
    Fate.SILENT: "Its process stopped altogether: a frozen or lost host, SIGSTOP, or native code "
    "that holds the GIL. If it is still there, `py-spy dump --native` shows where.",
    Fate.ELSEWHERE: "Find what holds it at this line, such as a data loader, a lock or storage. If "
    "the work is only slow, raise the group's timeout, or --stall-limit here.",
    Fate.WENT_PAST: _UNUSED_PARAMETERS,
    Fate.BEHIND: "It is stuck after its last call, has failed, or skipped this one: a dump cannot "
    "tell which. Read its output, or record the job with COLLTRACE_DIR to see its line.",
    Fate.LATE: "Nothing shows a fault so far. If a wait this long is already wrong for this job, "
    "lower --stall-limit.",
}
_KINDS = {
    Fate.CRASHED: "rank_failed",
    Fate.DIED: "rank_failed",
    Fate.SILENT: "rank_stuck",
    Fate.ELSEWHERE: "rank_stuck",
    Fate.WENT_PAST: "missing_call",
    Fate.BEHIND: "rank_stuck",
    Fate.LATE: "rank_late",
}
_NEW_GROUP = " If it never means to call new_group, it must: every rank has to."
_BY_LINE = (Fate.CRASHED, Fate.ELSEWHERE)


def find(evidence: Evidence) -> Iterator[Finding]:
    graph = evidence.derive(wait_graph)
    alike = defaultdict(list)
    for rank, fate in sorted(evidence.derive(fates).items()):
        state = graph.states[rank]
        cause = state.end.name if fate is Fate.CRASHED and state.end else ""
        alike[fate, cause, site(_stack(state, fate)) if fate in _BY_LINE else ""].append(state)
    for (fate, *_), states in alike.items():
        waits = _waits_for(graph, states)
        if fate is not Fate.LATE or (waits and longest(waits).age_ns >= SECOND):
            yield _finding(evidence, fate, states, waits)


def _waits_for(graph: WaitGraph, states: Sequence[RankState]) -> dict[int, Wait]:
    ranks = {state.rank for state in states}
    waits = graph.waiters(ranks)
    if not waits:  # it died inside a call that it had issued
        gates = [g for g in graph.gates if not g.missing and not ranks.isdisjoint(g.peers)]
        waits = {rank: wait for gate in gates for rank, wait in gate.waits.items()}
    return {rank: wait for rank, wait in waits.items() if rank not in ranks}


def _finding(
    evidence: Evidence, fate: Fate, states: Sequence[RankState], waits: dict[int, Wait]
) -> Finding:
    ranks = tuple(state.rank for state in states)
    wait = longest(waits) if waits else None
    call = awaited_calls(evidence, {0: wait})[0] if wait else None
    own = sides_of((state.rank, _what(state, fate), _stack(state, fate)) for state in states)
    details = [f"{place(evidence, call)}; {outcome(evidence, waits)}"] if call else []
    skipped = bool(wait and went_past(states[0], wait))
    if skipped and fate is Fate.CRASHED:
        details.append("before that, it finished a backward pass without reducing its gradients")
    in_new_group = bool(call and call.signature.op == "new_group" and fate is Fate.ELSEWHERE)
    return Finding(
        kind=_KINDS[fate],
        severity="note" if fate is Fate.LATE else "error",
        summary=_summary(evidence, fate, states, waits),
        hint=_UNUSED_PARAMETERS if skipped else _HINTS[fate] + _NEW_GROUP * in_new_group,
        culprits=() if fate is Fate.LATE else ranks,
        sides=own + waiting_sides(evidence, waits),
        details=tuple(details),
        group=wait.key.group if wait else None,
        seq=call.seq if call and wait and wait.key.lane is Lane.COLLECTIVE else None,
        step=call.step if call else states[0].step,
        precedence=Precedence.ADVICE if fate is Fate.LATE else Precedence.ABSENCE,
        at={state.rank: state.last_call.index for state in states if state.last_call},
    )


def _summary(
    evidence: Evidence, fate: Fate, states: Sequence[RankState], waits: dict[int, Wait]
) -> str:
    ranks, first = [state.rank for state in states], states[0]
    who, where = evidence.names.subject(ranks), site(_stack(first, fate))
    at = f" at {where}" if where else ""
    others = f"{evidence.names.subject(waits)} {verb(waits, 'waits', 'wait')}" if waits else ""
    if fate is Fate.CRASHED:
        return f"{who} {_ending(first)}{at}"
    if fate is Fate.DIED:
        how = _ending(first) if first.end else "died without a word"
        return f"{who} {how} while the others ran on"
    if fate is Fate.SILENT:
        return f"{who} stopped responding, while {others}"
    if fate is Fate.BEHIND:
        return f"{who} never made a call in which {others}"
    if fate is Fate.WENT_PAST:
        return f"{who} finished a backward pass without reducing gradients, and {others}"
    if fate is Fate.LATE:
        age = duration(longest(waits).age_ns)
        return f"{who} {verb(ranks, 'is', 'are')} {age} late, and {others}"
    if first.failure is Failure.BROKEN:
        return f"{who} stayed{at or ' away'} until the others had timed out"
    return f"{who} {verb(ranks, 'is', 'are')} stuck{at or ' outside any call'}, while {others}"


def _ending(state: RankState) -> str:
    end = state.end
    if end is None:
        return "left no word"
    if end.how == "exception":
        return f"raised {end.name}"
    if end.how == "signal":
        return f"was ended by {end.name}"
    return f"{'aborted' if end.how == 'abort' else 'exited'} with status {end.code}"


def _what(state: RankState, fate: Fate) -> str:
    if fate is Fate.CRASHED and state.end and state.end.name and state.end.message:
        return f"{state.end.name}: {first_line(state.end.message)}"
    if fate is Fate.CRASHED:
        return _ending(state)
    if fate in (Fate.DIED, Fate.SILENT):
        if state.end_stack or state.stack:
            return "last seen here"
        return "no sign of life after " + (_last_call(state) or "its start")
    if state.stack or state.end_stack:
        return "alive, and not in the call"
    return "not in the call" + (f"; last made {_last_call(state)}" if _last_call(state) else "")


def _last_call(state: RankState) -> str:
    call = state.last_call
    return describe(call.signature) if call and call.signature.op != "unknown" else ""


def _stack(state: RankState, fate: Fate) -> tuple[Frame, ...]:
    last_call = state.last_call.frames if state.last_call else ()
    if fate in (Fate.CRASHED, Fate.DIED, Fate.SILENT):
        return state.end_stack or state.stack or last_call
    return state.stack or (state.end_stack if state.failure is None else ()) or last_call


ANALYZER = Analyzer(find)
