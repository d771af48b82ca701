"""The wait-for graph: boxes of HTML over a picture of the arrows, which holds no text."""

from collections import Counter, defaultdict
from collections.abc import Collection
from urllib.parse import quote

from dash import html

from colltrace.analyzers.queries.overview import FoldedWaits, WaitNode
from colltrace.analyzers.rank_names import RankNamer
from colltrace.format.columns import user_frames
from colltrace.report.page.blocks import Node, box, more, span
from colltrace.report.page.plots import GREY, VERMILION
from colltrace.report.page.stacks import frame_line
from colltrace.trace.symbols import resolve_frames

Point = tuple[int, int]

_WIDTH, _HEIGHT, _ACROSS, _DOWN, _MARGIN = 344, 112, 408, 146, 72
_MAX_NODES = 24
_ROLES = {"cycle": "in the cycle", "root": "the waits end here", "waiting": "waiting"}


def wait_graph(waits: FoldedWaits, names: RankNamer, culprits: Collection[int]) -> Node:
    corners = _arrange(waits)
    width = max(x for x, _ in corners.values()) + _WIDTH + _MARGIN
    height = max(y for _, y in corners.values()) + _HEIGHT
    arrows = [
        _arrow(corners[a], corners[b], waits.nodes[a].role == waits.nodes[b].role == "cycle")
        for a, b in waits.edges
        if a in corners and b in corners
    ]
    picture = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" fill="none">'
        f"{_head(GREY)}{_head(VERMILION)}{''.join(arrows)}</svg>"
    )
    image = html.Img(src=f"data:image/svg+xml,{quote(picture)}", alt="")
    boxes = [_box(waits, number, corner, names, culprits) for number, corner in corners.items()]
    graph = box("graph", image, boxes, style={"width": width, "height": height})
    return [
        box("scroll", graph),
        more(len(waits.nodes) - len(corners), "boxes further from the cause"),
    ]


def _arrange(waits: FoldedWaits) -> dict[int, Point]:
    """The cycle or root stands on the right, and each column waits for the next."""
    waiters = defaultdict(list)
    for waiter, awaited in waits.edges:
        waiters[awaited].append(waiter)
    queue = [number for number, node in enumerate(waits.nodes) if node.role != "waiting"]
    depths = dict.fromkeys(queue, 0)
    for number in queue:  # grows as it is walked
        new = [waiter for waiter in waiters[number] if waiter not in depths]
        depths |= dict.fromkeys(new, depths[number] + 1)
        queue += new
    rest = [number for number in range(len(waits.nodes)) if number not in depths]
    depths |= {number: int(number not in waiters and bool(waits.edges)) for number in rest}
    depths = dict(list(depths.items())[:_MAX_NODES])
    sizes, deepest = Counter(depths.values()), max(depths.values())
    placed: Counter[int] = Counter()
    corners = {}
    for number, depth in depths.items():
        row = placed[depth] + (max(sizes.values()) - sizes[depth]) / 2
        corners[number] = (deepest - depth) * _ACROSS, round(row * _DOWN)
        placed[depth] += 1
    return corners


def _arrow(start: Point, end: Point, is_in_cycle: bool) -> str:
    (x, y), (to_x, to_y) = ((left, top + _HEIGHT // 2) for left, top in (start, end))
    if x == to_x and abs(to_y - y) == _DOWN:  # neighbours: down and up lie side by side
        way = 1 if to_y > y else -1
        path = f"M{x + _WIDTH // 2 - way * 30} {y + way * _HEIGHT // 2}v{way * (_DOWN - _HEIGHT)}"
    elif x == to_x:
        x, y, to_y = x + _WIDTH, y + 22, to_y - 22
        path = f"M{x} {y}C{x + _MARGIN} {y} {x + _MARGIN} {to_y} {x} {to_y}"
    else:
        x, to_x = (x + _WIDTH, to_x) if x < to_x else (x, to_x + _WIDTH)
        middle, to_y = (x + to_x) // 2, to_y + (y - to_y) // 8
        path = f"M{x} {y}C{middle} {y} {middle} {to_y} {to_x} {to_y}"
    colour = VERMILION if is_in_cycle else GREY
    return f'<path d="{path}" stroke="{colour}" stroke-width="2" marker-end="url({colour})"/>'


def _head(colour: str) -> str:
    return (
        f'<marker id="{colour[1:]}" markerWidth="6" markerHeight="6" refX="5.5" refY="3" '
        f'orient="auto"><path d="M0 0L6 3L0 6z" fill="{colour}"/></marker>'
    )


def _box(
    waits: FoldedWaits, number: int, corner: Point, names: RankNamer, culprits: Collection[int]
) -> Node:
    node: WaitNode = waits.nodes[number]
    frames = user_frames(resolve_frames(node.stack))
    is_culprit = all(rank in culprits for rank in node.ranks)
    role = _ROLES[node.role] + (", on each other" if (number, number) in waits.edges else "")
    awaited = sorted(rank for a, b in waits.edges if a == number for rank in waits.nodes[b].ranks)
    return box(
        f"node {node.role}{' blamed' * is_culprit}",
        box("role", role, span("tag culprit", "culprit") if is_culprit else None),
        box("who", names.label(node.ranks)),
        box("detail", node.doing),
        frame_line(frames[0]) if frames else None,
        style={"left": corner[0], "top": corner[1], "width": _WIDTH, "height": _HEIGHT},
        title=node.doing + (f"; waits for {names.label(awaited)}" if awaited else ""),
    )
