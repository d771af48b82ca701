"""The wait-for graph: boxes of HTML over a picture of the arrows, which holds no text."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import islice
from urllib.parse import quote

from dash import html

from colltrace.analyzers.queries.overview import FoldedWaits
from colltrace.analyzers.rank_names import RankNamer
from colltrace.dashboard.parts.blocks import Node, box, more, red_tag
from colltrace.dashboard.parts.plots import GREY, VERMILION
from colltrace.dashboard.parts.stacks import frame_line
from colltrace.format.columns import user_frames
from colltrace.trace.symbols import resolve_frames

_Point = tuple[int, int]  # pixels from the left and from the top

_BOX_WIDTH, _BOX_HEIGHT = 344, 112
_COLUMN_PITCH, _ROW_PITCH = 408, 146
_LOOP_WIDTH = 72  # room on the right for arrows within one column
_ARROW_APART, _LOOP_APART = 30, 22  # from a box's middle, so that two directions do not overlap
_MAX_BOXES = 24
_ROLES = {"cycle": "in the cycle", "root": "the waits end here", "waiting": "waiting"}


def wait_graph(waits: FoldedWaits, names: RankNamer, culprits: set[int]) -> Node:
    """The boxes that are nearest to the cause, with the arrows between them."""
    corners = _arrange(waits)
    lefts, tops = zip(*corners.values(), strict=True)
    width, height = max(lefts) + _BOX_WIDTH + _LOOP_WIDTH, max(tops) + _BOX_HEIGHT
    picture = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" fill="none">'
        f"{_arrowhead(GREY)}{_arrowhead(VERMILION)}{_arrows(waits, corners)}</svg>"
    )
    image = html.Img(src=f"data:image/svg+xml,{quote(picture)}", alt="")
    boxes = [_box(waits, number, corner, names, culprits) for number, corner in corners.items()]
    graph = box("graph", image, boxes, style={"width": width, "height": height})
    return [
        box("scroll", graph),
        more(len(waits.nodes) - len(corners), "boxes further from the cause"),
    ]


def _arrange(waits: FoldedWaits) -> dict[int, _Point]:
    """Each shown node's top left corner. The cause is on the right; a column waits for the next."""
    distances = dict(islice(_distances_from_cause(waits).items(), _MAX_BOXES))
    column_sizes = Counter(distances.values())
    furthest, tallest = max(column_sizes), max(column_sizes.values())
    placed: Counter[int] = Counter()
    corners = {}
    for number, distance in distances.items():
        row = placed[distance] + (tallest - column_sizes[distance]) / 2  # centres the column
        corners[number] = (furthest - distance) * _COLUMN_PITCH, round(row * _ROW_PITCH)
        placed[distance] += 1
    return corners


def _distances_from_cause(waits: FoldedWaits) -> dict[int, int]:
    """For each node, nearest first, how many arrows lead from it to a cycle or a root."""
    waiters = defaultdict(list)
    for waiter, awaited in waits.edges:
        waiters[awaited].append(waiter)
    queue = [number for number, node in enumerate(waits.nodes) if node.role != "waiting"]
    distances = dict.fromkeys(queue, 0)
    for number in queue:  # grows as it is walked
        for waiter in waiters.get(number, ()):
            if waiter not in distances:
                distances[waiter] = distances[number] + 1
                queue.append(waiter)
    # Of the nodes that lead to no cause, those that nobody waits for stand on the left.
    for number in range(len(waits.nodes)):
        if waiters and number not in waiters:
            distances.setdefault(number, 1)
        else:
            distances.setdefault(number, 0)
    return distances


def _arrows(waits: FoldedWaits, corners: Mapping[int, _Point]) -> str:
    """The SVG of all arrows between shown boxes. Those of a cycle are red."""
    arrows = []
    for waiter, awaited in waits.edges:
        if waiter not in corners or awaited not in corners:
            continue
        roles = {waits.nodes[waiter].role, waits.nodes[awaited].role}
        colour = VERMILION if roles == {"cycle"} else GREY
        path = _arrow_path(corners[waiter], corners[awaited])
        # A colour, such as #d55e00, is also the link to its arrowhead.
        arrows.append(
            f'<path d="{path}" stroke="{colour}" stroke-width="2" marker-end="url({colour})"/>'
        )
    return "".join(arrows)


def _arrow_path(start: _Point, end: _Point) -> str:
    """The SVG path from one box to another, given their corners."""
    x, y = start[0], start[1] + _BOX_HEIGHT // 2
    to_x, to_y = end[0], end[1] + _BOX_HEIGHT // 2
    if x != to_x:  # a curve between the sides that face each other
        if x < to_x:
            x += _BOX_WIDTH
        else:
            to_x += _BOX_WIDTH
        middle = (x + to_x) // 2
        to_y += (y - to_y) // 8  # spreads the heads of several arrows
        return f"M{x} {y}C{middle} {y} {middle} {to_y} {to_x} {to_y}"
    if abs(to_y - y) == _ROW_PITCH:  # a straight line to the box above or below
        way = (to_y - y) // _ROW_PITCH
        x += _BOX_WIDTH // 2 - way * _ARROW_APART
        return f"M{x} {y + way * _BOX_HEIGHT // 2}v{way * (_ROW_PITCH - _BOX_HEIGHT)}"
    x, y, to_y = x + _BOX_WIDTH, y + _LOOP_APART, to_y - _LOOP_APART  # a loop on the right
    return f"M{x} {y}C{x + _LOOP_WIDTH} {y} {x + _LOOP_WIDTH} {to_y} {x} {to_y}"


def _arrowhead(colour: str) -> str:
    """The SVG marker that ends arrows of one colour."""
    return (
        f'<marker id="{colour[1:]}" markerWidth="6" markerHeight="6" refX="5.5" refY="3" '
        f'orient="auto"><path d="M0 0L6 3L0 6z" fill="{colour}"/></marker>'
    )


def _box(
    waits: FoldedWaits, number: int, corner: _Point, names: RankNamer, culprits: set[int]
) -> Node:
    """One node: its role, its ranks, what they do and at which line."""
    node = waits.nodes[number]
    is_culprit = culprits.issuperset(node.ranks)
    classes = f"node {node.role}"
    if is_culprit:
        classes += " blamed"
    role = _ROLES[node.role]
    if (number, number) in waits.edges:
        role += ", on each other"
    awaited: list[int] = []
    for waiter, other in waits.edges:
        if waiter == number:
            awaited += waits.nodes[other].ranks
    tooltip = node.doing
    if awaited:
        tooltip += f"; waits for {names.label(sorted(awaited))}"
    frames = user_frames(resolve_frames(node.stack))
    return box(
        classes,
        box("role", role, red_tag("culprit", is_culprit)),
        box("who", names.label(node.ranks)),
        box("detail", node.doing),
        list(map(frame_line, frames[:1])),
        style={"left": corner[0], "top": corner[1], "width": _BOX_WIDTH, "height": _BOX_HEIGHT},
        title=tooltip,
    )
