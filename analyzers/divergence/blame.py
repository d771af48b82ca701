"""Which side of a dispute is at fault."""

from colltrace.analyzers.divergence.dispute import Dispute, DisputeSide
from colltrace.analyzers.divergence.lane_calls import LaneCalls
from colltrace.analyzers.divergence.stacks import own_conditions
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.history import departs_at
from colltrace.analyzers.model.majority import minority
from colltrace.trace.log import LaneKey

# With more equal sides than this, ranks differ by their data, and none of them is the norm.
_MAX_TIED_SIDES = 8


def blame(evidence: Evidence, key: LaneKey, seq: int, sides: list[DisputeSide]) -> tuple[int, ...]:
    """The minority; on a tie, those who depart from their own earlier steps; else nobody.

    Only calls up to `seq` count, so it does not matter how far hosts have run ahead of devices.
    """
    outvoted = minority([side.ranks for side in sides])
    most = max(len(side.calls) for side in sides)
    tied = [side for side in sides if len(side.calls) == most]
    if outvoted or len(tied) > _MAX_TIED_SIDES:
        return outvoted
    histories = [LaneCalls(evidence.trace.log(side.ranks[0]), key, seq) for side in tied]
    steady = [side for side, own in zip(tied, histories, strict=True) if keeps_its_order(own, seq)]
    if len(steady) == 1:
        return _all_but(steady[0], sides)
    if len(tied) != 2:
        return ()
    for own, other in ((0, 1), (1, 0)):
        if _took_a_new_branch(histories[own], histories[other], seq):
            return _all_but(tied[other], sides)
    return ()


def keeps_its_order(calls: LaneCalls, seq: int) -> bool:
    """Whether a rank makes the call, from the stack, that its earlier steps had at this point."""
    return departs_at(calls.stack_tokens, seq - calls.first) is False


def _took_a_new_branch(own: LaneCalls, other: LaneCalls, seq: int) -> bool:
    """Whether a rank calls from a new stack, under a condition that the other rank passed by.

    That the other skipped the call would look the same. So the other must be at a call of its
    earlier steps, or the condition must be one by which programs single out rank 0.
    """
    index, other_index = seq - own.first, seq - other.first
    if not own.is_from_new_stack(index):
        return False
    conditions = own_conditions(own.call(index).frames, other.call(other_index).frames)
    passed_by = [condition for condition in conditions if not condition.other_arm]
    has_history = departs_at(other.stacks, other_index) is not None
    if has_history and not other.is_from_new_stack(other_index):
        return bool(passed_by)
    return own.log.rank == 0 and any(condition.tests_for_rank_0 for condition in passed_by)


def blame_at_origin(evidence: Evidence, dispute: Dispute) -> tuple[int, ...]:
    """The culprits of a dispute that began earlier than it showed, if its sides are tied.

    Where it shows, the side that is ahead is the first to come to something new, guilty or not.
    """
    if minority([side.ranks for side in dispute.sides]):
        return dispute.culprits
    work = dispute.unequal_work
    if dispute.showed_at is not None:
        culprits = blame(evidence, dispute.key, dispute.seq, dispute.sides)
        return culprits or _sole_callers(evidence, dispute) or dispute.culprits
    if work is None or not work.habit:
        return dispute.culprits
    innocent = {work.usual: dispute.usual, work.deviant: dispute.deviant}.get(work.habit)
    if innocent is None:
        return dispute.culprits
    return _all_but(innocent, dispute.sides)


def _sole_callers(evidence: Evidence, dispute: Dispute) -> tuple[int, ...]:
    """The one of two sides whose stack the other never used, up to where the dispute showed."""
    used, own = [], []
    for side in (dispute.usual, dispute.deviant):
        calls = LaneCalls(evidence.trace.log(side.call.rank), dispute.key, dispute.seq)
        used.append(calls.stacks[: (dispute.showed_at or dispute.seq) + 1 - calls.first])
        own.append(calls.stacks[dispute.seq - calls.first])
    match own[0] in used[1], own[1] in used[0]:
        case True, False:
            return _all_but(dispute.usual, dispute.sides)
        case False, True:
            return _all_but(dispute.deviant, dispute.sides)
    return ()


def _all_but(innocent: DisputeSide, sides: list[DisputeSide]) -> tuple[int, ...]:
    """The ranks of every side but one."""
    ranks: list[int] = []
    for side in sides:
        if side is not innocent:
            ranks += side.calls
    return tuple(sorted(ranks))
