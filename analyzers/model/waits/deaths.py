"""Which ranks died first. Where all were stopped at once, none did."""

from collections import defaultdict

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.open_calls import SECOND
from colltrace.analyzers.model.rank_state import RankState
from colltrace.analyzers.model.waits.graph import WaitGraph, wait_graph
from colltrace.analyzers.model.waits.patience import SAME_CLOCK_SLACK_NS, ended_before
from colltrace.format.journal import Failure
from colltrace.trace.liveness import Liveness

_HEARTBEAT_SLACK_NS = SECOND  # a rank's last sign of life may be this much older than its end


def died_first(evidence: Evidence) -> set[int]:
    """The ranks that were killed, and whose death others lived to see."""
    graph = evidence.derive(wait_graph)
    states = list(graph.states.values())
    killed = [state for state in states if _was_killed(graph, state)]
    any_crashed = any(state.crashed for state in states)
    if reaped := {state.rank for state in killed if _launcher_saw_it_die(state, any_crashed)}:
        return reaped
    signalled = [state for state in states if state.interrupted]
    if signalled:
        return _killed_before_signal(graph, killed) or _signalled_alone(graph, signalled)
    if any(map(_was_swept_away, states)):
        return set()
    return _seen_dying(graph, killed)


def earliest_on_each_host(states: list[RankState]) -> list[RankState]:
    """These ranks, without those that outlived one on their host: their launcher stopped them."""
    first_ns: dict[str, int] = {}
    for state in states:
        clock = state.process.clock
        first_ns[clock] = min(first_ns.get(clock, state.last_ns), state.last_ns)
    return [s for s in states if s.last_ns <= first_ns[s.process.clock] + _HEARTBEAT_SLACK_NS]


def was_aborted_waiting(graph: WaitGraph, state: RankState) -> bool:
    """Whether a rank ended as NCCL's watchdog ends one: by an abort, with a call long overdue."""
    if state.end is not None and state.end.name != "SIGABRT":
        return False
    if state.reaped is not None and state.reaped.signal != "SIGABRT":
        return False
    return any(wait.call.signature.queued and graph.is_overdue(wait) for wait in state.waits)


def _was_killed(graph: WaitGraph, state: RankState) -> bool:
    """Whether a rank is gone without a word, and nothing in its own log explains that."""
    if state.surely_alive or state.end is not None or state.failure is not None:
        return False
    if not state.process.shows.ending:
        return False
    if state.why_unknown or state.finished or state.interrupted:
        return False
    return not was_aborted_waiting(graph, state)


def _launcher_saw_it_die(state: RankState, any_crashed: bool) -> bool:
    """Whether a launcher found a rank dead. A library may abort over a peer's crash, though."""
    if state.reaped is None:
        return False
    return state.reaped.signal != "SIGABRT" or not any_crashed


def _was_swept_away(state: RankState) -> bool:
    """Whether a rank lost a peer and was itself killed at once, as when all are killed in turn."""
    if state.failure is not Failure.BROKEN or state.end is not None or state.running:
        return False
    return state.last_ns - (state.broke_ns or 0) < SAME_CLOCK_SLACK_NS


def _seen_dying(graph: WaitGraph, candidates: list[RankState]) -> set[int]:
    """The candidates whose peers then lost their connection, for no other reason."""
    ranks = {state.rank for state in earliest_on_each_host(candidates)}
    found: set[int] = set()
    for gate in graph.gates if ranks else ():
        waiters = [graph.states[rank] for rank in gate.waits]
        witness = next((state for state in waiters if state.failure is Failure.BROKEN), None)
        peers = [graph.states[rank] for rank in graph.states.keys() & gate.peers]
        if witness is None or any(p.crashed or p.failure is Failure.TIMEOUT for p in peers):
            continue
        dead = set()
        for rank in ranks.intersection(gate.peers):
            if ended_before(graph.states[rank], witness, witness.broke_ns or 0):
                dead.add(rank)
        found |= dead.intersection(gate.missing) or dead
    return found


def _killed_before_signal(graph: WaitGraph, killed: list[RankState]) -> set[int]:
    """The ranks whose death their host's launcher answered with SIGTERM to the others."""
    if any(state.crashed for state in graph.states.values()):
        return set()
    signalled = defaultdict(list)
    for state in graph.states.values():
        if state.got_sigterm:
            signalled[state.process.clock].append(state)
    killed = [state for state in killed if state.liveness is not Liveness.ALIVE]
    found: set[int] = set()
    for clock, witnesses in signalled.items():
        own = [state for state in killed if state.process.clock == clock]
        if not clock or len(own) > len(witnesses):
            return _seen_dying(graph, killed)
        signal_ns = witnesses[0].last_ns + _HEARTBEAT_SLACK_NS
        for state in earliest_on_each_host(own):
            if ended_before(state, witnesses[0], signal_ns):
                found.add(state.rank)
    return found


def _signalled_alone(graph: WaitGraph, signalled: list[RankState]) -> set[int]:
    """The few ranks that SIGTERM ended while the rest of the job was left to run."""
    others = [state for state in graph.states.values() if not state.interrupted]
    if len(signalled) > len(others) or any(state.failure is not None for state in signalled):
        return set()
    if any(state.end is None and not state.running for state in others):
        return set()
    return _seen_dying(graph, [state for state in signalled if state.got_sigterm])
