"""The Timeline tab: calls by rank on corrected clocks. This chooses what figure.py draws."""

from colltrace.analyzers.queries.ranks import chosen_ranks, sampled_ranks
from colltrace.analyzers.queries.shared_time import (
    TimeRange,
    clocks_are_measured,
    range_of_last_calls,
    run_seconds,
)
from colltrace.analyzers.queries.timeline import timeline
from colltrace.analyzers.text import duration, plural
from colltrace.dashboard.address import Address
from colltrace.dashboard.parts.blocks import Node, box, card, span
from colltrace.dashboard.parts.controls import buttons, ranks_entry
from colltrace.dashboard.tabs.timeline.figure import timeline_figure
from colltrace.dashboard.traces import Analysis

_MAX_ROWS = 24
# The tab opens on the last calls, since start-up or a long hang would squeeze them into a pixel.
_OPENING_CALLS_PER_RANK, _OPENING_CALLS = 30, 360
_MAX_CALLS_PER_RANK = 1_000_000
_MIN_SECONDS = 1e-6
_ROOM_AFTER_CALLS = 1.05


def draw(analysis: Analysis, address: Address) -> Node:
    """The tab: the controls and the figure, for the ranks and the time that the address names."""
    evidence, report = analysis.evidence, analysis.report
    wanted = chosen_ranks(address.ranks, evidence.trace.ranks)
    ranks = sampled_ranks(wanted, report, _MAX_ROWS)
    count = min(_OPENING_CALLS_PER_RANK, _OPENING_CALLS // len(ranks))
    last_calls = range_of_last_calls(evidence, ranks, count)
    shown = _chosen_range(address, last_calls)
    spans = timeline(
        evidence, ranks, shown.start * 1e9, shown.stop * 1e9, max_calls=_MAX_CALLS_PER_RANK
    )
    whole = run_seconds(evidence)
    controls = box(
        "controls",
        ranks_entry(address.ranks, address.href()),
        _move_buttons(address, shown, whole, min(whole, last_calls.stop * _ROOM_AFTER_CALLS)),
        span("detail", f"{duration(min(shown.length, whole) * 1e9)} of {duration(whole * 1e9)}"),
    )
    about = ["Drag across the chart to zoom in. Blank time is the rank's own work."]
    if len(ranks) < len(wanted):
        sample = f"{len(ranks)} of {plural(len(wanted), 'rank')} are shown"
        about.append(f"{sample}: those that findings name, and others evenly spaced.")
    if not clocks_are_measured(evidence, ranks):
        about.append("Some ranks are placed by their wall clocks alone.")
    if any(own.truncated for own in spans.values()):
        about.append(
            f"Only each rank's first {_MAX_CALLS_PER_RANK:,} calls in this range are drawn."
        )
    figure = timeline_figure(evidence.trace, spans, shown, report, wanted[-1])
    return card("Timeline", " ".join(about), controls, figure)


def _chosen_range(address: Address, default: TimeRange) -> TimeRange:
    """The time that the address names, or else the default. It is never empty."""
    start, stop = default
    if address.start is not None and address.stop is not None:
        start, stop = address.start, address.stop
    return TimeRange(start, max(stop, start + _MIN_SECONDS))


def _move_buttons(address: Address, shown: TimeRange, whole: float, calls_end: float) -> Node:
    """Buttons that pan and zoom. In a hang, the calls end long before the `whole` run does."""

    def href(low: float, high: float) -> str:
        """The URL of a range, to the nanosecond."""
        return address.href(start=round(low, 9), stop=round(high, 9))

    (start, stop), length = shown, shown.length
    earlier = later = None
    if start > 0:
        earlier = href(start - length / 2, stop - length / 2)
    if stop < whole:
        later = href(start + length / 2, stop + length / 2)
    leftmost, rightmost = min(start, 0), max(stop, whole)
    links = {
        "← Earlier": earlier,
        "Later →": later,
        "Zoom in": href(start + length / 3, stop - length / 3),
        "Zoom out": href(max(start - length, leftmost), min(stop + length, rightmost)),
        "All calls": href(0, calls_end),
        "Last calls": address.href(start=None, stop=None),
    }
    return buttons("", links)
