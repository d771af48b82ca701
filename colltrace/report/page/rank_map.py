"""All ranks by host, coloured by state."""

import math
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from dash import html

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Report
from colltrace.analyzers.queries.overview import rank_statuses
from colltrace.analyzers.text import plural
from colltrace.report.page.blocks import Link, Node, anchor, box, card, span
from colltrace.report.page.findings import MAX_SIDES, side_letter
from colltrace.report.page.plots import label, packed, plot

# The colours are also in style.css.
_STATES = {
    "culprit": ("#c74f00", "the cause of a finding"),
    "dead": ("#6b3f8f", "crashed, was killed, or its trace breaks off"),
    "absent": ("#f0e442", "the trace does not say"),
    "blocked": ("#8cc8ee", "waiting in a call"),
    "running": ("#00805e", "still at work"),
    "finished": ("#c3d1c9", "ended normally"),
}
_ROOMY_UP_TO, _TILES_UP_TO = 16, 96
_MAX_RINGS, _MAX_NAMED = 24, 3
_WIDTH_PX = 340
_NO_HOST = "unknown host"


def rank_map(evidence: Evidence, report: Report, link: Link) -> Node:
    statuses = rank_statuses(evidence, report)
    states: dict[int, str] = {status.rank: status.status for status in statuses}
    hosts, members = defaultdict(list), defaultdict(list)
    for status in statuses:
        hosts[status.host or _NO_HOST].append(status.rank)
        members[str(status.status)].append(status.rank)
    about = plural(len(states), "rank")
    if known := len(hosts.keys() - {_NO_HOST}):
        about += f" on {plural(known, 'host')}"
    if len(states) <= _TILES_UP_TO:
        picture = _tiles(hosts, states, report, link)
    else:
        picture, about = _mosaic(hosts, states, members, link), f"{about}, a block for each host"
    census = [
        box(
            "",
            span(f"swatch {state}"),
            html.B(state.capitalize()),
            span("count", f"{len(members[state]):,}"),
            span("detail", f"{evidence.names.label(members[state])}: {meaning}"),
        )
        for state, (_, meaning) in _STATES.items()
        if state in members
    ]
    return card("Ranks", about, picture, box("census", census))


def _tiles(
    hosts: Mapping[str, list[int]], states: Mapping[int, str], report: Report, link: Link
) -> Node:
    sides = report.alarms[0].sides[:MAX_SIDES] if report.alarms else ()
    side_of = {rank: number for number, side in enumerate(sides) for rank in side.ranks}
    is_roomy = len(states) <= _ROOMY_UP_TO

    def tile(rank: int) -> Node:
        letter = side_letter(side_of[rank]) if rank in side_of else None
        words = [f"rank {rank}", html.Small(states[rank]), letter] if is_roomy else str(rank)
        href, title = link(view="calls", ranks=str(rank)), f"rank {rank}: {states[rank]}"
        return anchor(f"tile {states[rank]}", href, words, title=title)

    blocks = [
        box(
            "",
            box("host-name", host if host == _NO_HOST else f"host {host}"),
            box("tiles", [tile(rank) for rank in ranks]),
        )
        for host, ranks in hosts.items()
    ]
    return box("hosts roomy" if is_roomy else "hosts", blocks)


def _mosaic(
    hosts: Mapping[str, list[int]],
    states: Mapping[int, str],
    members: Mapping[str, list[int]],
    link: Link,
) -> Node:
    """A cell may be a mere pixel, so the ranks in a rare state get a ring as well."""
    cells = _arrange(hosts)
    rows, columns = (max(cell[axis] for cell in cells.values()) + 1 for axis in (0, 1))
    codes, ranks = np.full((2, rows, columns), np.nan)
    texts = np.full((rows, columns), "", object)
    for host, own in hosts.items():
        for rank in own:
            codes[cells[rank]], ranks[cells[rank]] = list(_STATES).index(states[rank]), rank
            texts[cells[rank]] = f"{label(host)}: {states[rank]}"
    size = _WIDTH_PX / (columns + 2)
    pointing = {"hovertemplate": "rank %{customdata:d} on %{text}<extra></extra>"}
    heatmap = pointing | {
        "type": "heatmap",
        "z": packed(codes, "f4"),
        "customdata": packed(ranks, "f4"),
        "text": texts.tolist(),
        "colorscale": [[n / (len(_STATES) - 1), c] for n, (c, _) in enumerate(_STATES.values())],
        "zmin": 0,
        "zmax": len(_STATES) - 1,
        "showscale": False,
        "hoverongaps": False,
        **({"xgap": 1, "ygap": 1} if size > 5 else {}),
    }
    crowds = (members.get(state, []) for state in _STATES)
    rare = [rank for crowd in crowds if len(crowd) <= _MAX_RINGS for rank in crowd]
    rings = pointing | {
        "mode": "markers",
        "x": [cells[rank][1] for rank in rare],
        "y": [cells[rank][0] for rank in rare],
        "customdata": rare,
        "text": [texts[cells[rank]] for rank in rare],
        "cliponaxis": False,
        "marker": {
            "size": 13,
            "color": [_STATES[states[rank]][0] for rank in rare],
            "line": {"color": "#ffffff", "width": 2},
        },
    }
    hidden = {"visible": False, "fixedrange": True}
    return plot(
        "rank-map",
        round(rows * size) + 16,
        [heatmap, rings],
        xaxis=hidden | {"range": [-0.5, columns - 0.5]},
        yaxis=hidden | {"range": [rows - 0.5, -0.5]},
        annotations=[_name(rank, *cells[rank], columns) for rank in rare[:_MAX_NAMED]],
        meta=link(view="calls"),
    )


def _arrange(hosts: Mapping[str, list[int]]) -> dict[int, tuple[int, int]]:
    """Each rank's row and column, in blocks that fill about a square."""
    typical = sorted(map(len, hosts.values()))[len(hosts) // 2]
    width = 2 ** math.ceil(math.log2(typical) / 2)
    blocks = [
        ranks[start : start + typical]
        for ranks in hosts.values()
        for start in range(0, len(ranks), typical)
    ]
    gap = int(typical > 1)
    across, down = width + gap, -(-typical // width) + gap
    per_row = math.ceil(math.sqrt(len(blocks) * down / across))
    return {
        rank: (block // per_row * down + n // width, block % per_row * across + n % width)
        for block, ranks in enumerate(blocks)
        for n, rank in enumerate(ranks)
    }


def _name(rank: int, row: int, column: int, columns: int) -> dict[str, object]:
    is_left = column < columns / 2
    return {
        "text": f"<b>rank {rank}</b>",
        "x": column,
        "y": row,
        "showarrow": False,
        "xanchor": "left" if is_left else "right",
        "xshift": 10 if is_left else -10,
        "bgcolor": "#ffffff",
        "borderpad": 2,
    }
