"""All ranks' last stacks, merged into one tree."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from colltrace.analyzers.queries.overview import RankStatus
from colltrace.analyzers.queries.stacks import Frames, LastStack, last_stacks, line_key
from colltrace.analyzers.rank_names import RankNamer, compact
from colltrace.dashboard.parts.blocks import Node, box, folded, more, span
from colltrace.dashboard.parts.stacks import frame_line

_MAX_BRANCHES = 8  # at one fork
_MAX_DEPTH = 6  # of forks within forks
_MAX_UNFOLDED = 2  # library frames in a row
_PARTING_FRAMES = 2  # the line at which a branch leaves the others, and the function that it calls


@dataclass(frozen=True)
class StackTree:
    """A tree that shows shared frames once, and forks where ranks part ways."""

    statuses: Sequence[RankStatus]  # of every rank, in order
    names: RankNamer

    def draw(self) -> Node:
        """The whole tree."""
        return box("tree", self._branches(last_stacks(self.statuses), _MAX_DEPTH))

    def _branches(self, stacks: Sequence[LastStack], depth_left: int) -> Node:
        """A branch for each next frame of these stacks. Of too many, the first and the last."""
        by_next_frame: defaultdict[object, list[LastStack]] = defaultdict(list)
        for stack in stacks:
            key = line_key(stack.frames[0]) if stack.frames else stack.doing
            by_next_frame[key].append(stack)
        branches = list(by_next_frame.values())
        shown = branches
        if len(branches) > _MAX_BRANCHES:
            shown = [*branches[: _MAX_BRANCHES - 1], branches[-1]]  # the last is the commonest
        in_sight = _PARTING_FRAMES if len(branches) > 1 else 0
        drawn = [self._branch(own, in_sight, depth_left) for own in shown]
        return [drawn, more(len(branches) - len(shown), "places")]

    def _branch(self, stacks: list[LastStack], in_sight: int, depth_left: int) -> Node:
        """The frames that these stacks share, and what follows. The first `in_sight` never fold."""
        shared = _shared_frames(stacks)
        rests = [replace(stack, frames=stack.frames[len(shared) :]) for stack in stacks]
        if len({(rest.frames, rest.doing) for rest in rests}) == 1:
            below = box("doing", rests[0].doing)
        elif depth_left:
            below = self._branches(rests, depth_left - 1)
        else:
            below = more(len(rests), "places")
        lines = [*map(frame_line, shared[:in_sight]), _with_libraries_folded(shared[in_sight:])]
        return box("fork", self._heading(stacks), lines, below)

    def _heading(self, stacks: list[LastStack]) -> Node:
        """A branch's ranks, with their state if they share one, or else the culprits among them."""
        by_state = defaultdict(list)
        ranks: list[int] = []
        for stack in stacks:
            ranks += stack.ranks
        for rank in ranks:
            by_state[self.statuses[rank].status].append(rank)
        tag = None
        if len(by_state) == 1:
            [state] = by_state
            tag = span(f"tag {state}", state)
        elif "culprit" in by_state:
            tag = span("tag culprit", f"culprit: {compact(by_state['culprit'])}")
        return box("who", self.names.label(ranks), tag)


def _shared_frames(stacks: list[LastStack]) -> Frames:
    """The outermost frames that all these stacks have."""
    shared = []
    for level in zip(*(stack.frames for stack in stacks), strict=False):
        if len(set(map(line_key, level))) > 1:
            break
        shared.append(level[0])
    return tuple(shared)


def _with_libraries_folded(frames: Frames) -> list[Node]:
    """A line for each frame, with long runs of library frames folded away."""
    parts = []
    for is_library, run in groupby(frames, key=lambda frame: frame.library):
        lines = list(map(frame_line, run))
        if is_library and len(lines) > _MAX_UNFOLDED:
            parts.append(folded(f"{len(lines)} library frames", lines))
        else:
            parts += lines
    return parts
