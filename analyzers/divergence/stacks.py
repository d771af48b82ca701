"""What two calls' stacks say of how their ranks came to make different calls."""

from colltrace.format.columns import user_frames
from colltrace.format.records import Frame
from colltrace.format.source import branches_of
from colltrace.trace.symbols import resolve_frames

Frames = tuple[Frame, ...]  # innermost first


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
