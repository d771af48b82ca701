"""Ranks that finished without making a call that others made."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from colltrace.analyzers.divergence.blame import keeps_its_order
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
    run = index - run_around(usual.site_tokens, index).start
    diagnosis = Diagnosis(Edit.LEFT, len(usual) - index, run)
    dispute = Dispute(key, early.seq, [callers, gone], tuple(gone.ranks), diagnosis, agreed=index)
    shift = None
    if key.lane is Lane.COLLECTIVE:
        shift = hidden_shift(usual, deviant, index)
        if shift is not None and shift.lacking < 0:
            shift = None  # calls that the finished ranks added cannot be why they are short
        dispute = with_origin(evidence, dispute, usual, deviant, shift)
    if len(callers.calls) > len(gone.calls):
        return dispute
    return _against_callers(dispute, usual, deviant) or dispute


def _against_callers(dispute: Dispute, caller: LaneCalls, finished: LaneCalls) -> Dispute | None:
    """The dispute with the callers as its culprits, if it is they who left the job's habit."""
    is_new = _is_new_to_the_job(caller, finished, dispute.seq - caller.first)
    if not is_new and not _departs_alone(dispute, caller, finished):
        return None
    callers, gone = dispute.usual, dispute.deviant
    dispute = replace(dispute, culprits=tuple(callers.ranks), from_new_stack=is_new)
    if dispute.showed_at is None:
        return replace(dispute, diagnosis=replace(dispute.diagnosis, run=0))
    # Where it began the finished ranks were in a call too, and theirs is the usual one.
    edit = Edit.EXTRA if dispute.diagnosis.edit is Edit.SKIP else Edit.OTHER
    return replace(
        dispute,
        sides=[gone, callers],
        diagnosis=replace(dispute.diagnosis, edit=edit),
        work_done={kind: (own, theirs) for kind, (theirs, own) in dispute.work_done.items()},
    )


def _departs_alone(dispute: Dispute, caller: LaneCalls, finished: LaneCalls) -> bool:
    """Whether, where the dispute began, only the finished rank did as in its earlier steps."""
    work = dispute.unequal_work
    if work is not None:
        return work.deviant == work.habit != 0
    if dispute.showed_at is None:
        return False
    return keeps_its_order(finished, dispute.seq) and not keeps_its_order(caller, dispute.seq)


def _is_new_to_the_job(caller: LaneCalls, finished: LaneCalls, index: int) -> bool:
    """Whether neither the finished rank nor the caller's earlier steps had used a call's stack."""
    stack = caller.stacks[index]
    if stack in finished.stacks[:index]:
        return False
    earlier_steps = caller.steps[:index] < caller.steps[index]
    return stack not in caller.stacks[:index][earlier_steps]
