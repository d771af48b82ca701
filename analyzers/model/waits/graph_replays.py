"""Where a device may be within the replay of a CUDA graph.

It shows only that it has begun the replay and not ended it. So the rank has a wait in each of the
graph's lanes, and is in fact held by only some of them. The others are ruled out by their peers.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain

from colltrace.analyzers.model.open_calls import Wait
from colltrace.trace.log import LaneKey

# Whether a wait's peers have completed their part of its call with this seq.
PeersHaveCompleted = Callable[[Wait, int], bool]


def narrow(waits: dict[int, list[Wait]], peers_have_completed: PeersHaveCompleted) -> None:
    """Cut down the waits of all ranks' replays to what can hold them up."""
    unreached: dict[LaneKey, int] = {}
    for wait in chain.from_iterable(waits.values()):
        if wait.reached is False and not wait.is_message:
            unreached[wait.key] = min(wait.call.seq, unreached.get(wait.key, wait.call.seq))
    for rank, own in waits.items():
        if any(wait.call.signature.replayed for wait in own):
            own = [_up_to(wait, unreached.get(wait.key, -1)) for wait in own]
            waits[rank] = _by_lanes(own, peers_have_completed)


def _up_to(wait: Wait, unreached_seq: int) -> Wait:
    """A wait without its calls after one that a device has yet to reach, where all must meet."""
    if wait.reached is False:
        return replace(wait, last_seq=wait.call.seq)
    if wait.call.signature.replayed and wait.call.seq <= unreached_seq < wait.last_seq:
        return replace(wait, last_seq=unreached_seq)
    return wait


def _by_lanes(waits: list[Wait], peers_have_completed: PeersHaveCompleted) -> list[Wait]:
    """One rank's waits, with the lanes of its replay under way ruled out or put in order.

    A lane that the peers are through with cannot, unless they are through with all: then the
    device is at fault. Of blocking calls, each lane's first waits behind the earlier ones.
    """
    running = [wait for wait in waits if wait.is_in_replay]
    if len(running) < 2:
        return waits
    through = [wait for wait in running if peers_have_completed(wait, wait.last_seq)]
    if len(through) == len(running):
        return waits
    kept = []
    for wait in waits:
        if wait in through:
            continue
        is_ordered = wait in running and wait.call.signature.mode == "blocking"
        if is_ordered and not peers_have_completed(wait, wait.call.seq):
            kept.append(replace(wait, last_seq=wait.call.seq, whole=wait))
        else:
            kept.append(wait)
    return kept


def pass_over(waits: list[Wait], unhindered: Wait) -> bool:
    """Take a rank's replay past a wait that nothing holds up. False if it must stay there."""
    if not unhindered.is_in_replay:
        return False
    if unhindered.whole is not None:
        waits[waits.index(unhindered)] = unhindered.whole
        return True
    if unhindered.call.failure is not None:
        return False
    stream = unhindered.call.signature.stream
    if sum(wait.is_in_replay and wait.call.signature.stream == stream for wait in waits) < 2:
        return False
    waits.remove(unhindered)
    return True
