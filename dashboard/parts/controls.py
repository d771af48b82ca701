"""Controls that change the URL. assets/dashboard.js acts on them."""

from collections.abc import Mapping
from typing import Any

from dash import dcc, html

from colltrace.dashboard.parts.blocks import Node, anchor, box, span
from colltrace.report.text import plain

_SEARCHABLE_FROM = 12  # entries; fewer are seen at a glance


def choice(title: str, links: Mapping[str, str], chosen: str) -> Node:
    """A drop-down list. `links` gives the text for each link."""
    options: Any = [{"value": href, "label": plain(text)} for href, text in links.items()]
    menu = dcc.Dropdown(
        options,
        chosen,
        id={"choice": title},
        clearable=False,
        searchable=len(links) >= _SEARCHABLE_FROM,
    )
    return box("control", span("", title), box("choice", menu, **{"data-chosen": chosen}))


def entry(title: str, name: str, value: str, base: str, example: str) -> Node:
    """A text field that sets the parameter `name` of the link `base`."""
    field = dcc.Input(value, id=f"entry-{name}", name=name, placeholder=example, autoComplete="off")
    parts = [
        html.Label(title, htmlFor=f"entry-{name}"),
        field,
        html.Button("Go", className="button"),
    ]
    data: dict[str, Any] = {"data-base": base}
    return html.Form(parts, className="control", **data)


def ranks_entry(value: str, base: str) -> Node:
    """The field in which the user chooses ranks."""
    return entry("Ranks", "ranks", value, base, "all, or 0-3,8")


def buttons(title: str, links: Mapping[str, str | None], current: str = "") -> Node:
    """A row of buttons. `links` gives the link for each text; one without is greyed out."""
    row = []
    if title:
        row.append(span("", title))
    for text, href in links.items():
        style = "button current" if text == current else "button"
        row.append(anchor(style, href, text))
    return box("control", row)
