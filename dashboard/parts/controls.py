"""Controls that change the URL. assets/navigation.js acts on them.

`data-focus` names a control, so that it keeps the focus when the page is drawn again.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from dash import dcc, html

from colltrace.analyzers.queries.ranks import chosen_ranks
from colltrace.dashboard.parts.blocks import Node, anchor, box, sentence, span
from colltrace.errors import ColltraceError
from colltrace.report.text import plain
from colltrace.trace.trace import Trace

_SEARCHABLE_FROM = 8  # entries; fewer are seen at a glance


def choice(title: str, links: Mapping[str, str], chosen: str) -> Node:
    """A drop-down list. `links` gives the text for each link."""
    options: Any = []
    for href, text in links.items():
        options.append({"value": href, "label": plain(text), "search": plain(text)})
    menu = dcc.Dropdown(
        options,
        chosen,
        id={"choice": title},
        clearable=False,
        searchable=len(links) >= _SEARCHABLE_FROM,
    )
    marks = {"data-chosen": chosen, "data-focus": title, "aria-label": title, "role": "group"}
    return box("control", span("", title), box("choice", menu, **marks))


def entry(
    title: str, name: str, value: str, example: str, resets: Sequence[str] = (), problem: str = ""
) -> Node:
    """A text field that sets the URL's parameter `name`, and removes those that it `resets`.

    `problem` says what is wrong with its value.
    """
    field = dcc.Input(
        plain(value), id=f"entry-{name}", name=name, placeholder=example, autoComplete="off"
    )
    parts = [
        html.Label(title, htmlFor=f"entry-{name}"),
        field,
        html.Button("Go", className="button"),
    ]
    if problem:
        parts.append(span("problem", sentence(problem), role="alert"))
    data: dict[str, Any] = {
        "data-changes": json.dumps(dict.fromkeys(resets)),
        "data-value": plain(value),
        "data-focus": name,
    }
    return html.Form(parts, className="control", **data)


class RankChoice(NamedTuple):
    """The ranks that the user has typed, and the field for that."""

    ranks: list[int]
    field: Node


def rank_choice(text: str, trace: Trace, resets: Sequence[str] = ()) -> RankChoice:
    """The ranks that a text names. A bad text names all, and gets a message beside its field."""
    ranks, problem = trace.ranks, ""
    try:
        ranks = chosen_ranks(text, trace)
    except ColltraceError as error:
        problem = f"{error} All are shown."
    return RankChoice(ranks, entry("Ranks", "ranks", text, "all, or 0-3,8", resets, problem))


def buttons(title: str, links: Mapping[str, str | None], current: str = "") -> Node:
    """A row of buttons. `links` gives the link for each text; one without is greyed out."""
    row = []
    if title:
        row.append(span("", title))
    for text, href in links.items():
        marks: dict[str, Any] = {}
        if text == current:
            marks["aria-current"] = "true"
        if href is None:  # it can still hold the focus, after the press that reached the end
            marks |= {"tabIndex": -1, "aria-disabled": "true", "role": "link"}
        row.append(anchor("button", href, text, **marks))
    return box("control", row)


def changer(name: str, text: str, **changes: Any) -> Node:
    """A button that changes parameters of the URL as that is by then. None removes one."""
    data: dict[str, Any] = {"data-changes": json.dumps(changes), "data-focus": name}
    return html.Button(text, className="link", **data)


def close_button(href: str | None, opener: str = "") -> Node:
    """The button that closes a call's card, as Escape does, and gives `opener` the focus back.

    Without an `href`, the card is the grid's, which closes with no new drawing.
    """
    data: dict[str, Any] = {"data-href": href, "data-opener": opener}
    return html.Button("Close", className="button close", title="Escape", **data)
