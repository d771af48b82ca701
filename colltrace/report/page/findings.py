"""The verdict: findings, cause first."""

from collections.abc import Collection
from string import ascii_uppercase
from typing import Any

from dash import html

from colltrace.analyzers.finding import Finding, Report, Side
from colltrace.analyzers.rank_names import RankNamer
from colltrace.analyzers.text import plural, verb
from colltrace.format.columns import user_frames
from colltrace.report.page.blocks import (
    Link,
    Node,
    anchor,
    box,
    card,
    folded,
    more,
    prose,
    sentence,
    span,
)
from colltrace.report.page.stacks import frame_line, stack_lines

MAX_SIDES = 6
_MAX_FINDINGS = 12
_MAX_LINES = 12
_CHECKS = "order, arguments, waits, settings and stragglers"
_VIEW_OF_KIND = {
    "straggler": "stragglers",
    "config_mismatch": "settings",
    "invalid_request": "calls",
    "deadlock": "waits",
    "rank_stuck": "waits",
    "rank_failed": "waits",
    "device_stalled": "waits",
    "call_stalled": "waits",
}
_INVITATIONS = {
    "alignment": "See the calls side by side",
    "waits": "See who waits for whom",
    "stragglers": "See the delay by rank and step",
    "settings": "See the settings",
    "calls": "See the calls",
}
_WITHOUT_FAULT = {"timeline": "See the calls in time →", "stragglers": "See where time goes →"}


def evidence_view(finding: Finding) -> str:
    """The view that shows a finding best."""
    if finding.kind in _VIEW_OF_KIND:
        return _VIEW_OF_KIND[finding.kind]
    if finding.group is not None and finding.seq is not None:
        return "alignment"
    return "calls" if finding.at else "waits"


def finding_cards(report: Report, names: RankNamer, link: Link) -> list[Node]:
    def cards(findings: list[Finding], first: int) -> Node:
        shown = enumerate(findings[:_MAX_FINDINGS], first)
        return [
            [_finding(one, names, link(view=evidence_view(one), finding=n)) for n, one in shown],
            more(len(findings) - _MAX_FINDINGS, "findings; colltrace analyze --all prints them"),
        ]

    later = report.consequences
    title = plural(len(later), "later failure follows", "later failures follow")
    return [
        None if report.alarms else _all_clear(report, link),
        cards(report.findings, 0),
        folded(f"{title} from this", cards(later, len(report.findings))) if later else None,
        _unchecked(report),
    ]


def size_of(report: Report) -> str:
    return f"{plural(report.world_size, 'rank')} · {plural(report.calls, 'call')}"


def side_letter(number: int) -> Node:
    return span("letter", ascii_uppercase[number])


def _all_clear(report: Report, link: Link) -> Node:
    checked = f"{plural(report.calls, 'call')} of {plural(report.world_size, 'rank')} checked"
    limits = ", within the limits below" if report.unchecked else ""
    silenced = f" {plural(report.silenced, 'finding')} silenced." if report.silenced else ""
    further = ((link(view=view), text) for view, text in _WITHOUT_FAULT.items())
    return html.Article(
        [
            box("tags", span("severity", "no fault")),
            html.H2("Nothing is wrong so far" if report.running else "Nothing wrong was found"),
            html.P(
                f"{checked} for {_CHECKS}{limits}.{silenced}",
                className="detail",
            ),
            *(anchor("button", href, text) for href, text in further if href),
        ],
        className="card finding clear",
    )


def _finding(finding: Finding, names: RankNamer, href: str | None) -> Node:
    sides = finding.sides[:MAX_SIDES]
    invitation = f"{_INVITATIONS[evidence_view(finding)]} →"
    parts = box(
        "",
        box("tags", span("severity", finding.severity), span("kind", finding.kind)),
        html.H2(anchor("", href, sentence(finding.summary))),
        [html.P(sentence(line), className="detail") for line in finding.details[:_MAX_LINES]],
        box("sides", [_side(n, side, finding.culprits, names) for n, side in enumerate(sides)]),
        more(len(finding.sides) - MAX_SIDES, "sides"),
        _blocked(finding.blocked, names),
        box("hint", html.B("What to try"), prose(finding.hint)) if finding.hint else None,
        anchor("button primary", href, invitation) if href else None,
    )
    opens: dict[str, Any] = {"data-href": href} if href else {}
    return html.Article(parts, className=f"card finding {finding.severity}", **opens)


def _side(number: int, side: Side, culprits: Collection[int], names: RankNamer) -> Node:
    is_culprit = bool(side.ranks) and set(side.ranks) <= set(culprits)
    return box(
        "side",
        side_letter(number),
        box("who", names.label(side.ranks), span("tag culprit", "culprit") if is_culprit else None),
        box(
            "did",
            box("what", side.what),
            frame_line(user_frames(side.stack)[0]) if side.stack else None,
            folded("whole stack", stack_lines(side.stack)) if len(side.stack) > 1 else None,
        ),
    )


def _blocked(ranks: Collection[int], names: RankNamer) -> Node:
    if not ranks:
        return None
    text = f"{names.subject(ranks)} {verb(ranks, 'waits', 'wait')} as a result."
    return html.P(sentence(text), className="detail")


def _unchecked(report: Report) -> Node:
    if not report.unchecked:
        return None
    lines = html.Ul([html.Li(prose(line)) for line in report.unchecked[:_MAX_LINES]])
    rest = more(len(report.unchecked) - _MAX_LINES, "limits")
    return card("What could not be checked", "", lines, rest, style="unchecked")
