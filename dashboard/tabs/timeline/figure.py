"""The figure of the Timeline tab: a bar for each call, or shades where there are too many."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from colltrace.analyzers.finding import Finding
from colltrace.analyzers.queries.calls import group_name, position_of_finding
from colltrace.analyzers.queries.shared_time import TimeRange, enqueue_counts, time_shares
from colltrace.analyzers.queries.stacks import site
from colltrace.analyzers.queries.steps import StepTimes
from colltrace.analyzers.queries.timeline import Spans
from colltrace.analyzers.text import duration, plural
from colltrace.analyzers.wording.calls import describe
from colltrace.dashboard.parts.blocks import Node, box, legend
from colltrace.dashboard.parts.plots import BLUE, GREY, ORANGE, VERMILION, axis, label, packed, plot
from colltrace.report.overlaps import levels
from colltrace.trace.log import ABSENT, Call
from colltrace.trace.trace import Trace

_MAX_BARS = 1500  # more take Plotly over a second
_MAX_LEVELS = 6  # of overlapping calls in one row
_SHADE_COLUMNS = 120
_MAX_STEP_LABELS, _MAX_STEP_LINES = 14, 40
_MIN_BAR_SHARE = 1 / 900  # of the range, so that a short call still takes a pixel
_ROW_FILL, _LEVEL_FILL = 0.72, 0.92  # the rest is a gap
# Each phase of a call: its meaning in the legend, and Plotly's marker for it.
_MEANINGS = {
    "waiting": "waiting for the last rank to arrive",
    "transfer": "transfer",
    "unfinished": "unfinished or failed",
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


class TimelineRows(NamedTuple):
    """What the figure shows: each rank's calls and steps, in a range of time."""

    trace: Trace
    spans: Mapping[int, Spans]
    steps: Mapping[int, StepTimes]
    shown: TimeRange
    step: int | None  # the one that the user asked for


def timeline_figure(rows: TimelineRows, culprits: set[int], finding: Finding | None) -> Node:
    """The figure with its legend. The calls at which `finding` begins get a mark."""
    trace, spans, shown = rows.trace, rows.spans, rows.shown
    count = sum(len(own.position) for own in spans.values())
    data, phases, note = [], [], ""
    if count > _MAX_BARS:
        if any(own.timed.any() for own in spans.values()):
            data.append(_shades(spans, shown))
            phases += ["waiting", "transfer"]
        bars = {"enqueued": _enqueued_bars(spans, shown), "unfinished": _unfinished_bars(rows)}
        note = f"{count:,} calls are too many to draw one by one, so they are pooled. Zoom in."
    else:
        bars = _call_bars(rows)
    if not count:
        note = "No call falls in this range."
    for phase, own in bars.items():
        if own:
            data.append(_bar_trace(phase, own))
            phases.append(phase)
    entries = [(phase, _MEANINGS[phase]) for phase in phases]
    marks = _finding_marks(trace, spans, finding)
    if marks["x"]:
        entries.append(("pointer", "the call where the finding begins"))
    figure = plot(
        "timeline",
        90 + len(spans) * _row_px(len(spans)),
        [*data, marks, _step_lines(rows)],
        xaxis=axis("seconds since the first call", range=list(shown), fixedrange=False),
        xaxis2=_step_axis(rows),
        yaxis=_rank_axis(list(spans), culprits),
        barmode="overlay",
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
    return axis("", range=[len(ranks) - 0.5, -0.5], showgrid=False, **ticks)


def _step_axis(rows: TimelineRows) -> dict[str, Any]:
    """The axis at the top. It numbers the first row with the step asked for, or else with any."""
    labels: dict[float, str] = {}
    for own in sorted(rows.steps.values(), key=lambda own: rows.step not in own.numbers):
        labels = _step_labels(own, rows.shown, rows.step)
        if labels:
            break
    ticks = {"tickvals": list(labels), "ticktext": list(labels.values()), "ticks": ""}
    place = {"overlaying": "x", "matches": "x", "side": "top", "fixedrange": False}
    return axis("", range=list(rows.shown), showgrid=False, **ticks, **place)


def _step_labels(steps: StepTimes, shown: TimeRange, wanted: int | None) -> dict[float, str]:
    """Labels by the second, in the middles of steps: the `wanted` one, and the longest that fit."""
    edges = steps.edges.clip(*shown)
    middles, lengths = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
    lengths[steps.numbers == wanted] = np.inf
    inside = np.flatnonzero(lengths > 0)
    labels: dict[float, str] = {}
    while len(inside):
        chosen = inside[lengths[inside].argmax()]
        labels[float(middles[chosen])] = f"step {steps.numbers[chosen]:,}"
        inside = inside[abs(middles[inside] - middles[chosen]) > shown.length / _MAX_STEP_LABELS]
    return dict(sorted(labels.items()))


def _step_lines(rows: TimelineRows) -> dict[str, Any]:
    """Plotly's trace with a line between each two of a rank's steps, where those are few."""
    seconds: list[float | None] = []
    heights: list[float | None] = []
    for row, own in enumerate(rows.steps.values()):
        edges = own.edges[(own.edges >= rows.shown.start) & (own.edges <= rows.shown.stop)]
        if len(edges) > _MAX_STEP_LINES:
            continue
        for edge in edges.tolist():
            seconds += [edge, edge, None]
            heights += [row - 0.5, row + 0.5, None]
    style = {"mode": "lines", "line": {"color": GREY, "width": 1}, "hoverinfo": "skip"}
    return {"x": seconds, "y": heights, "xaxis": "x2", **style}


def _finding_marks(
    trace: Trace, spans: Mapping[int, Spans], finding: Finding | None
) -> dict[str, Any]:
    """Plotly's trace with a diamond at each rank's call where a finding begins."""
    seconds, rows = [], []
    if finding is not None:
        for row, (rank, own) in enumerate(spans.items()):
            position = position_of_finding(finding, trace.log(rank))
            for start_ns in own.start_ns[own.position == position]:
                seconds.append(float(start_ns) / 1e9)
                rows.append(row)
    outline = {"color": "#fff", "width": 1.5}
    marker = {"symbol": "diamond", "size": 10, "color": "#1b2230", "line": outline}
    return {"x": seconds, "y": rows, "mode": "markers", "marker": marker, "hoverinfo": "skip"}


def _call_bars(rows: TimelineRows) -> dict[str, list[_Bar]]:
    """A bar for each phase of each call, by phase. Calls that overlap share their row's height."""
    trace, spans, steps, shown, _ = rows
    bars: dict[str, list[_Bar]] = {phase: [] for phase in _MEANINGS}
    min_length = shown.length * _MIN_BAR_SHARE
    for row, (rank, own) in enumerate(spans.items()):
        log = trace.log(rank)
        call_levels = np.minimum(levels(own.start_ns, own.end_ns), _MAX_LEVELS - 1)
        height = _ROW_FILL / (call_levels.max(initial=0) + 1)
        for number, position in enumerate(own.position):
            phases = _phases(own, number)
            text = _hover_text(log.call(position), steps[rank].number_at(position), phases)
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


def _hover_text(call: Call, step: int | None, phases: list[_Phase]) -> str:
    """Three lines: what a call is, where it was made, and how long its phases took."""
    where = []
    if call.group:
        where.append(f"group {group_name(call.group)}")
    if call.seq != ABSENT:
        where.append(f"call {call.seq:,}")
    if step is not None:
        where.append(f"step {step:,}")
    if call.frames:
        where.append(site(call.frames))
    times = [f"{name} {duration(end - start)}" for name, start, end in phases]
    lines = [describe(call.signature), ", ".join(where), ", ".join(times)]
    return "<br>".join(map(label, lines))


def _unfinished_bars(rows: TimelineRows) -> list[_Bar]:
    """One bar over all of a rank's unfinished calls, for each rank that has any."""
    bars = []
    for row, own in enumerate(rows.spans.values()):
        unfinished = ~own.finished
        if unfinished.any():
            start, end = own.start_ns[unfinished][0] / 1e9, own.end_ns[unfinished].max() / 1e9
            length = max(end - start, rows.shown.length / _SHADE_COLUMNS)
            bars.append(_Bar(start, length, row, _ROW_FILL, _MEANINGS["unfinished"]))
    return bars


def _enqueued_bars(spans: Mapping[int, Spans], shown: TimeRange) -> list[_Bar]:
    """A bar for each stretch of time in which a rank enqueued calls that have no other times."""
    edges = np.linspace(shown.start, shown.stop, _SHADE_COLUMNS + 1)
    bars = []
    for row, own in enumerate(spans.values()):
        counts = enqueue_counts(own, edges)
        changes = np.flatnonzero(np.diff(counts > 0, prepend=False, append=False))
        for first, stop in changes.reshape(-1, 2):
            text = f"{plural(int(counts[first:stop].sum()), 'call')} enqueued"
            bars.append(_Bar(edges[first], edges[stop] - edges[first], row, _ROW_FILL, text))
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
    percents = np.rint(100 * shares).reshape(-1, _SHADE_COLUMNS)
    return {
        "type": "heatmap",
        "z": packed(percents, "i1"),
        "customdata": packed(abs(percents), "i1"),
        "hovertemplate": "%{customdata}% of this time<extra></extra>",
        "x0": shown.start + column_seconds / 2,
        "dx": column_seconds,
        "y0": -1 / 6,
        "dy": 1 / 3,
        "zmin": -100,
        "zmax": 100,
        "colorscale": _SHADES,
        "showscale": False,
    }
