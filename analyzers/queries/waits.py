"""The wait-for graph for screens, with like ranks as one node."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Finding, Report
from colltrace.analyzers.kinds import KINDS
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.model.waits.cycles import cycles
from colltrace.analyzers.model.waits.executors import Gate
from colltrace.analyzers.model.waits.graph import wait_graph
from colltrace.analyzers.queries.overview import RankStatus, rank_statuses, shown_waits

Role = Literal["cycle", "root", "waiting"]
_Awaited = Mapping[Gate, set[int]]  # the ranks that the waiters at each gate wait for
_Waiters = Mapping[Gate, list[int]]


@dataclass(frozen=True)
class WaitNode:
    """Ranks that do the same at the same line, in the same role, equally far from a cause."""

    statuses: tuple[RankStatus, ...]
    role: Role
    distance: int  # how many waits lie between it and a root, a cycle or a call that all are in
    awaited: tuple[int, ...]  # the ranks that its own wait for
    is_awaited: bool

    @property
    def ranks(self) -> tuple[int, ...]:
        """The node's ranks."""
        return tuple(status.rank for status in self.statuses)

    @property
    def is_blamed(self) -> bool:
        """Whether its ranks are culprits. Culprits share a node with no others."""
        return self.statuses[0].status == "culprit"


@dataclass(frozen=True)
class FoldedWaits:
    """The wait-for graph with like ranks as one node.

    If ranks 0 to 6 wait for rank 7, `nodes` are the root (7,) and the waiting (0, ..., 6), and
    `edges` is [(1, 0)].
    """

    nodes: list[WaitNode]  # by distance, with culprits first
    edges: list[tuple[int, int]]  # positions in `nodes`: the first waits for the second
    unrelated: list[int]  # ranks that are left out, since they are no part of the chosen finding


def folded_waits(evidence: Evidence, report: Report, finding: Finding | None = None) -> FoldedWaits:
    """The ranks that wait or are waited for: all, or those that bear on one finding."""
    statuses = rank_statuses(evidence, report)
    waiters, awaited = _gates_in_use(evidence, report, statuses)
    roles = _roles(evidence, report, statuses, waiters, awaited)
    distances = _distances(roles, waiters, awaited)
    related = set(roles)
    if finding is not None and not related.isdisjoint(finding.parties):
        related &= _related_ranks(evidence, finding, waiters, awaited)
    alike = defaultdict(list)
    for rank in sorted(related):
        status = statuses[rank]
        place = status.status, status.doing, site(status.stack)
        alike[roles[rank], distances[rank], place].append(status)
    gate_of: dict[int, Gate] = {}
    for gate, ranks in waiters.items():
        gate_of |= dict.fromkeys(ranks, gate)
    nodes, all_awaited = [], set().union(*awaited.values())
    for (role, distance, _), own in alike.items():
        needed: set[int] = set()
        for gate in {gate_of[status.rank] for status in own if status.rank in gate_of}:
            needed |= awaited[gate]
        is_awaited = any(status.rank in all_awaited for status in own)
        nodes.append(WaitNode(tuple(own), role, distance, tuple(sorted(needed)), is_awaited))
    nodes.sort(key=lambda node: (node.distance, not node.is_blamed))
    return FoldedWaits(nodes, _edges(nodes), sorted(roles.keys() - related))


def _gates_in_use(
    evidence: Evidence, report: Report, statuses: list[RankStatus]
) -> tuple[_Waiters, _Awaited]:
    """The gates at which ranks are shown to wait: each one's waiters, and whom it waits for."""
    waits = shown_waits(evidence, report)
    gone = set()
    for status in statuses:
        if status.rank not in waits and status.status in ("culprit", "absent"):
            gone.add(status.rank)
    waiters, awaited = {}, {}
    for gate in evidence.derive(wait_graph).gates:
        own = [rank for rank, wait in gate.waits.items() if waits.get(rank) is wait]
        if not own:
            continue
        waiters[gate], awaited[gate] = own, set(gate.missing)
        if not gate.needs:  # a member may have died in the call, or left no file
            awaited[gate] = gone.intersection(gate.peers)
    return waiters, awaited


def _roles(
    evidence: Evidence,
    report: Report,
    statuses: list[RankStatus],
    waiters: _Waiters,
    awaited: _Awaited,
) -> dict[int, Role]:
    """The role of each rank that waits, is waited for, or is said by a finding to hold the job."""
    roles: dict[int, Role] = {}
    for ranks in awaited.values():
        roles |= dict.fromkeys(ranks, "root")
    for finding in report.findings:
        if KINDS[finding.kind].view == "waits":
            roles |= dict.fromkeys(finding.culprits, "root")
    for status in statuses:
        if status.status in ("late", "stuck", "idle"):
            roles[status.rank] = "root"
        elif status.status == "blocked":
            roles[status.rank] = "waiting"
    for waiting in waiters.values():
        roles |= dict.fromkeys(waiting, "waiting")
    for cycle in evidence.derive(cycles):
        roles |= dict.fromkeys(cycle.gates, "cycle")
    return roles


def _distances(roles: Mapping[int, Role], waiters: _Waiters, awaited: _Awaited) -> dict[int, int]:
    """For each rank, how many waits lead from it to a cycle, or to a rank that waits for nobody."""
    needed_at = defaultdict(list)
    waits_for_others = set()
    for gate, ranks in awaited.items():
        for rank in ranks:
            needed_at[rank].append(gate)
        if ranks:
            waits_for_others.update(waiters[gate])
    queue = [rank for rank in roles if roles[rank] == "cycle" or rank not in waits_for_others]
    distances, passed = dict.fromkeys(queue, 0), set[Gate]()
    for rank in queue:  # grows as it is walked
        for gate in set(needed_at[rank]) - passed:
            passed.add(gate)
            for waiter in set(waiters[gate]).difference(distances):
                distances[waiter] = distances[rank] + 1
                queue.append(waiter)
    return dict.fromkeys(roles, 0) | distances  # the rest are in or behind an unsettled cycle


def _related_ranks(
    evidence: Evidence, finding: Finding, waiters: _Waiters, awaited: _Awaited
) -> set[int]:
    """A finding's parties, the ranks that they wait for, and all that wait behind them."""
    related = evidence.derive(wait_graph).behind(finding.parties)
    for gate, ranks in waiters.items():
        if not finding.parties.isdisjoint(ranks):
            related |= awaited[gate]
    return related


def _edges(nodes: list[WaitNode]) -> list[tuple[int, int]]:
    """The pairs of nodes of which the first has a rank that waits for one of the second."""
    node_of: dict[int, int] = {}
    for number, node in enumerate(nodes):
        node_of |= dict.fromkeys(node.ranks, number)
    edges = set()
    for number, node in enumerate(nodes):
        for rank in node_of.keys() & node.awaited:
            edges.add((number, node_of[rank]))
    return sorted(edges)
