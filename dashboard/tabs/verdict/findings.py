"""The cards of the verdict: the status, the findings with the cause first, and the limits."""

from collections.abc import Collection, Sequence
from string import ascii_uppercase
from typing import Any

from dash import html

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Finding, Report, Side
from colltrace.analyzers.kinds import KINDS
from colltrace.analyzers.queries.findings import findings_by_key, main_sides
from colltrace.analyzers.queries.stacks import shown_frames
from colltrace.analyzers.rank_names import RankNamer, compact
from colltrace.analyzers.text import plural, verb
from colltrace.analyzers.wording.step_time import step_time_in_words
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
from colltrace.report.verdict import checks_in_words, headline, restart_advice

MAX_SIDES = 6
MAX_FINDINGS = 12
_MAX_LINES = 12  # of a finding's details, and of the limits
# The text of a button that leads to a tab.
_BUTTONS = {
    "alignment": "See the calls side by side →",
    "waits": "See who waits for whom →",
    "timeline": "See the calls in time →",
    "steps": "See where a step's time goes →",
    "stragglers": "See the delay by rank and step →",
    "settings": "See the settings →",
    "calls": "See the calls →",
}
# For each status without an alarm: the card's style, and its buttons.
_STATUS_CARDS = {
    "ok": ("clear", {"timeline": _BUTTONS["timeline"], "steps": _BUTTONS["steps"]}),
    "undecided": ("undecided", {"waits": "See where the ranks are →"}),
}


def evidence_tab(finding: Finding) -> str:
    """The name of the tab that shows a finding best."""
    tab = KINDS[finding.kind].view
    if tab is not None:
        return tab
    if finding.lane_key is not None:
        return "alignment"
    if finding.call_indices:
        return "calls"
    return "waits"


def size_of(report: Report) -> str:
    """The size of a trace, such as "4 ranks · 58 calls"."""
    return f"{plural(report.world_size, 'rank')} · {plural(report.calls, 'call')}"


def job_state(evidence: Evidence, report: Report) -> str:
    """Whether the job runs, as far as its trace says."""
    if report.running:
        return "the job was still running"
    shows = evidence.trace.processes[evidence.trace.ranks[0]].shows
    if not shows.heartbeats:
        return f"read from {shows.noun}s, which do not say if the job still runs"
    return "recording has ended"


def side_letter(number: int) -> Node:
    """The badge, A for the first, that ties a side to its ranks on the map."""
    return span("letter", ascii_uppercase[number])


def finding_cards(report: Report, names: RankNamer, link: Link) -> list[Node]:
    """All cards of the verdict. The consequences are folded away."""
    cards = []
    if report.status != "fault":
        cards.append(_status_card(report, link))
    keyed = list(findings_by_key(report).items())
    cards += _linked_cards(keyed[: len(report.findings)], names, link)
    advice = restart_advice(report)
    if advice:
        words, command = advice
        cards.append(card(sentence(words), "", html.Code(command), style="advice"))
    if report.consequences:
        title = plural(len(report.consequences), "later failure follows", "later failures follow")
        later = _linked_cards(keyed[len(report.findings) :], names, link)
        cards.append(folded(f"{title} from this", later))
    if report.silenced and report.status == "fault":
        cards.append(_detail_line(f"{plural(report.silenced, 'finding')} silenced."))
    if report.unchecked:
        cards.append(_unchecked_card(report.unchecked))
    return cards


def _status_card(report: Report, link: Link) -> Node:
    """The card of a report without an alarm, in the terminal's words, with what was checked."""
    checked = f"{plural(report.calls, 'call')} of {plural(report.world_size, 'rank')} checked"
    checked += f" for {checks_in_words(report)}"
    if report.unchecked:
        checked += ", within the limits below"
    if report.silenced:
        checked += f". {plural(report.silenced, 'finding')} silenced"
    parts = [
        box("tags", span("severity", report.status)),
        html.H2(sentence(headline(report))),
        html.P(f"{checked}.", className="detail"),
    ]
    if report.step_time:
        parts.append(_detail_line(f"{step_time_in_words(report.step_time)}."))
    style, buttons = _STATUS_CARDS[report.status]
    for tab, text in buttons.items():
        href = link(view=tab)
        if href:
            parts.append(anchor("button", href, text))
    return html.Article(parts, className=f"card finding {style}")


def _linked_cards(keyed: list[tuple[str, Finding]], names: RankNamer, link: Link) -> list[Node]:
    """A card for each finding that fits, linked to its evidence by its key."""
    cards = []
    for key, finding in keyed[:MAX_FINDINGS]:
        href = None
        if finding.parties or KINDS[finding.kind].view:  # a note on the whole run has no evidence
            href = link(view=evidence_tab(finding), finding=key)
        cards.append(_finding_card(finding, names, href, _step_button(finding, key, link)))
    rest = more(len(keyed) - MAX_FINDINGS, "findings; colltrace analyze --all prints them")
    return [*cards, rest]


def _step_button(finding: Finding, key: str, link: Link) -> Node:
    """The button that opens the timeline at a finding's step, or at its first slow one."""
    steps = [finding.step] if finding.step else finding.extra.get("slow_steps")
    if not steps:
        return None
    is_of_delays = evidence_tab(finding) in ("steps", "stragglers")
    href = link(view="timeline", finding=key, step=str(steps[0]), delays=int(is_of_delays))
    if href is None:
        return None
    return anchor("button", href, f"See step {steps[0]:,} in time →")


def _finding_card(finding: Finding, names: RankNamer, href: str | None, step_button: Node) -> Node:
    """A finding with its details, sides and hint. A click anywhere on it follows `href`."""
    sides = main_sides(finding, MAX_SIDES)
    side_rows = [_side_row(number, sides, finding.culprits, names) for number in range(len(sides))]
    parts = [
        box("tags", span("severity", finding.severity), span("kind", finding.kind)),
        html.H2(anchor("", href, sentence(finding.summary))),
        list(map(_detail_line, finding.details[:_MAX_LINES])),
        more(len(finding.details) - _MAX_LINES, "lines"),
        box("sides", side_rows),
        more(len(finding.sides) - len(sides), "sides"),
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
    parts.append(step_button)
    return html.Article(box("", parts), className=f"card finding {finding.severity}", **attributes)


def _detail_line(text: str) -> Node:
    """A sentence in grey."""
    return html.P(sentence(text), className="detail")


def _side_row(
    number: int, sides: Sequence[Side], culprits: Collection[int], names: RankNamer
) -> Node:
    """One of the sides: its ranks, what they did, their line, and where they part from the rest."""
    side = sides[number]
    blamed = set(side.ranks).intersection(culprits)
    tag = "culprit" if len(blamed) == len(side.ranks) else f"culprit: {compact(blamed)}"
    did = [box("what", side.what)]
    for frame, is_parting in shown_frames(side.stack, [other.stack for other in sides], 1):
        did.append(frame_line(frame, "parting" if is_parting else ""))
    if len(side.stack) > 1:
        did.append(folded("whole stack", stack_lines(side.stack)))
    who = box("who", names.label(side.ranks), red_tag(tag, bool(blamed)))
    return box("side", side_letter(number), who, box("did", did))


def _unchecked_card(limits: list[str]) -> Node:
    """The list of what could not be checked."""
    lines = html.Ul([html.Li(prose(line)) for line in limits[:_MAX_LINES]])
    rest = more(len(limits) - _MAX_LINES, "limits")
    return card("What could not be checked", "", lines, rest, style="unchecked")
