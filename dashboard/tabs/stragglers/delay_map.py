"""The heat map of the delay that each rank caused in each step."""

import math

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.queries.delays import DelayGrid, delay_grid
from colltrace.analyzers.rank_names import compact
from colltrace.dashboard.address import Link
from colltrace.dashboard.parts.blocks import Node, anchor, box, card
from colltrace.dashboard.parts.plots import axis, packed, plot

_MAX_ROWS, _MAX_COLUMNS = 64, 240  # so that a cell is some pixels large
_MAX_ROWS_WITH_GAPS, _MAX_COLUMNS_WITH_GAPS = 32, 60
_MAX_RANK_LABELS = 16
_FEW_STEPS = 10  # over fewer, Plotly would put ticks between two steps
_MIN_SCALE = 0.5  # of a step: colours reach at least this far, so that noise stays pale
_COLOURS = [[0, "rgba(139,147,161,0.12)"], [0.5, "rgba(230,140,0,0.65)"], [1, "rgba(199,66,0,1)"]]


def delay_card(evidence: Evidence, stragglers: set[int], link: Link) -> Node:
    """The card with the map, what it pools, and a link to its worst cell."""
    grid = delay_grid(evidence, _MAX_ROWS, _MAX_COLUMNS)
    timeline = link(view="timeline", delays=int(not grid.steps_are_marked))
    figure = _figure(grid, stragglers, timeline)
    return card("Delay caused, by rank and step", _about(grid), figure, _worst_line(grid, link))


def _about(grid: DelayGrid) -> str:
    """How to read the map, with all that it pools or leaves out."""
    about = ["How much longer a rank worked than its peers. Ranks that only wait for it stay grey."]
    pooled = []
    if grid.ranks_per_row > 1:
        pooled.append(f"{grid.ranks_per_row:,} ranks")
    if grid.steps_per_column > grid.averaged:
        pooled.append(f"{grid.steps_per_column:,} steps")
    if pooled:
        about.append(f"A cell shows the worst of {' and '.join(pooled)}.")
    if grid.averaged > 1:
        about.append(f"The run is so large that each value is a mean over {grid.averaged:,} steps.")
    if not grid.steps_are_marked:
        about.append("Steps were found from the period of the calls.")
    first, stop = grid.step_edges[[0, -1]]
    which = "Steps"
    if grid.compared_steps < stop - first:
        which = f"{grid.compared_steps:,} of the steps"
    about.append(f"{which} {first:,} to {stop - 1:,} can be compared.")
    return " ".join(about)


def _worst_line(grid: DelayGrid, link: Link) -> Node:
    """A link to the timeline at the darkest cell, which the keyboard can follow too."""
    worst = grid.delay_ms.argmax()
    rank, step = int(grid.worst_rank.flat[worst]), int(grid.worst_step.flat[worst])
    href = link(view="timeline", rank=rank, step=str(step), delays=int(not grid.steps_are_marked))
    if href is None:
        return None
    darkest = anchor("link", href, f"rank {rank} in step {step:,}")
    return box("about", "Click a cell to see its step in time. The darkest is ", darkest, ".")


def _figure(grid: DelayGrid, stragglers: set[int], timeline: str | None) -> Node:
    """The heat map, ranks against steps. A click adds its cell to the link `timeline`."""
    rows, columns = grid.delay_ms.shape
    when = "step %{text:,}"
    if grid.averaged > 1:
        when = f"{grid.averaged:,} steps from %{{text:,}}"
    heatmap = {
        "type": "heatmap",
        "z": packed(grid.delay_ms, "f4"),
        "x": (grid.step_edges - 0.5).tolist(),
        "customdata": packed(grid.worst_rank, "i4"),
        "text": grid.worst_step.tolist(),
        "hovertemplate": f"rank %{{customdata}}, {when}: %{{z:.3~r}} ms<extra></extra>",
        "colorscale": _COLOURS,
        "zmin": 0,
        "zmax": max(float(grid.delay_ms.max()), _MIN_SCALE * grid.usual_step_ms),
        "colorbar": {"title": {"text": "ms"}, "thickness": 10, "outlinewidth": 0},
    }
    if columns <= _MAX_COLUMNS_WITH_GAPS:
        heatmap["xgap"] = 1
    if rows <= _MAX_ROWS_WITH_GAPS:
        heatmap["ygap"] = 1
    xaxis = axis("step", showgrid=False, tickformat=",d")
    if grid.step_edges[-1] - grid.step_edges[0] <= _FEW_STEPS:
        xaxis["dtick"] = 1
    labels = _row_labels(grid, stragglers)
    yaxis = axis("", autorange="reversed", showgrid=False)
    yaxis |= {"tickvals": list(labels), "ticktext": list(labels.values())}
    height = min(420, 130 + 26 * rows)
    return plot("delay-map", height, [heatmap], xaxis=xaxis, yaxis=yaxis, meta=timeline)


def _row_labels(grid: DelayGrid, stragglers: set[int]) -> dict[int, str]:
    """Labels for some rows: the stragglers' first, and then others where there is room."""
    rows, size = len(grid.delay_ms), grid.ranks_per_row
    spacing = math.ceil(rows / _MAX_RANK_LABELS)
    candidates = []
    for position, rank in enumerate(grid.ranks):
        if rank in stragglers:
            candidates.append((position // size, f"<b>straggler: rank {rank}</b>"))
    for row in range(0, rows, spacing):
        ranks = grid.ranks[row * size : (row + 1) * size]
        candidates.append((row, f"{'ranks' if len(ranks) > 1 else 'rank'} {compact(ranks)}"))
    labels: dict[int, str] = {}
    for row, text in candidates:
        if all(abs(row - taken) >= spacing for taken in labels):
            labels[row] = text
    return labels
