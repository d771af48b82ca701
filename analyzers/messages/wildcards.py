"""What can be said of wildcard receives that never ended, and so never named their message."""

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.messages.truncations import Truncations
from colltrace.analyzers.model.channels import Channel
from colltrace.analyzers.model.messages import are_halves, calls_of, has_wildcard, unpaired
from colltrace.analyzers.model.open_calls import MAX_MESSAGES, SECOND
from colltrace.analyzers.model.rank_state import RankState, RankStates
from colltrace.format.ops import ANY
from colltrace.trace.log import Call

# In a shorter wait, ranks' logs may have been read so far apart that they lack each other's calls.
_SETTLED_NS = 2 * SECOND


def may_have_gone_elsewhere(evidence: Evidence, send: Call, recv: Call) -> bool:
    """Whether an earlier wildcard may have taken a send, in place of the receive paired with it."""
    if recv.rank in evidence.survey(Truncations):
        return False
    wildcards = _open_wildcards(evidence.survey(RankStates)[recv.rank])
    return any(call.index < recv.index and are_halves(send, call) for call in wildcards)


def oversized(evidence: Evidence, channel: Channel) -> tuple[Call, Call] | None:
    """The first of a channel's spare sends that is too large for its wildcard, with that one."""
    state = evidence.survey(RankStates).get(channel.receiver)
    if state is None or not state.complete:
        return None
    wildcards = _open_wildcards(state)
    if not wildcards:
        return None
    is_only_sender = evidence.derive(_spare_senders).get(channel.receiver) == {channel.sender}
    if not _died_of_one(evidence, state) and not _hangs_in_turn(evidence, state, is_only_sender):
        return None
    for send in calls_of(evidence, channel.sender, evidence.derive(unpaired)[channel].sends):
        recv = next((call for call in wildcards if are_halves(send, call)), None)
        if recv is None:
            continue
        if is_too_large(send, recv):
            return send, recv
        if recv.signature.peer != ANY or is_only_sender:  # else another's message may have taken it
            wildcards.remove(recv)
    return None


def is_too_large(send: Call, recv: Call) -> bool:
    """Whether a message is known to have more bytes than a receive has room for."""
    sent, room = send.signature.nbytes, recv.signature.nbytes
    return sent is not None and room is not None and sent > room


def _open_wildcards(state: RankState) -> list[Call]:
    """A rank's wildcard receives that have not ended, oldest first."""
    return [call for call in state.open_messages if has_wildcard(call.signature)]


def _spare_senders(evidence: Evidence) -> dict[int, set[int]]:
    """For each rank, those that have sent it a message which it has not received."""
    senders: dict[int, set[int]] = {}
    for channel, fault in evidence.derive(unpaired).items():
        if fault.sends:
            senders.setdefault(channel.receiver, set()).add(channel.sender)
    return senders


def _died_of_one(evidence: Evidence, state: RankState) -> bool:
    """Whether a rank ended with only one message open, or over a truncated one."""
    if not state.running and len(state.open_messages) == 1:
        return True
    return state.crashed and state.rank in evidence.survey(Truncations)


def _hangs_in_turn(evidence: Evidence, state: RankState, is_only_sender: bool) -> bool:
    """Whether a rank hangs in wildcards that can only have taken one channel's sends, in order.

    With threads enabled, Open MPI 4.1's MPI_Waitall may never return from a truncated receive.
    """
    wildcards = _open_wildcards(state)
    if len(state.open_messages) >= MAX_MESSAGES:
        return False
    if not is_only_sender and any(call.signature.peer == ANY for call in wildcards):
        return False
    if not any(wait.age_ns >= _SETTLED_NS and wait.call in wildcards for wait in state.waits):
        return False
    log = evidence.trace.log(state.rank)
    receives = log.per_call([signature.op == "recv" for signature in log.signatures])
    return bool((receives & (log.calls.call >= wildcards[0].index)).sum() == len(wildcards))
