"""The small parts that every panel is made of. A child that is a string is always shown as text."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from dash import html

from colltrace.report.text import plain

Node = Any  # a component, a string, None, or a list of these

STYLE = Path(__file__).with_name("style.css").read_text(encoding="utf-8")
ICON = (
    '<link rel="icon" href="data:image/svg+xml,%3Csvg xmlns=%22http://www.w3.org/2000/svg%22 '
    "viewBox=%220 0 8 8%22%3E%3Cpath d=%22M0 0h8v2H0zM0 6h8v2H0z%22 fill=%22%230072b2%22/%3E"
    '%3Cpath d=%22M0 3h5v2H0z%22 fill=%22%23d55e00%22/%3E%3C/svg%3E">'
)


def spell_out(node: Node) -> Node:
    """The node, with control and direction characters made visible in all its text and tooltips.

    Every panel passes through here on its way out, so none can forget. Components are changed in
    place. Figures, drop-down lists and the grid hold their text as data, and spell it themselves.
    """
    if isinstance(node, str):
        return plain(node)
    if isinstance(node, list):
        return list(map(spell_out, node))
    for name in ("children", "title"):
        if getattr(node, name, None) is not None:
            setattr(node, name, spell_out(getattr(node, name)))
    return node


def box(classes: str, *children: Node, **attributes: Any) -> Node:
    """A <div> of these CSS classes."""
    return html.Div(flatten(children), className=classes, **attributes)


def span(classes: str, *children: Node, **attributes: Any) -> Node:
    """A <span> of these CSS classes."""
    return html.Span(flatten(children), className=classes, **attributes)


def anchor(classes: str, href: str | None, *children: Node, **attributes: Any) -> Node:
    """An <a> of these CSS classes. Without an `href` it cannot be clicked."""
    return html.A(flatten(children), className=classes, href=href, **attributes)


def flatten(children: Iterable[Node]) -> list[Node]:
    """Nodes as one list, without None and empty strings."""
    flat = []
    for child in children:
        if isinstance(child, list):
            flat += flatten(child)
        elif child not in (None, ""):
            flat.append(child)
    return flat


def card(title: str, about: str, *children: Node, style: str = "", corner: Node = None) -> Node:
    """A panel with a title, and a button in its `corner`. `about` says how to read it."""
    head: list[Node] = [corner, html.H2(title)]
    if about:
        head.append(html.P(about, className="about"))
    return html.Section(flatten([head, *children]), className=f"card {style}".strip())


def empty(title: str, why: str, *children: Node) -> Node:
    """A panel that says why there is nothing to show."""
    return box("card empty", html.H2(title), html.P(why), *children)


def legend(entries: Iterable[tuple[str, str]]) -> Node:
    """A row of swatches. Each entry is the style of one, and what it means."""
    return box("legend", [span("", span(f"swatch {style}"), text) for style, text in entries])


def table(headings: Sequence[str], rows: Iterable[Sequence[Node]], style: str = "") -> Node:
    """A table that scrolls sideways where it must."""
    body = []
    for row in rows:
        body.append(html.Tr([html.Td(flatten([cell])) for cell in row]))
    head = html.Thead(html.Tr(list(map(html.Th, headings))))
    return box("scroll", html.Table([head, html.Tbody(body)], className=f"plain {style}".strip()))


def folded(title: Node, *children: Node) -> Node:
    """Content that is hidden until its title is clicked."""
    return html.Details([html.Summary(title), *flatten(children)])


def red_tag(text: str, is_shown: bool) -> Node:
    """A tag in the culprits' colour, or nothing."""
    if not is_shown:
        return None
    return span("tag culprit", text)


def more(count: int, what: str) -> Node:
    """A line that says that a list was cut short by `count` entries, if it was."""
    if count <= 0:
        return None
    return html.P(f"and {count:,} more {what}", className="about")


def prose(text: str) -> Node:
    """A sentence in which `this` is code, provided that its backticks come in pairs."""
    if text.count("`") % 2:
        return sentence(text)
    parts: list[Node] = sentence(text).split("`")
    parts[1::2] = map(html.Code, parts[1::2])
    return parts


def sentence(text: str) -> str:
    """The text with a capital, unless it starts with a name such as all_reduce."""
    first_word = text.partition(" ")[0]
    if not first_word.isalpha():
        return text
    return text[0].upper() + text[1:]
