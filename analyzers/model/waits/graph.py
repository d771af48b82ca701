"""Who waits for whom: executors point to gates, and gates to the executors that must open them."""

from collections import defaultdict
from collections.abc import Iterable

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.open_calls import Wait
from colltrace.analyzers.model.rank_state import RankStates
from colltrace.analyzers.model.waits.executors import Executor, Gate, Status
from colltrace.analyzers.model.waits.gates import Wiring
from colltrace.analyzers.model.waits.patience import Patience
from colltrace.format.journal import Failure


class WaitGraph:
    """The state of a job as one graph, in which every kind of hang has its own shape.

    Waits that end at a running thread are a stuck rank, and at a running queue a stalled device.
    Waits that come back to where they began are a deadlock. A gate that needs nobody, and yet
    stays shut, is a stalled call.
    """

    def __init__(self, evidence: Evidence) -> None:
        self.states = evidence.survey(RankStates)
        self.all_joined = len(self.states) == evidence.trace.world_size
        self.patience = Patience(self.states, evidence.options.stall_limit)
        self.is_overdue = self.patience.is_overdue
        wiring = Wiring(evidence, self.states, self.patience)
        self.gates, self.windows = wiring.gates, wiring.windows
        self.executors = {
            rank: [*own.threads.values(), *own.queues] for rank, own in wiring.ranks.items()
        }

    def status(self, executor: Executor) -> Status:
        """What an executor is doing. Nothing else decides whether one is blocked."""
        state = executor.state
        if state.why_unknown:
            return Status.UNKNOWN
        if executor.follows or any(gate.needs for gate in executor.gates):
            return Status.BLOCKED
        if executor.stalled_at:
            return Status.RUNNING
        if executor.is_queue or self._is_inside_call(executor):
            return Status.BLOCKED
        if state.crashed or state.finished:
            return Status.ENDED
        return Status.RUNNING

    def roots(self) -> list[Executor]:
        """The executors at which waits end, by rank."""
        needed = dict.fromkeys(executor for gate in self.gates for executor in gate.needs)
        ends = [executor for executor in needed if self.status(executor) is not Status.BLOCKED]
        return sorted(ends, key=lambda executor: executor.rank)

    def waits_for(self, executors: Iterable[Executor]) -> dict[int, Wait]:
        """The waits, by rank, that need these executors directly."""
        gates = dict.fromkeys(gate for executor in executors for gate in executor.needed_at)
        return waits_at(gates)

    def behind(self, ranks: Iterable[int]) -> set[int]:
        """These ranks, and all that wait for them or have lost their connection through them."""
        awaited_at: defaultdict[int, list[Gate]] = defaultdict(list)
        for gate in self.gates:
            broken = any(wait.call.failure is Failure.BROKEN for wait in gate.waits.values())
            for rank in gate.peers if broken or not gate.needs else ():
                awaited_at[rank].append(gate)
            for rank in gate.missing:
                awaited_at[rank].append(gate)
        reached = set(ranks)
        frontier, passed = list(reached), set()
        while frontier:
            for gate in awaited_at[frontier.pop()]:
                if gate not in passed:
                    passed.add(gate)
                    frontier += gate.waits.keys() - reached
                    reached.update(gate.waits)
        return reached

    def _is_inside_call(self, thread: Executor) -> bool:
        """Whether a thread is held in a call that everyone has made, and did not freeze there."""
        waits = [gate.waits[thread.rank] for gate in thread.gates]
        if not thread.state.process.shows.waits:  # it may wait for a member that is not listed
            return bool(waits)
        longest_ns = thread.longest_awaited.age_ns if thread.longest_awaited else 0
        for wait in waits:
            if wait.call.failure is not None:
                return True
            if wait.blocks_thread and 2 * wait.age_ns >= longest_ns:
                return True
        return False


def wait_graph(evidence: Evidence) -> WaitGraph:
    """The graph of a trace."""
    return WaitGraph(evidence)


def waits_at(gates: Iterable[Gate]) -> dict[int, Wait]:
    """The waits at these gates, one for each rank."""
    waits: dict[int, Wait] = {}
    for gate in gates:
        waits.update(gate.waits)
    return waits
