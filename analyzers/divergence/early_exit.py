"""Ranks that finished without making a call that others made."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from colltrace.analyzers.divergence.classify import Diagnosis, Edit
from colltrace.analyzers.divergence.dispute import Dispute, DisputeSide, calls_at, furthest_rank
from colltrace.analyzers.divergence.lane_calls import LaneCalls, side_by_side
from colltrace.analyzers.divergence.mismatch import with_origin
from colltrace.analyzers.divergence.origin import hidden_shift
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.edits import run_around
from colltrace.analyzers.model.rank_state import RankState, RankStates, all_groups
from colltrace.format.ops import Lane
from colltrace.trace.log import LaneKey


class EarlyExit(NamedTuple):
    """The first position of a lane that ranks finished without, and those ranks."""

    seq: int
    states: list[RankState]


def early_exits(evidence: Evidence) -> dict[LaneKey, EarlyExit]:
    """The lanes in which some ranks finished with fewer calls than others made."""
    states, groups = evidence.survey(RankStates), evidence.derive(all_groups)
    furthest: defaultdict[LaneKey, int] = defaultdict(int)
    for state in states.values():
        for key, reached in state.reached.items():
            if key.lane <= Lane.CREATION:
                furthest[key] = max(furthest[key], reached)
    exits = {}
    for key, most in furthest.items():
        by_count = defaultdict(list)
        for state in filter(None, map(states.get, groups[key.group].ranks)):
            reached = state.reached.get(key, 0)
            if reached < most and _has_finished_with(state, key):
                by_count[reached].append(state)
        if by_count:
            exits[key] = EarlyExit(min(by_count), by_count[min(by_count)])
    return exits


def _has_finished_with(state: RankState, key: LaneKey) -> bool:
    """Whether a rank is known to have made all the calls that it ever will in a lane."""
    if not state.finished or state.problems:
        return False
    if state.end is None and key.group not in state.groups:
        return False  # it has ended its old groups, and may be about to join this new one
    return state.complete or key in state.reached


def examine_early_exit(evidence: Evidence, key: LaneKey, early: EarlyExit) -> Dispute | None:
    """The dispute between the ranks that finished and those that made one more call."""
    callers = DisputeSide(calls_at(evidence, key, early.seq))
    gone = DisputeSide({state.rank: state.last_call for state in early.states if state.last_call})
    if not callers.calls or not gone.calls:
        return None
    ranks = furthest_rank(evidence, key, callers), gone.call.rank
    usual, deviant = side_by_side(evidence, key, early.seq, *ranks)
    index = early.seq - usual.first
    if index >= len(usual):
        return None
    shift = None
    if key.lane is Lane.COLLECTIVE:
        shift = hidden_shift(usual, deviant, index)
    if shift is not None and shift.lacking < 0:
        shift = None  # calls that the finished ranks added cannot be why they are short
    origin = index if shift is None else shift.start
    run = index - run_around(usual.site_tokens, index).start
    diagnosis = Diagnosis(Edit.LEFT, len(usual) - index, run)
    dispute = Dispute(key, early.seq, [callers, gone], tuple(gone.ranks), diagnosis, agreed=index)
    if len(callers.calls) <= len(gone.calls) and _is_new_to_the_job(usual, deviant, origin):
        dispute = replace(
            dispute,
            culprits=tuple(callers.ranks),
            diagnosis=replace(diagnosis, run=0),
            from_new_stack=True,
        )
        if shift is not None:  # the finished ranks were in a call there, and theirs is the usual
            dispute = replace(dispute, sides=[gone, callers])
            shift = shift._replace(lacking=-shift.lacking)
            return with_origin(evidence, dispute, deviant, usual, shift)
        return dispute
    if key.lane is Lane.CREATION:
        return dispute
    return with_origin(evidence, dispute, usual, deviant, shift)


def _is_new_to_the_job(caller: LaneCalls, finished: LaneCalls, index: int) -> bool:
    """Whether neither the finished rank nor the caller's earlier steps had used a call's stack."""
    stack = caller.stacks[index]
    if stack in finished.stacks[:index]:
        return False
    earlier_steps = caller.steps[:index] < caller.steps[index]
    return stack not in caller.stacks[:index][earlier_steps]
