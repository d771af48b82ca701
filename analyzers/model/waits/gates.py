"""The edges of the wait-for graph: which executors each open call still needs."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.messages import are_halves
from colltrace.analyzers.model.open_calls import SECOND, Wait
from colltrace.analyzers.model.rank_state import RankState, States
from colltrace.analyzers.model.waits import graph_replays
from colltrace.analyzers.model.waits.delivery import Delivery
from colltrace.analyzers.model.waits.executors import Executor, Gate, RankExecutors
from colltrace.analyzers.model.waits.patience import Patience
from colltrace.analyzers.model.waits.windows import WindowWaits
from colltrace.format.ops import ANY, Lane, synchronizes
from colltrace.format.ranks import from_ranges
from colltrace.trace.log import LaneKey


class Wiring:
    """Places every wait on an executor, and connects the executors through gates."""

    def __init__(self, evidence: Evidence, states: States, patience: Patience) -> None:
        self._known = {rank: state for rank, state in states.items() if not state.why_unknown}
        self._patience = patience
        self._late = {rank for rank, state in states.items() if patience.came_too_late(state)}
        on_time = {rank: states[rank] for rank in states.keys() - self._late}
        self._delivery = Delivery(evidence, on_time)
        self.windows = WindowWaits(self._known)
        self._absent: dict[object, list[int]] = {}
        self._most_completed: defaultdict[LaneKey, int] = defaultdict(int)
        for state in states.values():
            for key, count in state.completed.items():
                self._most_completed[key] = max(self._most_completed[key], count)
        waits = {rank: list(self._open(state)) for rank, state in states.items()}
        graph_replays.narrow(waits, self._peers_have_completed)
        while True:
            self.ranks = {rank: RankExecutors(states[rank], own) for rank, own in waits.items()}
            self.gates = self._connect()
            # A call of which nothing is known, and that nothing holds up, is taken as complete.
            open_waits = [wait for g in self.gates if not g.needs for wait in g.waits.values()]
            passed = [wait for wait in open_waits if wait.presumed]
            for wait in passed:
                waits[wait.call.rank].remove(wait)
            moved = [graph_replays.pass_over(waits[wait.call.rank], wait) for wait in open_waits]
            if not passed and not any(moved):
                break

    def _peers_have_completed(self, wait: Wait, seq: int) -> bool:
        """Whether a member has completed a collective, or the other end a message."""
        if not wait.is_message:
            return self._most_completed[wait.key] > seq
        ends = filter(None, map(self._known.get, _peers(wait)))
        return any(state.completed.get(wait.peer_key, 0) > seq for state in ends)

    def _open(self, state: RankState) -> Iterator[Wait]:
        """The waits that still hold a rank up."""
        if state.why_unknown or state.rank in self._late:
            return
        if state.finished and state.end is not None:
            return
        for wait in state.waits:
            signature = wait.call.signature
            if state.crashed and not state.made_after_crash(wait.call):
                continue
            if wait.presumed and wait.age_ns < SECOND and not self._not_issued(wait):
                continue  # the usual end of a healthy job's log
            meets = synchronizes(signature.op, signature.nbytes, signature.uneven)
            if meets and self._most_completed[wait.key] > wait.last_seq:
                wait = replace(wait, reached=True)  # or no peer could have finished it
            if signature.queued or state.finalize is None:
                yield wait

    def _connect(self) -> list[Gate]:
        """Make one gate for each open call, and give it what it needs."""
        alike: defaultdict[object, list[tuple[Executor, Wait]]] = defaultdict(list)
        for own in self.ranks.values():
            for executor in (*own.threads.values(), *own.queues):
                for wait in executor.heads:
                    alike[self._identity(wait)].append((executor, wait))
        gates = {}
        for waiters in alike.values():
            gate = self._gate({executor.rank: wait for executor, wait in reversed(waiters)})
            gates[gate] = waiters
            for executor, _ in waiters:
                executor.gates.append(gate)
        for gate in gates:
            if not gate.needs:
                self._need_dropouts(gate, gates[gate])
        for gate in gates:
            for executor in gate.needs:
                executor.needed_at.append(gate)
        return list(gates)

    def _identity(self, wait: Wait) -> object:
        """What waits at the same gate have in common."""
        signature = wait.call.signature
        if wait.is_on_window:
            return wait.key, self.windows.awaited(wait)
        if not wait.is_message:
            return wait.key, wait.last_seq, signature.members, signature.queued
        if self._is_answered(wait):
            return wait.call.rank, wait.call.index
        waiter = ANY if wait.key.peer == ANY else wait.call.rank
        return wait.key, signature.tag, waiter

    def _gate(self, waits: dict[int, Wait]) -> Gate:
        """A gate that needs the threads which have yet to call, and queues that are elsewhere."""
        wait = waits[min(waits)]
        gate = Gate(wait.key, _peers(wait), dict(sorted(waits.items())))
        if wait.is_on_window:
            awaited = self.windows.awaited(wait)
            gate.needs = [self.ranks[rank].caller(wait.call.signature.thread) for rank in awaited]
            return gate
        absent = self._not_issued(wait)
        if wait.key.peer == ANY:
            gate.one_of = True
            if len(waits) == 1 and len(gate.peers) > 1:  # it will not send to itself
                absent = [rank for rank in absent if rank != wait.call.rank]
        gate.needs = [self.ranks[rank].caller(wait.call.signature.thread) for rank in absent]
        for rank in sorted(self._known.keys() & set(gate.peers).difference(absent, waits)):
            holder = self.ranks[rank].holder(wait.peer_key)
            if holder and _is_elsewhere(*holder, wait):
                gate.needs.append(holder[0])
        return gate

    def _not_issued(self, wait: Wait) -> list[int]:
        """The ranks that are known not to have made their part of a call."""
        peers = _peers(wait)
        if wait.is_message:
            if self._is_answered(wait) or not self._known.keys() >= set(peers):
                return []
            return list(peers)
        name = (wait.key, wait.last_seq, wait.call.signature.members)
        if name not in self._absent:
            absent = [rank for rank in peers if self._lacks(rank, wait)]
            if not absent and wait.call.signature.op == "new_group" and wait.call.group:
                # Where a group is split from its parent, the other ranks take part too.
                absent = [rank for rank in wait.call.group.ranks if self._lacks(rank, wait)]
            self._absent[name] = absent
        return self._absent[name]

    def _lacks(self, rank: int, wait: Wait) -> bool:
        """Whether a rank is known not to have issued its part of a numbered call in time."""
        state, key = self._known.get(rank), wait.peer_key
        if state is None:
            return False
        if rank in self._late:
            return state.completed.get(key, 0) <= wait.last_seq
        if key.lane is Lane.CREATION and key not in state.reached and not state.complete:
            return False  # those calls may be in history that was dropped
        return state.reached.get(key, 0) <= wait.last_seq

    def _is_answered(self, wait: Wait) -> bool:
        """Whether the other half of a message has been posted."""
        if wait.call.signature.queued and wait.last_seq >= 0:  # devices match messages in order
            return not any(self._lacks(rank, wait) for rank in _peers(wait))
        return self._delivery.is_answered(wait, self._known[wait.call.rank])

    def _need_dropouts(self, gate: Gate, waiters: list[tuple[Executor, Wait]]) -> None:
        """Where all have issued a call that hangs, need those who take no part in it after all."""
        wait = max(gate.waits.values(), key=lambda wait: wait.age_ns)
        if gate.one_of or wait.is_on_window:
            return
        stalled = set(self._stalled_devices(gate, wait))
        gone = set() if stalled else self._gone_threads(gate, wait)
        for executor, own in waiters:
            if executor.rank in stalled or executor.rank in gone:
                executor.gates.remove(gate)
                gate.waits.pop(executor.rank, None)
            if executor.rank in stalled:
                executor.stalled_at = own
                gate.needs.append(executor)
        gate.needs += [self.ranks[rank].caller(wait.call.signature.thread) for rank in sorted(gone)]

    def _stalled_devices(self, gate: Gate, wait: Wait) -> list[int]:
        """The waiters whose devices have not finished, or not begun, what their peers' have."""
        if not wait.call.signature.queued:
            return []
        waiters = [rank for rank, own in gate.waits.items() if not own.presumed]
        unreached = [rank for rank in waiters if gate.waits[rank].reached is False]
        if 0 < len(unreached) < len(waiters):
            return unreached
        lead = self._most_completed[wait.key] - wait.last_seq
        if not wait.is_message and lead > 0:
            # A failure in mid-call also leaves the ranks after it in the ring one call short.
            are_few = len(waiters) == 1 or 2 * len(waiters) < len(gate.peers)
            return waiters if lead > 1 or are_few else []
        if wait.is_message:
            return unreached
        if not self._known[wait.call.rank].process.shows.heartbeats:  # every start, or else none
            unreached = [rank for rank in waiters if not gate.waits[rank].reached]
        return unreached if len(unreached) < len(waiters) else []

    def _gone_threads(self, gate: Gate, wait: Wait) -> set[int]:
        """The members that froze or died in an overdue call, or that left it to go elsewhere."""
        if not self._patience.is_overdue(wait):
            return set()
        gone = set()
        for rank in sorted(self._known.keys() & gate.peers):
            state, thread = self._known[rank], self.ranks[rank].caller(wait.call.signature.thread)
            if state.failure is not None or state.finished or not state.process.shows.ending:
                continue
            if not _has_open(state, wait) or any(other.needs for other in thread.gates):
                continue
            if any(map(self._patience.is_overdue, state.waits)):
                continue  # it waited too, until something ended it
            if not state.waits or not self._patience.lived_through(state, wait):
                gone.add(rank)
        return gone


def _peers(wait: Wait) -> tuple[int, ...]:
    """The ranks that take part in a collective, or that may be the other end of a message."""
    assert wait.call.group is not None  # a lane's key comes from its group
    if wait.call.signature.members is not None:
        return from_ranges(wait.call.signature.members)
    if wait.key.peer is None or wait.key.peer == ANY:
        return wait.call.group.ranks
    return (wait.key.peer,)


def _is_elsewhere(queue: Executor, own: Wait, wait: Wait) -> bool:
    """Whether a queue, whose oldest call in the lane is `own`, has yet to come to a peer's call."""
    if own.call.seq > wait.last_seq:
        return False
    if own.last_seq < wait.last_seq or own in queue.later:
        return True
    return wait.is_message and own.reached is False


def _has_open(state: RankState, wait: Wait) -> bool:
    """Whether a rank's part of a call is issued, and not known to be complete."""
    if wait.is_message and not wait.call.signature.queued:
        return any(are_halves(wait.call, call) for call in state.open_messages)
    return state.completed.get(wait.peer_key, 0) <= wait.last_seq
