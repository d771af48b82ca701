"""Calls per rank on corrected clocks. This chooses what to show; timeline_figure.py draws it."""

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Report
from colltrace.analyzers.model.timing.clocks import corrected_clocks
from colltrace.analyzers.queries.timeline import timeline
from colltrace.analyzers.text import duration, plural
from colltrace.dashboard.controls import buttons, chosen_ranks, entry
from colltrace.dashboard.place import Place
from colltrace.dashboard.shelf import Analysis
from colltrace.dashboard.timeline_figure import timeline_figure
from colltrace.format.ops import Lane
from colltrace.report.page.blocks import Node, box, card, span

_MAX_ROWS = 24
_OPENING_CALLS, _OPENING_BARS = 30, 360  # of each rank, and in all
_MAX_CALLS = 1_000_000  # of one rank
_MIN_WINDOW_S = 1e-6


def draw(snapshot: Analysis, place: Place) -> Node:
    evidence, report = snapshot.evidence, snapshot.report
    clocks = evidence.derive(corrected_clocks)
    wanted = chosen_ranks(place.ranks, evidence.trace.ranks)
    ranks = _sample(wanted, report)
    opening = _last_calls(evidence, ranks)
    start, stop = (
        opening if place.start is None or place.stop is None else (place.start, place.stop)
    )
    stop = max(stop, start + _MIN_WINDOW_S)
    spans = timeline(evidence, ranks, start * 1e9, stop * 1e9, max_calls=_MAX_CALLS)
    whole = float(clocks.end_ns) / 1e9
    controls = box(
        "controls",
        entry("Ranks", "ranks", place.ranks, place.href(), "all, or 0-3,8"),
        _moves(place, start, stop, whole, min(whole, opening[1] * 1.05)),
        span("detail", f"{duration(min(stop - start, whole) * 1e9)} of {duration(whole * 1e9)}"),
    )
    about = ["Drag across the chart to zoom in. Blank time is the rank's own work."]
    if len(ranks) < len(wanted):
        shown = f"{len(ranks)} of {plural(len(wanted), 'rank')} are shown"
        about.append(f"{shown}: those that findings name, and others evenly spaced.")
    if not clocks.measured[ranks].all():
        about.append("Some ranks are placed by their wall clocks alone.")
    if any(one.truncated for one in spans.values()):
        about.append(f"Only each rank's first {_MAX_CALLS:,} calls in this range are drawn.")
    figure = timeline_figure(evidence.trace, spans, (start, stop), report, wanted[-1])
    return card("Timeline", " ".join(about), controls, figure)


def _sample(ranks: list[int], report: Report) -> list[int]:
    if len(ranks) <= _MAX_ROWS:
        return ranks
    named = [rank for finding in report.findings for rank in finding.culprits[: _MAX_ROWS // 4]]
    named += [rank for finding in report.findings for s in finding.sides for rank in s.ranks[:1]]
    present = set(ranks)
    kept = [rank for rank in dict.fromkeys(named) if rank in present][: _MAX_ROWS // 2]
    spaced = np.linspace(0, len(ranks) - 1, _MAX_ROWS - len(kept)).round().astype(int)
    return sorted({*kept, *(ranks[position] for position in spaced)})


def _last_calls(evidence: Evidence, ranks: list[int]) -> tuple[float, float]:
    """Start-up and a long hang would squeeze the calls of interest into one pixel."""
    clocks = evidence.derive(corrected_clocks)
    count = min(_OPENING_CALLS, _OPENING_BARS // len(ranks))
    times = []
    for rank in ranks:
        log = evidence.trace.log(rank)
        lanes = [own[-count:] for key, own in log.lanes.items() if key.lane != Lane.CREATION]
        if lanes:
            last = np.sort(np.concatenate(lanes))[-count:]
            times.append(clocks.shared(rank, log.calls.issued_ns[last[[0, -1]]]))
    if not times or np.ptp(times) == 0:
        return 0.0, float(clocks.end_ns) / 1e9
    first, last_issue = float(np.min(times)) / 1e9, float(np.max(times)) / 1e9
    margin = 0.02 * (last_issue - first)
    return first - margin, min(last_issue + 10 * margin, float(clocks.end_ns) / 1e9 + margin)


def _moves(place: Place, start: float, stop: float, whole: float, active: float) -> Node:
    """`active` is when the calls end, which in a hang is long before the `whole` run does."""

    def window(low: float, high: float) -> str:
        return place.href(start=round(low, 9), stop=round(high, 9))

    width = stop - start
    return buttons(
        "",
        [
            ("← Earlier", window(start - width / 2, stop - width / 2) if start > 0 else None),
            ("Later →", window(start + width / 2, stop + width / 2) if stop < whole else None),
            ("Zoom in", window(start + width / 3, stop - width / 3)),
            (
                "Zoom out",
                window(max(start - width, min(start, 0)), min(stop + width, max(stop, whole))),
            ),
            ("All calls", window(0, active)),
            ("Last calls", place.href(start=None, stop=None)),
        ],
    )
