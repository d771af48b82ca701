"""Ranks that enqueued calls which their device does not carry out."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding, Precedence, Side
from colltrace.analyzers.model.majority import minority
from colltrace.analyzers.model.open_calls import Wait
from colltrace.analyzers.model.rank_state import RankState, all_groups
from colltrace.analyzers.model.wait_graph import SECOND, WaitGraph, wait_graph
from colltrace.analyzers.text import plural, verb
from colltrace.analyzers.wording.calls import describe, place, sides_of
from colltrace.format.journal import Done, Kind
from colltrace.format.ops import Lane, synchronizes
from colltrace.format.segment import Ints
from colltrace.trace.log import ABSENT, LaneKey, RankLog

_STALL_NS = SECOND // 2
_HINT = (
    "Its host went on, so the fault lies below Python. Look for an Xid in dmesg and nvidia-smi on "
    "that host, a CUDA error in that rank's output, or a kernel that never ends."
)


@dataclass(frozen=True)
class _Lag:
    """How one rank's device stands in one lane."""

    wait: Wait
    missed: int  # calls that need all members, which a peer has completed and this rank has not
    started: bool = False  # the device is known to have reached the call
    timed: bool = False  # it would be known


_Lags = dict[LaneKey, dict[int, _Lag]]


@dataclass(frozen=True)
class _Measure:
    waits: dict[int, list[Wait]]
    completed: dict[LaneKey, int]  # the most that any member has

    def map(self, log: RankLog) -> _Lags:
        return {wait.key: {log.rank: self._lag(log, wait)} for wait in self.waits[log.rank]}

    def merge(self, left: _Lags, right: _Lags) -> _Lags:
        for key, lags in right.items():
            left.setdefault(key, {}).update(lags)
        return left

    def _lag(self, log: RankLog, wait: Wait) -> _Lag:
        lane, until = log.lanes[wait.key], min(self.completed[wait.key], wait.last_seq + 1)
        if not log.is_dump and not _was_asked_in_stall(log, lane):
            return _Lag(wait, 0)
        passed = lane[(log.seq[lane] >= wait.call.seq) & (log.seq[lane] < until)]
        # A broadcast's root, for one, may finish while its receivers are still busy elsewhere.
        loose = log.per_call(
            [
                s.op != "unknown" and not synchronizes(s.op, s.nbytes, s.uneven)
                for s in log.signatures
            ]
        )
        missed = max(until - wait.call.seq, 0) - int(loose[passed].sum())
        # A recorder reads its timing events with later calls, so a stall leaves some unread.
        started = (log.device_start_ns != ABSENT) & log.is_dump
        position = log.position_of(wait.key, wait.call.seq)
        return _Lag(wait, missed, bool(started[position]), bool(started.any()))


def _was_asked_in_stall(log: RankLog, lane: Ints) -> bool:
    """Otherwise calls may look unfinished only because nobody has looked."""
    dones = log.events_of(Kind.DONE)
    late = dones.time_ns >= log.calls.issued_ns.max() + _STALL_NS
    told = dones.call[late & (dones.detail == Done.UPPER_BOUND)]
    return bool(np.isin(told, log.calls.call[lane]).any())


def find(evidence: Evidence) -> Iterator[Finding]:
    graph = evidence.derive(wait_graph)
    waits = {rank: own for rank, state in graph.states.items() if (own := _overdue(graph, state))}
    completed = _most_completed(graph) if waits else {}
    if not any(graph.states[rank].timed_dump for rank in waits):
        # Only a rank whose peers have got further can be found out, and needs reading again.
        waits = {
            rank: own
            for rank, own in waits.items()
            if any(completed[wait.key] > wait.call.seq for wait in own)
        }
    if not waits:
        return
    lags = evidence.trace.fold(_Measure(waits, completed), waits)
    groups = evidence.derive(all_groups)
    left_behind: dict[int, _Lag] = {}
    not_started: dict[int, _Lag] = {}
    for key, lane in lags.items():
        for rank in _left_behind(lane, groups[key.group].ranks):
            known = left_behind.setdefault(rank, lane[rank])
            left_behind[rank] = min(known, lane[rank], key=lambda lag: lag.wait.call.index)
        not_started |= {rank: lane[rank] for rank in _never_started(graph, lane)}
    if left_behind:
        yield _finding(evidence, left_behind, "completed")
    if not_started := {rank: lag for rank, lag in not_started.items() if rank not in left_behind}:
        yield _finding(evidence, not_started, "started")


def _overdue(graph: WaitGraph, state: RankState) -> list[Wait]:
    return [
        wait
        for gate in graph.waits_at.get(state.rank, ())
        if (wait := gate.waits[state.rank]).call.signature.queued
        if wait.key.lane is Lane.COLLECTIVE and wait.call.seq >= 0 and graph.is_overdue(wait)
    ]


def _completed(state: RankState, key: LaneKey) -> int:
    return state.unfinished_from.get(key, state.reached.get(key, 0))


def _most_completed(graph: WaitGraph) -> dict[LaneKey, int]:
    most: defaultdict[LaneKey, int] = defaultdict(int)
    for state in graph.states.values():
        for key in state.reached:
            most[key] = max(most[key], _completed(state, key))
    return most


def _left_behind(lane: dict[int, _Lag], members: tuple[int, ...]) -> list[int]:
    """A rank that fails in mid-call also leaves those after it in the ring one call short."""
    by_one = [rank for rank, lag in lane.items() if lag.missed == 1]
    by_more = [rank for rank, lag in lane.items() if lag.missed > 1]
    if by_more or len(by_one) < 2:
        return by_more or by_one
    outvoted = minority([by_one, set(members).difference(by_one)])
    return by_one if set(outvoted) == set(by_one) else []


def _never_started(graph: WaitGraph, lane: dict[int, _Lag]) -> list[int]:
    """Those with no older call in the way of one that their peers' devices are running."""
    running = {lag.wait.call.seq for lag in lane.values() if lag.started}
    if len(running) != 1:
        return []
    mostly_timed = 2 * sum(lag.started for lag in lane.values()) >= len(lane)
    return [
        rank
        for rank, lag in lane.items()
        if not lag.started and (lag.timed or mostly_timed) and lag.wait.call.seq in running
        if lag.wait.call.index == min(wait.call.index for wait in graph.states[rank].waits)
    ]


def _finding(evidence: Evidence, lags: dict[int, _Lag], peers_have: str) -> Finding:
    ranks, states = tuple(sorted(lags)), evidence.derive(wait_graph).states
    waits = {rank: lags[rank].wait for rank in ranks}
    first = waits[ranks[0]]
    lanes = {wait.key: wait for wait in waits.values()}
    peers = {
        peer
        for key, wait in lanes.items()
        for peer in evidence.derive(all_groups)[key.group].ranks
        if peer in states and peer not in lags and states[peer].reached.get(key, 0) > wait.call.seq
        if peers_have == "started" or _completed(states[peer], key) > wait.call.seq
    }
    own = sides_of(
        (rank, f"enqueued {describe(wait.call.signature)}, never {peers_have}", wait.call.frames)
        for rank, wait in waits.items()
    )
    device = verb(ranks, "its device", "their devices")
    queued = plural(first.last_seq - first.call.seq + 1, "call")
    return Finding(
        kind="device_stalled",
        severity="error",
        summary=f"{evidence.names.subject(ranks)} enqueued calls that {device} never {peers_have}, "
        f"though {verb(ranks, 'its', 'their')} peers did",
        hint=_HINT,
        culprits=ranks,
        sides=(*own, Side(tuple(sorted(peers)), f"{peers_have} it")) if peers else own,
        details=(f"{place(evidence, first.call)}; rank {ranks[0]} has {queued} unfinished there",),
        group=first.key.group,
        seq=first.call.seq,
        step=first.call.step,
        precedence=Precedence.ABSENCE,
        at={rank: wait.call.index for rank, wait in waits.items()},
    )


ANALYZER = Analyzer(find)
