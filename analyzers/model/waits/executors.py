"""The nodes of the wait-for graph: what runs calls, and the gates at which it waits."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

from colltrace.analyzers.model.open_calls import Wait
from colltrace.analyzers.model.rank_state import RankState
from colltrace.analyzers.model.threads import MAIN
from colltrace.format.columns import user_frames
from colltrace.format.journal import Failure
from colltrace.trace.log import Call, LaneKey


class Status(Enum):
    """What an executor is doing."""

    BLOCKED = auto()  # it cannot go on until a call completes
    RUNNING = auto()  # no call holds it: it works, or is stuck on something else
    ENDED = auto()
    UNKNOWN = auto()


@dataclass(eq=False)
class Executor:
    """Something that runs calls in order: a host thread, or a queue on a device.

    On gloo, a rank inside all_reduce is one thread with that call at its head. On NCCL the call is
    at the head of a queue, later calls lie behind it, and the thread, which has returned from all
    of them, follows the queue: it stops wherever it needs a result.
    """

    state: RankState
    is_queue: bool = False
    heads: list[Wait] = field(default_factory=list)  # several for a batch, or a wait for many
    later: list[Wait] = field(default_factory=list)  # enqueued behind the heads
    follows: list[Executor] = field(default_factory=list)  # of its rank; it goes on when they do
    gates: list[Gate] = field(default_factory=list)  # at which its heads wait
    needed_at: list[Gate] = field(default_factory=list)
    stalled_at: Wait | None = None  # a head that its peers' devices have begun or finished
    inside: Call | None = None  # a thread's open call that does not say whom it waits for

    @property
    def rank(self) -> int:
        """The rank that it belongs to."""
        return self.state.rank

    @property
    def longest_awaited(self) -> Wait | None:
        """The longest of the waits that need it."""
        waits = [gate.longest for gate in self.needed_at if gate.longest]
        return longest_wait(waits) if waits else None


@dataclass(eq=False)
class Gate:
    """One open collective or message: who waits in it, and which executors it still needs.

    If ranks 0 and 1 are in all_reduce number 7 and rank 2 is not, the gate holds two waits and
    needs rank 2's thread. Ranks share the gate, so 16,384 cost as many edges, not their square.
    """

    key: LaneKey
    peers: tuple[int, ...]  # the members; for a message, the ranks that could be its other end
    waits: dict[int, Wait]  # by rank
    needs: list[Executor] = field(default_factory=list)
    one_of: bool = False  # any one of the needed would open it

    @cached_property
    def longest(self) -> Wait | None:
        """The wait that timed out, or else that lasted longest. Ask once the graph is built."""
        return longest_wait(self.waits.values()) if self.waits else None

    @property
    def missing(self) -> tuple[int, ...]:
        """The ranks of the executors that it needs."""
        return tuple(executor.rank for executor in self.needs)


class RankExecutors:
    """One rank's threads and queues, with its waits placed on them."""

    def __init__(self, state: RankState, waits: Iterable[Wait]) -> None:
        self.state = state
        self.threads = {
            name: Executor(state, inside=thread.inside) for name, thread in state.threads.items()
        }
        self.queues: list[Executor] = []
        self._held_streams: dict[tuple[str, int | None], Executor] = {}
        self._replay_queues: dict[tuple[str, int | None], Executor] = {}  # of its blocking calls
        for wait in waits:
            if wait.call.signature.queued:
                self._enqueue(wait)
            else:
                self._thread(wait.call.signature.thread).heads.append(wait)
        main = self.threads[MAIN]
        if not main.heads and state.threads[MAIN].awaits_threads:
            main.follows += [thread for thread in self._side_threads() if thread is not main]

    def caller(self, name: str) -> Executor:
        """The thread that would make the call which a peer made on the thread of this name."""
        if name in self.threads:
            return self.threads[name]
        return [*self._side_threads(), self.threads[MAIN]][0]

    def holder(self, key: LaneKey) -> tuple[Executor, Wait] | None:
        """The queue that holds a lane's oldest unfinished call, and that call."""
        for queue in self.queues:
            for wait in (*queue.heads, *queue.later):
                if wait.key == key:
                    return queue, wait
        return None

    def _thread(self, name: str) -> Executor:
        """The thread of this name."""
        return self.threads.setdefault(name, Executor(self.state))

    def _side_threads(self) -> list[Executor]:
        """The threads beside the main one that wait for something."""
        others = (thread for name, thread in self.threads.items() if name != MAIN)
        return [thread for thread in others if thread.heads or thread.follows]

    def _enqueue(self, wait: Wait) -> None:
        """Put a device's call behind an older one that holds its stream, or at a queue's head."""
        signature = wait.call.signature
        stream = (signature.device, signature.stream)
        ahead = self._held_streams.get(stream)
        if ahead is None and wait.reached is False:  # streams wait for each other unseen
            ahead = next(iter(self._held_streams.values()), None)
        if wait.whole and stream in self._replay_queues:
            self._replay_queues[stream].later.append(wait)
        elif ahead and _is_one_batch(ahead.heads[0], wait):
            ahead.heads.append(wait)
        elif ahead and not wait.reached:
            ahead.later.append(wait)
        else:
            queue = Executor(self.state, is_queue=True, heads=[wait])
            self.queues.append(queue)
            if wait.whole:
                self._replay_queues[stream] = queue
            if wait.holds_stream:
                self.threads.get(signature.thread, self.threads[MAIN]).follows.append(queue)
                self._held_streams.setdefault(stream, queue)


def longest_wait(waits: Iterable[Wait]) -> Wait:
    """The wait that timed out, or else that lasted longest."""
    return max(waits, key=lambda wait: (wait.call.failure is Failure.TIMEOUT, wait.age_ns))


def _is_one_batch(first: Wait, second: Wait) -> bool:
    """Whether two calls were issued as one, so that neither waits behind the other."""
    if not (first.call.signature.batched and second.call.signature.batched):
        return False
    return user_frames(first.call.frames) == user_frames(second.call.frames)
