"""The Steps tab: how long a step takes, over time, and where in the code that time goes."""

from collections.abc import Sequence
from typing import Any

from dash import html

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Report
from colltrace.analyzers.queries.step_parts import (
    NO_STEPS,
    StepParts,
    StepPeriod,
    StepPlace,
    step_parts,
    step_periods,
)
from colltrace.analyzers.text import duration, plural
from colltrace.analyzers.wording.places import PARTS, samples_in_words
from colltrace.dashboard.address import Address, Link
from colltrace.dashboard.parts.blocks import Node, anchor, box, card, empty, sentence, span, table
from colltrace.dashboard.parts.plots import BLUE, GREEN, GREY, ORANGE, VERMILION, axis, plot
from colltrace.dashboard.parts.stacks import frame_line
from colltrace.dashboard.traces import Analysis
from colltrace.format.columns import user_frames
from colltrace.report import steps as words

_MAX_BARS = 120  # so that each is some pixels wide
_MAX_PLACES = 30
_METER_PX = 120  # for a whole step
_BAR_WIDTH = 0.9  # of the steps that it stands for
_FEW_STEPS = 10  # over fewer, Plotly would put ticks between two steps
# Waiting and transfer have the Timeline's colours.
_COLOURS = {"work": GREEN, "host": GREEN, "waiting": ORANGE, "transfer": BLUE, "blocked": GREY}


def draw(analysis: Analysis, address: Address) -> Node:
    """The tab."""
    return step_panels(analysis.evidence, analysis.report, address.fresh_href)


def step_panels(evidence: Evidence, report: Report, link: Link) -> list[Node]:
    """The card on steps over time, above that on their places."""
    parts = evidence.derive(step_parts)
    if parts is None:
        return [empty("No steps to show", NO_STEPS.replace("`", ""))]
    periods = step_periods(evidence, _MAX_BARS)
    about = words.summary(parts)
    if any(period.first_step < period.last_step for period in periods):
        about += " A bar is the mean of the steps that it spans."
    if _onsets(report):
        about += " The dashed line is where the verdict finds that steps turn slow."
    chart = _chart(parts, periods, report)
    over_time = card("Time of a step", about, _totals(parts), chart, _longest_line(parts, link))
    return [over_time, _places_card(parts)]


def _totals(parts: StepParts) -> Node:
    """Each part's time and share, beside its colour."""
    entries = []
    for part in words.main_parts(parts):
        time_ns = parts.parts[part]
        figure = html.B(duration(time_ns)), f" {PARTS[part]} ({words.share(time_ns, parts)})"
        entries.append(span("", span("swatch", style={"background": _COLOURS[part]}), *figure))
    return box("step-parts", entries)


def _chart(parts: StepParts, periods: Sequence[StepPeriod], report: Report) -> Node:
    """The parts of a step as stacked bars, with a line where a finding says that steps slow."""
    shown = words.main_parts(parts, periods)
    xaxis = axis("step", showgrid=False, tickformat=",d")
    if periods[-1].last_step - periods[0].first_step <= _FEW_STEPS:
        xaxis["dtick"] = 1
    yaxis = axis("", tickformat="~s", ticksuffix="s", rangemode="tozero")
    layout = {"barmode": "stack", "shapes": _onsets(report), "showlegend": "blocked" in shown}
    bars = [_bars(part, periods) for part in shown]
    return plot("step-chart", 280, bars, xaxis=xaxis, yaxis=yaxis, **layout)


def _bars(part: str, periods: Sequence[StepPeriod]) -> dict[str, Any]:
    """Plotly's trace of one part."""
    texts = []
    for period in periods:
        noun = "step" if period.first_step == period.last_step else "steps"
        figures = f"{PARTS[part]} {duration(period.parts[part])} of {duration(period.step_ns)}"
        texts.append(f"{noun} {words.steps_of(period)}: {figures}")
    return {
        "type": "bar",
        "name": PARTS[part],
        "x": [(period.first_step + period.last_step) / 2 for period in periods],
        "width": [_BAR_WIDTH * (period.last_step - period.first_step + 1) for period in periods],
        "y": [period.parts[part] / 1e9 for period in periods],
        "hovertext": texts,
        "hoverinfo": "text",
        "marker": {"color": _COLOURS[part], "line": {"width": 0}},
    }


def _onsets(report: Report) -> list[dict[str, Any]]:
    """A dashed line before the first slow step of each finding that has one."""
    lines = []
    for finding in report.findings:
        if finding.step is not None and "step_ns" in finding.extra:
            at = finding.step - 0.5
            style = {"color": VERMILION, "dash": "dash", "width": 2}
            lines.append({"x0": at, "x1": at, "y0": 0, "y1": 1, "yref": "paper", "line": style})
    return [line | {"type": "line"} for line in lines]


def _longest_line(parts: StepParts, link: Link) -> Node:
    """A link to the longest step in the timeline."""
    step, time_ns = parts.longest
    href = link(view="timeline", step=str(step), delays=int(not parts.time.marked))
    if href is None:
        return None
    return box("about", anchor("link", href, f"See the longest step, of {duration(time_ns)} →"))


def _places_card(parts: StepParts) -> Node:
    """The table of the stretches and calls that take most time."""
    shown = words.main_places(parts, _MAX_PLACES)
    rows = [_place_row(place, parts) for place in shown]
    if rest := parts.places[len(shown) :]:
        time_ns = sum(place.time_ns for place in rest)
        others = span("detail", plural(len(rest), "smaller place"))
        rows.append([duration(time_ns), words.share(time_ns, parts), others])
    about = " ".join(["The mean rank's time between two calls, and in each call.", *parts.remarks])
    return card("Where it goes", about, table(["A step", "Share", "Spent on"], rows, "places"))


def _place_row(place: StepPlace, parts: StepParts) -> list[Node]:
    """A place's time, its share, and what it is, with the lines that samples found."""
    width = round(_METER_PX * min(place.time_ns / max(parts.time.mean_ns, 1), 1)) + 1
    meter = span("meter", style={"width": width, "background": _COLOURS[place.part]})
    what = [box("", html.B(sentence(PARTS[place.part])), f" {place.where}")]
    what += [box("detail", sentence(remark)) for remark in words.remarks_on(place)]
    for line in place.lines:
        count = span("detail", samples_in_words(line))
        what.append(box("sampled", count, frame_line(user_frames(line.frames)[0])))
    return [duration(place.time_ns), [meter, words.share(place.time_ns, parts)], what]
