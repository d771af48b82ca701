"""Unmatched calls that would be each other's half but for one argument."""

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.history import addressed_as_ever
from colltrace.analyzers.model.messages import are_halves, calls_of, unpaired
from colltrace.analyzers.model.rank_state import RankStates
from colltrace.analyzers.wording.calls import located
from colltrace.format.ops import ANY
from colltrace.trace.log import Call

_MAX_CHANNELS = 256


_MAX_CANDIDATES = 16  # each costs a reading of its rank


def unmatched_calls(evidence: Evidence) -> list[Call]:
    calls = []
    for channel, misfit in list(evidence.derive(unpaired).items())[:_MAX_CHANNELS]:
        calls += calls_of(evidence, channel.sender, misfit.sends[:2])
        calls += calls_of(evidence, channel.receiver, misfit.recvs[:2])
    return calls


def nearest_candidate(evidence: Evidence, call: Call) -> tuple[Call, str] | None:
    """An unmatched call that would be this one's other half but for one argument."""
    near = [
        (wrong[0], other)
        for other in evidence.derive(unmatched_calls)
        if (other.signature.op == "send") != (call.signature.op == "send")
        and len(wrong := _disagreements(call, other)) == 1
        and not has_posted_half(evidence, other)
    ]
    near.sort(key=lambda pair: ("tag", "group", "peer").index(pair[0]))
    for part, other in near[:_MAX_CANDIDATES]:
        if not all(_is_habit(evidence, half, part) for half in (call, other)):
            line = f"nearest candidate, with another {part}: rank {other.rank}'s {located(other)}"
            return other, line
    return None


def has_posted_half(evidence: Evidence, call: Call) -> bool:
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
