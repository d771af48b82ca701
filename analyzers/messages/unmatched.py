"""Sends and receives that have no other half."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding, Precedence, Side
from colltrace.analyzers.model.messages import (
    Matching,
    are_halves,
    calls_of,
    has_wildcard,
    unpaired,
)
from colltrace.analyzers.model.near_misses import has_posted_half, unmatched_calls
from colltrace.analyzers.model.rank_state import RankStates
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.model.waits.graph import wait_graph
from colltrace.analyzers.text import verb
from colltrace.analyzers.wording.calls import describe, place, sides_of
from colltrace.analyzers.wording.near_misses import nearest_candidate
from colltrace.trace.log import ABSENT, Call


def find(evidence: Evidence) -> Iterator[Finding]:
    """One finding for each line whose messages can never be matched, as their peers are done."""
    counted = _fully_counted_ranks(evidence)
    by_site = defaultdict(list)
    for call in (*_spare_calls(evidence, counted), *_vain_waits(evidence, counted)):
        by_site[call.signature.op, site(call.frames)].append(call)
    for calls in by_site.values():
        yield _finding(evidence, calls)


def _fully_counted_ranks(evidence: Evidence) -> set[int]:
    """The ranks that have finished, and whose every message is in the trace."""
    ranks = set()
    for rank, state in evidence.survey(RankStates).items():
        is_whole = state.complete and not state.problems
        if state.finished and is_whole:
            ranks.add(rank)
    return ranks


def _spare_calls(evidence: Evidence, counted: set[int]) -> Iterator[Call]:
    """The first call of each channel that has no half among all the messages of its peer."""
    for channel, fault in evidence.derive(unpaired).items():
        if channel.receiver in counted:
            for send in calls_of(evidence, channel.sender, fault.sends[:1]):
                if not has_posted_half(evidence, send):
                    yield send
        if channel.sender in counted:
            for recv in calls_of(evidence, channel.receiver, fault.recvs[:1]):
                # One that completed had a sender, through some call that is not recorded.
                if recv.done_ns == ABSENT:
                    yield recv


def _vain_waits(evidence: Evidence, counted: set[int]) -> Iterator[Call]:
    """Waits for finished ranks that counting cannot judge: wildcards, or a history that is cut."""
    states = evidence.survey(RankStates)
    for call, peers, is_overdue in _waits_for_finished_ranks(evidence):
        if counted.issuperset(peers) and states[call.rank].complete:
            if _is_wildcard_without_message(evidence, call):
                yield call
        elif is_overdue:
            yield call


def _waits_for_finished_ranks(evidence: Evidence) -> Iterator[tuple[Call, tuple[int, ...], bool]]:
    """Each awaited message whose possible peers are all done, those, and whether it is overdue."""
    graph = evidence.derive(wait_graph)
    for gate in graph.gates:
        if gate.missing and all(graph.states[rank].finished for rank in gate.missing):
            for wait in gate.waits.values():
                if wait.is_message:
                    yield wait.call, gate.missing, graph.is_overdue(wait)


def _is_wildcard_without_message(evidence: Evidence, call: Call) -> bool:
    """Whether a call is a wildcard or a probe, and no message that was sent would do for it."""
    if not has_wildcard(call.signature) and call.signature.op != "probe":
        return False
    return not any(are_halves(call, other) for other in evidence.derive(unmatched_calls))


def _finding(evidence: Evidence, calls: list[Call]) -> Finding:
    """The finding for one line's unmatched calls: a wrong address if another call nearly fits."""
    first = calls[0]
    callers = {call.rank: call for call in reversed(calls)}
    peers = _finished_peers(evidence, calls)
    missing = Finding(
        kind="missing_call",
        severity="error",
        summary=_summary(evidence, first, list(callers), peers),
        hint="Every send needs one receive. Compare how often each side runs its loop.",
        culprits=peers if _is_any_held_up(evidence, callers) else (),
        sides=_sides(evidence, callers, peers),
        details=(place(evidence, first),),
        group=first.group.id if first.group else None,
        step=first.step,
        precedence=Precedence.ABSENCE,
        call_indices={rank: call.index for rank, call in callers.items()},
    )
    candidate = nearest_candidate(evidence, first)
    if candidate is None:
        return missing
    other, line = candidate
    return replace(
        missing,
        kind="argument_mismatch",
        hint="A send and its receive must agree in group, peer and tag.",
        culprits=(),
        sides=_sides(evidence, {other.rank: other} | callers, peers),
        details=(*missing.details, line),
        precedence=Precedence.DIVERGENCE,
    )


def _finished_peers(evidence: Evidence, calls: list[Call]) -> tuple[int, ...]:
    """The ranks that unmatched calls name, but for those that make such a call themselves."""
    named = {call.signature.peer for call in calls}
    callers = {call.rank for call in calls}
    return tuple(sorted((evidence.survey(RankStates).keys() & named) - callers))


def _is_any_held_up(evidence: Evidence, callers: dict[int, Call]) -> bool:
    """Whether a rank with an unmatched call waits, in that call or in a later one."""
    states = evidence.survey(RankStates)
    for rank, call in callers.items():
        if states[rank].finished:
            continue
        if states[rank].waits or call.done_ns == ABSENT:
            return True
    return False


def _summary(evidence: Evidence, call: Call, callers: list[int], peers: tuple[int, ...]) -> str:
    """Such as "rank 0 sends a message that rank 1 never received"."""
    who = evidence.names.subject(callers)
    other = evidence.names.subject(peers) if peers else "the other side"
    if call.signature.op == "send":
        return f"{who} {verb(callers, 'sends', 'send')} a message that {other} never received"
    return f"{who} {verb(callers, 'expects', 'expect')} a message that {other} never sent"


def _sides(evidence: Evidence, calls: dict[int, Call], peers: tuple[int, ...]) -> tuple[Side, ...]:
    """The ranks with these calls, and the finished peers at their last call."""
    parties = [(rank, describe(call.signature), call.frames) for rank, call in calls.items()]
    for rank in set(peers) - calls.keys():
        last = evidence.survey(RankStates)[rank].last_call
        parties.append((rank, "finished", last.frames if last else ()))
    return sides_of(parties)


ANALYZER = Analyzer(find, [Matching])
