"""Stacks for display: where the sides of a finding part, and where all ranks were last."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import NamedTuple

from colltrace.analyzers.model.sites import site
from colltrace.analyzers.queries.overview import RankStatus
from colltrace.format.columns import location, user_frames
from colltrace.format.records import Frame
from colltrace.trace.symbols import resolve_frames

__all__ = ["Frames", "LastStack", "ShownFrame", "last_stacks", "line_key", "shown_frames", "site"]

Frames = tuple[Frame, ...]


class ShownFrame(NamedTuple):
    """A frame that a screen shows without being asked for the whole stack."""

    frame: Frame
    is_parting: bool = False  # it tells this side from another that is at the same line


@dataclass(frozen=True)
class LastStack:
    """Ranks that were last seen doing the same with the same stack."""

    frames: Frames  # outermost first
    doing: str
    ranks: frozenset[int]


def line_key(frame: Frame) -> tuple[str, str]:
    """A frame's line and function, the same on hosts that keep its file under different paths."""
    return location(frame), frame.function


def shown_frames(stack: Frames, others: Iterable[Frames], count: int) -> list[ShownFrame]:
    """The user's `count` innermost frames, and the frames that tell the stack from its look-alikes.

    Two ranks may both be at `trainer.train()` and do different things inside the library:

        train.py:9 -> trainer.py:40 in train -> trainer.py:80 in evaluate      -> all_gather
        train.py:9 -> trainer.py:30 in train -> trainer.py:60 in training_step -> all_reduce

    The first is then shown as trainer.py:80, trainer.py:40 and train.py:9. All stacks, and the
    result, are innermost first. The line that replays a graph is always shown.
    """
    parting: set[Frame] = set()
    for other in others:
        if _first_user_line(other) == _first_user_line(stack):
            parting.update(_parting_frames(stack[::-1], other[::-1]))
    usual = user_frames(stack)[:count]
    shown = []
    for frame in dict.fromkeys(stack):  # a recursion repeats its frames
        if frame in parting or frame in usual or frame.replays:
            shown.append(ShownFrame(frame, frame in parting))
    return shown


def _first_user_line(stack: Frames) -> tuple[str, str] | None:
    """The line by which a screen names a stack."""
    if not stack:
        return None
    return line_key(user_frames(stack)[0])


def _parting_frames(own: Frames, other: Frames) -> Frames:
    """The frames of `own` at which it leaves the way of `other`. Both are outermost first.

    That is a function that both run at different lines, with the function that it calls; or else
    a function that runs in place of another. Frames that only one stack has count last, since the
    recorder drops frames from a deep stack.
    """
    functions = list(map(_function_key, own)), list(map(_function_key, other))
    matcher = SequenceMatcher(None, *functions, autojunk=False)
    only_own: Frames = ()
    for change, start, stop, other_start, _ in matcher.get_opcodes():
        if change == "replace":
            return (own[start],)
        if change == "delete":
            only_own = (own[start],)
        if change == "equal":
            for depth, theirs in zip(range(start, stop), other[other_start:], strict=False):
                if line_key(own[depth]) != line_key(theirs):
                    return own[depth : depth + 2]
    return only_own


def _function_key(frame: Frame) -> tuple[str, str]:
    """A frame's function, whichever line of it runs."""
    path = frame.file or frame.module
    return path.rpartition("/")[2], frame.function


def last_stacks(statuses: Sequence[RankStatus]) -> list[LastStack]:
    """Where all ranks were last. The stacks of culprits come first, and then the rarest."""
    alike = defaultdict(list)
    culprits = set()
    for status in statuses:
        alike[status.stack, status.doing].append(status.rank)
        if status.status == "culprit":
            culprits.add(status.rank)
    stacks = []
    for (stack, doing), ranks in alike.items():
        stacks.append(LastStack(resolve_frames(stack)[::-1], doing, frozenset(ranks)))
    return sorted(stacks, key=lambda last: (culprits.isdisjoint(last.ranks), len(last.ranks)))
