"""The small parts that every panel is made of. A child that is a string is always shown as text."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from dash import html

Node = Any  # a component, a string, None, or a list of these
# Takes the fields of the dashboard's `Place`. Gives None where the page has no such place.
Link = Callable[..., str | None]

STYLE = Path(__file__).with_name("style.css").read_text(encoding="utf-8")
ICON = (
    '<link rel="icon" href="data:image/svg+xml,%3Csvg xmlns=%22http://www.w3.org/2000/svg%22 '
    "viewBox=%220 0 8 8%22%3E%3Cpath d=%22M0 0h8v2H0zM0 6h8v2H0z%22 fill=%22%230072b2%22/%3E"
    '%3Cpath d=%22M0 3h5v2H0z%22 fill=%22%23d55e00%22/%3E%3C/svg%3E">'
)


def box(classes: str, *children: Node, **attributes: Any) -> Node:
    return html.Div(flatten(children), className=classes, **attributes)


def span(classes: str, *children: Node, **attributes: Any) -> Node:
    return html.Span(flatten(children), className=classes, **attributes)


def anchor(classes: str, href: str | None, *children: Node, **attributes: Any) -> Node:
    return html.A(flatten(children), className=classes, href=href, **attributes)


def flatten(children: Iterable[Node]) -> list[Node]:
    flat = []
    for child in children:
        if isinstance(child, list):
            flat += flatten(child)
        elif child is not None and not (isinstance(child, str) and not child):
            flat.append(child)
    return flat


def card(title: str, about: str, *children: Node, style: str = "") -> Node:
    """`about` says how to read it."""
    head = [html.H2(title), html.P(about, className="about") if about else None]
    return html.Section(flatten([head, *children]), className=f"card {style}".strip())


def empty(title: str, why: str, *children: Node) -> Node:
    return box("card empty", html.H2(title), html.P(why), *children)


def legend(entries: Iterable[tuple[str, str]]) -> Node:
    """Each entry is the style of a swatch, and what it means."""
    return box("legend", [span("", span(f"swatch {style}"), text) for style, text in entries])


def table(heads: Sequence[str], rows: Iterable[Sequence[Node]], style: str = "") -> Node:
    body = [html.Tr([html.Td(flatten([cell])) for cell in row]) for row in rows]
    head = html.Thead(html.Tr([html.Th(text) for text in heads]))
    return box("scroll", html.Table([head, html.Tbody(body)], className=f"plain {style}".strip()))


def folded(title: Node, *children: Node) -> Node:
    return html.Details([html.Summary(title), *flatten(children)])


def more(count: int, what: str) -> Node:
    """Says that a list was cut short, if it was."""
    return html.P(f"and {count:,} more {what}", className="about") if count > 0 else None


def prose(text: str) -> Node:
    """A sentence in which `this` is code."""
    parts = sentence(text).split("`")
    if len(parts) % 2 == 0:
        return sentence(text)
    return [html.Code(part) if number % 2 else part for number, part in enumerate(parts)]


def sentence(text: str) -> str:
    """Starts with a capital, unless it starts with a name such as all_reduce."""
    return text[:1].upper() + text[1:] if text.partition(" ")[0].isalpha() else text
