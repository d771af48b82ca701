"""What became of the ranks that others wait for, or that failed by themselves."""

import time
from dataclasses import replace
from enum import Enum, auto
from functools import cache, partial

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.gates import Gate
from colltrace.analyzers.model.open_calls import Wait
from colltrace.analyzers.model.rank_state import RankState
from colltrace.analyzers.model.wait_graph import SECOND, WaitGraph, wait_graph
from colltrace.format.journal import Failure

_OUTLIVED_NS = 2 * SECOND  # ranks that are stopped together end closer than this
_SAME_CLOCK_SLACK_NS = SECOND // 10
_OTHER_CLOCK_SLACK_NS = 10 * SECOND
_SILENT_NS = 20 * SECOND  # more than heartbeats take to reach another host


class Fate(Enum):
    CRASHED = auto()  # it says so itself
    DIED = auto()  # without a word, before the others
    SILENT = auto()  # gave no sign of life while others waited
    ELSEWHERE = auto()  # alive, and not in the call
    WENT_PAST = auto()  # alive, and beyond the point at which it would have made the call
    BEHIND = auto()  # not in the call, and its dump cannot say where it is
    LATE = auto()  # waited for, but not for long


def fates(evidence: Evidence) -> dict[int, Fate]:
    graph = evidence.derive(wait_graph)
    found = {rank: Fate.CRASHED for rank, state in graph.states.items() if state.crashed}
    worst = cache(partial(_worst, graph))
    for rank in graph.roots():
        state = graph.states[rank]
        if rank not in found and not state.finished:
            wait, overdue = max(
                map(worst, graph.awaited_at[rank]), key=lambda w: (w[1], w[0].age_ns)
            )
            if fate := _of_awaited(graph, state, wait, overdue):
                found[rank] = fate
    for rank in _died_first(graph):
        if found.get(rank, Fate.LATE) is Fate.LATE:
            found[rank] = Fate.DIED
    return found


def _worst(graph: WaitGraph, gate: Gate) -> tuple[Wait, bool]:
    """The longest wait, and whether it is overdue. A timeout further back counts too."""
    wait = max(gate.waits.values(), key=lambda wait: (graph.is_overdue(wait), wait.age_ns))
    if graph.is_overdue(wait) or wait.age_ns < SECOND or wait.call.failure is None:
        return wait, graph.is_overdue(wait)
    behind = (graph.states[rank] for rank in graph.behind(gate.waits))
    return wait, any(state.failure is Failure.TIMEOUT for state in behind)


def _of_awaited(graph: WaitGraph, state: RankState, wait: Wait, overdue: bool) -> Fate | None:
    if state.rank in graph.too_late:
        return Fate.ELSEWHERE
    if state.failure is not None and not _lost_listener_to_timeout(graph, state, wait):
        return None  # a victim of something else
    if state.is_dump:
        return Fate.BEHIND if overdue else Fate.LATE
    kept_living = state.idle_ns * 2 >= wait.age_ns
    # Pending gradients only show that a backward pass has begun, not that it has come to its wait.
    gates = graph.waits_at.get(state.rank, ())
    own = (gate.waits[state.rank] for gate in gates)
    if kept_living and any(w.certain and w.call.signature.purpose != "gradients" for w in own):
        return None  # held up in a call that everyone has made
    if state.wrote_end and state.interrupted and not kept_living:
        return _before_it_obeyed(graph, state, wait)
    if (
        not state.running
        and graph.running
        and wait.age_ns >= _OUTLIVED_NS
        and not state.interrupted
    ):
        return Fate.DIED
    if not overdue:
        return Fate.LATE
    if kept_living or _lived_through(graph, state, wait):
        return Fate.WENT_PAST if went_past(state, wait) else Fate.ELSEWHERE
    return Fate.SILENT


def _before_it_obeyed(graph: WaitGraph, state: RankState, wait: Wait) -> Fate | None:
    """It was told to stop. Blocked ranks cannot obey, and their waiting since is not its fault."""
    waiter = graph.states[wait.call.rank]
    until_ns = waiter.broke_ns or waiter.ended_ns
    since_ns = until_ns - state.ended_ns
    if not _share_a_clock(state, waiter):
        since_ns = waiter.wall_ns(until_ns) - state.wall_ns(state.ended_ns) + _OTHER_CLOCK_SLACK_NS
    waited_ns = wait.age_ns - max(0, since_ns)
    if waited_ns < SECOND:
        return None
    return Fate.ELSEWHERE if graph.is_overdue(replace(wait, age_ns=waited_ns)) else Fate.LATE


def _lost_listener_to_timeout(graph: WaitGraph, state: RankState, wait: Wait) -> bool:
    """Only a side thread's call failed, and only once those who awaited the main one gave up."""
    if not (state.main_is_free and state.failure is Failure.BROKEN and state.broke_ns):
        return False
    gave_up_ns = graph.states[wait.call.rank].wall_ns(wait.call.failed_ns)
    timed_out = wait.call.failure is Failure.TIMEOUT
    return timed_out and state.wall_ns(state.broke_ns) >= gave_up_ns - SECOND


def went_past(state: RankState, wait: Wait) -> bool:
    return wait.call.signature.purpose == "gradients" and state.backward_since_call


def _lived_through(graph: WaitGraph, state: RankState, wait: Wait) -> bool:
    """A rank that is busy on other groups is never idle, yet alive."""
    if state.running:
        return time.time_ns() - state.wall_ns(state.last_ns) < min(_SILENT_NS, wait.age_ns / 2)
    waiter = graph.states[wait.call.rank]
    return not _ended_before(state, waiter, wait.call.issued_ns + wait.age_ns // 2)


def _ended_before(state: RankState, other: RankState, other_ns: int) -> bool:
    """On another host only the wall clocks can tell, and roughly; doubt counts as yes."""
    if _share_a_clock(state, other):
        return state.last_ns <= other_ns + _SAME_CLOCK_SLACK_NS
    return state.wall_ns(state.last_ns) <= other.wall_ns(other_ns) + _OTHER_CLOCK_SLACK_NS


def _share_a_clock(state: RankState, other: RankState) -> bool:
    return bool(state.process.clock) and state.process.clock == other.process.clock


def _died_first(graph: WaitGraph) -> set[int]:
    """Ranks whose death others lived to see. Where all were stopped at once there is none."""
    states = graph.states.values()
    gone = [s for s in states if not (s.running or s.blind or s.finished) and s.failure is None]
    killed = {state.rank for state in gone if state.end is None}
    if any(state.interrupted for state in states):
        return _killed_before_signal(graph, killed) or _signalled_alone(graph)
    if any(_was_swept_away(state) for state in states):
        return set()
    return _seen_dying(graph, killed)


def _was_swept_away(state: RankState) -> bool:
    """It lost a peer and was itself killed at once, as when all ranks are killed in turn."""
    if state.failure is not Failure.BROKEN or state.end is not None or state.running:
        return False
    return state.last_ns - (state.broke_ns or 0) < _SAME_CLOCK_SLACK_NS


def _seen_dying(graph: WaitGraph, candidates: set[int]) -> set[int]:
    """Those among the candidates whose peers then lost their connection, for no other reason."""
    found: set[int] = set()
    for gate in graph.gates:
        witnesses = (graph.states[rank] for rank in gate.waits)
        witness = next((state for state in witnesses if state.failure is Failure.BROKEN), None)
        peers = [graph.states[rank] for rank in gate.peers if witness and rank in graph.states]
        if witness and not any(p.crashed or p.failure is Failure.TIMEOUT for p in peers):
            dead = {
                peer.rank
                for peer in peers
                if peer.rank in candidates and _ended_before(peer, witness, witness.broke_ns or 0)
            }
            found |= dead & set(gate.missing) or dead
    return found


def _killed_before_signal(graph: WaitGraph, killed: set[int]) -> set[int]:
    """A launcher answers one rank's death by sending SIGTERM to the others."""
    signalled = [state for state in graph.states.values() if state.got_sigterm]
    if not signalled or any(state.crashed for state in graph.states.values()):
        return set()
    witness = signalled[0]
    if len(killed) > len(signalled) or not witness.process.clock:
        return _seen_dying(graph, killed)
    return {
        rank
        for rank in killed
        if _ended_before(graph.states[rank], witness, witness.last_ns + SECOND)
    }


def _signalled_alone(graph: WaitGraph) -> set[int]:
    signalled = [state for state in graph.states.values() if state.interrupted]
    others = [state for state in graph.states.values() if not state.interrupted]
    if any(state.failure is not None for state in signalled) or len(signalled) > len(others):
        return set()
    if any(state.end is None and not state.running for state in others):
        return set()
    return _seen_dying(graph, {state.rank for state in signalled if state.got_sigterm})
