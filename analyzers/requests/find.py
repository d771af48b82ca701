"""Calls that were refused, and handles that were misused or never waited for."""

from collections import defaultdict
from collections.abc import Iterator

from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding, Precedence, Severity
from colltrace.analyzers.model.messages import are_halves
from colltrace.analyzers.model.rank_state import RankStates
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.requests.scan import MAX_SITES, Fault, Misuse, Misuses
from colltrace.analyzers.text import plural, verb
from colltrace.analyzers.wording.calls import (
    call_name,
    describe,
    first_line,
    located,
    place,
    sides_of,
)
from colltrace.trace.log import LaneKey

_SUMMARIES = {
    Fault.REFUSED: "{who} make{s} an invalid {op} call",
    Fault.FATAL: "{who} make{s} an invalid {api} call",
    Fault.BEFORE_INIT: "{who} call{s} {api} before MPI_Init",
    Fault.AFTER_FINALIZE: "{who} call{s} {api} after MPI_Finalize",
    Fault.AFTER_DESTROY: "{who} call{s} {op} on a group that was destroyed",
    Fault.BAD_HANDLE: "{who} give{s} {api} a request that {state}",
    Fault.OVERWRITTEN: "{who} overwrite{s} the request of {op} before waiting for it",
    Fault.DROPPED: "{who} drop{s} the handle of an asynchronous {op} without waiting for it",
    Fault.PENDING: "{who} never wait{s} for an asynchronous {op}",
    Fault.FREED: "{who} free{s} the request of a receive that is still pending",
    Fault.OVERLAPPING: "{who} receive{s} into memory that a pending receive is still to fill",
    Fault.CHANGED: "{who} change{s} the data of an asynchronous {op} before waiting for it",
}
_HINTS = {
    Fault.REFUSED: "Mend the argument that the message names. The call never reached the other "
    "ranks, so any that expect it will hang.",
    Fault.FATAL: "Mend the argument that the message names.",
    Fault.BEFORE_INIT: "Call MPI_Init first, on every rank. The constructor of a global object "
    "runs before it.",
    Fault.AFTER_FINALIZE: "Make MPI_Finalize the last call. Destructors and exit handlers may run "
    "after it.",
    Fault.AFTER_DESTROY: "Destroy a group on all its ranks, and only after its last call.",
    Fault.BAD_HANDLE: "Set every request to MPI_REQUEST_NULL until a call fills it, and wait only "
    "on the variable that MPI last wrote, never on a copy.",
    Fault.OVERWRITTEN: "Give each call in flight a request variable of its own, and wait for all.",
    Fault.DROPPED: "Keep the handle and call wait() before using or changing the tensor, or make "
    "the call synchronous.",
    Fault.PENDING: "Wait for every asynchronous call before using its data, and before destroying "
    "its group or ending the process.",
    Fault.FREED: "Without its request, nothing tells when the data has arrived, or whether it "
    "failed to. Wait for it, or call MPI_Cancel first.",
    Fault.OVERLAPPING: "Which message ends up in the shared bytes is left to chance. Give each "
    "receive memory of its own, or wait for the first before posting the second.",
    Fault.CHANGED: "MPI may read the buffer at any time until the wait returns, and large messages "
    "are read late. Wait first, or send a copy.",
}
_PRECEDENCE_IF_SURVIVED = {
    Fault.FREED: Precedence.INVALID,  # it takes a message that a later receive may wait for
    Fault.OVERLAPPING: Precedence.ADVICE,  # these spoil data, and hold no rank up
    Fault.CHANGED: Precedence.ADVICE,
}
_STATES = {
    "unknown": "was never issued",
    "completed": "was already completed",
    "freed": "was already freed",
}


def find(evidence: Evidence) -> Iterator[Finding]:
    """One finding for each line at which ranks make the same mistake."""
    found = evidence.survey(Misuses)
    if found.has_more_sites:
        evidence.unchecked.append(
            f"invalid calls and handles beyond a rank's first {MAX_SITES} lines with the same fault"
        )
    alike = defaultdict(list)
    for misuse in found.misuses:
        state = misuse.handle.state if misuse.handle else ""
        alike[misuse.fault, state, site(misuse.frames)].append(misuse)
    for misuses in alike.values():
        yield _finding(evidence, misuses)


def _finding(evidence: Evidence, misuses: list[Misuse]) -> Finding:
    """The finding for misuses of one kind at one line."""
    first = misuses[0]
    by_rank = {misuse.rank: misuse for misuse in reversed(misuses)}
    ranks = tuple(sorted(by_rank))
    on_all_members = _is_on_all_members(first, ranks)
    if any(_stops_the_job(evidence, misuse, on_all_members) for misuse in misuses):
        severity: Severity = "error"
        precedence = Precedence.INVALID
    else:
        severity = _severity_if_survived(first.fault, on_all_members)
        precedence = _PRECEDENCE_IF_SURVIVED.get(first.fault, Precedence.LEAK)
    group_id, step = None, None
    if first.call:
        group_id = first.call.group.id if first.call.group else None
        step = first.call.step
    return Finding(
        kind="invalid_request",
        severity=severity,
        summary=_summary(evidence, first, ranks),
        hint=_HINTS[first.fault],
        culprits=() if severity == "note" else ranks,
        sides=sides_of((rank, _what(misuse), misuse.frames) for rank, misuse in by_rank.items()),
        details=tuple(filter(None, _details(evidence, first))),
        group=group_id,
        step=step,
        precedence=precedence,
        call_indices={rank: misuse.index for rank, misuse in by_rank.items()},
    )


def _is_on_all_members(misuse: Misuse, ranks: tuple[int, ...]) -> bool:
    """Whether these ranks are the whole group of the misused call."""
    if misuse.call is None or misuse.call.group is None:
        return False
    return set(misuse.call.group.ranks) <= set(ranks)


def _stops_the_job(evidence: Evidence, misuse: Misuse, on_all_members: bool) -> bool:
    """Whether a misuse ended its rank or left another waiting, or is sure to."""
    if misuse.fault is Fault.BAD_HANDLE:
        return True
    if misuse.fault is Fault.DROPPED:
        return _is_awaited_by_peer(evidence, misuse)
    if misuse.went_on:
        return False
    if misuse.fault is Fault.REFUSED and on_all_members:
        # Nobody waits for this call, and a rank that still runs may have caught the error.
        return not evidence.survey(RankStates)[misuse.rank].running
    return True


def _is_awaited_by_peer(evidence: Evidence, misuse: Misuse) -> bool:
    """Whether a peer waits for a message whose handle was dropped, which can withdraw it."""
    call, states = misuse.call, evidence.survey(RankStates)
    if call is None or call.signature.peer not in states:
        return False
    waits = states[call.signature.peer].waits
    return any(are_halves(wait.call, call) for wait in waits if wait.is_message)


def _severity_if_survived(fault: Fault, on_all_members: bool) -> Severity:
    """How grave a misuse is that did not stop the job."""
    if fault is Fault.REFUSED:
        # An error that every member catches is a program finding out what its backend can do.
        return "note" if on_all_members else "warning"
    return "warning" if on_all_members else "error"


def _summary(evidence: Evidence, misuse: Misuse, ranks: tuple[int, ...]) -> str:
    """Such as "rank 1 makes an invalid broadcast call"."""
    words = {"who": evidence.names.subject(ranks), "s": verb(ranks, "s", "")}
    if misuse.call:
        words["op"] = call_name(misuse.call.signature)
    if misuse.error:
        words["api"] = misuse.error.api
    if misuse.handle:
        words["api"] = misuse.handle.api
        words["state"] = _STATES.get(misuse.handle.state, "is not valid")
    return _SUMMARIES[misuse.fault].format(**words)


def _what(misuse: Misuse) -> str:
    """What a rank did, for its side of the finding."""
    if misuse.handle:
        return f"{misuse.handle.api} on handle {misuse.handle.handle:#x}"
    if misuse.call:
        return describe(misuse.call.signature)
    return misuse.error.api if misuse.error else ""


def _details(evidence: Evidence, misuse: Misuse) -> Iterator[str]:
    """The lines of evidence for a misuse. Some may be empty."""
    call, handle = misuse.call, misuse.handle
    yield _where_and_how_often(evidence, misuse)
    verdict = misuse.error.message if misuse.error else ""
    if call and call.error != verdict:
        yield first_line(call.error)
    if verdict:
        yield f"MPI says: {first_line(verdict)}"
    if misuse.other and misuse.fault is Fault.OVERLAPPING:
        yield f"it shares bytes with {located(misuse.other)}"
    elif misuse.other:
        yield f"its variable is written again by {located(misuse.other)}"
    if handle is None:
        return
    if handle.address:
        yield f"on rank {misuse.rank} the request's variable is at {handle.address:#x}"
    if call:
        yield f"the handle last named {located(call)}"
    else:
        yield _skipped_calls(evidence, misuse.rank)


def _where_and_how_often(evidence: Evidence, misuse: Misuse) -> str:
    """Such as "group world (ranks 0-2), call 4; 3 times on rank 1"."""
    parts = []
    if misuse.call:
        parts.append(place(evidence, misuse.call))
    if misuse.count > 1:
        parts.append(f"{plural(misuse.count, 'time')} on rank {misuse.rank}")
    return "; ".join(filter(None, parts))


def _skipped_calls(evidence: Evidence, rank: int) -> str:
    """How far a rank is behind the others on the group of its last call; "" if it is not.

    A request that was never issued is often that of a call which the rank skipped.
    """
    states = evidence.survey(RankStates)
    last = states[rank].last_call
    if last is None or last.group is None:
        return ""
    for key, own in states[rank].reached.items():
        if key.group != last.group.id or key.peer is not None:
            continue
        ahead = _counts_above(evidence, key, own)
        if ahead:
            return (
                f"it has issued {plural(max(ahead.values()) - own, 'call')} fewer than "
                f"{evidence.names.subject(ahead)}; its last was {located(last)}"
            )
    return ""


def _counts_above(evidence: Evidence, key: LaneKey, count: int) -> dict[int, int]:
    """The ranks that have issued more than `count` calls in a lane, each with its own count."""
    ahead = {}
    for rank, state in evidence.survey(RankStates).items():
        if state.reached.get(key, 0) > count:
            ahead[rank] = state.reached[key]
    return ahead


ANALYZER = Analyzer(find, [Misuses])
