"""What surrounds every view: the pickers, the state of the job and the tabs."""

from dash import html

from colltrace.analyzers.finding import Report
from colltrace.dashboard.controls import choice
from colltrace.dashboard.place import Place
from colltrace.dashboard.shelf import Shelf
from colltrace.dashboard.views import VIEWS
from colltrace.report.page.blocks import Node, anchor, box, sentence, span
from colltrace.report.page.findings import evidence_view, size_of


def header(shelf: Shelf, place: Place, report: Report | None, trouble: str) -> list[Node]:
    bar = box(
        "bar",
        anchor("brand", place.link(), "colltrace"),
        _trace_picker(shelf, place),
        _run_picker(place, report),
        box("facts", _facts(place, report, trouble) if report else None),
        html.Button("Light / dark", id="theme", className="button"),
    )
    return [bar, html.Nav(_tabs(place, report), className="bar")]


def banner(place: Place, report: Report) -> Node:
    """Keeps the finding in sight while the user looks at its evidence."""
    finding = place.finding_in(report)
    if finding is None:
        return None
    return box(
        f"card banner {finding.severity}",
        span("severity", finding.severity),
        html.B(sentence(finding.summary)),
        anchor("link", place.link(), "← Back to the verdict"),
    )


def _trace_picker(shelf: Shelf, place: Place) -> Node:
    if len(shelf.names) == 1:
        return html.B(shelf.names[0])
    links = {Place(trace=name).href(): name for name in shelf.names}
    return choice("Trace", links, Place(trace=place.trace or shelf.names[0]).href())


def _run_picker(place: Place, report: Report | None) -> Node:
    if report is None or len(report.runs) < 2:
        return None
    links = {Place(place.trace, run).href(): run for run in reversed(report.runs)}
    return choice("Run", links, Place(place.trace, report.run).href())


def _facts(place: Place, report: Report, trouble: str) -> Node:
    size = f"{size_of(report)} · "
    if trouble:
        return [size, f"no longer up to date: {trouble}"]
    if not report.running:
        return [size, "recording has ended"]
    if place.paused:
        return [size, "paused · ", anchor("link", place.href(paused=0), "follow the job")]
    live = span("live", span("dot"), "live")
    return [size, live, " · ", anchor("link", place.href(paused=1), "pause")]


def _tabs(place: Place, report: Report | None) -> list[Node]:
    """A dot marks the views that hold the evidence for a finding."""
    alarms = report.alarms if report else []
    marks = {evidence_view(finding): finding.severity for finding in reversed(alarms)}
    return [
        anchor(
            "view-tab current" if name == place.view else "view-tab",
            place.link(view=name),
            view.title,
            span(f"dot {marks[name]}", title="holds evidence") if name in marks else None,
        )
        for name, view in VIEWS.items()
    ]
