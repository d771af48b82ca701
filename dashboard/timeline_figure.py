"""The timeline: a bar for each call, or shades where there are too many."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colltrace.analyzers.finding import Finding, Report
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.queries.timeline import Spans
from colltrace.analyzers.text import duration
from colltrace.analyzers.wording.calls import describe
from colltrace.report.overlaps import levels
from colltrace.report.page.blocks import Node, box, legend
from colltrace.report.page.plots import BLUE, GREY, ORANGE, VERMILION, axis, label, packed, plot
from colltrace.report.places import position_of_finding
from colltrace.trace.log import ABSENT, RankLog
from colltrace.trace.trace import Trace

Window = tuple[float, float]  # seconds
_Bar = tuple[float, float, float, float, str]  # start, length, middle, height and text

_MAX_BARS = 1500
_MAX_LEVELS = 6
_BUCKETS = 120
_THINNEST = 1 / 900  # of the window, so that a short call still takes a pixel
_ROW_FILL = 0.72
_PARTS: dict[str, tuple[dict[str, Any], str]] = {
    "waiting": ({"color": ORANGE}, "waiting for the last rank to arrive"),
    "transfer": ({"color": BLUE}, "transfer"),
    "unfinished": (
        {"color": VERMILION, "pattern": {"shape": "/", "fillmode": "overlay", "fgcolor": "#fff"}},
        "never finished",
    ),
    "enqueued": ({"color": GREY}, "only its enqueueing is known"),
}
_SHADES = [[0, BLUE], [0.5, "rgba(0,114,178,0)"], [0.5, "rgba(230,159,0,0)"], [1, ORANGE]]


def timeline_figure(
    trace: Trace, spans: Mapping[int, Spans], window: Window, report: Report, last: int
) -> Node:
    """`last` is the highest of the ranks that the rows stand for."""
    count = sum(len(one.position) for one in spans.values())
    if count <= _MAX_BARS:
        data = _bars(trace, spans, window)
        note = "" if count else "No call falls in this range."
    else:
        data = [_shades(spans, window), *_hangs(spans)]
        note = f"{count:,} calls are too many to draw, so shades give the share of time. Zoom in."
    culprits = {rank for finding in report.alarms for rank in finding.culprits}
    pointers = _pointers(trace, spans, report.alarms[:1])
    names = [f"<b>culprit: rank {r}</b>" if r in culprits else f"rank {r}" for r in spans]
    rows = {"tickvals": list(range(len(names))), "ticktext": names, "showgrid": False}
    figure = plot(
        "timeline",
        70 + len(spans) * (56 if len(spans) <= 6 else 36 if len(spans) <= 12 else 19),
        [*data, pointers],
        xaxis=axis("seconds since the first call", range=list(window), fixedrange=False),
        yaxis=axis("", range=[len(spans) - 0.5, -0.5], fixedrange=False, **rows),
        barmode="overlay",
        meta=[*spans, last + 1],
    )
    parts = [part for one in data for part in one["name"].split()]
    entries = [(part, _PARTS[part][1]) for part in parts]
    entries += [("pointer", "the call where the first finding begins")] * bool(pointers["x"])
    return [figure, legend(entries), box("about", note)]


def _pointers(trace: Trace, spans: Mapping[int, Spans], findings: list[Finding]) -> dict[str, Any]:
    points = [
        (float(start) / 1e9, row)
        for row, (rank, own) in enumerate(spans.items())
        for finding in findings
        for start in own.start_ns[own.position == position_of_finding(finding, trace.log(rank))]
    ]
    marker = {
        "symbol": "diamond",
        "size": 10,
        "color": "#1b2230",
        "line": {"color": "#fff", "width": 1.5},
    }
    place = {"x": [x for x, _ in points], "y": [y for _, y in points]}
    return place | {"mode": "markers", "marker": marker, "hoverinfo": "skip"}


def _bars(trace: Trace, spans: Mapping[int, Spans], window: Window) -> list[dict[str, Any]]:
    bars: dict[str, list[_Bar]] = {part: [] for part in _PARTS}
    thinnest = (window[1] - window[0]) * _THINNEST
    for row, (rank, own) in enumerate(spans.items()):
        stacked = np.minimum(levels(own.start_ns, own.end_ns), _MAX_LEVELS - 1)
        height = _ROW_FILL / (stacked.max(initial=0) + 1)
        for n, text in enumerate(_texts(trace.log(rank), own)):
            middle = row - _ROW_FILL / 2 + (stacked[n] + 0.5) * height
            for part, begin, end in _pieces(own, n):
                begin, end = np.clip([begin / 1e9, end / 1e9], *window)
                bars[part].append((begin, max(end - begin, thinnest), middle, height * 0.92, text))
    return [_bar_trace(part, own) for part, own in bars.items() if own]


def _bar_trace(part: str, bars: list[_Bar]) -> dict[str, Any]:
    columns = zip(("base", "x", "y", "width", "hovertext"), zip(*bars, strict=True), strict=True)
    look = {"marker": _PARTS[part][0] | {"line": {"width": 0}}, "hoverinfo": "text"}
    return {"type": "bar", "orientation": "h", "name": part, **dict(columns), **look}


def _pieces(spans: Spans, n: int) -> list[tuple[str, float, float]]:
    start, ready, end = spans.start_ns[n], spans.ready_ns[n], spans.end_ns[n]
    if not spans.finished[n]:
        return [("unfinished", start, end)]
    if not spans.timed[n]:
        return [("enqueued", start, end)]
    return [("waiting", start, ready)] * bool(ready > start) + [("transfer", ready, end)]


def _texts(log: RankLog, spans: Spans) -> list[str]:
    texts = []
    for n, position in enumerate(spans.position):
        call = log.call(position)
        group = f"group {call.group.name or call.group.id}" if call.group else ""
        where = [group, "" if call.seq == ABSENT else f"call {call.seq}", site(call.frames)]
        times = [f"{part} {duration(end - begin)}" for part, begin, end in _pieces(spans, n)]
        lines = [describe(call.signature), ", ".join(filter(None, where)), ", ".join(times)]
        texts.append("<br>".join(map(label, lines)))
    return texts


def _shades(spans: Mapping[int, Spans], window: Window) -> dict[str, Any]:
    """Three strips for each rank: waiting, transfer, and a gap."""
    edges = np.linspace(*window, _BUCKETS + 1)
    shares = np.zeros((len(spans), 3, _BUCKETS))
    for strips, own in zip(shares, spans.values(), strict=True):
        start, ready, end = (
            np.array([own.start_ns, own.ready_ns, own.end_ns])[:, own.finished] / 1e9
        )
        strips[:2] = _share(start, ready, edges), -_share(ready, end, edges)
    step = float(edges[1] - edges[0])
    return {
        "type": "heatmap",
        "name": "waiting transfer",
        "z": packed(np.rint(100 * shares).reshape(-1, _BUCKETS), "i1"),
        "x0": window[0] + step / 2,
        "dx": step,
        "y0": -1 / 6,
        "dy": 1 / 3,
        "zmin": -100,
        "zmax": 100,
        "colorscale": _SHADES,
        "showscale": False,
        "hoverinfo": "none",
    }


def _hangs(spans: Mapping[int, Spans]) -> list[dict[str, Any]]:
    """One bar for all of a rank's unfinished calls."""
    bars: list[_Bar] = [
        (start, own.end_ns[~own.finished].max() / 1e9 - start, row, _ROW_FILL, "never finished")
        for row, own in enumerate(spans.values())
        for start in own.start_ns[~own.finished][:1] / 1e9
    ]
    return [_bar_trace("unfinished", bars)] if bars else []


def _share(starts: NDArray[Any], ends: NDArray[Any], edges: NDArray[Any]) -> NDArray[Any]:
    """How much of each bucket at least one of the spans covers."""
    if not len(starts):
        return np.zeros(len(edges) - 1)
    order = np.argsort(starts)
    ends = np.maximum.accumulate(ends[order])
    starts = np.maximum(starts[order], np.append(-np.inf, ends[:-1]))
    covered = np.cumsum(ends - starts)
    times = np.column_stack((starts, ends)).ravel()
    totals = np.column_stack((covered - (ends - starts), covered)).ravel()
    return np.asarray(np.diff(np.interp(edges, times, totals)) / np.diff(edges))
