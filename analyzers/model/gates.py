"""The places at which ranks wait, each with the ranks that have not come to it.

Ranks share gates, so a collective of 16,384 costs 16,384 edges rather than their square.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from colltrace.analyzers.model.delivery import Pairing
from colltrace.analyzers.model.messages import are_halves
from colltrace.analyzers.model.open_calls import Wait
from colltrace.analyzers.model.rank_state import RankState, States
from colltrace.format.ops import ANY, Lane
from colltrace.format.ranks import from_ranges
from colltrace.trace.log import Call, LaneKey


@dataclass(eq=False)
class Gate:
    key: LaneKey
    peers: tuple[int, ...]  # all who take part
    missing: tuple[int, ...]  # those known not to have come
    waits: dict[int, Wait] = field(default_factory=dict)  # by waiting rank
    one_of: bool = False  # any one of the missing would open it


def gates_of(waits: Iterable[Wait], states: States, pairing: Pairing) -> Iterator[Gate]:
    posted = _posted_halves(states)
    alike: defaultdict[object, list[Wait]] = defaultdict(list)
    for wait in waits:
        signature = wait.call.signature
        if not wait.is_message:
            alike[wait.key, wait.last_seq, signature.members].append(wait)
        elif _is_answered(wait, states, posted, pairing):
            yield _message_gate([wait], states, answered=True)
        else:
            alike[wait.key, signature.tag, ANY if wait.key.peer == ANY else wait.call.rank].append(
                wait
            )
    for own in alike.values():
        yield _message_gate(own, states) if own[0].is_message else _group_gate(own, states)


def _group_gate(waits: list[Wait], states: States) -> Gate:
    wait = waits[0]
    members = wait.call.signature.members
    assert wait.call.group is not None  # a lane's key comes from its group
    peers = wait.call.group.ranks if members is None else from_ranges(members)
    missing = tuple(
        rank
        for rank in peers
        if is_known(states, rank) and states[rank].reached.get(wait.key, 0) <= wait.last_seq
        if not _lost_lane(states[rank], wait.key)
    )
    return Gate(wait.key, peers, missing, {own.call.rank: own for own in waits})


def is_known(states: States, rank: int) -> bool:
    return rank in states and not states[rank].blind


def _lost_lane(state: RankState, key: LaneKey) -> bool:
    """All its calls in the lane may be in history that was dropped, after it had passed them."""
    return not state.complete and key not in state.reached and key.lane is Lane.CREATION


def _message_gate(waits: list[Wait], states: States, *, answered: bool = False) -> Gate:
    """Ranks that all receive from any source share a gate, and so are among its peers."""
    call, key = waits[0].call, waits[0].key
    by_rank = {wait.call.rank: wait for wait in reversed(waits)}
    assert call.group is not None
    assert key.peer is not None
    peers: tuple[int, ...] = (key.peer,)
    if key.peer == ANY:
        peers = call.group.ranks
        if len(by_rank) == 1 < len(peers) and not answered:
            peers = tuple(rank for rank in peers if rank != call.rank)
    unknown = not answered and not all(is_known(states, rank) for rank in peers)
    return Gate(key, peers, () if answered or unknown else peers, by_rank, len(peers) > 1)


def _posted_halves(states: States) -> dict[tuple[int, int | None], list[Call]]:
    """Open sends and receives, by their own rank and their peer; sends also under any rank."""
    posted = defaultdict(list)
    for rank, state in states.items():
        for call in (*state.open_messages, *(w.call for w in state.waits if w.is_message)):
            for own in (rank, ANY) if call.signature.op == "send" else (rank,):
                posted[own, call.signature.peer].append(call)
    return dict(posted)


def _is_answered(
    wait: Wait, states: States, posted: dict[tuple[int, int | None], list[Call]], pairing: Pairing
) -> bool:
    """Whether the other half of a message has been posted."""
    call, peer = wait.call, ANY if wait.key.peer is None else wait.key.peer
    if call.signature.queued and wait.last_seq >= 0 and peer in states:
        other = Lane.RECV if wait.key.lane is Lane.SEND else Lane.SEND
        return (
            states[peer].reached.get(LaneKey(wait.key.group, other, call.rank), 0) > wait.last_seq
        )
    candidates = (*posted.get((peer, call.rank), ()), *posted.get((peer, ANY), ()))
    if any(are_halves(call, half) and not pairing.is_spent(half, call) for half in candidates):
        return True
    # After a failure, the other half may have come too late to count.
    return states[call.rank].failure is None and pairing.is_delivered(call, states[call.rank])
