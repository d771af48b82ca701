"""Waits that come back to where they began: ranks that wait for each other."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding, Precedence
from colltrace.analyzers.model.history import departs
from colltrace.analyzers.model.majority import minority
from colltrace.analyzers.model.open_calls import Wait
from colltrace.analyzers.model.rank_state import RankStates
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.model.waits.cycles import Cycle, cycles
from colltrace.analyzers.model.waits.executors import Gate
from colltrace.analyzers.text import plural, verb
from colltrace.analyzers.wording.calls import describe
from colltrace.analyzers.wording.near_misses import nearest_candidate
from colltrace.analyzers.wording.waits import (
    awaited_calls,
    call_indices,
    longest,
    outcome,
    waiting_sides,
)
from colltrace.analyzers.wording.windows import lock_lines
from colltrace.format.ops import Lane
from colltrace.trace.log import Call, LaneKey

_MAX_HOPS = 6  # of a cycle that are shown, and looked at for a near miss

# What the summary adds, and the hint, by the lanes in which the ranks wait.
_BY_LANE = {
    Lane.COLLECTIVE: (
        " on different groups",
        "Ranks that share groups must use them in one order. Look for a condition around one of "
        "these calls that is not the same on all ranks.",
    ),
    Lane.SEND: (
        " in sends",
        "A send may block until its receive is posted. Let some ranks receive first, or post both "
        "halves before waiting (isend and irecv, batch_isend_irecv, MPI_Sendrecv).",
    ),
    Lane.RECV: (
        " in receives",
        "Nobody sends, because all are receiving. Let one rank send first, or post the receives "
        "without blocking.",
    ),
    Lane.CREATION: (
        "",
        "Every rank must call new_group, in the same order, even for groups that it is not in. To "
        "involve members only, pass use_local_synchronization=True.",
    ),
    Lane.NONE: (
        " in locks or epochs on a window",
        "Take exclusive locks in one order on all ranks. With epochs, post before starting, and "
        "complete before waiting.",
    ),
}
_MIXED_LANES = (
    "",
    "One rank expects a message that the other has gone past. Check that every send has its "
    "receive, and that both come on the same side of the collectives around them.",
)
_ORDER = (
    "Calls on symmetric memory wait for all ranks, as NCCL's do. Look for a condition around one "
    "of these calls that is not the same on all ranks."
)
_NEAR_MISS = (
    ", with a send and a receive that do not match",
    "A send and its receive must agree in group, peer and tag.",
)


def find(evidence: Evidence) -> Iterator[Finding]:
    """One finding for the cycles at the same lines, as in each replica of a layout."""
    alike = defaultdict(list)
    for cycle in evidence.derive(cycles):
        alike[frozenset(site(wait.call.frames) for wait in cycle.waits.values())].append(cycle)
    for found in alike.values():
        finding = _finding(evidence, found)
        yield _within_one_group(evidence, found, finding) or finding


def _within_one_group(evidence: Evidence, found: list[Cycle], finding: Finding) -> Finding | None:
    """The finding with the minority as culprits, if to the program the ranks wait on one group.

    Calls with an algorithm of their own are numbered apart from their group's others.
    """
    by_lane: dict[LaneKey, dict[int, Call]] = defaultdict(dict)
    for cycle in found:
        for rank, wait in cycle.waits.items():
            by_lane[wait.key][rank] = wait.call
    if [key.lane for key in by_lane] != [Lane.COLLECTIVE] * 2:
        return None
    few, many = sorted(by_lane.values(), key=len)
    own, theirs = few[min(few)], many[min(many)]
    has_same_members = own.group and theirs.group and own.group.members == theirs.group.members
    is_numbered_apart = bool(own.signature.algorithm) != bool(theirs.signature.algorithm)
    if not (has_same_members and is_numbered_apart) or len(few) == len(many):
        return None
    summary = (
        f"{evidence.names.subject(few)} {verb(few, 'calls', 'call')} {own.signature.exact_op} "
        f"where {evidence.names.subject(many)} call {theirs.signature.exact_op}"
    )
    culprits = tuple(sorted(few))
    return replace(finding, kind="order_mismatch", summary=summary, hint=_ORDER, culprits=culprits)


def _finding(evidence: Evidence, found: list[Cycle]) -> Finding:
    """A deadlock; or a group mismatch, where some members are creating a group."""
    waits = {rank: wait for cycle in found for rank, wait in cycle.waits.items()}
    creating = {rank: wait for rank, wait in waits.items() if wait.key.lane is Lane.CREATION}
    near_miss = _near_miss(evidence, waits)
    details = [f"cycle: {_route(evidence, found[0])}", outcome(evidence, waits), *near_miss]
    if len(found) > 1:
        details.append(f"{plural(len(found) - 1, 'more cycle')} at the same lines")
    details += _departure(evidence, waits)
    if any(wait.is_on_window for wait in waits.values()):
        details += lock_lines(evidence.survey(RankStates)[rank] for rank in sorted(waits))
    lanes = {wait.key.lane for wait in (creating or waits).values()}
    where, hint = _BY_LANE[min(lanes)] if len(lanes) == 1 else _MIXED_LANES
    if Lane.NONE in lanes:
        hint = _BY_LANE[Lane.NONE][1]
    if near_miss and not creating:
        where, hint = _NEAR_MISS
    summary, culprits = _summary(evidence, waits, where), tuple(sorted(waits))
    if creating and (others := waits.keys() - creating):
        culprits = minority([creating, others])
        summary = (
            f"{evidence.names.subject(creating)} {verb(creating, 'calls', 'call')} new_group, "
        )
        summary += f"and {evidence.names.subject(others)} {verb(others, 'does', 'do')} not"
    first = longest(creating or waits)
    return Finding(
        kind="group_mismatch" if creating else "deadlock",
        severity="error",
        summary=summary,
        hint=hint,
        culprits=culprits,
        sides=waiting_sides(evidence, waits),
        details=tuple(details),
        group=first.key.group,
        seq=None if first.key.lane >= Lane.SEND else first.call.seq,
        lane=first.key.lane,
        step=first.call.step,
        precedence=Precedence.GROUPS if creating else Precedence.CYCLE,
        call_indices=call_indices(waits),
    )


def _summary(evidence: Evidence, waits: dict[int, Wait], where: str) -> str:
    """Who waits for each other, with the two sides named apart if there are two."""
    by_lane = defaultdict(list)
    for rank, wait in waits.items():
        by_lane[wait.key].append(rank)
    if len(waits) == 1:
        return f"{evidence.names.subject(waits)} waits for itself"
    if len(by_lane) == 2:
        return f"{evidence.names.both(*by_lane.values())} wait for each other{where}"
    return f"{evidence.names.subject(waits)} wait for each other{where}"


def _route(evidence: Evidence, cycle: Cycle) -> str:
    """A cycle as text, such as "rank 0 -> ranks 1,2 -> rank 0"."""
    route: dict[Gate, int] = {}
    gate = cycle.gates[min(cycle.gates)]
    while gate not in route:
        route[gate] = len(route)
        gate = cycle.gates[min(cycle.gates.keys() & gate.missing)]
    loop = list(route)[route[gate] :]
    hops = [evidence.names.label(hop.waits.keys() & cycle.gates.keys()) for hop in loop]
    if len(hops) > _MAX_HOPS:
        hops[_MAX_HOPS - 2 : -1] = [f"({len(hops) - _MAX_HOPS + 1:,} more)"]
    return " -> ".join([*hops, hops[0]])


def _near_miss(evidence: Evidence, waits: dict[int, Wait]) -> list[str]:
    """A line on a message that would be answered but for one argument, if there is one."""
    for call in [wait.call for wait in waits.values() if wait.is_message][:_MAX_HOPS]:
        if candidate := nearest_candidate(evidence, call):
            return [candidate[1]]
    return []


def _departure(evidence: Evidence, waits: dict[int, Wait]) -> list[str]:
    """A line on which of two sides made a call that it did not make there in earlier steps."""
    by_site = defaultdict(list)
    for rank, call in awaited_calls(evidence, waits).items():
        by_site[call.signature.op, call.frames].append(rank)
    if len(by_site) != 2:
        return []
    changed = {}
    for ranks in by_site.values():
        changed[departs(evidence.trace.log(ranks[0]), waits[ranks[0]].call.index)] = ranks
    if changed.keys() != {False, True}:
        return []
    who, call = evidence.names.subject(changed[True]), waits[changed[True][0]].call
    return [f"in earlier steps {who} did not make {describe(call.signature)} at this point"]


ANALYZER = Analyzer(find)
