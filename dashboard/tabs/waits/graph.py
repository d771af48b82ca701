"""The wait-for graph: boxes of HTML over a picture of the arrows, which holds no text."""

import math
from collections.abc import Mapping
from urllib.parse import quote

from dash import html

from colltrace.analyzers.queries.calls import group_name
from colltrace.analyzers.queries.waits import FoldedWaits, WaitNode
from colltrace.analyzers.rank_names import RankNamer
from colltrace.dashboard.address import Link
from colltrace.dashboard.parts.blocks import Node, anchor, box, more, red_tag, span
from colltrace.dashboard.parts.plots import GREY, VERMILION
from colltrace.dashboard.parts.stacks import frame_line
from colltrace.format.columns import user_frames
from colltrace.format.ops import Lane, lane_of
from colltrace.trace.log import ABSENT
from colltrace.trace.symbols import resolve_frames

_Point = tuple[int, int]  # pixels from the left and from the top

_BOX_WIDTH, _COLUMN_PITCH, _ROW_GAP = 344, 408, 30
_LINE_PX, _PADDING_PX = 19, 18
_LINE_LENGTH = 42  # characters that fit in a box, with room for where words break
_MAX_DOING_LINES = 4
_LOOP_WIDTH = 72  # room on the left for arrows within one column
_ARROW_APART, _LOOP_APART = 30, 22  # from a box's middle, so that two directions do not overlap
_MAX_BOXES = 24


def wait_graph(waits: FoldedWaits, names: RankNamer, link: Link) -> Node:
    """The culprits' boxes and those nearest to them, with their arrows. The cause is first."""
    nodes = waits.nodes
    shown = sorted(range(len(nodes)), key=lambda number: not nodes[number].is_blamed)[:_MAX_BOXES]
    box_height = _PADDING_PX + _LINE_PX * max(_line_count(nodes[number]) for number in shown)
    corners = _arrange(waits, sorted(shown), box_height)
    lefts, tops = zip(*corners.values(), strict=True)
    width, height = max(lefts) + _BOX_WIDTH, max(tops) + box_height
    arrows = _arrows(waits, corners, box_height)
    picture = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" fill="none">'
        f"{_arrowhead(GREY)}{_arrowhead(VERMILION)}{arrows}</svg>"
    )
    parts = [html.Img(src=f"data:image/svg+xml,{quote(picture)}", alt="")]
    for number, (left, top) in corners.items():
        place = {"left": left, "top": top, "width": _BOX_WIDTH, "height": box_height}
        parts.append(_box(nodes[number], place, names, link))
    graph = box("graph", parts, style={"width": width, "height": height})
    hidden = sum(len(node.ranks) for number, node in enumerate(nodes) if number not in corners)
    return [box("scroll", graph), more(hidden, "ranks, in boxes further from the cause")]


def _line_count(node: WaitNode) -> int:
    """How many lines a node's box has."""
    count = 2 + min(math.ceil(len(_doing(node)) / _LINE_LENGTH), _MAX_DOING_LINES)
    count += math.ceil(len(_place(node)) / _LINE_LENGTH)
    if node.statuses[0].stack:
        count += 2
    return count


def _arrange(waits: FoldedWaits, shown: list[int], box_height: int) -> dict[int, _Point]:
    """Each shown node's top left corner. A column waits for the one on its left."""
    distances = {number: waits.nodes[number].distance for number in shown}
    columns = sorted(set(distances.values()))
    has_loops = any(distances.get(waiter) == 0 for waiter, _ in waits.edges)
    margin = _LOOP_WIDTH if has_loops else 0
    corners: dict[int, _Point] = {}
    for column, distance in enumerate(columns):
        # Boxes come in the order of those that they wait for, so that few arrows cross.
        tops = {own: 0 for own in shown if distances[own] == distance}
        for waiter, awaited in waits.edges:
            if waiter in tops and awaited in corners:
                tops[waiter] = corners[awaited][1]
        for row, number in enumerate(sorted(tops, key=tops.__getitem__)):
            corners[number] = margin + column * _COLUMN_PITCH, row * (box_height + _ROW_GAP)
    return corners


def _arrows(waits: FoldedWaits, corners: Mapping[int, _Point], box_height: int) -> str:
    """The SVG of all arrows between shown boxes. Those of a cycle are red."""
    arrows = []
    for waiter, awaited in waits.edges:
        if waiter not in corners or awaited not in corners:
            continue
        roles = {waits.nodes[waiter].role, waits.nodes[awaited].role}
        colour = VERMILION if roles == {"cycle"} else GREY
        path = _arrow_path(corners[waiter], corners[awaited], box_height)
        # A colour, such as #d55e00, is also the link to its arrowhead.
        arrows.append(
            f'<path d="{path}" stroke="{colour}" stroke-width="2" marker-end="url({colour})"/>'
        )
    return "".join(arrows)


def _arrow_path(start: _Point, end: _Point, box_height: int) -> str:
    """The SVG path from one box to another, given their corners."""
    x, y = start[0], start[1] + box_height // 2
    to_x, to_y = end[0], end[1] + box_height // 2
    if x != to_x:  # a curve between the sides that face each other
        if x < to_x:
            x += _BOX_WIDTH
        else:
            to_x += _BOX_WIDTH
        middle = (x + to_x) // 2
        reach = box_height // 2 - _PADDING_PX
        to_y += min(max((y - to_y) // 12, -reach), reach)  # spreads the heads of several arrows
        return f"M{x} {y}C{middle} {y} {middle} {to_y} {to_x} {to_y}"
    pitch = box_height + _ROW_GAP
    if abs(to_y - y) == pitch:  # a straight line to the box above or below
        way = (to_y - y) // pitch
        x += _BOX_WIDTH // 2 - way * _ARROW_APART
        return f"M{x} {y + way * box_height // 2}v{way * _ROW_GAP}"
    y, to_y = y + _LOOP_APART, to_y - _LOOP_APART  # a loop on the left
    return f"M{x} {y}C{x - _LOOP_WIDTH} {y} {x - _LOOP_WIDTH} {to_y} {x} {to_y}"


def _arrowhead(colour: str) -> str:
    """The SVG marker that ends arrows of one colour."""
    return (
        f'<marker id="{colour[1:]}" markerWidth="6" markerHeight="6" refX="5.5" refY="3" '
        f'orient="auto"><path d="M0 0L6 3L0 6z" fill="{colour}"/></marker>'
    )


def _box(node: WaitNode, place: Mapping[str, int], names: RankNamer, link: Link) -> Node:
    """One node: whom it waits for, its ranks, what they do, in which group and at which line."""
    status = node.statuses[0]
    classes = f"node {node.role}"
    if node.is_blamed:
        classes += " blamed"
    tag = red_tag("culprit", node.is_blamed)
    if status.status in ("late", "stuck", "idle", "dead"):
        tag = span(f"tag {status.status}", status.status)
    frames = user_frames(resolve_frames(status.stack))
    role = _role(node, names)
    return box(
        classes,
        box("who", names.label(node.ranks), tag),
        box("role", role, title=role),
        box("detail", _doing(node), title=status.doing),
        anchor("link place", _alignment_href(node, link), _place(node)),
        list(map(frame_line, frames[:1])),
        style=place,
    )


def _role(node: WaitNode, names: RankNamer) -> str:
    """A node's part in the graph, such as "waiting for rank 3"."""
    if node.role == "root":
        return "the waits end here" if node.is_awaited else "waiting for no rank"
    text = "in the cycle, waiting" if node.role == "cycle" else "waiting"
    if node.awaited:
        text += f" for {names.label(node.awaited)}"
    return text


def _doing(node: WaitNode) -> str:
    """What a node's ranks do, without their group, which has a line of its own."""
    doing, call = node.statuses[0].doing, node.statuses[0].held_in
    if call is None or call.group is None:
        return doing
    return doing.replace(f" on group {call.group.name or call.group.id}", "", 1)


def _place(node: WaitNode) -> str:
    """The group and number of the call that a node's ranks are in, or how many groups there are."""
    calls = [status.held_in for status in node.statuses if status.held_in]
    groups = sorted({group_name(call.group) for call in calls} - {""})
    if not groups:
        return ""
    if len(groups) > 2:
        return f"{len(groups):,} groups, such as {groups[0]}"
    if len(groups) == 2:
        return f"groups {groups[0]} and {groups[1]}"
    first = calls[0]
    is_numbered = first.seq != ABSENT and lane_of(first.signature.op) is Lane.COLLECTIVE
    if is_numbered and all(call.seq == first.seq for call in calls):
        return f"group {groups[0]}, call {first.seq:,}"
    return f"group {groups[0]}"


def _alignment_href(node: WaitNode, link: Link) -> str | None:
    """The URL of the collective that a node's first rank is in, beside its peers' calls."""
    call = node.statuses[0].held_in
    if call is None or call.group is None or lane_of(call.signature.op) is not Lane.COLLECTIVE:
        return None
    return link(view="alignment", group=call.group.id, rank=call.rank, seq=call.seq)
