"""Sends and receives that have no other half."""

from collections import defaultdict
from collections.abc import Iterator

from colltrace.analyzers.describe import describe, located, sides_of, site, verb
from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding, Precedence
from colltrace.analyzers.gates import are_halves
from colltrace.analyzers.history import addressed_as_ever
from colltrace.analyzers.matching import Matching, calls_of, misfits
from colltrace.analyzers.states import RankStates
from colltrace.analyzers.waiting import place
from colltrace.analyzers.waits import wait_graph
from colltrace.format.ops import ANY
from colltrace.trace.log import ABSENT, Call

_MAX_CHANNELS = 256
_MAX_CANDIDATES = 16  # each costs a reading of its rank


def find(evidence: Evidence) -> Iterator[Finding]:
    states = evidence.survey(RankStates)
    gone = {r for r, s in states.items() if s.finished and s.complete and not s.problems}
    alike = defaultdict(list)
    for call in (*_addressed(evidence, gone), *_still_awaited(evidence, gone)):
        alike[call.signature.op, site(call.frames)].append(call)
    yield from (_unmatched(evidence, calls) for calls in alike.values())


def _addressed(evidence: Evidence, gone: set[int]) -> Iterator[Call]:
    """Halves whose other rank has finished, so that they can never be matched."""
    for channel, misfit in evidence.derive(misfits).items():
        if channel.receiver in gone:
            sends = calls_of(evidence, channel.sender, misfit.sends[:1])
            yield from (send for send in sends if not _has_posted_half(evidence, send))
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
    return not any(are_halves(call, other) for other in evidence.derive(_unmatched_calls))


def _unmatched_calls(evidence: Evidence) -> list[Call]:
    calls = []
    for channel, misfit in list(evidence.derive(misfits).items())[:_MAX_CHANNELS]:
        calls += calls_of(evidence, channel.sender, misfit.sends[:2])
        calls += calls_of(evidence, channel.receiver, misfit.recvs[:2])
    return calls


def nearest_candidate(evidence: Evidence, call: Call) -> tuple[Call, str] | None:
    """An unmatched call that would be this one's other half but for one argument."""
    near = [
        (wrong[0], other)
        for other in evidence.derive(_unmatched_calls)
        if (other.signature.op == "send") != (call.signature.op == "send")
        and len(wrong := _disagreements(call, other)) == 1
        and not _has_posted_half(evidence, other)
    ]
    near.sort(key=lambda pair: ("tag", "group", "peer").index(pair[0]))
    for part, other in near[:_MAX_CANDIDATES]:
        if not all(_is_habit(evidence, half, part) for half in (call, other)):
            line = f"nearest candidate, with another {part}: rank {other.rank}'s {located(other)}"
            return other, line
    return None


def _has_posted_half(evidence: Evidence, call: Call) -> bool:
    """Counting leaves a send unmatched while its receive is a wildcard that has not returned."""
    states, peer = evidence.survey(RankStates), call.signature.peer
    return peer in states and any(are_halves(call, half) for half in states[peer].open_messages)


def _is_habit(evidence: Evidence, call: Call, part: str) -> bool:
    """Two calls that each found another partner in earlier steps were not meant for each other."""
    return addressed_as_ever(evidence.trace.log(call.rank), call.index, with_tags=part == "tag")


def _disagreements(one: Call, other: Call) -> list[str]:
    send, recv = (one, other) if one.signature.op == "send" else (other, one)
    checks = [
        ("tag", recv.signature.tag in (send.signature.tag, ANY)),
        ("group", bool(send.group and recv.group and send.group.id == recv.group.id)),
        ("peer", send.signature.peer == recv.rank),
        ("peer", recv.signature.peer in (send.rank, ANY)),
    ]
    wrong = [name for name, agrees in checks if not agrees]
    return wrong if send.rank != recv.rank else ["peer", "peer"]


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
