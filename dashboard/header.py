"""What stands above every tab: the pickers, the state of the job, the tabs and the finding."""

from dash import html

from colltrace.analyzers.finding import Report
from colltrace.dashboard.address import Address
from colltrace.dashboard.parts.blocks import Node, anchor, box, sentence, span
from colltrace.dashboard.parts.controls import choice
from colltrace.dashboard.tabs import TABS
from colltrace.dashboard.tabs.verdict.findings import evidence_tab, size_of


def header(
    trace_names: list[str], address: Address, report: Report | None, error: str
) -> list[Node]:
    """The two bars at the top. `error` says why the report is out of date, if it is."""
    bar = box(
        "bar",
        anchor("brand", address.fresh_href(), "colltrace"),
        _trace_picker(trace_names, address),
        _run_picker(address, report),
        box("facts", _facts(address, report, error)),
        html.Button("Light / dark", id="theme", className="button"),
    )
    return [bar, html.Nav(_tab_links(address, report), className="bar")]


def banner(address: Address, report: Report) -> Node:
    """A line that keeps a finding in sight while the user looks at its evidence."""
    finding = address.finding_in(report)
    if finding is None:
        return None
    return box(
        f"card banner {finding.severity}",
        span("severity", finding.severity),
        html.B(sentence(finding.summary)),
        anchor("link", address.fresh_href(), "← Back to the verdict"),
    )


def _trace_picker(names: list[str], address: Address) -> Node:
    """A list of the traces, or the name of the only one."""
    if len(names) == 1:
        return html.B(names[0])
    links = {Address(trace=name).href(): name for name in names}
    return choice("Trace", links, Address(trace=address.trace or names[0]).href())


def _run_picker(address: Address, report: Report | None) -> Node:
    """A list of the trace's runs, newest first, if it has several."""
    if report is None or len(report.runs) < 2:
        return None
    links = {Address(address.trace, run).href(): run for run in reversed(report.runs)}
    return choice("Run", links, Address(address.trace, report.run).href())


def _facts(address: Address, report: Report | None, error: str) -> Node:
    """The size of the trace, and whether the page follows its job."""
    if report is None:
        return None
    size = f"{size_of(report)} · "
    if error:
        return [size, f"no longer up to date: {error}"]
    if not report.running:
        return [size, "recording has ended"]
    if address.paused:
        return [size, "paused · ", anchor("link", address.href(paused=0), "follow the job")]
    live = span("live", span("dot"), "live")
    return [size, live, " · ", anchor("link", address.href(paused=1), "pause")]


def _tab_links(address: Address, report: Report | None) -> list[Node]:
    """A link to each tab, with a dot on those that hold the evidence for an alarm."""
    dots: dict[str, Node] = {}
    if report is not None:
        for finding in report.alarms:
            dot = span(f"dot {finding.severity}", title="holds evidence")
            dots.setdefault(evidence_tab(finding), dot)
    links = []
    for name, tab in TABS.items():
        style = "view-tab current" if name == address.view else "view-tab"
        links.append(anchor(style, address.fresh_href(view=name), tab.title, dots.get(name)))
    return links
