"""What stands above every tab: the pickers, the state of the job, the tabs and the verdict."""

from dash import html

from colltrace.analyzers.finding import Finding, Report
from colltrace.analyzers.text import plural
from colltrace.dashboard.address import Address
from colltrace.dashboard.parts.blocks import Node, anchor, box, sentence, span
from colltrace.dashboard.parts.controls import changer, choice
from colltrace.dashboard.tabs import TABS
from colltrace.dashboard.tabs.verdict.findings import evidence_tab, job_state, size_of
from colltrace.dashboard.traces import Analysis
from colltrace.report.verdict import headline

_STATUS_STYLES = {"ok": "clear"}  # the other words are styles themselves


def header(
    trace_names: list[str], address: Address, analysis: Analysis | None, error: str
) -> list[Node]:
    """The bars at the top. `error` says why the analysis is out of date, if it is."""
    report = analysis.report if analysis else None
    bar = box(
        "bar",
        anchor("brand", address.fresh_href(), "colltrace"),
        _trace_picker(trace_names, address),
        _run_picker(address, report),
        box("facts", _facts(address, analysis, error)),
        html.Button("Light / dark", id="theme", className="button"),
    )
    return [bar, html.Nav(_tab_links(address, report), className="bar")]


def notices(address: Address, analysis: Analysis, error: str) -> list[Node]:
    """The lines above a tab: word of a newer run, and the verdict unless the tab is that."""
    lines = [_newer_run_line(address, analysis, error)]
    if address.view != "verdict":
        lines.append(_verdict_line(address, analysis.report))
    return list(filter(None, lines))


def _newer_run_line(address: Address, analysis: Analysis, error: str) -> Node:
    """An offer of the newest run, if this is an older one or its files have gone."""
    newer = analysis.newer_runs
    if error:
        text = f"This page is no longer up to date: {error}"
    elif newer:
        text = f"This is the run {analysis.report.run}. A newer one has begun: {newer[-1]}."
    else:
        return None
    newest = anchor("link", Address(address.trace).href(), "Open the newest run →")
    return box("card banner undecided newer", html.B(text), newest, role="status")


def _verdict_line(address: Address, report: Report) -> Node:
    """The finding whose evidence the user looks at, or else the report's first words."""
    finding = address.finding_in(report) or next(iter(report.alarms), None)
    text = finding.summary if finding else headline(report)
    word: str = report.status
    if finding is not None and report.status == "fault":
        word = finding.severity
    style, remark = _STATUS_STYLES.get(word, word), _remark(address, report, finding)
    return box(
        f"card banner {style}",
        span("severity", word),
        span("summary", html.B(sentence(text)), " ", span("detail", remark)),
        anchor("link", address.fresh_href(), "← Back to the verdict"),
    )


def _remark(address: Address, report: Report, shown: Finding | None) -> str:
    """What else the verdict says, beside the finding that is shown of it."""
    if address.finding and address.finding_in(report) is None:
        return "The finding that led here is no longer in the verdict."
    if shown in report.consequences:
        return "This follows from an earlier failure."
    others = [alarm for alarm in report.alarms if alarm is not shown]
    if others:
        return f"The verdict has {plural(len(others), 'more finding')}."
    return ""


def _trace_picker(names: list[str], address: Address) -> Node:
    """A list of the traces, or the name of the only one."""
    chosen = address.trace or names[0]
    if names == [chosen]:
        return html.B(chosen)
    links = {Address(trace=name).href(): name for name in names}
    return choice("Trace", links, Address(trace=chosen).href())


def _run_picker(address: Address, report: Report | None) -> Node:
    """A list of the trace's runs, newest first, if it has several."""
    if report is None or len(report.runs) < 2:
        return None
    links = {Address(address.trace, run).href(): run for run in reversed(report.runs)}
    return choice("Run", links, Address(address.trace, report.run).href())


def _facts(address: Address, analysis: Analysis | None, error: str) -> Node:
    """The size of the trace, and whether the page follows its job."""
    if analysis is None:
        return None
    size = f"{size_of(analysis.report)} · "
    if error:
        return [size, "no longer up to date"]
    if address.paused:
        return [size, "paused · ", changer("pause", "follow the job", paused=None)]
    if not analysis.report.running:
        return [size, job_state(analysis.evidence, analysis.report)]
    # The style sheet shows one of these, as dashboard.js finds the page held or the server gone.
    live = span("live", span("dot"), "live")
    held = span("held", "held while you select, type or choose")
    gone = span("gone", "no longer up to date")
    return [size, live, held, gone, " · ", changer("pause", "pause", paused=1)]


def _tab_links(address: Address, report: Report | None) -> list[Node]:
    """A link to each tab, with a dot on those that hold the evidence for an alarm."""
    dots: dict[str, Node] = {}
    if report is not None:
        for finding in report.alarms:
            dot = span(f"dot {finding.severity}", title="holds evidence")
            dots.setdefault(evidence_tab(finding), dot)
    links = []
    for name, tab in TABS.items():
        current = {"aria-current": "page"} if name == address.view else {}
        href = address.fresh_href(view=name)
        links.append(anchor("view-tab", href, tab.title, dots.get(name), **current))
    return links
