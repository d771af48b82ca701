"""The charts of latency and bus bandwidth against message size: the rows of `colltrace stats`."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any, NamedTuple

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.queries.calls import group_name
from colltrace.analyzers.queries.delays import sampled_steps
from colltrace.analyzers.queries.lanes import groups_by_id
from colltrace.analyzers.queries.statistics import LatencyRow, statistics
from colltrace.analyzers.text import plural
from colltrace.dashboard.parts.blocks import Node, box, card, empty
from colltrace.dashboard.parts.plots import SERIES, axis, label, plot
from colltrace.format.records import Group

_MAX_POINTS = 5000  # more take Plotly seconds to draw
_NO_BANDWIDTH = "Unknown: only the times of all members tell transfer from waiting."
_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "cross", "x", "star", "triangle-down")


class _Point(NamedTuple):
    """A row of the statistics, with the value that a chart shows of it."""

    row: LatencyRow
    value: float


def speed_cards(evidence: Evidence) -> Node:
    """Latency and bus bandwidth against message size."""
    rows, groups = evidence.derive(statistics), groups_by_id(evidence)
    latencies, bandwidths = [], []
    for row in rows:
        if row.size_class and row.p50_ns:
            latencies.append(_Point(row, row.p50_ns / 1e9))
        if row.size_class and row.busbw_gb_s:
            bandwidths.append(_Point(row, row.busbw_gb_s * 1e9))
    if not latencies:
        return empty("No latency to show", "No call that carries data has a recorded completion.")
    about = f"The median, with waiting. {_coverage(len(latencies), len(rows))}"
    chart = _size_chart("latency", latencies[:_MAX_POINTS], "s", groups)
    latency = card("Latency against message size", about, chart)
    title = "Bus bandwidth against message size"
    if not bandwidths:
        return box("halves", latency, card(title, _NO_BANDWIDTH))
    about, steps = _coverage(len(bandwidths), len(rows)), sampled_steps(evidence)
    if steps.sampled < steps.total:
        total = plural(steps.total, "step" if steps.periodic else "part")
        about += f" From a sample: {steps.sampled:,} of {total}."
    chart = _size_chart("bandwidth", bandwidths[:_MAX_POINTS], "B/s", groups)
    return box("halves", latency, card(title, about, chart))


def _coverage(points: int, rows: int) -> str:
    """Words for which of the statistics' rows a chart has."""
    text = f"{plural(points, 'point')}, one for each call site, group and size"
    if points > _MAX_POINTS:
        text += f", of which the {_MAX_POINTS:,} that took most time are drawn"
    if points < rows:
        text += f". Left out for want of a size or a time: {rows - points:,}"
    return f"{text}."


def _size_chart(name: str, points: list[_Point], unit: str, groups: Mapping[str, Group]) -> Node:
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
        series.append(_series(op, by_op[op], unit, groups) | {"marker": marker})
    scale = {"type": "log", "dtick": 1, "tickformat": "~s"}
    xaxis = axis("message size", range=_log_range(sizes), ticksuffix="B", **scale)
    yaxis = axis("", range=_log_range(values), ticksuffix=unit, **scale)
    return plot(name, 270, series, xaxis=xaxis, yaxis=yaxis, showlegend=True)


def _series(
    op: str, points: list[_Point], unit: str, groups: Mapping[str, Group]
) -> dict[str, Any]:
    """Plotly's trace of one operation's points."""
    sizes, values, texts = [], [], []
    for row, value in points:
        sizes.append(row.size_class)
        values.append(value)
        group = group_name(groups.get(row.group))
        texts.append(label(f"{op} on {group} at {row.site}, {plural(row.calls, 'call')}"))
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
