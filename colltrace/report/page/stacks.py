"""Stacks, one by one and merged into a tree."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from itertools import groupby

from dash import html

from colltrace.format.columns import location
from colltrace.format.records import Frame
from colltrace.report.page.blocks import Node, box, folded, more, span

Frames = tuple[Frame, ...]
# Frames from the outermost on, what is done there, and by which ranks.
Branch = tuple[Frames, str, set[int]]

_MAX_BRANCHES = 8
_MAX_DEPTH = 6


def frame_line(frame: Frame, style: str = "") -> Node:
    function = f" in {frame.function}" if frame.file and frame.function else ""
    return box(
        f"frame {style} {'library' if frame.library else ''}",
        span(
            "where", location(frame), span("function", function), title=frame.file or frame.module
        ),
        html.Code(frame.source) if frame.source else None,
    )


def stack_lines(frames: Frames, other: Frames | None = None) -> Node:
    """Innermost first. Frames that `other` lacks are marked."""
    if not frames:
        return html.P("No stack was recorded.", className="about")
    shared = {_line(frame) for frame in (frames if other is None else other)}
    return box("stack", [frame_line(f, "" if _line(f) in shared else "differs") for f in frames])


def stack_tree(branches: Sequence[Branch], name: Callable[[Collection[int]], Node]) -> Node:
    """Shared frames are shown once, and the tree forks where ranks part ways, in their order."""
    return box("tree", _forks(branches, name, _MAX_DEPTH))


def _forks(branches: Sequence[Branch], name: Callable[[Collection[int]], Node], depth: int) -> Node:
    forks: defaultdict[object, list[Branch]] = defaultdict(list)
    for branch in branches:
        forks[_line(branch[0][0]) if branch[0] else branch[1]].append(branch)
    ordered = list(forks.values())
    shown = ordered[: _MAX_BRANCHES - 1] + ordered[_MAX_BRANCHES - 1 :][-1:]
    return [[_fork(fork, name, depth) for fork in shown], more(len(ordered) - len(shown), "places")]


def _fork(branches: list[Branch], name: Callable[[Collection[int]], Node], depth: int) -> Node:
    common = 0
    for level in zip(*(frames for frames, _, _ in branches), strict=False):
        if len(set(map(_line, level))) > 1:
            break
        common += 1
    rest = [(frames[common:], doing, ranks) for frames, doing, ranks in branches]
    if len({(frames, doing) for frames, doing, _ in rest}) == 1:
        below = box("doing", rest[0][1])
    else:
        below = _forks(rest, name, depth - 1) if depth else more(len(rest), "places")
    members = set().union(*(ranks for _, _, ranks in branches))
    return box("fork", name(members), _folding_libraries(branches[0][0][:common]), below)


def _folding_libraries(frames: Frames) -> Node:
    parts = []
    for is_library, run in groupby(frames, key=lambda frame: frame.library):
        lines = [frame_line(frame) for frame in run]
        is_long = is_library and len(lines) > 2
        parts.append(folded(f"{len(lines)} library frames", lines) if is_long else lines)
    return parts


def _line(frame: Frame) -> tuple[str, str]:
    """The same on hosts that keep a file under different paths."""
    return location(frame), frame.function
