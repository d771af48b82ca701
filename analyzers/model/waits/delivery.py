"""Whether a message that a thread waits for has its other half.

MPI_Waitall and MPI_Sendrecv say nothing until all are done, so each of theirs looks pending.
"""

from collections import defaultdict

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.channels import Channel
from colltrace.analyzers.model.messages import Unpaired, are_halves, unpaired
from colltrace.analyzers.model.open_calls import Wait
from colltrace.analyzers.model.rank_state import RankState, States
from colltrace.format.ops import ANY
from colltrace.trace.log import Call


class Delivery:
    """The open sends and receives of all ranks, and what counting says of them."""

    def __init__(self, evidence: Evidence, states: States) -> None:
        self._evidence = evidence
        self._posted: defaultdict[tuple[int | None, int | None], list[Call]] = defaultdict(list)
        for rank, state in states.items():
            awaited = [wait.call for wait in state.waits if wait.is_message]
            for call in (*state.open_messages, *awaited):
                self._posted[rank, call.signature.peer].append(call)
                if call.signature.op == "send":
                    self._posted[ANY, call.signature.peer].append(call)

    def is_answered(self, wait: Wait, state: RankState) -> bool:
        """Whether the other half is posted, or has come and gone."""
        call, peer = wait.call, wait.key.peer
        for half in (*self._posted[peer, call.rank], *self._posted[peer, ANY]):
            if are_halves(call, half) and not self._is_spent(half, call):
                return True
        if state.failure is not None:  # the other half may have come too late to count
            return False
        if call.signature.tag != ANY:
            return self._is_paired(call) is True
        # Receives of any tag take a channel's spare messages in order.
        alike = [w for w in state.waits if w.key == wait.key and w.call.signature.tag == ANY]
        spare = self._unpaired(call)
        return spare is not None and alike.index(wait) < len(spare.sends)

    def _is_spent(self, half: Call, call: Call) -> bool:
        """Whether a half that would fit this call has already met an earlier one."""
        wants_more = _is_uncounted(call) or self._is_paired(call) is False
        return wants_more and self._is_paired(half) is True

    def _is_paired(self, call: Call) -> bool | None:
        """Whether counting gives a call its other half. None where counting cannot tell."""
        spare = self._unpaired(call)
        if spare is None or _is_uncounted(call):
            return None
        return spare.has_paired(call)

    def _unpaired(self, call: Call) -> Unpaired | None:
        """What is left over on a call's channel, if it has one."""
        op, peer = call.signature.op, call.signature.peer
        if op == "probe" or call.group is None or peer is None or peer == ANY:
            return None
        ends = (call.rank, peer) if op == "send" else (peer, call.rank)
        return self._evidence.derive(unpaired).get(Channel(call.group.id, *ends), Unpaired())


def _is_uncounted(call: Call) -> bool:
    """Whether a call takes no numbered place on a channel."""
    return call.signature.op == "probe" or ANY in (call.signature.peer, call.signature.tag)
