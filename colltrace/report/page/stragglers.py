"""Who delays the job, by how much, and how fast the calls themselves are."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Report
from colltrace.analyzers.model.timing.delays import Delays, delays
from colltrace.analyzers.model.timing.gains import Gain, gains
from colltrace.analyzers.queries.statistics import LatencyRow, statistics
from colltrace.analyzers.text import duration, plural
from colltrace.report.page.blocks import Node, box, card, empty, span, table
from colltrace.report.page.plots import SERIES, axis, label, packed, plot

_MAX_ROWS, _MAX_COLUMNS = 64, 240
_MAX_TICKS = 16
_MAX_POINTS = 400
_PALE_BELOW = 0.5  # of a step: the scale reaches at least this far, so that noise stays pale
_NO_BANDWIDTH = "Unknown: only the times of all members tell transfer from waiting."
_SCALE = [[0, "rgba(139,147,161,0.12)"], [0.5, "rgba(230,140,0,0.65)"], [1, "rgba(199,66,0,1)"]]
_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "cross", "x", "star", "triangle-down")


def straggler_panels(evidence: Evidence, report: Report) -> list[Node]:
    findings = [finding for finding in report.findings if finding.kind == "straggler"]
    culprits = {rank for finding in findings for rank in finding.culprits}
    return [_delay_panels(evidence, culprits), _speed_panels(evidence.derive(statistics))]


def _delay_panels(evidence: Evidence, culprits: set[int]) -> Node:
    found = evidence.derive(delays)
    if found.enqueue_only:
        why = "This trace says when calls were enqueued, not when the device ran them."
        return empty("Delay cannot be measured", f"{why} Such times say nothing of waiting.")
    if not found.judged.any():
        why = "Delay is compared step by step, leaving out start-up, and this run has too few."
        return empty("Too few steps to compare ranks", why)
    about = "How much longer a rank worked than its peers. Ranks that only wait for it stay grey."
    if len(found.ranks) > _MAX_ROWS:
        about += " Each row shows the worst of its ranks."
    if not found.marked:
        about += " Steps were found from the period of the calls."
    heatmap = card("Delay caused, by rank and step", about, _delay_map(found, culprits))
    return box("halves", heatmap, _ranking(evidence, evidence.derive(gains), culprits))


def _delay_map(found: Delays, culprits: set[int]) -> Node:
    steps = found.steps[found.judged]
    delay, _ = _worst(found.delay_ns[:, found.judged].T / 1e6, _MAX_COLUMNS)
    delay, worst_row = _worst(delay.T, _MAX_ROWS)
    per_row, per_column = -(-len(found.ranks) // _MAX_ROWS), -(-len(steps) // _MAX_COLUMNS)
    ticks = _ticks(found.ranks.tolist(), per_row, culprits)
    heatmap = {
        "type": "heatmap",
        "z": packed(delay, "f4"),
        "x": steps[::per_column].tolist(),
        "customdata": packed(found.ranks[worst_row], "i4"),
        "hovertemplate": "rank %{customdata}, step %{x}: %{z:.3~r} ms<extra></extra>",
        "colorscale": _SCALE,
        "zmin": 0,
        "zmax": float(max(delay.max(), _PALE_BELOW * np.median(found.step_ns[found.judged]) / 1e6)),
        "colorbar": {"title": {"text": "ms"}, "thickness": 10, "outlinewidth": 0},
        "xgap": int(delay.shape[1] <= 60),
        "ygap": int(len(delay) <= 32),
    }
    whole_steps = {"dtick": 1} if steps[-1] - steps[0] < 10 else {}
    rows = axis("", autorange="reversed", showgrid=False)
    return plot(
        "delay-map",
        min(420, 130 + 26 * len(delay)),
        [heatmap],
        xaxis=axis("step", showgrid=False, tickformat=",d", **whole_steps),
        yaxis=rows | {"tickvals": list(ticks), "ticktext": list(ticks.values())},
    )


def _worst(values: NDArray[Any], limit: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Pool rows by their maximum, which keeps one odd row in sight. Also says where each lay."""
    size = -(-len(values) // limit)
    pools = np.pad(values, ((0, -len(values) % size), (0, 0)), constant_values=-np.inf)
    pools = pools.reshape(-1, size, values.shape[1])
    return pools.max(axis=1), pools.argmax(axis=1) + size * np.arange(len(pools))[:, None]


def _ticks(ranks: list[int], per_row: int, culprits: set[int]) -> dict[int, str]:
    rows = -(-len(ranks) // per_row)
    every = -(-rows // _MAX_TICKS)
    named: dict[int, str] = {}
    candidates = [
        (n // per_row, f"<b>straggler: rank {r}</b>") for n, r in enumerate(ranks) if r in culprits
    ]
    candidates += [(row, f"rank {ranks[row * per_row]}") for row in range(0, rows, every)]
    for row, text in candidates:
        if all(abs(row - taken) >= every for taken in named):
            named[row] = text
    return named


def _ranking(evidence: Evidence, ranking: Sequence[Gain], culprits: set[int]) -> Node:
    title = "What mending each would gain"
    if not ranking:
        return card(title, "No replay of a step found anything to gain.")
    longest = max(max(gain.delay_ns for gain in ranking), _PALE_BELOW * ranking[0].step_ns, 1)
    rows = [
        [
            box(
                "who",
                evidence.names.label(gain.ranks),
                span("tag culprit", "straggler") if culprits & set(gain.ranks) else None,
            ),
            [
                span("meter", style={"width": round(90 * gain.delay_ns / longest) + 1}),
                duration(gain.delay_ns),
            ],
            f"{duration(gain.step_ns)} → {duration(gain.mended_step_ns)}",
            f"{max(0.0, 1 - 1 / gain.slowdown):.0%}",
        ]
        for gain in ranking
    ]
    about = f"The step's time if that rank alone kept pace, from {ranking[0].basis}."
    if not culprits:
        about += " The verdict names none of them as a straggler."
    return card(
        title, about, table(["Who", "Delay a step", "Step, now → mended", "Time saved"], rows)
    )


def _speed_panels(rows: Sequence[LatencyRow]) -> Node:
    sized = [row for row in rows if row.size_class][:_MAX_POINTS]
    latency = _against_size("latency", sized, "s", lambda row: (row.p50_ns or 0) / 1e9)
    bandwidth = _against_size("bandwidth", sized, "B/s", lambda row: (row.busbw_gb_s or 0) * 1e9)
    if latency is None:
        return empty("No latency to show", "No call that carries data has a recorded completion.")
    about = "A point for each call site, group and size."
    return box(
        "halves",
        card("Latency against message size", f"The median, with waiting. {about}", latency),
        card(
            "Bus bandwidth against message size",
            _NO_BANDWIDTH if bandwidth is None else about,
            bandwidth,
        ),
    )


def _against_size(
    name: str, rows: Sequence[LatencyRow], unit: str, value: Callable[[LatencyRow], float]
) -> Node:
    by_op: defaultdict[str, list[LatencyRow]] = defaultdict(list)
    for row in rows:
        if value(row):
            by_op[row.op].append(row)
    traces = [
        {
            "mode": "markers",
            "name": label(op),
            "x": [row.size_class for row in own],
            "y": [value(row) for row in own],
            "text": [
                label(f"{op} on {r.group} at {r.site}, {plural(r.calls, 'call')}") for r in own
            ],
            "hovertemplate": f"%{{text}}<br>≤ %{{x:,}} B: %{{y:.3~s}}{unit}<extra></extra>",
            "marker": {"color": colour, "symbol": symbol, "size": 9, "opacity": 0.85},
        }
        for (op, own), colour, symbol in zip(sorted(by_op.items()), cycle(SERIES), cycle(_SYMBOLS))
    ]
    if not traces:
        return None
    scale = {"type": "log", "dtick": 1, "tickformat": "~s"}
    xaxis = axis("message size", range=_decades(traces, "x"), ticksuffix="B", **scale)
    yaxis = axis("", range=_decades(traces, "y"), ticksuffix=unit, **scale)
    return plot(name, 270, traces, xaxis=xaxis, yaxis=yaxis, showlegend=True)


def _decades(traces: list[dict[str, Any]], key: str) -> list[float]:
    """Whole powers of ten around the points, so that an axis always has two labels."""
    powers = np.log10(np.array([value for trace in traces for value in trace[key]], float))
    return [float(np.floor(powers.min() - 0.02)) - 0.1, float(np.ceil(powers.max() + 0.02)) + 0.1]
