"""Telling a swap, a skipped call and an extra call from a wrong argument."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from colltrace.analyzers.divergence.lane_calls import LaneCalls
from colltrace.analyzers.divergence.stacks import are_alternatives, own_conditions
from colltrace.analyzers.model.edits import (
    agreement_after,
    agreement_but_for_order,
    run_around,
    skip_length,
    swap_length,
)
from colltrace.analyzers.model.history import continuation
from colltrace.analyzers.model.signatures import differences, site_code
from colltrace.format.journal import Kind
from colltrace.trace.log import Call

_NEARBY_CALLS = 8  # within so few calls, a match is unlikely to be by chance
_MIN_AGREEMENT = 2  # one call that fits after a skip may well do so by chance


class Edit(Enum):
    """What the deviant side did, as seen from the usual one."""

    ARGUMENT = auto()  # made the same call with another argument
    SUBJECT = auto()  # made the same call with data of another name
    SWAP = auto()
    SKIP = auto()
    EXTRA = auto()
    FEWER = auto()  # left a run of equal calls early
    MORE = auto()  # stayed in a run of equal calls
    EARLY = auto()  # made a call that is due later: a skip or a swap, and the hang hides which
    OTHER = auto()  # made another call, and nothing more is known
    LEFT = auto()  # finished without the call


@dataclass(frozen=True)
class Diagnosis:
    """An edit, with its extent."""

    edit: Edit
    count: int = 1  # calls skipped, added or swapped
    run: int = 0  # equal calls that both sides made just before


class _Candidate(NamedTuple):
    """A diagnosis, and how well it explains the calls that follow."""

    diagnosis: Diagnosis
    explained: int  # calls
    certain: bool = False


def diagnose(usual: LaneCalls, deviant: LaneCalls, index: int) -> Diagnosis:
    """The edit that best explains why two ranks' calls at `index` differ."""
    found = _from_what_follows(usual, deviant, index)
    if found is not None:
        if _may_be_half_a_swap(usual, deviant, index, found.edit):
            return Diagnosis(Edit.EARLY)
        return found
    if _is_due_soon(usual, deviant, index):
        return Diagnosis(Edit.EARLY)
    if _is_same_call(usual, deviant, index):
        return Diagnosis(Edit.ARGUMENT)
    return _from_runs(usual, deviant, index) or Diagnosis(Edit.OTHER)


def _from_what_follows(usual: LaneCalls, deviant: LaneCalls, index: int) -> Diagnosis | None:
    """The edit after which the ranks agree the longest, if they went on."""
    candidates = [_as_wrong_argument(usual, deviant, index), _as_swap(usual, deviant, index)]
    if not _are_level_after_step(usual, deviant, index):
        candidates.append(_as_skip(Edit.SKIP, usual, deviant, index))
        candidates.append(_as_skip(Edit.EXTRA, deviant, usual, index))
    best = max(filter(None, candidates), key=lambda one: (one.certain, one.explained), default=None)
    return best.diagnosis if best else None


def _are_level_after_step(usual: LaneCalls, deviant: LaneCalls, index: int) -> bool:
    """Whether both ranks begin their next step with the same call, at the same position.

    Then no call was skipped, although a loop's next turn would fit a skip of a whole turn too.
    """
    ends = {_end_of_step(calls, index) for calls in (usual, deviant)}
    end = ends.pop()
    if ends or end is None:
        return False
    return bool(usual.stack_tokens[end] == deviant.stack_tokens[end])


def _end_of_step(calls: LaneCalls, index: int) -> int | None:
    """The index of the first call after the step, or else the backward pass, at `index`."""
    steps = calls.steps if calls.steps[-1] else calls.work_before(Kind.BACKWARD)
    later = np.flatnonzero(steps[index:] > steps[index])
    return index + int(later[0]) if len(later) else None


def _as_wrong_argument(usual: LaneCalls, deviant: LaneCalls, index: int) -> _Candidate | None:
    """The difference read as one call with a wrong argument."""
    if not _differ_in_arguments_only(usual.call(index), deviant.call(index)):
        return None
    if _is_inserted(usual, deviant, index) or _is_inserted(deviant, usual, index):
        return None
    agreed, _ = agreement_after(usual.tokens[index + 1 :], deviant.tokens[index + 1 :])
    if not agreed:
        return None
    return _Candidate(Diagnosis(Edit.ARGUMENT), agreed + 1)


def _is_inserted(full: LaneCalls, lacking: LaneCalls, index: int) -> bool:
    """Whether one rank makes the other's very call after some of its own.

    Among calls that are all alike, those that follow agree as well after a wrong argument as after
    an added call. The stacks tell which it was; without them, the ranks' numbers of calls do.
    """
    count, agreed = skip_length(full.stack_tokens, lacking.stack_tokens, index)
    one, other = full.call(index).frames, lacking.call(index).frames
    if not agreed:
        return False
    if not one or not other:
        return agreed >= _MIN_AGREEMENT and len(full) - len(lacking) == count
    return full.stacks[index] != lacking.stacks[index] and not are_alternatives(one, other)


def _as_swap(usual: LaneCalls, deviant: LaneCalls, index: int) -> _Candidate | None:
    """The difference read as the same calls in another order."""
    length = swap_length(usual.tokens, deviant.tokens, index)
    if not length:
        return None
    if deviant.stacks[index] not in usual.stacks and _is_inserted(deviant, usual, index):
        return None
    end = index + length
    agreed = agreement_but_for_order(usual.tokens[end:], deviant.tokens[end:])
    far_fetched = length > _NEARBY_CALLS and not agreed
    if far_fetched and _differ_in_arguments_only(usual.call(index), deviant.call(index)):
        return None
    # A swap that repeats in every step looks like a shift, unless the steps forbid that.
    certain = _in_one_step(usual, deviant, index, end - 1)
    return _Candidate(Diagnosis(Edit.SWAP, length), agreed + length, certain)


def _as_skip(edit: Edit, full: LaneCalls, lacking: LaneCalls, index: int) -> _Candidate | None:
    """The difference read as calls of one rank that the other leaves out."""
    count, agreed = skip_length(full.tokens, lacking.tokens, index)
    if not agreed or _has_own_line_for(lacking, index, full, index + count):
        return None
    weak = agreed < max(count, _MIN_AGREEMENT)
    if weak and _differ_in_arguments_only(full.call(index), lacking.call(index)):
        return None  # a wrong argument is the simpler story
    run = index - run_around(full.tokens, index).start
    # In a loop, a swap in every later turn fits as well, but it would leave the counts equal.
    explains_counts = index + agreed == len(lacking) == len(full) - count
    if explains_counts and not weak and _is_inserted(full, lacking, index):
        agreed += count
    return _Candidate(Diagnosis(edit, count, run), agreed)


def _has_own_line_for(own: LaneCalls, index: int, other: LaneCalls, other_index: int) -> bool:
    """Whether a rank used to make another's call from the same stack, and this is not that call."""
    stack = other.stacks[other_index]
    if stack == own.stacks[index] or stack not in own.stacks[:index]:
        return False
    if not own.is_from_new_stack(index):
        return False
    return not are_alternatives(own.call(index).frames, other.call(other_index).frames)


def _differ_in_arguments_only(one: Call, other: Call) -> bool:
    """Whether two calls are the same operation, for the same model or layer."""
    return {"operation", "owner"}.isdisjoint(differences(one.signature, other.signature))


def _in_one_step(usual: LaneCalls, deviant: LaneCalls, first: int, last: int) -> bool:
    """Whether steps are marked, and both ranks made a stretch of calls in one and the same."""
    if not usual.steps[-1]:
        return False
    return len({*usual.steps[[first, last]], *deviant.steps[[first, last]]}) == 1


def _may_be_half_a_swap(usual: LaneCalls, deviant: LaneCalls, index: int, edit: Edit) -> bool:
    """Whether a seeming skip may be a swap whose second call a crash has cut off."""
    lacking = {Edit.SKIP: deviant, Edit.EXTRA: usual}.get(edit)
    if lacking is None or not lacking.breaks_off_after(index):
        return False
    theirs, own = usual.call(index).signature, deviant.call(index).signature
    if theirs.purpose == own.purpose == "gradients" and "owner" in differences(theirs, own):
        # A rank that leaves out a model's gradients has left out its forward pass too.
        passes = usual.passes_before(Kind.FORWARD, index)
        return passes == deviant.passes_before(Kind.FORWARD, index)
    return _is_due_soon(usual, deviant, index)


def _is_due_soon(usual: LaneCalls, deviant: LaneCalls, index: int) -> bool:
    """Whether, in earlier steps, the deviant rank's call came shortly after the usual one."""
    expected = continuation(usual.tokens, index)[: _NEARBY_CALLS + 1].tolist()
    if expected[:1] != [usual.tokens[index]] or _repeats(usual, index):
        return False
    return deviant.tokens[index] in expected[1:] and not deviant.is_from_new_stack(index)


def _repeats(calls: LaneCalls, index: int) -> bool:
    """Whether a call is the one before it again, from the same stack."""
    if index == 0 or calls.site_tokens[index] != calls.site_tokens[index - 1]:
        return False
    return calls.call(index).frames == calls.call(index - 1).frames  # for a barrier's sake


def _is_same_call(usual: LaneCalls, deviant: LaneCalls, index: int) -> bool:
    """Whether two calls are one call of the program, which may be written in two branches."""
    one, other = usual.call(index), deviant.call(index)
    if not _differ_in_arguments_only(one, other):
        return False
    if usual.stacks[index] == deviant.stacks[index]:
        return True
    if not are_alternatives(one.frames, other.frames):
        if usual.stacks[index] in deviant.stacks[:index]:
            return False  # the deviant rank has a line for that call, and this is another
        if _library_functions(one) != _library_functions(other):
            return False
    if site_code(one.frames) == site_code(other.frames) or one.signature.root is not None:
        return True
    if "size" not in differences(one.signature, other.signature):
        return True
    return bool(one.signature.shapes) and one.signature.shapes == other.signature.shapes


def _library_functions(call: Call) -> list[str]:
    """The libraries' functions through which a call is made."""
    return [frame.function for frame in call.frames if frame.library]


def _from_runs(usual: LaneCalls, deviant: LaneCalls, index: int) -> Diagnosis | None:
    """A different number of turns of a loop, where one rank is still in it."""
    for edit, looping, other in ((Edit.FEWER, usual, deviant), (Edit.MORE, deviant, usual)):
        if not _repeats(looping, index) or _is_for_some_ranks(other, looping, index):
            continue
        run = run_around(looping.site_tokens, index)
        further = run.stop - index
        # Further calls show a batch of asynchronous ones, unless the host merely ran ahead.
        is_batch = further > 1 and not looping.call(index).signature.queued
        if is_batch or _may_follow_a_loop(other, index):
            return Diagnosis(edit, further, index - run.start)
    return None


def _may_follow_a_loop(calls: LaneCalls, index: int) -> bool:
    """Whether a call is a barrier or a known one, and so not one that was slipped into a loop."""
    if calls.call(index).signature.op == "barrier":
        return True
    return not calls.is_from_new_stack(index)


def _is_for_some_ranks(own: LaneCalls, other: LaneCalls, index: int) -> bool:
    """Whether a rank's call is under a test of the rank that the other's call is not under."""
    conditions = own_conditions(own.call(index).frames, other.call(index).frames)
    return any(condition.tests_rank for condition in conditions)
