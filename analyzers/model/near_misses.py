"""Unmatched sends and receives that would be each other's half but for one argument."""

from typing import NamedTuple

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.history import addressed_as_ever
from colltrace.analyzers.model.messages import are_halves, calls_of, disagreements, unpaired
from colltrace.analyzers.model.rank_state import RankStates
from colltrace.trace.log import Call

# Each channel and each candidate costs a reading of its ranks.
_MAX_CHANNELS = 256
_MAX_CANDIDATES = 16
_CALLS_PER_END = 2  # the first may only be early for its own half; later ones repeat a loop
_LIKELIEST_FIRST = ("tag", "group", "peer")


class NearMiss(NamedTuple):
    """A call that would be another's half, if one part of their addresses agreed."""

    call: Call
    part: str  # "tag", "group" or "peer"


def unmatched_calls(evidence: Evidence) -> list[Call]:
    """The first sends and receives of each channel that have no other half."""
    channels = []
    for channel, fault in evidence.derive(unpaired).items():
        if fault.sends or fault.recvs:
            channels.append((channel, fault))
    if len(channels) > _MAX_CHANNELS:
        evidence.unchecked.append(
            f"whether a message went astray between more than the first {_MAX_CHANNELS} of "
            f"{len(channels):,} pairs of ranks that have unmatched messages"
        )
    calls = []
    for channel, fault in channels[:_MAX_CHANNELS]:
        calls += calls_of(evidence, channel.sender, fault.sends[:_CALLS_PER_END])
        calls += calls_of(evidence, channel.receiver, fault.recvs[:_CALLS_PER_END])
    return calls


def nearest_miss(evidence: Evidence, call: Call) -> NearMiss | None:
    """The unmatched call that was most likely meant to be this one's other half."""
    misses = _near_misses(evidence, call)
    for miss in misses[:_MAX_CANDIDATES]:
        # Two calls that each found another partner in earlier steps were not meant for each other.
        if not _is_habit(evidence, call, miss.part):
            return miss
        if not _is_habit(evidence, miss.call, miss.part):
            return miss
    if len(misses) > _MAX_CANDIDATES:
        evidence.unchecked.append(
            f"whether a message was meant for any but the {_MAX_CANDIDATES} likeliest of the "
            "unmatched calls that nearly fit it"
        )
    return None


def has_posted_half(evidence: Evidence, call: Call) -> bool:
    """Whether a call's peer has a call open that would be its other half.

    Counting leaves a send unmatched while its receive is a wildcard that has not returned.
    """
    states, peer = evidence.survey(RankStates), call.signature.peer
    if peer is None or peer not in states:
        return False
    return any(are_halves(call, half) for half in states[peer].open_messages)


def _near_misses(evidence: Evidence, call: Call) -> list[NearMiss]:
    """Other ranks' unmatched calls that one argument keeps from this one, the likeliest first."""
    misses = []
    for other in evidence.derive(unmatched_calls):
        wrong = disagreements(call, other)
        if wrong is None or len(wrong) != 1:
            continue
        if other.rank != call.rank and not has_posted_half(evidence, other):
            misses.append(NearMiss(other, wrong[0]))
    return sorted(misses, key=lambda miss: _LIKELIEST_FIRST.index(miss.part))


def _is_habit(evidence: Evidence, call: Call, part: str) -> bool:
    """Whether this part of a call's address is what it was at the same point of earlier steps."""
    return addressed_as_ever(evidence.trace.log(call.rank), call.index, with_tags=part == "tag")
