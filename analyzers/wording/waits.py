"""Waits in words, for the findings that follow them."""

from collections.abc import Mapping
from typing import Any

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Side
from colltrace.analyzers.model.open_calls import Wait
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.model.waits.executors import longest_wait
from colltrace.analyzers.model.waits.graph import wait_graph
from colltrace.analyzers.text import duration
from colltrace.analyzers.wording.calls import first_line, inside, place, sides_of
from colltrace.format.journal import Failure
from colltrace.format.ops import Lane
from colltrace.trace.log import Call

_MAX_LOOKUPS = 32  # each reads a rank again; past it a wait is shown by its first call


def waiting_sides(evidence: Evidence, waits: Mapping[int, Wait]) -> tuple[Side, ...]:
    """The waiting ranks, grouped by call and line."""
    parties = []
    for rank, call in awaited_calls(evidence, waits).items():
        what = inside(call)
        if call.group and call.group.id not in ("default", "world"):
            what += f" on group {call.group.name or call.group.id}"
        elsewhere = site(waits[rank].frames)
        if elsewhere not in ("", site(call.frames)):
            what += f", waiting at {elsewhere}"
        parties.append((rank, what, call.frames or waits[rank].frames))
    return sides_of(parties)


def awaited_calls(evidence: Evidence, waits: Mapping[int, Wait]) -> dict[int, Call]:
    """Of the calls that each wait spans, the first that some peer has not issued."""
    found: dict[object, Call] = {}
    calls = {}
    for rank, wait in waits.items():
        alike = (wait.key, wait.call.seq, wait.last_seq, wait.call.frames)
        spans_several = wait.presumed or wait.call.seq != wait.last_seq
        if spans_several and alike not in found and len(found) < _MAX_LOOKUPS:
            found[alike] = _first_missed(evidence, wait)
        calls[rank] = found.get(alike, wait.call)
    return calls


def _first_missed(evidence: Evidence, wait: Wait) -> Call:
    """Read a rank's log again for the first call of a wait that a peer lacks."""
    reached = []
    for gate in evidence.derive(wait_graph).gates:
        if gate.waits.get(wait.call.rank) is wait:
            reached += [needed.state.reached.get(wait.peer_key, 0) for needed in gate.needs]
    log = evidence.trace.log(wait.call.rank)
    position = log.position_of(wait.key, min(reached, default=wait.call.seq))
    return wait.call if position is None else log.call(position)


def longest(waits: Mapping[int, Wait]) -> Wait:
    """The wait that timed out, or else that lasted longest."""
    return longest_wait(waits.values())


def outcome(evidence: Evidence, waits: Mapping[int, Wait]) -> str:
    """How the longest of these waits went."""
    wait = longest(waits)
    state = evidence.derive(wait_graph).states[wait.call.rank]
    who, age = evidence.names.subject([wait.call.rank]), duration(wait.age_ns)
    message = first_line(wait.call.error, 160)
    if wait.call.failure is Failure.TIMEOUT and wait.call.signature.queued and message:
        return f"{who} timed out after {age}: {message}"
    if wait.call.failure is Failure.TIMEOUT:
        return f"{who} timed out after {age}"
    if wait.call.failure is not None:
        return f"{who} failed after {age}: {message or 'no message'}"
    if state.process.may_be_moving:
        return "the dumps do not say for how long, nor whether the job still moved"
    if state.undated:
        return "the dumps do not say for how long, and show no sign of progress"
    if state.running:
        return f"{who} has waited {age}"
    return f"{who} had waited {age} when the trace ends"


def wait_fields(evidence: Evidence, waits: Mapping[int, Wait], *details: str) -> dict[str, Any]:
    """The fields of a finding that say where the longest of these waits is, and how it went."""
    wait = longest(waits)
    call = awaited_calls(evidence, {0: wait})[0]
    return {
        "details": (f"{place(evidence, call)}; {outcome(evidence, waits)}", *details),
        "group": wait.key.group,
        "seq": call.seq if wait.key.lane is Lane.COLLECTIVE else None,
        "step": call.step,
    }


def call_indices(waits: Mapping[int, Wait]) -> dict[int, int]:
    """For each rank, the index of the call in which it waits."""
    return {rank: wait.call.index for rank, wait in waits.items()}
