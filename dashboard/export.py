"""A report as one page that needs no server and no network, from the tabs' own panels."""

import base64
import hashlib
import json
from collections.abc import Iterator
from datetime import datetime, timezone
from html import escape
from typing import Any

from dash import dcc, html
from plotly.offline import get_plotlyjs

from colltrace import __version__
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Finding, Report
from colltrace.analyzers.queries.findings import findings_by_key
from colltrace.dashboard.parts.blocks import (
    ICON,
    STYLE,
    Node,
    box,
    flatten,
    sentence,
    span,
    spell_out,
)
from colltrace.dashboard.tabs import alignment, calls, settings, steps, stragglers, verdict, waits
from colltrace.dashboard.tabs.verdict.findings import MAX_FINDINGS, evidence_tab, job_state, size_of
from colltrace.report.text import plain

_DRAW_FIGURES = """
for (const holder of document.querySelectorAll("[data-figure]")) {
  Plotly.newPlot(holder, JSON.parse(holder.dataset.figure));
}"""
_HTML_NAMES = {"className": "class", "colSpan": "colspan"}  # of attributes that React renames


def render(evidence: Evidence, report: Report) -> Iterator[str]:
    """The page's HTML, in pieces."""
    body = "".join(_markup(spell_out(_body(evidence, report))))
    scripts = []
    if '<div data-figure="' in body:  # plotly.js weighs megabytes, and most hangs need no figure
        scripts = [get_plotlyjs(), _DRAW_FIGURES]
    allowed = " ".join(map(_script_hash, scripts)) or "'none'"
    policy = (
        f"default-src 'none'; img-src data: blob:; style-src 'unsafe-inline'; script-src {allowed}"
    )
    yield (
        '<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>colltrace: {escape(plain(evidence.trace.path.name))}</title>{ICON}"
        f"<style>{STYLE}</style></head><body>{body}"
    )
    for script in scripts:
        yield f"<script>{script}</script>"
    yield "</body></html>\n"


def _body(evidence: Evidence, report: Report) -> Node:
    """The header, the verdict, and the evidence below it."""
    sections = _finding_sections(evidence, report) | _shared_sections(evidence, report)

    def link(view: str = "", finding: str = "", **place: Any) -> str | None:
        """A link from a finding to the section with its evidence. There are no other links."""
        if not finding or place:
            return None
        for name in (finding, view):
            if name in sections:
                return f"#{name}"
        return None

    name = html.B(evidence.trace.path.name)
    columns = [box("column", panels, id=view) for view, panels in sections.items()]
    facts = span("facts", _facts(evidence, report))
    return [
        html.Header(box("bar", span("brand", "colltrace"), name, facts)),
        html.Main(box("column", verdict.verdict_panels(evidence, report, link), columns)),
    ]


def _facts(evidence: Evidence, report: Report) -> str:
    """What the page is of: the run, its size, whether it still ran, and when that was."""
    run = f"run {report.run}"
    if len(report.runs) > 1:
        run += f", {report.runs.index(report.run) + 1} of {len(report.runs)} in its folder"
    made = f"exported {datetime.now(timezone.utc):%Y-%m-%d %H:%M} UTC by colltrace {__version__}"
    return " · ".join([run, size_of(report), job_state(evidence, report), made])


def _finding_sections(evidence: Evidence, report: Report) -> dict[str, Node]:
    """The evidence of each finding that has a card, under a line that names it, by its key."""
    keyed, count = list(findings_by_key(report).items()), len(report.findings)
    sections = {}
    for key, finding in [*keyed[:count][:MAX_FINDINGS], *keyed[count:][:MAX_FINDINGS]]:
        panels = _own_panels(evidence, report, finding)
        if panels:
            words = span("severity", "evidence"), html.B(sentence(finding.summary))
            sections[key] = [box(f"card banner {finding.severity}", *words), panels]
    return sections


def _own_panels(evidence: Evidence, report: Report, finding: Finding) -> list[Node]:
    """The panels that are about one finding, its tab's first. Some tabs are the same for all."""
    tab = evidence_tab(finding)
    if tab in ("steps", "stragglers", "settings"):
        return []
    panels = [alignment.finding_panels(evidence, report, finding)]
    if tab == "calls":
        panels.insert(0, calls.disputed_panel(evidence, finding))
    if tab == "waits":
        panels.insert(0, waits.graph_panel(evidence, report, finding, _no_link))
    return flatten(panels)


def _shared_sections(evidence: Evidence, report: Report) -> dict[str, Node]:
    """The panels that bear on the report as a whole, by the name of their tab."""
    tabs = set(map(evidence_tab, [*report.findings, *report.consequences]))
    sections = {}
    if "waits" not in map(evidence_tab, report.findings):
        sections["waits"] = waits.graph_panel(evidence, report, None, _no_link)
    if report.status != "ok":
        sections["stacks"] = waits.stacks_panel(evidence, report)
    if tabs & {"steps", "stragglers"} or report.status != "fault":
        sections["steps"] = steps.step_panels(evidence, report, _no_link)
        sections["stragglers"] = stragglers.straggler_panels(evidence, report, _no_link)
    if "settings" in tabs:
        sections["settings"] = settings.settings_panel(evidence)
    return {name: panels for name, panels in sections.items() if panels is not None}


def _no_link(**_: Any) -> None:
    """The link of a panel that leads nowhere."""


def _markup(node: Node) -> Iterator[str]:
    """Dash's components as HTML, with every text and attribute escaped."""
    if isinstance(node, list):
        for child in node:
            yield from _markup(child)
    elif isinstance(node, dcc.Graph):
        props = vars(node)
        figure = json.dumps(props["figure"] | {"config": props["config"] | {"responsive": True}})
        yield f'<div data-figure="{escape(figure)}" style="{_css(props["style"])}"></div>'
    elif hasattr(node, "to_plotly_json"):
        tag, props = type(node).__name__.lower(), node.to_plotly_json()["props"]
        children = props.pop("children", None)
        yield f"<{tag}{''.join(map(_attribute, props, props.values()))}>"
        yield from _markup(children)
        if tag != "img":
            yield f"</{tag}>"
    elif node is not None:
        yield escape(str(node))


def _attribute(name: str, value: Any) -> str:
    """A component's property as an attribute, with a space before it; "" if it needs none."""
    if value is None or name == "data-href":  # only the dashboard's script follows that
        return ""
    if name == "style":
        return f' style="{_css(value)}"'
    return f' {_HTML_NAMES.get(name, name)}="{escape(str(value))}"'


def _css(style: dict[str, Any]) -> str:
    """A component's style as escaped CSS. As in React, a number means pixels."""
    rules = []
    for name, value in style.items():
        unit = "" if isinstance(value, str) else "px"
        rules.append(f"{name}:{value}{unit}")
    return escape(";".join(rules))


def _script_hash(script: str) -> str:
    """The source by which a content security policy allows exactly this script."""
    digest = hashlib.sha256(script.encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"
