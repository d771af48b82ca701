"""The figure of the Timeline tab: a bar for each call, or shades where there are too many."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from colltrace.analyzers.finding import Report
from colltrace.analyzers.queries.calls import group_name, position_of_finding
from colltrace.analyzers.queries.ranks import blamed_ranks
from colltrace.analyzers.queries.shared_time import TimeRange, time_shares
from colltrace.analyzers.queries.stacks import site
from colltrace.analyzers.queries.timeline import Spans
from colltrace.analyzers.text import duration
from colltrace.analyzers.wording.calls import describe
from colltrace.dashboard.parts.blocks import Node, box, legend
from colltrace.dashboard.parts.plots import BLUE, GREY, ORANGE, VERMILION, axis, label, packed, plot
from colltrace.report.overlaps import levels
from colltrace.trace.log import ABSENT, Call
from colltrace.trace.trace import Trace

_MAX_BARS = 1500  # more take Plotly over a second
_MAX_LEVELS = 6  # of overlapping calls in one row
_SHADE_COLUMNS = 120
_MIN_BAR_SHARE = 1 / 900  # of the range, so that a short call still takes a pixel
_ROW_FILL, _LEVEL_FILL = 0.72, 0.92  # the rest is a gap
# Each phase of a call: its meaning in the legend, and Plotly's marker for it.
_MEANINGS = {
    "waiting": "waiting for the last rank to arrive",
    "transfer": "transfer",
    "unfinished": "never finished",
    "enqueued": "only its enqueueing is known",
}
_HATCHED = {"shape": "/", "fillmode": "overlay", "fgcolor": "#fff"}
_MARKERS: dict[str, dict[str, Any]] = {
    "waiting": {"color": ORANGE},
    "transfer": {"color": BLUE},
    "unfinished": {"color": VERMILION, "pattern": _HATCHED},
    "enqueued": {"color": GREY},
}
_SHADES = [[0, BLUE], [0.5, "rgba(0,114,178,0)"], [0.5, "rgba(230,159,0,0)"], [1, ORANGE]]


class _Phase(NamedTuple):
    """A part of a call's time."""

    name: str  # a key of _MEANINGS
    start_ns: float
    end_ns: float


class _Bar(NamedTuple):
    """A horizontal bar, in seconds across and in rows down."""

    start: float
    length: float
    middle: float
    height: float
    text: str


def timeline_figure(
    trace: Trace, spans: Mapping[int, Spans], shown: TimeRange, report: Report, last_rank: int
) -> Node:
    """The figure with its legend. `last_rank` is the highest that the rows are a sample of."""
    count = sum(len(own.position) for own in spans.values())
    data, phases, note = [], [], ""
    if count > _MAX_BARS:
        data.append(_shades(spans, shown))
        phases += ["waiting", "transfer"]
        bars = {"unfinished": _unfinished_bars(spans)}
        note = f"{count:,} calls are too many to draw, so shades give the share of time. Zoom in."
    else:
        bars = _call_bars(trace, spans, shown)
    if not count:
        note = "No call falls in this range."
    for phase, own in bars.items():
        if own:
            data.append(_bar_trace(phase, own))
            phases.append(phase)
    entries = [(phase, _MEANINGS[phase]) for phase in phases]
    marks = _finding_marks(trace, spans, report)
    if marks["x"]:
        entries.append(("pointer", "the call where the first finding begins"))
    figure = plot(
        "timeline",
        70 + len(spans) * _row_px(len(spans)),
        [*data, marks],
        xaxis=axis("seconds since the first call", range=list(shown), fixedrange=False),
        yaxis=_rank_axis(list(spans), blamed_ranks(report)),
        barmode="overlay",
        meta=[*spans, last_rank + 1],  # dashboard.js turns a drag over rows into ranks
    )
    return [figure, legend(entries), box("about", note)]


def _row_px(rows: int) -> int:
    """The height of a row, such that all rows fit on a laptop's screen."""
    if rows <= 6:
        return 56
    if rows <= 12:
        return 36
    return 19


def _rank_axis(ranks: list[int], culprits: set[int]) -> dict[str, Any]:
    """The vertical axis, with a row for each rank from the top."""
    labels = []
    for rank in ranks:
        labels.append(f"<b>culprit: rank {rank}</b>" if rank in culprits else f"rank {rank}")
    ticks = {"tickvals": list(range(len(ranks))), "ticktext": labels}
    return axis("", range=[len(ranks) - 0.5, -0.5], fixedrange=False, showgrid=False, **ticks)


def _finding_marks(trace: Trace, spans: Mapping[int, Spans], report: Report) -> dict[str, Any]:
    """Plotly's trace with a diamond at each rank's call where the first alarm begins."""
    seconds, rows = [], []
    for finding in report.alarms[:1]:
        for row, (rank, own) in enumerate(spans.items()):
            position = position_of_finding(finding, trace.log(rank))
            for start_ns in own.start_ns[own.position == position]:
                seconds.append(float(start_ns) / 1e9)
                rows.append(row)
    outline = {"color": "#fff", "width": 1.5}
    marker = {"symbol": "diamond", "size": 10, "color": "#1b2230", "line": outline}
    return {"x": seconds, "y": rows, "mode": "markers", "marker": marker, "hoverinfo": "skip"}


def _call_bars(trace: Trace, spans: Mapping[int, Spans], shown: TimeRange) -> dict[str, list[_Bar]]:
    """A bar for each phase of each call, by phase. Calls that overlap share their row's height."""
    bars: dict[str, list[_Bar]] = {phase: [] for phase in _MEANINGS}
    min_length = shown.length * _MIN_BAR_SHARE
    for row, (rank, own) in enumerate(spans.items()):
        log = trace.log(rank)
        call_levels = np.minimum(levels(own.start_ns, own.end_ns), _MAX_LEVELS - 1)
        height = _ROW_FILL / (call_levels.max(initial=0) + 1)
        for number, position in enumerate(own.position):
            phases = _phases(own, number)
            text = _hover_text(log.call(position), phases)
            middle = row - _ROW_FILL / 2 + (call_levels[number] + 0.5) * height
            for phase in phases:
                start, end = np.clip([phase.start_ns / 1e9, phase.end_ns / 1e9], *shown)
                length = max(end - start, min_length)
                bars[phase.name].append(_Bar(start, length, middle, height * _LEVEL_FILL, text))
    return bars


def _phases(spans: Spans, number: int) -> list[_Phase]:
    """The phases of one of a rank's calls, in order."""
    start, ready, end = spans.start_ns[number], spans.ready_ns[number], spans.end_ns[number]
    if not spans.finished[number]:
        return [_Phase("unfinished", start, end)]
    if not spans.timed[number]:
        return [_Phase("enqueued", start, end)]
    if ready > start:
        return [_Phase("waiting", start, ready), _Phase("transfer", ready, end)]
    return [_Phase("transfer", ready, end)]


def _hover_text(call: Call, phases: list[_Phase]) -> str:
    """Three lines: what a call is, where it was made, and how long its phases took."""
    where = []
    if call.group:
        where.append(f"group {group_name(call.group)}")
    if call.seq != ABSENT:
        where.append(f"call {call.seq}")
    if call.frames:
        where.append(site(call.frames))
    times = [f"{name} {duration(end - start)}" for name, start, end in phases]
    lines = [describe(call.signature), ", ".join(where), ", ".join(times)]
    return "<br>".join(map(label, lines))


def _unfinished_bars(spans: Mapping[int, Spans]) -> list[_Bar]:
    """One bar over all of a rank's unfinished calls, for each rank that has any."""
    bars = []
    for row, own in enumerate(spans.values()):
        unfinished = ~own.finished
        if unfinished.any():
            start, end = own.start_ns[unfinished][0] / 1e9, own.end_ns[unfinished].max() / 1e9
            bars.append(_Bar(start, end - start, row, _ROW_FILL, _MEANINGS["unfinished"]))
    return bars


def _bar_trace(phase: str, bars: list[_Bar]) -> dict[str, Any]:
    """Plotly's trace of the bars of one phase."""
    starts, lengths, middles, heights, texts = zip(*bars, strict=True)
    return {
        "type": "bar",
        "orientation": "h",
        "name": phase,
        "base": starts,
        "x": lengths,
        "y": middles,
        "width": heights,
        "hovertext": texts,
        "hoverinfo": "text",
        "marker": _MARKERS[phase] | {"line": {"width": 0}},
    }


def _shades(spans: Mapping[int, Spans], shown: TimeRange) -> dict[str, Any]:
    """Plotly's heat map of shares of time. A rank has three strips: waiting, transfer and a gap."""
    edges = np.linspace(shown.start, shown.stop, _SHADE_COLUMNS + 1)
    shares = np.zeros((len(spans), 3, _SHADE_COLUMNS))
    for strips, own in zip(shares, spans.values(), strict=True):
        waiting, transfer = time_shares(own, edges)
        strips[:2] = waiting, -transfer  # the sign chooses the colour
    column_seconds = float(edges[1] - edges[0])
    return {
        "type": "heatmap",
        "z": packed(np.rint(100 * shares).reshape(-1, _SHADE_COLUMNS), "i1"),
        "x0": shown.start + column_seconds / 2,
        "dx": column_seconds,
        "y0": -1 / 6,
        "dy": 1 / 3,
        "zmin": -100,
        "zmax": 100,
        "colorscale": _SHADES,
        "showscale": False,
        "hoverinfo": "none",
    }
