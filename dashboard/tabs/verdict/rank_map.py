"""All ranks by host, coloured by state: tiles for a small job, and a heat map for a large one."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from dash import html

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Report
from colltrace.analyzers.queries.findings import main_sides
from colltrace.analyzers.queries.overview import RankStatus, rank_statuses
from colltrace.analyzers.rank_names import RankNamer
from colltrace.analyzers.text import plural
from colltrace.dashboard.address import Link
from colltrace.dashboard.parts.blocks import Node, anchor, box, card, span
from colltrace.dashboard.parts.plots import label, packed, plot
from colltrace.dashboard.tabs.verdict.findings import MAX_SIDES, side_letter

_Hosts = Mapping[str, list[RankStatus]]
_Cells = Mapping[int, tuple[int, int]]  # each rank's row and column


class _StateStyle(NamedTuple):
    """How the map shows and explains one state."""

    colour: str  # also in style.css
    meaning: str


_STATES = {
    "culprit": _StateStyle("#c74f00", "the cause of a finding"),
    "stuck": _StateStyle("#8a3324", "stuck outside any call"),
    "late": _StateStyle("#e69f00", "waited for, but not for long enough to be blamed"),
    "idle": _StateStyle("#f3d9a4", "no progress, but not for long enough to be a fault"),
    "dead": _StateStyle("#6b3f8f", "failed, or ended while others ran on"),
    "absent": _StateStyle("#f0e442", "the trace does not say"),
    "blocked": _StateStyle("#8cc8ee", "waiting in a call"),
    "stopped": _StateStyle("#667085", "outside any call when it was stopped or dumped"),
    "running": _StateStyle("#00805e", "still at work"),
    "finished": _StateStyle("#c3d1c9", "ended normally"),
}
_MAX_LARGE_TILES, _MAX_TILES = 16, 96  # as many as fit beside the first finding
_MAX_RARE = 24  # ranks in one state, for each to get a marker of its own
_MAX_NAMED = 3  # more names would cover the map
_WIDTH_PX = 340
_GAP_FROM_PX = 5  # smaller cells have no room for a line between them
_NO_HOST = "unknown host"
_HOVER = "rank %{customdata:d} on %{text}<extra></extra>"


def rank_map(evidence: Evidence, report: Report, link: Link) -> Node:
    """The card with the map, and the ranks in each state below it."""
    statuses = rank_statuses(evidence, report)
    hosts = defaultdict(list)
    by_state: dict[str, list[int]] = {state: [] for state in _STATES}
    for status in statuses:
        hosts[status.host or _NO_HOST].append(status)
        by_state[status.status].append(status.rank)
    about = plural(len(statuses), "rank")
    known_hosts = hosts.keys() - {_NO_HOST}
    if known_hosts:
        about += f" on {plural(len(known_hosts), 'host')}"
    if len(statuses) <= _MAX_TILES:
        picture = _tiles(hosts, report, link)
    else:
        picture = _figure(statuses, _arrange(hosts), by_state, link)
        about += ", a block for each host"
    return card("Ranks", about, picture, _state_counts(by_state, evidence.names, link))


def _state_counts(by_state: Mapping[str, list[int]], names: RankNamer, link: Link) -> Node:
    """The legend: each state that occurs, with its meaning. Few ranks link to their calls."""
    rows = []
    for state, ranks in by_state.items():
        if not ranks:
            continue
        count = span("count", f"{len(ranks):,}")
        who: Node = names.label(ranks)
        if len(ranks) <= _MAX_RARE and state != "absent":
            who = anchor("link", link(view="calls", ranks=",".join(map(str, ranks))), who)
        detail = span("detail", who, f": {_STATES[state].meaning}")
        rows.append(box("", span(f"swatch {state}"), html.B(state.capitalize()), count, detail))
    return box("state-counts", rows)


def _tiles(hosts: _Hosts, report: Report, link: Link) -> Node:
    """A tile for each rank, under its host. Large tiles also bear their side's letter."""
    letters = _side_letters(report)
    is_large = report.world_size <= _MAX_LARGE_TILES
    blocks = []
    for host, statuses in hosts.items():
        tiles = []
        for status in statuses:
            rank, state = status.rank, status.status
            words: Node = str(rank)
            if is_large:
                words = [f"rank {rank}", html.Small(state), letters.get(rank)]
            href = link(view="calls", ranks=str(rank))
            marks = {"title": f"rank {rank}: {state}", "data-focus": f"rank {rank}"}
            tiles.append(anchor(f"tile {state}", href, words, **marks))
        name = host if host == _NO_HOST else f"host {host}"
        blocks.append(box("", box("host-name", name), box("tiles", tiles)))
    return box("hosts large" if is_large else "hosts", blocks)


def _side_letters(report: Report) -> dict[int, Node]:
    """For each party to the first alarm, the badge of its side."""
    letters = {}
    for finding in report.alarms[:1]:
        for number, side in enumerate(main_sides(finding, MAX_SIDES)):
            for rank in side.ranks:
                letters[rank] = side_letter(number)
    return letters


def _arrange(hosts: _Hosts) -> _Cells:
    """Each rank's cell. A host is a block, or several if it is large; they fill about a square."""
    block_size = sorted(map(len, hosts.values()))[len(hosts) // 2]
    blocks = []
    for statuses in hosts.values():
        for start in range(0, len(statuses), block_size):
            blocks.append(statuses[start : start + block_size])
    width = 2 ** math.ceil(math.log2(block_size) / 2)
    gap = 1 if block_size > 1 else 0
    across, down = width + gap, math.ceil(block_size / width) + gap
    blocks_per_row = math.ceil(math.sqrt(len(blocks) * down / across))
    cells = {}
    for number, block in enumerate(blocks):
        block_row, block_column = divmod(number, blocks_per_row)
        for position, status in enumerate(block):
            row, column = divmod(position, width)
            cells[status.rank] = block_row * down + row, block_column * across + column
    return cells


def _figure(
    statuses: Sequence[RankStatus], cells: _Cells, by_state: Mapping[str, list[int]], link: Link
) -> Node:
    """The map of a large job. A cell may be one pixel, so ranks in a rare state get a marker."""
    rows, columns = (np.max(list(cells.values()), axis=0) + 1).tolist()
    cell_px = _WIDTH_PX / (columns + 2)
    heatmap = _heatmap(statuses, cells, (rows, columns))
    if cell_px > _GAP_FROM_PX:
        heatmap |= {"xgap": 1, "ygap": 1}
    rare = []
    for ranks in by_state.values():
        if len(ranks) <= _MAX_RARE:
            rare += ranks
    hidden = {"visible": False, "fixedrange": True}
    return plot(
        "rank-map",
        round(rows * cell_px) + 16,
        [heatmap, _markers([statuses[rank] for rank in rare], cells)],
        xaxis=hidden | {"range": [-0.5, columns - 0.5]},
        yaxis=hidden | {"range": [rows - 0.5, -0.5]},
        annotations=[_name_tag(rank, *cells[rank], columns) for rank in rare[:_MAX_NAMED]],
        meta=link(view="calls"),  # dashboard.js adds the rank that is clicked
    )


def _heatmap(
    statuses: Sequence[RankStatus], cells: _Cells, shape: tuple[int, int]
) -> dict[str, Any]:
    """Plotly's trace with a cell for each rank, in the colour of its state."""
    states = list(_STATES)
    codes, ranks = np.full((2, *shape), np.nan)
    texts = np.full(shape, "", object)
    for status in statuses:
        cell = cells[status.rank]
        codes[cell] = states.index(status.status)
        ranks[cell] = status.rank
        texts[cell] = _hover_text(status)
    last = len(states) - 1
    return {
        "type": "heatmap",
        "z": packed(codes, "f4"),
        "customdata": packed(ranks, "f4"),
        "text": texts.tolist(),
        "hovertemplate": _HOVER,
        "colorscale": [[code / last, _STATES[state].colour] for code, state in enumerate(states)],
        "zmin": 0,
        "zmax": last,
        "showscale": False,
        "hoverongaps": False,
    }


def _markers(statuses: Sequence[RankStatus], cells: _Cells) -> dict[str, Any]:
    """Plotly's trace with a ringed dot on each of these ranks."""
    ranks = [status.rank for status in statuses]
    return {
        "mode": "markers",
        "x": [cells[rank][1] for rank in ranks],
        "y": [cells[rank][0] for rank in ranks],
        "customdata": ranks,
        "text": list(map(_hover_text, statuses)),
        "hovertemplate": _HOVER,
        "cliponaxis": False,
        "marker": {
            "size": 13,
            "color": [_STATES[status.status].colour for status in statuses],
            "line": {"color": "#ffffff", "width": 2},
        },
    }


def _hover_text(status: RankStatus) -> str:
    """A rank's host and state."""
    return f"{label(status.host or _NO_HOST)}: {status.status}"


def _name_tag(rank: int, row: int, column: int, columns: int) -> dict[str, object]:
    """Plotly's annotation that names a rank, on the side of its cell that has more room."""
    anchor_side, shift_px = "right", -10
    if column < columns / 2:
        anchor_side, shift_px = "left", 10
    return {
        "text": f"<b>rank {rank}</b>",
        "x": column,
        "y": row,
        "showarrow": False,
        "xanchor": anchor_side,
        "xshift": shift_px,
        "bgcolor": "#ffffff",
        "borderpad": 2,
    }
