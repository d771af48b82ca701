"""A report as one page that needs no server and no network."""

import base64
import hashlib
import json
from collections.abc import Iterator
from html import escape
from typing import Any

from dash import dcc, html
from plotly.offline import get_plotlyjs

from colltrace import __version__
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Report
from colltrace.report.page.alignment import first_alignment
from colltrace.report.page.blocks import ICON, STYLE, Node, box, span
from colltrace.report.page.findings import evidence_view, size_of
from colltrace.report.page.settings import settings_panel
from colltrace.report.page.stragglers import straggler_panels
from colltrace.report.page.verdict import verdict
from colltrace.report.page.waits import graph_panel, stacks_panel

_DRAW_FIGURES = """
for (const holder of document.querySelectorAll("[data-figure]")) {
  Plotly.newPlot(holder, JSON.parse(holder.dataset.figure));
}"""
_ATTRIBUTES = {"className": "class", "colSpan": "colspan"}


def render(evidence: Evidence, report: Report) -> Iterator[str]:
    body = "".join(_markup(_page(evidence, report)))
    # plotly.js weighs megabytes, and most hangs are told without it.
    scripts = [get_plotlyjs(), _DRAW_FIGURES] if '<div data-figure="' in body else []
    allowed = " ".join(map(_digest, scripts)) or "'none'"
    policy = (
        f"default-src 'none'; img-src data: blob:; style-src 'unsafe-inline'; script-src {allowed}"
    )
    yield (
        '<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>colltrace: {escape(evidence.trace.path.name)}</title>{ICON}"
        f"<style>{STYLE}</style></head><body>{body}"
    )
    yield from (f"<script>{script}</script>" for script in scripts)
    yield "</body></html>\n"


def _page(evidence: Evidence, report: Report) -> Node:
    sections = _sections(evidence, report)

    def link(view: str = "", finding: int | None = None, **_: Any) -> str | None:
        return f"#{view}" if finding is not None and view in sections else None

    facts = f"{size_of(report)} · run {report.run} · colltrace {__version__}"
    name = html.B(evidence.trace.path.name)
    parts = [box("column", panels, id=view) for view, panels in sections.items()]
    return [
        html.Header(box("bar", span("brand", "colltrace"), name, span("facts", facts))),
        html.Main(box("column", verdict(evidence, report, link), parts)),
    ]


def _sections(evidence: Evidence, report: Report) -> dict[str, Node]:
    views = {evidence_view(finding) for finding in report.findings}
    sections = {
        "alignment": first_alignment(evidence, report),
        "waits": graph_panel(evidence, report),
        "stacks": bool(report.alarms) and stacks_panel(evidence, report),
        "stragglers": ("stragglers" in views or not report.alarms)
        and straggler_panels(evidence, report),
        "settings": "settings" in views and settings_panel(evidence),
    }
    return {view: panels for view, panels in sections.items() if panels not in (None, False)}


def _markup(node: Node) -> Iterator[str]:
    """Dash's components as HTML, with every text and attribute escaped."""
    if isinstance(node, list):
        for child in node:
            yield from _markup(child)
    elif isinstance(node, dcc.Graph):
        props = vars(node)
        figure = json.dumps(props["figure"] | {"config": props["config"] | {"responsive": True}})
        yield f'<div data-figure="{escape(figure)}" style="{_style(props["style"])}"></div>'
    elif hasattr(node, "to_plotly_json"):
        tag, props = type(node).__name__.lower(), node.to_plotly_json()["props"]
        children = props.pop("children", None)
        yield f"<{tag}{''.join(_attribute(*pair) for pair in props.items())}>"
        yield from _markup(children)
        yield "" if tag == "img" else f"</{tag}>"
    elif node is not None:
        yield escape(str(node))


def _attribute(name: str, value: Any) -> str:
    if value is None or name == "data-href":
        return ""
    text = _style(value) if name == "style" else escape(str(value))
    return f' {_ATTRIBUTES.get(name, name)}="{text}"'


def _style(rules: dict[str, Any]) -> str:
    """As in React, a number means pixels."""
    pairs = (
        (name, value if isinstance(value, str) else f"{value}px") for name, value in rules.items()
    )
    return escape(";".join(f"{name}:{value}" for name, value in pairs))


def _digest(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
