"""Who waits for whom: ranks point to gates, and gates to the ranks that must open them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.delivery import Pairing
from colltrace.analyzers.model.gates import Gate, gates_of, is_known
from colltrace.analyzers.model.messages import are_halves
from colltrace.analyzers.model.open_calls import Wait
from colltrace.analyzers.model.rank_state import RankState, RankStates, States
from colltrace.format.journal import Failure

SECOND = 1_000_000_000
_STALL_LIMIT_ENDED_S = 5
_STALL_LIMIT_RUNNING_S = 120
_TIMES_LONGEST_WAIT = 3
_TIMES_FOR_START_UP = 2


@dataclass
class WaitGraph:
    states: States
    stall_limit_s: float | None
    running: bool
    all_joined: bool = True
    gates: list[Gate] = field(default_factory=list)
    waits_at: dict[int, list[Gate]] = field(default_factory=lambda: defaultdict(list))
    awaited_at: dict[int, list[Gate]] = field(default_factory=lambda: defaultdict(list))
    too_late: set[int] = field(default_factory=set)  # came only after others had timed out

    def is_overdue(self, wait: Wait) -> bool:
        """Whether a wait has outlasted what a healthy job would ask of it."""
        state = self.states[wait.call.rank]
        if Failure.TIMEOUT in (wait.call.failure, state.failure):
            return True
        if state.undated:
            return True
        if self.stall_limit_s is not None:
            return wait.age_ns >= self.stall_limit_s * SECOND
        limit = (_STALL_LIMIT_RUNNING_S if self.running else _STALL_LIMIT_ENDED_S) * SECOND
        if wait.call.signature.op == "init" and not self.all_joined:
            limit *= _TIMES_FOR_START_UP
        return wait.age_ns >= max(limit, _TIMES_LONGEST_WAIT * state.longest_wait_ns)

    def waits_for_others(self, rank: int) -> bool:
        return any(gate.missing for gate in self.waits_at.get(rank, ()))

    def roots(self) -> list[int]:
        """The ranks at which waits end."""
        ends = (rank for rank in self.awaited_at if not self.waits_for_others(rank))
        ends = (rank for rank in ends if not _is_dumped_in_call(self.states[rank]))
        held: dict[object, bool] = {}
        return sorted(rank for rank in ends if not self._is_held_on_device(rank, held))

    def _is_held_on_device(self, rank: int, known: dict[object, bool]) -> bool:
        """Its host may be blocked behind a call that a peer has enqueued, but cannot get to."""
        head = _queue_head(self.states[rank])
        if head is None or rank not in self.waits_at:
            return False
        name = (head.key, rank if head.is_message else head.call.seq)
        if name not in known:
            peers = next((gate.peers for gate in self.waits_at[rank] if gate.key == head.key), ())
            known[name] = any(_holds_up(self.states.get(peer), head) for peer in peers)
        return known[name]

    def waiters(self, ranks: Iterable[int]) -> dict[int, Wait]:
        """Who waits directly for these ranks."""
        gates = dict.fromkeys(gate for rank in ranks for gate in self.awaited_at.get(rank, ()))
        return {rank: wait for gate in gates for rank, wait in gate.waits.items()}

    def behind(self, ranks: Iterable[int]) -> set[int]:
        """These ranks, and all that wait for them or have lost their connection through them."""
        reached = set(ranks)
        opened: set[Gate] = set()
        frontier = set(reached)
        unmissed = [gate for gate in self.gates if _waits_on_all(gate)]
        while frontier:
            gates = {gate for rank in frontier for gate in self.awaited_at.get(rank, ())} - opened
            gates |= {g for g in unmissed if g not in opened and not frontier.isdisjoint(g.peers)}
            opened |= gates
            frontier = {rank for gate in gates for rank in gate.waits} - reached
            reached |= frontier
        return reached


def _is_dumped_in_call(state: RankState) -> bool:
    """Gloo's dumps list no members, so it may wait for one that is not known."""
    return state.is_dump and any(not wait.call.signature.queued for wait in state.waits)


def _queue_head(state: RankState) -> Wait | None:
    queued = (wait for wait in state.waits if wait.call.signature.queued)
    return min(queued, key=lambda wait: wait.call.index, default=None)


def _holds_up(peer: RankState | None, wait: Wait) -> bool:
    if peer is None:
        return True
    head = _queue_head(peer)
    if head is None:
        return False
    if wait.is_message:
        posted = any(are_halves(wait.call, own.call) for own in peer.waits if own.is_message)
        return posted and not are_halves(wait.call, head.call)
    is_open = peer.unfinished_from.get(wait.key, wait.call.seq + 1) <= wait.call.seq
    return is_open and (head.key, head.call.seq) != (wait.key, wait.call.seq)


def _waits_on_all(gate: Gate) -> bool:
    broken = any(wait.call.failure is Failure.BROKEN for wait in gate.waits.values())
    return broken or not gate.missing


def wait_graph(evidence: Evidence) -> WaitGraph:
    states = evidence.survey(RankStates)
    too_late = _came_after_timeout(states)
    states = states | {rank: _before_it_came(states[rank]) for rank in too_late}
    running = any(state.running for state in states.values())
    all_joined = len(states) == evidence.trace.world_size
    graph = WaitGraph(states, evidence.options.stall_limit, running, all_joined, too_late=too_late)
    waits = (wait for state in states.values() for wait in _live_waits(state))
    graph.gates += gates_of(waits, states, Pairing(evidence))
    _drop_side_threads(graph)
    for gate in graph.gates:
        for rank in gate.waits:
            graph.waits_at[rank].append(gate)
    for gate in graph.gates:
        if not gate.missing:
            gate.missing = _no_longer_taking_part(graph, gate)
    for gate in graph.gates:
        for rank in gate.missing:
            graph.awaited_at[rank].append(gate)
    return graph


def _live_waits(state: RankState) -> tuple[Wait, ...]:
    if state.blind or state.crashed or (state.finished and state.end is not None):
        return ()
    if state.finalized:
        return tuple(wait for wait in state.waits if wait.call.signature.queued)
    return state.waits


def _drop_side_threads(graph: WaitGraph) -> None:
    """A rank whose main thread is awaited and elsewhere is not held up by its other threads."""
    free = {rank for rank, state in graph.states.items() if state.main_is_free}
    awaited = {
        rank
        for gate in (graph.gates if free else ())
        if any(not wait.call.signature.thread for wait in gate.waits.values())
        for rank in free.intersection(gate.missing)
    }
    for gate in graph.gates if awaited else ():
        gate.waits = {rank: wait for rank, wait in gate.waits.items() if rank not in awaited}
    graph.gates = [gate for gate in graph.gates if gate.waits]


def _no_longer_taking_part(graph: WaitGraph, gate: Gate) -> tuple[int, ...]:
    """Where all have issued a call that hangs: those who froze in it, or went elsewhere."""
    overdue = [w for w in gate.waits.values() if graph.is_overdue(w)]
    if not overdue or overdue[0].call.signature.queued or gate.one_of:
        return ()
    longest = max(overdue, key=lambda wait: wait.age_ns)
    states = (graph.states[rank] for rank in gate.peers if is_known(graph.states, rank))
    return tuple(
        state.rank
        for state in states
        if state.failure is None and not state.finished and _has_open(state, longest)
        if not state.waits or state.idle_ns * 4 < longest.age_ns
        if not graph.waits_for_others(state.rank)
    )


def _has_open(state: RankState, wait: Wait) -> bool:
    if wait.is_message:
        return any(are_halves(wait.call, call) for call in state.open_messages)
    return state.unfinished_from.get(wait.key, wait.last_seq + 1) <= wait.last_seq


def _came_after_timeout(states: States) -> set[int]:
    """Ranks whose call failed at once because the others had given up waiting for it."""
    waits = [wait for state in states.values() for wait in state.waits]
    timeout = min((w.age_ns for w in waits if w.call.failure is Failure.TIMEOUT), default=0)
    return {
        wait.call.rank
        for wait in waits
        if wait.call.failure is Failure.BROKEN
        and wait.age_ns * 2 < timeout
        and states[wait.call.rank].away_ns >= timeout * 0.9
    }


def _before_it_came(state: RankState) -> RankState:
    first = {wait.key: wait.call.seq for wait in reversed(state.waits) if wait.call.seq >= 0}
    return replace(state, reached=state.reached | first, waits=(), open_messages=())
