"""Waits in words, for the findings that follow them."""

from collections.abc import Mapping

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Side
from colltrace.analyzers.model.open_calls import Wait
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.model.wait_graph import WaitGraph, wait_graph
from colltrace.analyzers.text import duration
from colltrace.analyzers.wording.calls import describe, first_line, sides_of
from colltrace.format.journal import Failure
from colltrace.trace.log import Call

_MAX_LOOKUPS = 32


def waiting_sides(evidence: Evidence, waits: Mapping[int, Wait]) -> tuple[Side, ...]:
    calls = awaited_calls(evidence, waits)
    return sides_of(
        (rank, _what(wait, calls[rank]), calls[rank].frames or wait.frames)
        for rank, wait in waits.items()
    )


def awaited_calls(evidence: Evidence, waits: Mapping[int, Wait]) -> dict[int, Call]:
    """Of the calls that each wait spans, the first that some rank has not issued."""
    graph = evidence.derive(wait_graph)
    found: dict[object, Call] = {}
    calls = {}
    for rank, wait in waits.items():
        alike = (wait.key, wait.call.seq, wait.last_seq, wait.call.frames)
        if wait.call.seq != wait.last_seq and alike not in found and len(found) < _MAX_LOOKUPS:
            found[alike] = _first_missed(evidence, graph, wait)
        calls[rank] = found.get(alike, wait.call)
    return calls


def _first_missed(evidence: Evidence, graph: WaitGraph, wait: Wait) -> Call:
    gates = [gate for gate in graph.waits_at.get(wait.call.rank, ()) if gate.key == wait.key]
    reached = [graph.states[r].reached.get(wait.key, 0) for gate in gates for r in gate.missing]
    if wait.is_message or not reached:
        return wait.call
    log = evidence.trace.log(wait.call.rank)
    position = log.position_of(wait.key, max(min(reached), wait.call.seq))
    return wait.call if position is None else log.call(position)


def _what(wait: Wait, call: Call) -> str:
    text = f"in {describe(call.signature)}"
    if call.group and call.group.id not in ("default", "world"):
        text += f" on group {call.group.name or call.group.id}"
    elsewhere = site(wait.frames)
    return text + (f", waiting at {elsewhere}" if elsewhere not in ("", site(call.frames)) else "")


def longest(waits: Mapping[int, Wait]) -> Wait:
    return max(waits.values(), key=lambda wait: (wait.call.failure is Failure.TIMEOUT, wait.age_ns))


def outcome(evidence: Evidence, waits: Mapping[int, Wait]) -> str:
    """How the longest of these waits went."""
    wait = longest(waits)
    who, age = evidence.names.subject([wait.call.rank]), duration(wait.age_ns)
    if wait.call.failure is Failure.TIMEOUT:
        return f"{who} timed out after {age}"
    if wait.call.failure is not None:
        return f"{who} failed after {age}: {first_line(wait.call.error, 160) or 'no message'}"
    state = evidence.derive(wait_graph).states[wait.call.rank]
    if state.undated:
        return "the dumps do not say for how long, and show no sign of progress"
    return (
        f"{who} has waited {age}"
        if state.running
        else f"{who} had waited {age} when the trace ends"
    )
