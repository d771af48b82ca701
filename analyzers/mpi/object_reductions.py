"""Collectives that a library builds from messages, made by some ranks only.

mpi4py reduces Python objects so: on a private copy of the group, which the first such call makes,
and with a new tag for each. In the trace that is a cycle, but most of its members are victims.
"""

from collections.abc import Iterator

import numpy as np

from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding, Precedence
from colltrace.analyzers.model.history import departs
from colltrace.analyzers.model.majority import minority
from colltrace.analyzers.model.rank_state import RankState, RankStates
from colltrace.analyzers.model.waits.cycles import cycles
from colltrace.analyzers.text import verb
from colltrace.analyzers.wording.calls import describe, sides_of
from colltrace.analyzers.wording.hints import CONDITION
from colltrace.format.ops import Lane
from colltrace.format.records import Group, Signature
from colltrace.trace.log import Call, RankLog

# Each cycle costs a reading of one rank, and each reduction a reading of all its ranks.
_MAX_CYCLES = 16
_MAX_RANKS = 1024
_QUESTION = "whether a deadlock comes from a collective that is built from messages"

_Calls = dict[int, Call]  # by rank


def find(evidence: Evidence) -> Iterator[Finding]:
    """One finding for each cycle in which some ranks reduce objects and the others do not."""
    messages = list(_a_message_of_each_cycle(evidence))
    if len(messages) > _MAX_CYCLES:
        evidence.unchecked.append(
            f"{_QUESTION}, for all but the first {_MAX_CYCLES} of {len(messages):,} cycles"
        )
    for message in messages[:_MAX_CYCLES]:
        group = message.group
        if group and _is_private(evidence.trace.log(message.rank), group):
            yield from _judge_reduction(evidence, group, message.signature.tag)


def _a_message_of_each_cycle(evidence: Evidence) -> Iterator[Call]:
    """The first awaited send or receive of each deadlock that has one."""
    for cycle in evidence.derive(cycles):
        for rank, gate in cycle.gates.items():
            if gate.waits[rank].is_message:
                yield gate.waits[rank].call
                break


def _is_private(log: RankLog, group: Group) -> bool:
    """Whether one call of the user's both made a group and sent or received on this one."""
    making, messaging = set(), set()
    for signature in log.signatures:
        if signature.op == "split_group":
            making.add(log.frames(signature.stack))
        elif _is_message_on(log, signature, group):
            messaging.add(log.frames(signature.stack))
    making.discard(())
    return not making.isdisjoint(messaging)


def _is_message_on(log: RankLog, signature: Signature, group: Group) -> bool:
    """Whether a signature is that of a send or a receive on this group."""
    key = log.lane_key(signature)
    if key is None:
        return False
    return key.group == group.id and key.lane in (Lane.SEND, Lane.RECV)


def _judge_reduction(evidence: Evidence, group: Group, tag: int | None) -> Iterator[Finding]:
    """The finding for the reduction with this tag, if some ranks are in a collective instead."""
    states = evidence.survey(RankStates)
    if len(group.ranks) > _MAX_RANKS:
        evidence.unchecked.append(f"{_QUESTION}, in groups of more than {_MAX_RANKS:,} ranks")
        return
    if not states.keys() >= set(group.ranks):
        return
    made, instead = {}, {}
    for rank in group.ranks:
        message = _first_message(evidence.trace.log(rank), group, tag)
        if message:
            made[rank] = message
            continue
        collective = _awaited_collective(states[rank], group)
        if collective is None:
            return  # it has yet to choose a side
        instead[rank] = collective
    if made and instead:
        yield _finding(evidence, made, instead)


def _first_message(log: RankLog, group: Group, tag: int | None) -> Call | None:
    """A rank's first send or receive with this tag on this group."""
    tagged = log.per_call([s.tag == tag and _is_message_on(log, s, group) for s in log.signatures])
    if not tagged.any():
        return None
    return log.call(int(np.argmax(tagged)))


def _awaited_collective(state: RankState, group: Group) -> Call | None:
    """The collective that a rank waits in, on any group with the same members as this one."""
    for wait in state.waits:
        if wait.key.lane >= Lane.SEND or wait.call.group is None:
            continue
        if wait.call.group.ranks == group.ranks:
            return wait.call
    return None


def _finding(evidence: Evidence, made: _Calls, instead: _Calls) -> Finding:
    """The finding for ranks that `made` the reduction, against those in a collective `instead`."""
    culprits = minority([made, instead]) or _departing_side(evidence, made, instead)
    parties = []
    for rank, call in made.items():
        parties.append((rank, "a collective that is built from messages", call.frames))
    for rank, call in instead.items():
        parties.append((rank, describe(call.signature), call.frames))
    collective = next(iter(instead.values()))
    assert collective.group is not None
    return Finding(
        kind="missing_call",
        severity="error",
        summary=_summary(evidence, made, instead, culprits),
        hint=CONDITION,
        culprits=culprits,
        sides=sides_of(parties),
        details=(evidence.names.group(collective.group),),
        group=collective.group.id,
        seq=collective.seq,
        step=collective.step,
        precedence=Precedence.DIVERGENCE,
        call_indices={rank: call.index for rank, call in (made | instead).items()},
    )


def _summary(evidence: Evidence, made: _Calls, instead: _Calls, culprits: tuple[int, ...]) -> str:
    """Such as "rank 2 skips a collective that ranks 0-1 make", with the culprits first."""
    makers, others = evidence.names.subject(made), evidence.names.subject(instead)
    make = verb(made, "makes", "make")
    if culprits == tuple(instead):
        return f"{others} {verb(instead, 'skips', 'skip')} a collective that {makers} {make}"
    return f"{makers} {make} a collective that {others} {verb(instead, 'does', 'do')} not"


def _departing_side(evidence: Evidence, one: _Calls, other: _Calls) -> tuple[int, ...]:
    """The ranks of the side that breaks its own habit, where the other is known to keep to its."""
    verdicts = (_departs(evidence, one), _departs(evidence, other))
    if verdicts == (True, False):
        return tuple(one)
    if verdicts == (False, True):
        return tuple(other)
    return ()


def _departs(evidence: Evidence, side: _Calls) -> bool | None:
    """Whether a side's first rank breaks the order of its earlier steps; None without such."""
    call = next(iter(side.values()))
    return departs(evidence.trace.log(call.rank), call.index)


ANALYZER = Analyzer(find)
