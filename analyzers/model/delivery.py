"""Which open messages have met their other half, though their ranks have not yet seen it.

MPI_Waitall and MPI_Sendrecv say nothing until all are done, so each of theirs looks pending.
"""

from collections import Counter

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.messages import Channel, Unpaired, unpaired
from colltrace.analyzers.model.rank_state import RankState
from colltrace.format.ops import ANY
from colltrace.trace.log import Call, LaneKey


class Pairing:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._turns: dict[int, dict[int, int]] = {}  # by rank

    def is_delivered(self, call: Call, state: RankState) -> bool:
        """A call that is awaited alone would have returned, so it never counts."""
        channel = _channel(call)
        if channel is None or len(state.waits) < 2:
            return False
        if call.signature.tag != ANY:
            return self._is_paired(call) is True
        if call.rank not in self._turns:
            self._turns[call.rank] = _turns(state)
        return self._turns[call.rank][call.index] <= len(self._misfit(channel).sends)

    def is_spent(self, half: Call, call: Call) -> bool:
        """Whether a half that would fit this call has already met an earlier one."""
        wants_more = _is_uncounted(call) or self._is_paired(call) is False
        return wants_more and self._is_paired(half) is True

    def _is_paired(self, call: Call) -> bool | None:
        channel = _channel(call)
        if channel is None or _is_uncounted(call):
            return None
        return self._misfit(channel).has_paired(call)

    def _misfit(self, channel: Channel) -> Unpaired:
        return self._evidence.derive(unpaired).get(channel, Unpaired())


def _turns(state: RankState) -> dict[int, int]:
    """Receives of any tag take a channel's spare messages in order: each one's turn, from 1."""
    seen: Counter[LaneKey] = Counter()
    turns = {}
    for wait in state.waits:
        if wait.call.signature.tag == ANY:
            seen[wait.key] += 1
            turns[wait.call.index] = seen[wait.key]
    return turns


def _is_uncounted(call: Call) -> bool:
    return call.signature.op == "probe" or ANY in (call.signature.peer, call.signature.tag)


def _channel(call: Call) -> Channel | None:
    op, peer = call.signature.op, call.signature.peer
    if op not in ("send", "recv") or call.signature.queued or not call.group:
        return None
    if peer is None or peer == ANY:
        return None
    return Channel(call.group.id, *((call.rank, peer) if op == "send" else (peer, call.rank)))
