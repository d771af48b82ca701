"""The cards of the verdict: the status, the findings with the cause first, and the limits."""

from collections.abc import Collection, Sequence
from string import ascii_uppercase
from typing import Any

from dash import html

from colltrace.analyzers.finding import Finding, Report, Side
from colltrace.analyzers.kinds import KINDS
from colltrace.analyzers.queries.stacks import shown_frames
from colltrace.analyzers.rank_names import RankNamer
from colltrace.analyzers.text import plural, verb
from colltrace.dashboard.address import Link
from colltrace.dashboard.parts.blocks import (
    Node,
    anchor,
    box,
    card,
    folded,
    more,
    prose,
    red_tag,
    sentence,
    span,
)
from colltrace.dashboard.parts.stacks import frame_line, stack_lines
from colltrace.report.verdict import CHECKS_IN_WORDS, headline

MAX_SIDES = 6
_MAX_FINDINGS = 12
_MAX_LINES = 12  # of a finding's details, and of the limits
# The text of a button that leads to a tab.
_BUTTONS = {
    "alignment": "See the calls side by side →",
    "waits": "See who waits for whom →",
    "timeline": "See the calls in time →",
    "stragglers": "See the delay by rank and step →",
    "settings": "See the settings →",
    "calls": "See the calls →",
}
# For each status without an alarm: the card's style, and its buttons.
_STATUS_CARDS = {
    "ok": ("clear", {"timeline": _BUTTONS["timeline"], "stragglers": "See where time goes →"}),
    "undecided": ("undecided", {"waits": _BUTTONS["waits"]}),
}


def evidence_tab(finding: Finding) -> str:
    """The name of the tab that shows a finding best."""
    tab = KINDS[finding.kind].view
    if tab is not None:
        return tab
    if finding.lane_key is not None:
        return "alignment"
    if finding.at:
        return "calls"
    return "waits"


def size_of(report: Report) -> str:
    """The size of a trace, such as "4 ranks · 58 calls"."""
    return f"{plural(report.world_size, 'rank')} · {plural(report.calls, 'call')}"


def side_letter(number: int) -> Node:
    """The badge, A for the first, that ties a side to its ranks on the map."""
    return span("letter", ascii_uppercase[number])


def finding_cards(report: Report, names: RankNamer, link: Link) -> list[Node]:
    """All cards of the verdict. The consequences are folded away."""
    cards = []
    if report.status != "fault":
        cards.append(_status_card(report, link))
    cards += _numbered_cards(report.findings, 0, names, link)
    if report.consequences:
        title = plural(len(report.consequences), "later failure follows", "later failures follow")
        later = _numbered_cards(report.consequences, len(report.findings), names, link)
        cards.append(folded(f"{title} from this", later))
    if report.unchecked:
        cards.append(_unchecked_card(report.unchecked))
    return cards


def _status_card(report: Report, link: Link) -> Node:
    """The card of a report without an alarm, in the terminal's words, with what was checked."""
    checked = f"{plural(report.calls, 'call')} of {plural(report.world_size, 'rank')} checked"
    checked += f" for {CHECKS_IN_WORDS}"
    if report.unchecked:
        checked += ", within the limits below"
    if report.silenced:
        checked += f". {plural(report.silenced, 'finding')} silenced"
    parts = [
        box("tags", span("severity", report.status)),
        html.H2(sentence(headline(report))),
        html.P(f"{checked}.", className="detail"),
    ]
    style, buttons = _STATUS_CARDS[report.status]
    for tab, text in buttons.items():
        href = link(view=tab)
        if href:
            parts.append(anchor("button", href, text))
    return html.Article(parts, className=f"card finding {style}")


def _numbered_cards(
    findings: list[Finding], first_number: int, names: RankNamer, link: Link
) -> list[Node]:
    """A card for each finding that fits, linked to its evidence by its number."""
    cards = []
    for number, finding in enumerate(findings[:_MAX_FINDINGS], first_number):
        href = link(view=evidence_tab(finding), finding=number)
        cards.append(_finding_card(finding, names, href))
    rest = more(len(findings) - _MAX_FINDINGS, "findings; colltrace analyze --all prints them")
    return [*cards, rest]


def _finding_card(finding: Finding, names: RankNamer, href: str | None) -> Node:
    """A finding with its details, sides and hint. A click anywhere on it follows `href`."""
    sides = finding.sides[:MAX_SIDES]
    side_rows = [_side_row(number, sides, finding.culprits, names) for number in range(len(sides))]
    parts = [
        box("tags", span("severity", finding.severity), span("kind", finding.kind)),
        html.H2(anchor("", href, sentence(finding.summary))),
        list(map(_detail_line, finding.details[:_MAX_LINES])),
        box("sides", side_rows),
        more(len(finding.sides) - MAX_SIDES, "sides"),
    ]
    if finding.blocked:
        wait = verb(finding.blocked, "waits", "wait")
        parts.append(_detail_line(f"{names.subject(finding.blocked)} {wait} as a result."))
    if finding.hint:
        parts.append(box("hint", html.B("What to try"), prose(finding.hint)))
    attributes: dict[str, Any] = {}
    if href:
        parts.append(anchor("button primary", href, _BUTTONS[evidence_tab(finding)]))
        attributes["data-href"] = href
    return html.Article(box("", parts), className=f"card finding {finding.severity}", **attributes)


def _detail_line(text: str) -> Node:
    """A sentence in grey."""
    return html.P(sentence(text), className="detail")


def _side_row(
    number: int, sides: Sequence[Side], culprits: Collection[int], names: RankNamer
) -> Node:
    """One of the sides: its ranks, what they did, their line, and where they part from the rest."""
    side = sides[number]
    is_culprit = bool(side.ranks) and set(side.ranks) <= set(culprits)
    did = [box("what", side.what)]
    for frame, is_parting in shown_frames(side.stack, [other.stack for other in sides], 1):
        did.append(frame_line(frame, "parting" if is_parting else ""))
    if len(side.stack) > 1:
        did.append(folded("whole stack", stack_lines(side.stack)))
    who = box("who", names.label(side.ranks), red_tag("culprit", is_culprit))
    return box("side", side_letter(number), who, box("did", did))


def _unchecked_card(limits: list[str]) -> Node:
    """The list of what could not be checked."""
    lines = html.Ul([html.Li(prose(line)) for line in limits[:_MAX_LINES]])
    rest = more(len(limits) - _MAX_LINES, "limits")
    return card("What could not be checked", "", lines, rest, style="unchecked")
