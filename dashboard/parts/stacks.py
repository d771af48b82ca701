"""Frames and stacks as lines of a page."""

from dash import html

from colltrace.analyzers.queries.stacks import Frames, line_key
from colltrace.dashboard.parts.blocks import Node, box, span
from colltrace.format.columns import location
from colltrace.format.records import Frame


def frame_line(frame: Frame, style: str = "") -> Node:
    """A frame's file, line, function and source. Its tooltip has the whole path."""
    function = ""
    if frame.file and frame.function:  # else the location is the function
        function = f" in {frame.function}"
    if frame.replays:
        function += " (the replay)"
    path = frame.file or frame.module
    parts = [span("where", location(frame), span("function", function), title=path)]
    if frame.source:
        parts.append(html.Code(frame.source))
    if frame.library:
        style += " library"
    return box(f"frame {style}", parts)


def stack_lines(frames: Frames, other: Frames | None = None) -> Node:
    """A whole stack, innermost first. Frames that `other` lacks are marked."""
    if not frames:
        return html.P("No stack was recorded.", className="about")
    if other is None:
        other = frames
    shared = set(map(line_key, other))
    lines = []
    for frame in frames:
        style = "" if line_key(frame) in shared else "differs"
        lines.append(frame_line(frame, style))
    return box("stack", lines)
