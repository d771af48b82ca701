"""The Timeline tab: calls by rank on corrected clocks. This chooses what figure.py draws."""

from collections.abc import Mapping

from colltrace.analyzers.queries.findings import blamed_ranks
from colltrace.analyzers.queries.ranks import sampled_ranks
from colltrace.analyzers.queries.shared_time import (
    TimeRange,
    clocks_are_measured,
    range_of_last_calls,
    run_seconds,
)
from colltrace.analyzers.queries.steps import StepTimes, counts_repeats, range_of_step, step_times
from colltrace.analyzers.queries.timeline import timeline
from colltrace.analyzers.text import duration, plural
from colltrace.dashboard.address import Address
from colltrace.dashboard.parts.blocks import Node, box, card, span
from colltrace.dashboard.parts.controls import buttons, entry, rank_choice
from colltrace.dashboard.parts.typed import whole_number
from colltrace.dashboard.tabs.timeline.figure import TimelineRows, timeline_figure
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
    finding = address.finding_in(report) or next(iter(report.alarms), None)
    wanted, ranks_field = rank_choice(address.ranks, evidence.trace)
    ranks = sampled_ranks(wanted, report, _MAX_ROWS, _pointed_at(analysis, address))
    by_repeats = counts_repeats(evidence, as_delays_do=bool(address.delays))
    steps = {}
    for rank in ranks:
        steps[rank] = step_times(evidence, evidence.trace.log(rank), by_repeats=by_repeats)
    count = min(_OPENING_CALLS_PER_RANK, _OPENING_CALLS // len(ranks))
    last_calls = range_of_last_calls(evidence, ranks, count)
    step_range, step_field = _step_choice(address.step, steps)
    shown = _chosen_range(address, step_range or last_calls)
    spans = timeline(
        evidence, ranks, shown.start * 1e9, shown.stop * 1e9, max_calls=_MAX_CALLS_PER_RANK
    )
    whole = run_seconds(evidence)
    controls = box(
        "controls",
        ranks_field,
        step_field,
        _move_buttons(address, shown, whole, min(whole, last_calls.stop * _ROOM_AFTER_CALLS)),
        span("detail", f"{duration(min(shown.length, whole) * 1e9)} of {duration(whole * 1e9)}"),
    )
    about = ["Drag across the chart to zoom in."]
    if all(own.timed.all() for own in spans.values()):
        about.append("Blank time is the rank's own work.")
    if len(ranks) < len(wanted):
        sample = f"{len(ranks)} of {plural(len(wanted), 'rank')} are shown"
        about.append(f"{sample}: those that findings name, and others evenly spaced.")
    if by_repeats and step_field:
        about.append("Steps were found from the period of the calls.")
    if not clocks_are_measured(evidence, ranks):
        about.append("Some ranks are placed by their wall clocks alone.")
    if any(own.truncated for own in spans.values()):
        about.append(
            f"Only each rank's first {_MAX_CALLS_PER_RANK:,} calls in this range are drawn."
        )
    rows = TimelineRows(evidence.trace, spans, steps, shown, whole_number(address.step))
    figure = timeline_figure(rows, blamed_ranks(report), finding)
    return card("Timeline", " ".join(about), controls, figure)


def _pointed_at(analysis: Analysis, address: Address) -> list[int]:
    """The ranks that the user came for: that of a heat map's cell, or a finding's first culprit."""
    ranks = []
    if address.rank is not None:
        ranks.append(address.rank)
    finding = address.finding_in(analysis.report)
    if finding is not None:
        ranks += finding.culprits[:1]
    return ranks


def _step_choice(typed: str, steps: Mapping[int, StepTimes]) -> tuple[TimeRange | None, Node]:
    """The time of the step that the user typed, and the field for that if there are steps."""
    ends: list[int] = []
    for own in steps.values():
        ends += [*own.numbers[:1], *own.numbers[-1:]]
    if not ends:
        return None, None
    number, found, problem = whole_number(typed), None, ""
    if number is not None:
        found = range_of_step(steps.values(), number)
    if typed and found is None:
        known = f"They have steps {min(ends):,} to {max(ends):,}."
        problem = f'these ranks made no call in a step "{typed}". {known}'
    example = f"{min(ends):,}-{max(ends):,}"
    return found, entry("Step", "step", typed, example, ["start", "stop"], problem)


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
        return address.href(start=round(low, 9), stop=round(high, 9), step="")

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
        "Last calls": address.href(start=None, stop=None, step=""),
    }
    return buttons("", links)
