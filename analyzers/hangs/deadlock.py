"""Ranks that wait for each other."""

from collections import defaultdict
from collections.abc import Iterator

from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding, Precedence
from colltrace.analyzers.model.cycles import Cycle, cycles
from colltrace.analyzers.model.gates import Gate
from colltrace.analyzers.model.history import departs
from colltrace.analyzers.model.majority import minority
from colltrace.analyzers.model.open_calls import Wait
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.text import plural, verb
from colltrace.analyzers.wording.calls import describe
from colltrace.analyzers.wording.near_misses import nearest_candidate
from colltrace.analyzers.wording.waits import awaited_calls, longest, outcome, waiting_sides
from colltrace.format.ops import Lane

_MAX_HOPS = 6
_HINTS = {
    "groups": "Ranks that share groups must use them in one order. Look for a condition around "
    "one of these calls that is not the same on all ranks.",
    "send": "A send may block until its receive is posted. Let some ranks receive first, or post "
    "both halves before waiting (isend and irecv, batch_isend_irecv, MPI_Sendrecv).",
    "recv": "Nobody sends, because all are receiving. Let one rank send first, or post the "
    "receives without blocking.",
    "candidate": "A send and its receive must agree in group, peer and tag.",
    "mixed": "One rank expects a message that the other has gone past. Check that every send has "
    "its receive, and that both come on the same side of the collectives around them.",
    "new_group": "Every rank must call new_group, in the same order, even for groups that it is "
    "not in. To involve members only, pass use_local_synchronization=True.",
}


def find(evidence: Evidence) -> Iterator[Finding]:
    """Cycles at the same lines, as in each replica of a layout, are one finding."""
    alike = defaultdict(list)
    for cycle in evidence.derive(cycles):
        alike[frozenset(site(w.call.frames) for w in _waits(cycle).values())].append(cycle)
    for found in alike.values():
        yield _finding(evidence, found)


def _waits(cycle: Cycle) -> dict[int, Wait]:
    return {rank: gate.waits[rank] for rank, gate in cycle.gates.items()}


def _finding(evidence: Evidence, found: list[Cycle]) -> Finding:
    waits = {rank: wait for cycle in found for rank, wait in _waits(cycle).items()}
    creating = [rank for rank, wait in waits.items() if wait.key.lane is Lane.CREATION]
    first = longest({rank: waits[rank] for rank in creating} or waits)
    candidate = _candidate(evidence, waits)
    details = [f"cycle: {_route(evidence, found[0])}", outcome(evidence, waits), *candidate]
    if len(found) > 1:
        details.append(f"{plural(len(found) - 1, 'more cycle')} at the same lines")
    details += _departure(evidence, waits)
    case = "new_group" if creating else "candidate" if candidate else _case(waits)
    culprits = tuple(sorted(waits))
    if creating:
        culprits = minority([creating, sorted(waits.keys() - creating)])
    return Finding(
        kind="group_mismatch" if creating else "deadlock",
        severity="error",
        summary=_summary(evidence, waits, case, creating),
        hint=_HINTS[case],
        culprits=culprits,
        sides=waiting_sides(evidence, waits),
        details=tuple(details),
        group=first.key.group,
        seq=None if first.is_message else first.call.seq,
        lane=Lane.CREATION if creating else Lane.COLLECTIVE,
        step=first.call.step,
        precedence=Precedence.GROUPS if creating else Precedence.CYCLE,
        at={rank: wait.call.index for rank, wait in waits.items()},
    )


def _case(waits: dict[int, Wait]) -> str:
    lanes = {wait.key.lane for wait in waits.values()}
    cases = {Lane.COLLECTIVE: "groups", Lane.SEND: "send", Lane.RECV: "recv"}
    return cases[lanes.pop()] if len(lanes) == 1 else "mixed"


def _summary(evidence: Evidence, waits: dict[int, Wait], case: str, creating: list[int]) -> str:
    names = evidence.names
    if creating and len(creating) < len(waits):
        others = waits.keys() - creating
        call = verb(creating, "calls", "call")
        skip = verb(others, "does", "do")
        return f"{names.subject(creating)} {call} new_group, and {names.subject(others)} {skip} not"
    by_lane = defaultdict(list)
    for rank, wait in waits.items():
        by_lane[wait.key].append(rank)
    who = names.both(*by_lane.values()) if len(by_lane) == 2 else names.subject(waits)
    if len(waits) == 1:
        return f"{who} waits for itself"
    where = {
        "groups": " on different groups",
        "send": " in sends",
        "recv": " in receives",
        "candidate": ", with a send and a receive that do not match",
    }
    return f"{who} wait for each other{where.get(case, '')}"


def _route(evidence: Evidence, cycle: Cycle) -> str:
    """One way round, with the ranks at each gate named together."""
    route: list[Gate] = []
    gate = cycle.gates[min(cycle.gates)]
    seen = set()
    while gate not in seen:
        seen.add(gate)
        route.append(gate)
        gate = cycle.gates[min(rank for rank in gate.missing if rank in cycle.gates)]
    route = route[route.index(gate) :]
    hops = [evidence.names.label(gate.waits.keys() & cycle.gates.keys()) for gate in route]
    if len(hops) > _MAX_HOPS:
        hops[_MAX_HOPS - 2 : -1] = [f"({len(hops) - _MAX_HOPS + 1:,} more)"]
    return " -> ".join([*hops, hops[0]])


def _candidate(evidence: Evidence, waits: dict[int, Wait]) -> list[str]:
    messages = [wait.call for wait in waits.values() if wait.is_message][:_MAX_HOPS]
    lines = (nearest_candidate(evidence, call) for call in messages)
    return [line[1] for line in lines if line][:1]


def _departure(evidence: Evidence, waits: dict[int, Wait]) -> list[str]:
    """All members are to blame for a cycle, but it helps to know who changed their ways."""
    by_site = defaultdict(list)
    for rank, call in awaited_calls(evidence, waits).items():
        by_site[call.signature.op, call.frames].append((rank, waits[rank].call))
    if len(by_site) != 2:
        return []
    sides = list(by_site.values())
    changed = [departs(evidence.trace.log(side[0][0]), side[0][1].index) for side in sides]
    if sorted(changed, key=str) != [False, True]:
        return []
    side = sides[changed.index(True)]
    ranks = [rank for rank, _ in side]
    return [
        f"in earlier steps {evidence.names.subject(ranks)} did not make "
        f"{describe(side[0][1].signature)} at this point"
    ]


ANALYZER = Analyzer(find)
