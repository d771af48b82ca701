"""Hosts that a monitor asks for their records, and that have stopped answering.

Silence alone proves nothing, since only the monitor's way to the host may be cut. The job's other
ranks tell which it is: they either complete further calls with the host's ranks, or wait for them.
"""

from collections.abc import Iterator

from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding, Precedence, Side
from colltrace.analyzers.model.open_calls import SECOND, Wait
from colltrace.analyzers.model.rank_state import RankState
from colltrace.analyzers.model.waits.graph import WaitGraph, wait_graph
from colltrace.analyzers.text import duration, verb
from colltrace.analyzers.wording.waits import wait_fields, waiting_sides
from colltrace.format.ops import synchronizes
from colltrace.trace.log import ABSENT, RankLog

_LIMIT_NS = 10 * SECOND  # a host that is only busy answers sooner, and TCP outlasts a short loss
_TIMES_LONGEST_PAUSE = 3  # as for any other wait
_SLACK_NS = SECOND  # between the question that a host left unanswered and the reading of a peer
_OTHER_CLOCK_SLACK_NS = 10 * SECOND
_MAX_NAMED_HOSTS = 8


def find(evidence: Evidence) -> Iterator[Finding]:
    """An error for the silent hosts that hold the job up, and a note for the others."""
    answers = evidence.trace.host_answers
    ranks_on: dict[str, list[RankState]] = {host: [] for host in answers if not answers[host]}
    if not ranks_on:
        return
    graph = evidence.derive(wait_graph)
    for state in graph.states.values():
        if state.process.host in ranks_on:
            ranks_on[state.process.host].append(state)
    lost: dict[str, list[RankState]] = {}
    waits: dict[int, Wait] = {}
    unreached = []
    for host, states in sorted(ranks_on.items()):
        unheard = [state for state in states if state.why_unknown]
        if states and not unheard:
            continue  # its ranks were seen to end, and nothing is left to answer for them
        if held_up := _held_up(evidence, graph, unheard):
            lost[host] = unheard
            waits |= held_up
        else:
            unreached.append(host)
    if lost:
        yield _lost(evidence, lost, waits)
    if unreached:
        yield _unreached(unreached)


def _held_up(evidence: Evidence, graph: WaitGraph, unheard: list[RankState]) -> dict[int, Wait]:
    """The overdue waits that nothing but one host's silence explains."""
    if not unheard:
        return {}
    ranks = {state.rank for state in unheard}
    silent_ns = evidence.trace.log(unheard[0].rank).silent_ns
    waits = {}
    for gate in graph.gates:
        needs_others = any(not executor.state.why_unknown for executor in gate.needs)
        if needs_others or ranks.isdisjoint(gate.peers):
            continue
        for rank, wait in gate.waits.items():
            if _is_overdue(graph, wait, silent_ns):
                waits[rank] = wait
    if waits and _took_part_since(evidence, graph, unheard, silent_ns):
        return {}
    return waits


def _is_overdue(graph: WaitGraph, wait: Wait, silent_ns: int) -> bool:
    """Whether a wait has failed, or both it and a host's silence have outlasted the limit."""
    state = graph.states[wait.call.rank]
    if state.why_unknown or wait.presumed:
        return False
    if wait.call.failure is not None:
        return not state.interrupted
    limit_ns: float = max(_LIMIT_NS, _TIMES_LONGEST_PAUSE * state.longest_pause_ns)
    if graph.patience.stall_limit_s is not None:
        limit_ns = graph.patience.stall_limit_s * SECOND
    return graph.patience.reaches(min(wait.age_ns, silent_ns), limit_ns)


def _took_part_since(
    evidence: Evidence, graph: WaitGraph, unheard: list[RankState], silent_ns: int
) -> bool:
    """Whether a call that needs one of these ranks was begun and completed during their silence."""
    last_wall_ns = max(state.wall_ns(state.last_ns) for state in unheard)
    groups = {group.id: group for state in unheard for group in state.groups.values()}
    for group in groups.values():
        heard = (graph.states.get(rank) for rank in group.ranks)
        peer = next((state for state in heard if state and not state.why_unknown), None)
        if peer is None:
            continue
        log = evidence.trace.log(peer.rank)
        since_ns = log.last_ns + log.silent_ns - silent_ns + _SLACK_NS
        if peer.is_gone:  # its log does not say when it was read, so wall clocks have to do
            since_ns = last_wall_ns - peer.wall_ns(0) + _OTHER_CLOCK_SLACK_NS
        if _last_met_ns(log, group.id) > since_ns:
            return True
    return False


def _last_met_ns(log: RankLog, group: str) -> int:
    """When a rank began its last completed call that every member of a group must have made."""
    needs_all = []
    for signature in log.signatures:
        key = log.lane_key(signature)
        is_on_group = key is not None and key.group == group
        needs_all.append(
            is_on_group and synchronizes(signature.op, signature.nbytes, signature.uneven)
        )
    met = log.per_call(needs_all) & (log.done_ns != ABSENT)
    return int(log.calls.issued_ns[met].max(initial=ABSENT))


def _lost(evidence: Evidence, lost: dict[str, list[RankState]], waits: dict[int, Wait]) -> Finding:
    """The finding for hosts that the job waits for."""
    ranks = tuple(sorted(state.rank for states in lost.values() for state in states))
    silent_ns = evidence.trace.log(ranks[0]).silent_ns
    others = f"{evidence.names.subject(waits)} {verb(waits, 'waits', 'wait')}"
    return Finding(
        kind="host_lost",
        severity="error",
        summary=f"{_named(list(lost))} stopped answering, while {others}",
        hint="It is frozen, down, or cut off from the network. Restart the job without it.",
        culprits=ranks,
        sides=(
            Side(ranks, f"no answer for {duration(silent_ns)}"),
            *waiting_sides(evidence, waits),
        ),
        extra={"hosts": list(lost)},
        precedence=Precedence.ABSENCE,
        **wait_fields(evidence, waits),
    )


def _unreached(hosts: list[str]) -> Finding:
    """The note for silent hosts that are not shown to hold anyone up."""
    return Finding(
        kind="host_silent",
        severity="note",
        summary=f"{_named(hosts)} {verb(hosts, 'does', 'do')} not answer",
        hint="Nothing shows so far that this holds the job up. Only the way from the monitor may "
        "be cut, or nothing serves there.",
        extra={"hosts": hosts},
    )


def _named(hosts: list[str]) -> str:
    """Such as "host n3" or "hosts n3,n4"."""
    named = f"{verb(hosts, 'host', 'hosts')} {','.join(hosts[:_MAX_NAMED_HOSTS])}"
    if len(hosts) > _MAX_NAMED_HOSTS:
        named += f" and {len(hosts) - _MAX_NAMED_HOSTS:,} more"
    return named


ANALYZER = Analyzer(find)
