"""Controls that change the URL. assets/dashboard.js acts on them."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from dash import dcc, html

from colltrace.errors import ColltraceError
from colltrace.report.page.blocks import Node, anchor, box, span

_RANGE = re.compile(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?")
_SEARCHABLE_FROM = 12


def choice(title: str, links: Mapping[str, str], chosen: str) -> Node:
    """A drop-down list. `links` gives the text for each link."""
    options: Any = [{"value": href, "label": text} for href, text in links.items()]
    menu = dcc.Dropdown(
        options,
        chosen,
        id={"choice": title},
        clearable=False,
        searchable=len(links) >= _SEARCHABLE_FROM,
    )
    return box("control", span("", title), box("choice", menu, **{"data-chosen": chosen}))


def entry(title: str, name: str, value: str, base: str, example: str) -> Node:
    """A text field that sets one parameter of the link `base`."""
    field = dcc.Input(value, id=f"entry-{name}", name=name, placeholder=example, autoComplete="off")
    parts = [
        html.Label(title, htmlFor=f"entry-{name}"),
        field,
        html.Button("Go", className="button"),
    ]
    data: dict[str, Any] = {"data-base": base}
    return html.Form(parts, className="control", **data)


def buttons(title: str, links: Iterable[tuple[str, str | None]], current: str = "") -> Node:
    """A button without a link is greyed out."""
    row = [
        anchor("button current" if text == current else "button", href, text)
        for text, href in links
    ]
    return box("control", span("", title) if title else None, row)


def chosen_ranks(text: str, present: list[int]) -> list[int]:
    """Those of the ranks present that a text such as "0-7,12" names; all, for no text."""
    if not text.strip():
        return present
    parts = [_RANGE.fullmatch(part) for part in text.split(",")]
    spans = [(int(part[1]), int(part[2] or part[1])) for part in parts if part]
    if len(spans) < len(parts):
        raise ColltraceError(f'"{text}" is no list of ranks. Write it like 0-7,12.')
    ranks = [rank for rank in present if any(low <= rank <= high for low, high in spans)]
    if not ranks:
        raise ColltraceError(f"the trace holds no file of rank {text}.")
    return ranks
