"""What two calls' stacks say of how their ranks came to make different calls."""

import re
from typing import NamedTuple

from colltrace.format.columns import location, user_frames
from colltrace.format.records import Frame
from colltrace.format.source import branches_of
from colltrace.trace.symbols import resolve_frames

Frames = tuple[Frame, ...]  # innermost first

# How torch programs and the frameworks ask whether they are the first rank, or which they are.
_RANK_0 = re.compile(
    r"(rank|process_index)\w*(\(\))? (==|!=|>|<=|(not )?in) (0\b|[\[({](-1, 0|0, -1))"
    r"|not [\w.]*rank\b|(rank|global|process)_?(zero|0)"
    r"|main_process|master|is_(main|chief|primary)",
    re.IGNORECASE,
)
_RANK = re.compile(rf"(\b|_)(rank|process_index)\b|{_RANK_0.pattern}", re.IGNORECASE)
_PLUMBING = re.compile(r"_\w*|wrap\w*|decorate\w*|inner\w*|closure|run|call|apply|advance|func|fn")


def are_alternatives(one: Frames, other: Frames) -> bool:
    """Whether two calls are in different arms of one branch, so that a round makes only one."""
    own, theirs = user_frames(resolve_frames(one)), user_frames(resolve_frames(other))
    for mine, yours in zip(reversed(own), reversed(theirs), strict=False):
        if mine.file != yours.file:
            return False
        if mine.line != yours.line:
            return _excludes(mine, yours) or _excludes(yours, mine)
    return False


def _excludes(one: Frame, other: Frame) -> bool:
    """Whether a pass that runs one line cannot also run another of the same file."""
    other_arms = {branch.statement: branch.arm for branch in branches_of(other)}
    for branch in branches_of(one):
        if branch.statement in other_arms:
            if other_arms[branch.statement] != branch.arm:
                return True
        elif branch.jump is not None and branch.jump < other.line:
            return True
    return False


class Condition(NamedTuple):
    """What holds where one call is made, and need not hold for another."""

    text: str
    place: str  # such as "train.py:23"
    other_arm: bool = False  # the other call is in another arm of the same statement

    @property
    def tests_rank(self) -> bool:
        return _RANK.search(self.text) is not None

    @property
    def tests_for_rank_0(self) -> bool:
        return _RANK_0.search(self.text) is not None


def own_conditions(own: Frames, other: Frames) -> list[Condition]:
    """The conditions that one call is under and another is not, in the outermost frames first."""
    if not other:
        return []
    other_arms = {}
    for frame in other:
        for branch in branches_of(frame):
            other_arms[_file_name(frame), branch.statement] = branch.arm
    conditions = []
    for frame in _after_parting(own, other):
        if frame.library and _file_name(frame) == "rank_zero.py":  # Lightning's decorator
            conditions.append(Condition("rank_zero_only", location(frame)))
        for branch in branches_of(frame):
            arm = other_arms.get((_file_name(frame), branch.statement))
            if branch.condition and arm != branch.arm:
                place = f"{_file_name(frame)}:{branch.statement}"
                conditions.append(Condition(branch.condition, place, arm is not None))
    return conditions


def distinct_function(own: Frames, other: Frames) -> Frame | None:
    """The frame whose function best says what one stack does and another does not.

    That is the outermost of the user's functions that the other stack lacks; else the outermost
    such function of a library that has a telling name.
    """
    own, other = resolve_frames(own), resolve_frames(other)
    shared = {frame.function for frame in other}
    named = []
    for frame in _after_parting(own, other):
        if frame.function not in shared and _has_telling_name(frame):
            named.append(frame)
    return min(named, key=lambda frame: frame.library, default=None)


def _after_parting(own: Frames, other: Frames) -> Frames:
    """A stack's frames from the outermost that differs from another's, outermost first."""
    outermost_first = own[::-1]
    shared = 0
    for mine, yours in zip(outermost_first, reversed(other), strict=False):
        if (location(mine), mine.function) != (location(yours), yours.function):
            break
        shared += 1
    return outermost_first[shared:]


def _has_telling_name(frame: Frame) -> bool:
    """Whether a function is more than plumbing, or the collective itself."""
    if not frame.function or frame.function.startswith("<"):
        return False
    if not frame.library:
        return True
    return not _PLUMBING.fullmatch(frame.function) and "c10d" not in _file_name(frame)


def _file_name(frame: Frame) -> str:
    """A frame's file without its folder, which may differ between hosts."""
    return frame.file.rpartition("/")[2]


def is_made_by_optimizer(frames: Frames) -> bool:
    """Whether a call is part of an optimizer's step itself, and not of a closure that it runs."""
    for frame in frames:
        if "closure" in frame.function or frame.function == "backward":
            return False
        if frame.library and frame.file.endswith("optim/optimizer.py"):  # it wraps every step()
            return True
    return False


def is_made_in_forward(frames: Frames) -> bool:
    """Whether a call is part of a module's forward pass."""
    return any(frame.function == "forward" for frame in frames)
