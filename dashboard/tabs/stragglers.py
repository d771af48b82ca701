"""The Stragglers tab: who delays the job, by how much, and how fast the calls themselves are."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import cycle
from typing import Any, NamedTuple

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Report
from colltrace.analyzers.kinds import KINDS
from colltrace.analyzers.queries.delays import (
    DelayGrid,
    RankCost,
    delay_grid,
    delay_obstacle,
    rank_costs,
)
from colltrace.analyzers.queries.statistics import LatencyRow, statistics
from colltrace.analyzers.rank_names import RankNamer
from colltrace.analyzers.text import duration, plural
from colltrace.dashboard.address import Address
from colltrace.dashboard.parts.blocks import Node, box, card, empty, red_tag, span, table
from colltrace.dashboard.parts.plots import SERIES, axis, label, packed, plot
from colltrace.dashboard.traces import Analysis

_MAX_ROWS, _MAX_COLUMNS = 64, 240  # of the heat map, so that a cell is some pixels large
_MAX_ROWS_WITH_GAPS, _MAX_COLUMNS_WITH_GAPS = 32, 60
_MAX_RANK_LABELS = 16
_FEW_STEPS = 10  # over fewer, Plotly would put ticks between two steps
_MAX_POINTS = 400
_MIN_SCALE = 0.5  # of a step: colours and meters reach at least this far, so that noise stays small
_METER_PX = 90
_OBSTACLES = {
    "enqueue_only": (
        "Delay cannot be measured",
        "This trace says when calls were enqueued, not when the device ran them. "
        "Such times say nothing of waiting.",
    ),
    "too_few_steps": (
        "Too few steps to compare ranks",
        "Delay is compared step by step, leaving out start-up, and this run has too few.",
    ),
}
_NO_BANDWIDTH = "Unknown: only the times of all members tell transfer from waiting."
_COLOURS = [[0, "rgba(139,147,161,0.12)"], [0.5, "rgba(230,140,0,0.65)"], [1, "rgba(199,66,0,1)"]]
_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "cross", "x", "star", "triangle-down")


class _Point(NamedTuple):
    """A row of the statistics, with the value that a chart shows of it."""

    row: LatencyRow
    value: float


def draw(analysis: Analysis, address: Address) -> Node:
    """The tab, which has no controls."""
    return straggler_panels(analysis.evidence, analysis.report)


def straggler_panels(evidence: Evidence, report: Report) -> list[Node]:
    """The cards on delay, above those on the speed of calls."""
    stragglers: set[int] = set()
    for finding in report.findings:
        if KINDS[finding.kind].view == "stragglers":
            stragglers.update(finding.culprits)
    return [_delay_cards(evidence, stragglers), _speed_cards(evidence.derive(statistics))]


def _delay_cards(evidence: Evidence, stragglers: set[int]) -> Node:
    """The heat map beside the ranking, or why delay cannot be measured."""
    obstacle = delay_obstacle(evidence)
    if obstacle is not None:
        return empty(*_OBSTACLES[obstacle])
    grid = delay_grid(evidence, _MAX_ROWS, _MAX_COLUMNS)
    about = "How much longer a rank worked than its peers. Ranks that only wait for it stay grey."
    if grid.ranks_per_row > 1:
        about += " Each row shows the worst of its ranks."
    if not grid.steps_are_marked:
        about += " Steps were found from the period of the calls."
    heatmap = card("Delay caused, by rank and step", about, _delay_map(grid, stragglers))
    return box("halves", heatmap, _ranking_card(rank_costs(evidence), stragglers, evidence.names))


def _delay_map(grid: DelayGrid, stragglers: set[int]) -> Node:
    """The heat map of delay, ranks against steps."""
    rows, columns = grid.delay_ms.shape
    heatmap = {
        "type": "heatmap",
        "z": packed(grid.delay_ms, "f4"),
        "x": grid.steps[:: grid.steps_per_column].tolist(),
        "customdata": packed(grid.worst_rank, "i4"),
        "hovertemplate": "rank %{customdata}, step %{x}: %{z:.3~r} ms<extra></extra>",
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
    if grid.steps[-1] - grid.steps[0] < _FEW_STEPS:
        xaxis["dtick"] = 1
    labels = _row_labels(grid, stragglers)
    yaxis = axis("", autorange="reversed", showgrid=False)
    yaxis |= {"tickvals": list(labels), "ticktext": list(labels.values())}
    return plot("delay-map", min(420, 130 + 26 * rows), [heatmap], xaxis=xaxis, yaxis=yaxis)


def _row_labels(grid: DelayGrid, stragglers: set[int]) -> dict[int, str]:
    """Labels for some rows: the stragglers' first, and then others where there is room."""
    rows = len(grid.delay_ms)
    spacing = math.ceil(rows / _MAX_RANK_LABELS)
    candidates = []
    for position, rank in enumerate(grid.ranks):
        if rank in stragglers:
            candidates.append((position // grid.ranks_per_row, f"<b>straggler: rank {rank}</b>"))
    for row in range(0, rows, spacing):
        candidates.append((row, f"rank {grid.ranks[row * grid.ranks_per_row]}"))
    labels: dict[int, str] = {}
    for row, text in candidates:
        if all(abs(row - taken) >= spacing for taken in labels):
            labels[row] = text
    return labels


def _ranking_card(costs: Sequence[RankCost], stragglers: set[int], names: RankNamer) -> Node:
    """The table of what the job would gain if each of the slowest ranks kept pace."""
    title = "The gain if each kept pace"
    if not costs:
        return card(title, "No replay of a step found anything to gain.")
    longest_ns = max(cost.delay_ns for cost in costs)
    scale_ns = max(longest_ns, _MIN_SCALE * costs[0].step_ns, 1)
    rows = []
    for cost in costs:
        tag = red_tag("straggler", not stragglers.isdisjoint(cost.ranks))
        meter = span("meter", style={"width": round(_METER_PX * cost.delay_ns / scale_ns) + 1})
        rows.append(
            [
                box("who", names.label(cost.ranks), tag),
                [meter, duration(cost.delay_ns)],
                f"{duration(cost.step_ns)} → {duration(cost.step_without_delay_ns)}",
                f"{cost.share_saved:.0%}",
            ]
        )
    about = f"The step's time if that rank alone kept pace, from {costs[0].basis}."
    if not stragglers:
        about += " The verdict names none of them as a straggler."
    headings = ["Who", "Delay a step", "Step, now → at pace", "Time saved"]
    return card(title, about, table(headings, rows))


def _speed_cards(rows: Sequence[LatencyRow]) -> Node:
    """Latency and bus bandwidth against message size, for the rows that took most time."""
    sized = [row for row in rows if row.size_class]
    latencies, bandwidths = [], []
    for row in sized[:_MAX_POINTS]:
        if row.p50_ns:
            latencies.append(_Point(row, row.p50_ns / 1e9))
        if row.busbw_gb_s:
            bandwidths.append(_Point(row, row.busbw_gb_s * 1e9))
    if not latencies:
        return empty("No latency to show", "No call that carries data has a recorded completion.")
    about = "A point for each call site, group and size."
    chart = _size_chart("latency", latencies, "s")
    latency = card("Latency against message size", f"The median, with waiting. {about}", chart)
    title = "Bus bandwidth against message size"
    if bandwidths:
        bandwidth = card(title, about, _size_chart("bandwidth", bandwidths, "B/s"))
    else:
        bandwidth = card(title, _NO_BANDWIDTH)
    return box("halves", latency, bandwidth)


def _size_chart(name: str, points: list[_Point], unit: str) -> Node:
    """Values against message size on logarithmic axes, with a symbol for each operation."""
    by_op = defaultdict(list)
    sizes, values = [], []
    for point in points:
        by_op[point.row.op].append(point)
        sizes.append(point.row.size_class)
        values.append(point.value)
    series = []
    for op, colour, symbol in zip(sorted(by_op), cycle(SERIES), cycle(_SYMBOLS)):
        marker = {"color": colour, "symbol": symbol, "size": 9, "opacity": 0.85}
        series.append(_series(op, by_op[op], unit) | {"marker": marker})
    scale = {"type": "log", "dtick": 1, "tickformat": "~s"}
    xaxis = axis("message size", range=_log_range(sizes), ticksuffix="B", **scale)
    yaxis = axis("", range=_log_range(values), ticksuffix=unit, **scale)
    return plot(name, 270, series, xaxis=xaxis, yaxis=yaxis, showlegend=True)


def _series(op: str, points: list[_Point], unit: str) -> dict[str, Any]:
    """Plotly's trace of one operation's points."""
    sizes, values, texts = [], [], []
    for row, value in points:
        sizes.append(row.size_class)
        values.append(value)
        texts.append(label(f"{op} on {row.group} at {row.site}, {plural(row.calls, 'call')}"))
    return {
        "mode": "markers",
        "name": label(op),
        "x": sizes,
        "y": values,
        "text": texts,
        "hovertemplate": f"%{{text}}<br>≤ %{{x:,}} B: %{{y:.3~s}}{unit}<extra></extra>",
    }


def _log_range(values: Sequence[float]) -> list[float]:
    """The exponents of whole powers of ten around the values, so that an axis has two labels."""
    low = math.floor(math.log10(min(values)) - 0.02)  # a value at a power keeps off the edge
    high = math.ceil(math.log10(max(values)) + 0.02)
    return [low - 0.1, high + 0.1]
