"""Calls that were refused, and handles that were misused or never waited for."""

from collections import defaultdict
from collections.abc import Iterator

from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding, Precedence, Severity
from colltrace.analyzers.model.messages import are_halves
from colltrace.analyzers.model.rank_state import RankStates
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.requests.scan import Fault, Misuse, Misuses
from colltrace.analyzers.text import plural, verb
from colltrace.analyzers.wording.calls import describe, first_line, located, place, sides_of

_SUMMARIES = {
    Fault.REFUSED: "{who} make{s} an invalid {op} call",
    Fault.AFTER_DESTROY: "{who} call{s} {op} on a group that was destroyed",
    Fault.BAD_HANDLE: "{who} give{s} {api} a request that {state}",
    Fault.OVERWRITTEN: "{who} overwrite{s} the request of {op} before waiting for it",
    Fault.DROPPED: "{who} drop{s} the handle of an asynchronous {op} without waiting for it",
    Fault.PENDING: "{who} never wait{s} for an asynchronous {op}",
}
_HINTS = {
    Fault.REFUSED: "Mend the argument that the message names. The call never reached the other "
    "ranks, so any that expect it will hang.",
    Fault.AFTER_DESTROY: "Destroy a group on all its ranks, and only after its last call.",
    Fault.BAD_HANDLE: "Set every request to MPI_REQUEST_NULL until a call fills it, and wait only "
    "on the variable that MPI last wrote, never on a copy.",
    Fault.OVERWRITTEN: "Give each call in flight a request variable of its own, and wait for all.",
    Fault.DROPPED: "Keep the handle and call wait() before using or changing the tensor, or make "
    "the call synchronous.",
    Fault.PENDING: "Wait for every asynchronous call before using its data, and before destroying "
    "its group or ending the process.",
}
_STATES = {
    "unknown": "was never issued",
    "completed": "was already completed",
    "freed": "was already freed",
}


def find(evidence: Evidence) -> Iterator[Finding]:
    alike = defaultdict(list)
    for misuse in evidence.survey(Misuses):
        state = misuse.handle.state if misuse.handle else ""
        alike[misuse.fault, state, site(misuse.frames)].append(misuse)
    yield from (_finding(evidence, misuses) for misuses in alike.values())


def _finding(evidence: Evidence, misuses: list[Misuse]) -> Finding:
    first, by_rank = misuses[0], {misuse.rank: misuse for misuse in reversed(misuses)}
    ranks, call, handle = tuple(sorted(by_rank)), first.call, first.handle
    fatal = any(_stops_the_job(evidence, misuse) for misuse in misuses)
    if first.fault is Fault.REFUSED and _on_all_members(first, ranks):
        states = evidence.survey(RankStates)
        fatal = any(not states[m.rank].running and not m.went_on for m in misuses)
    severity = "error" if fatal else _severity(evidence, first, ranks)
    summary = _SUMMARIES[first.fault].format(
        who=evidence.names.subject(ranks),
        s=verb(ranks, "s", ""),
        op=call.signature.op if call else "",
        api=handle.api if handle else "",
        state=_STATES.get(handle.state, "is not valid") if handle else "",
    )
    return Finding(
        kind="invalid_request",
        severity=severity,
        summary=summary,
        hint=_HINTS[first.fault],
        culprits=() if severity == "note" else ranks,
        sides=sides_of((rank, _what(misuse), misuse.frames) for rank, misuse in by_rank.items()),
        details=tuple(filter(None, _details(evidence, first))),
        group=call.group.id if call and call.group else None,
        step=call.step if call else None,
        precedence=Precedence.INVALID if fatal else Precedence.LEAK,
        at={rank: misuse.index for rank, misuse in by_rank.items()},
    )


def _stops_the_job(evidence: Evidence, misuse: Misuse) -> bool:
    """Dropping the handle of a message can withdraw it, and leave its peer waiting."""
    call = misuse.call
    if misuse.fault is not Fault.DROPPED or call is None:
        return misuse.fault is Fault.BAD_HANDLE or not misuse.went_on
    peer = evidence.survey(RankStates).get(
        -1 if call.signature.peer is None else call.signature.peer
    )
    return bool(peer and any(w.is_message and are_halves(w.call, call) for w in peer.waits))


def _on_all_members(misuse: Misuse, ranks: tuple[int, ...]) -> bool:
    group = misuse.call.group if misuse.call else None
    return group is not None and set(group.ranks) <= set(ranks)


def _severity(evidence: Evidence, misuse: Misuse, ranks: tuple[int, ...]) -> Severity:
    """An error that every member catches is a program finding out what its backend can do."""
    on_all = _on_all_members(misuse, ranks)
    if misuse.fault is Fault.REFUSED:
        return "note" if on_all else "warning"
    return "warning" if on_all else "error"


def _what(misuse: Misuse) -> str:
    if misuse.handle:
        return f"{misuse.handle.api} on handle {misuse.handle.handle:#x}"
    return describe(misuse.call.signature) if misuse.call else ""


def _details(evidence: Evidence, misuse: Misuse) -> Iterator[str]:
    call, handle = misuse.call, misuse.handle
    times = f"{plural(misuse.count, 'time')} on rank {misuse.rank}" if misuse.count > 1 else ""
    yield "; ".join(filter(None, [place(evidence, call) if call else "", times]))
    if call and call.error:
        yield first_line(call.error)
    if misuse.related:
        yield f"its variable is written again by {located(misuse.related)}"
    if handle and handle.address:
        yield f"on rank {misuse.rank} the request's variable is at {handle.address:#x}"
    if handle:
        yield f"the handle last named {located(call)}" if call else _counts(evidence, misuse)


def _counts(evidence: Evidence, misuse: Misuse) -> str:
    """A request that was never issued is often that of a call which the rank skipped."""
    states = evidence.survey(RankStates)
    last = states[misuse.rank].last_call
    for key, own in states[misuse.rank].reached.items():
        if last and last.group and key.group == last.group.id and key.peer is None:
            ahead = [r for r, state in states.items() if state.reached.get(key, 0) > own]
            if ahead:
                lead = max(states[rank].reached[key] for rank in ahead) - own
                return (
                    f"it has issued {plural(lead, 'call')} fewer than "
                    f"{evidence.names.subject(ahead)}; its last was {located(last)}"
                )
    return ""


ANALYZER = Analyzer(find, [Misuses])
