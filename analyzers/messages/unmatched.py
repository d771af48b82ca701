"""Sends and receives that have no other half."""

from collections import defaultdict
from collections.abc import Iterator

from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding, Precedence
from colltrace.analyzers.model.messages import Matching, are_halves, calls_of, unpaired
from colltrace.analyzers.model.rank_state import RankStates
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.model.wait_graph import wait_graph
from colltrace.analyzers.text import verb
from colltrace.analyzers.wording.calls import describe, place, sides_of
from colltrace.analyzers.wording.near_misses import (
    has_posted_half,
    nearest_candidate,
    unmatched_calls,
)
from colltrace.format.ops import ANY
from colltrace.trace.log import ABSENT, Call


def find(evidence: Evidence) -> Iterator[Finding]:
    states = evidence.survey(RankStates)
    gone = {r for r, s in states.items() if s.finished and s.complete and not s.problems}
    alike = defaultdict(list)
    for call in (*_addressed(evidence, gone), *_still_awaited(evidence, gone)):
        alike[call.signature.op, site(call.frames)].append(call)
    yield from (_unmatched(evidence, calls) for calls in alike.values())


def _addressed(evidence: Evidence, gone: set[int]) -> Iterator[Call]:
    """Halves whose other rank has finished, so that they can never be matched."""
    for channel, misfit in evidence.derive(unpaired).items():
        if channel.receiver in gone:
            sends = calls_of(evidence, channel.sender, misfit.sends[:1])
            yield from (send for send in sends if not has_posted_half(evidence, send))
        if channel.sender in gone:
            recvs = calls_of(evidence, channel.receiver, misfit.recvs[:1])
            # One that completed had a sender, through some call that is not recorded.
            yield from (recv for recv in recvs if recv.done_ns == ABSENT)


def _still_awaited(evidence: Evidence, gone: set[int]) -> Iterator[Call]:
    """Waits for finished ranks that counting cannot judge: wildcards, or a history that is cut."""
    graph = evidence.derive(wait_graph)
    for gate in graph.gates:
        if gate.missing and all(graph.states[rank].finished for rank in gate.missing):
            for wait in (wait for wait in gate.waits.values() if wait.is_message):
                counted = gone.issuperset(gate.missing) and graph.states[wait.call.rank].complete
                if _takes_any(evidence, wait.call) if counted else graph.is_overdue(wait):
                    yield wait.call


def _takes_any(evidence: Evidence, call: Call) -> bool:
    """Whether it is a wildcard or a probe, and no message that was sent would do."""
    if ANY not in (call.signature.peer, call.signature.tag) and call.signature.op != "probe":
        return False
    return not any(are_halves(call, other) for other in evidence.derive(unmatched_calls))


def _unmatched(evidence: Evidence, calls: list[Call]) -> Finding:
    states, first = evidence.survey(RankStates), calls[0]
    callers = {call.rank: call for call in reversed(calls)}
    peers = {c.signature.peer for c in calls if c.signature.peer in states} - callers.keys()
    gone = sorted(rank for rank in peers if rank is not None)
    candidate = nearest_candidate(evidence, first)
    parties = {rank: (describe(c.signature), c.frames) for rank, c in callers.items()}
    if candidate:
        parties.setdefault(
            candidate[0].rank, (describe(candidate[0].signature), candidate[0].frames)
        )
    for rank in gone:
        last = states[rank].last_call
        parties.setdefault(rank, ("finished", last.frames if last else ()))
    sending = first.signature.op == "send"
    who = evidence.names.subject(callers)
    done = ("send" if sending else "expect") + verb(callers, "s", "")
    other = evidence.names.subject(gone) if gone else "the other side"
    going = (call for rank, call in callers.items() if not states[rank].finished)
    held_up = any(states[call.rank].waits or call.done_ns == ABSENT for call in going)
    return Finding(
        kind="argument_mismatch" if candidate else "missing_call",
        severity="error",
        summary=f"{who} {done} a message that {other} never {'received' if sending else 'sent'}",
        hint="A send and its receive must agree in group, peer and tag."
        if candidate
        else "Every send needs one receive. Compare how often each side runs its loop.",
        culprits=tuple(gone) if held_up and not candidate else (),
        sides=sides_of((rank, *party) for rank, party in parties.items()),
        details=(place(evidence, first), *(candidate[1:] if candidate else ())),
        group=first.group.id if first.group else None,
        step=first.step,
        precedence=Precedence.DIVERGENCE if candidate else Precedence.ABSENCE,
        at={rank: call.index for rank, call in callers.items()},
    )


ANALYZER = Analyzer(find, [Matching])
