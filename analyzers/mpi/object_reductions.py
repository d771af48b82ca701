"""Collectives that a library builds from messages, made by some ranks only.

mpi4py reduces Python objects so: on a private copy of the group, which the first such call makes,
and with a new tag for each. In the trace that is a cycle, but most of its members are victims.
"""

from collections.abc import Iterator

import numpy as np

from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding, Precedence
from colltrace.analyzers.model.cycles import cycles
from colltrace.analyzers.model.history import departs
from colltrace.analyzers.model.majority import minority
from colltrace.analyzers.model.rank_state import RankState, RankStates
from colltrace.analyzers.text import verb
from colltrace.analyzers.wording.calls import describe, sides_of
from colltrace.analyzers.wording.hints import CONDITION
from colltrace.format.ops import Lane
from colltrace.format.records import Group, Signature
from colltrace.trace.log import Call, RankLog

_MAX_RANKS = 1024  # each is read again
_MAX_CYCLES = 16
_WHAT = "a collective that is built from messages"


def find(evidence: Evidence) -> Iterator[Finding]:
    for cycle in evidence.derive(cycles)[:_MAX_CYCLES]:
        waits = (gate.waits[rank] for rank, gate in cycle.gates.items())
        message = next((wait.call for wait in waits if wait.is_message), None)
        group = message.group if message else None
        if message and group and _is_private(evidence.trace.log(message.rank), group):
            yield from _disagreement(evidence, group, message.signature.tag)


def _is_private(log: RankLog, group: Group) -> bool:
    """Whether one call of the user's both made a group and sent or received on this one."""
    making = {log.frames(s.stack) for s in log.signatures if s.op == "split_group"} - {()}
    return any(log.frames(s.stack) in making for s in log.signatures if _is_message(log, s, group))


def _is_message(log: RankLog, signature: Signature, group: Group) -> bool:
    key = log.lane_key(signature)
    return key is not None and key.group == group.id and key.lane >= Lane.SEND


def _disagreement(evidence: Evidence, group: Group, tag: int | None) -> Iterator[Finding]:
    states = evidence.survey(RankStates)
    if len(group.ranks) > _MAX_RANKS or not all(rank in states for rank in group.ranks):
        return
    made, instead = {}, {}
    for rank in group.ranks:
        if call := _first_message(evidence.trace.log(rank), group, tag):
            made[rank] = call
        elif call := _awaited_collective(states[rank], group):
            instead[rank] = call
        else:
            return  # it has yet to choose a side
    if made and instead:
        yield _finding(evidence, made, instead)


def _first_message(log: RankLog, group: Group, tag: int | None) -> Call | None:
    tagged = log.per_call([s.tag == tag and _is_message(log, s, group) for s in log.signatures])
    return log.call(int(np.argmax(tagged))) if tagged.any() else None


def _awaited_collective(state: RankState, group: Group) -> Call | None:
    calls = (wait.call for wait in state.waits if not wait.is_message)
    return next((call for call in calls if call.group and call.group.ranks == group.ranks), None)


def _finding(evidence: Evidence, made: dict[int, Call], instead: dict[int, Call]) -> Finding:
    culprits = minority([made, instead]) or _departing(evidence, made, instead)
    makers, others = evidence.names.subject(made), evidence.names.subject(instead)
    make, other = verb(made, "makes", "make"), next(iter(instead.values()))
    if culprits == tuple(instead):
        summary = f"{others} {verb(instead, 'skips', 'skip')} a collective that {makers} {make}"
    else:
        summary = f"{makers} {make} a collective that {others} {verb(instead, 'does', 'do')} not"
    parties = [(rank, _WHAT, call.frames) for rank, call in made.items()]
    parties += ((rank, describe(call.signature), call.frames) for rank, call in instead.items())
    assert other.group is not None
    return Finding(
        kind="missing_call",
        severity="error",
        summary=summary,
        hint=CONDITION,
        culprits=culprits,
        sides=sides_of(parties),
        details=(evidence.names.group(other.group),),
        group=other.group.id,
        seq=other.seq,
        step=other.step,
        precedence=Precedence.DIVERGENCE,
        at={rank: call.index for rank, call in (made | instead).items()},
    )


def _departing(evidence: Evidence, *sides: dict[int, Call]) -> tuple[int, ...]:
    calls = [next(iter(side.values())) for side in sides]
    changed = [departs(evidence.trace.log(call.rank), call.index) for call in calls]
    return tuple(sides[changed.index(True)]) if set(changed) == {False, True} else ()


ANALYZER = Analyzer(find)
