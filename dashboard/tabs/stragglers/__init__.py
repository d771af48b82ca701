"""The Stragglers tab: who delays the job, by how much, and how fast the calls themselves are."""

from collections.abc import Sequence

from dash import html

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Report
from colltrace.analyzers.kinds import KINDS
from colltrace.analyzers.queries.delays import StepCost, delay_obstacle, other_costs, verdict_costs
from colltrace.analyzers.rank_names import RankNamer
from colltrace.analyzers.text import duration
from colltrace.dashboard.address import Address, Link
from colltrace.dashboard.parts.blocks import Node, box, card, empty, red_tag, sentence, span, table
from colltrace.dashboard.tabs.stragglers.delay_map import delay_card
from colltrace.dashboard.tabs.stragglers.speed import speed_cards
from colltrace.dashboard.traces import Analysis

_METER_PX = 70  # for a whole step
_HEADINGS = ("Step, now → without", "Time saved")
_OBSTACLES = {
    "enqueue_only": (
        "Delay cannot be measured",
        "This trace says when calls were enqueued, not when the device ran them. "
        "Such times say nothing of waiting.",
    ),
    "too_few_steps": (
        "Too few steps to compare ranks",
        "Delay is compared step by step, leaving out start-up, and this run has too few.",
    ),
}


def draw(analysis: Analysis, address: Address) -> Node:
    """The tab, whose heat map leads to the timeline."""
    return straggler_panels(analysis.evidence, analysis.report, address.fresh_href)


def straggler_panels(evidence: Evidence, report: Report, link: Link) -> list[Node]:
    """The cards on delay, above those on the speed of calls."""
    obstacle = delay_obstacle(evidence)
    if obstacle is not None:
        return [empty(*_OBSTACLES[obstacle]), speed_cards(evidence)]
    stragglers: set[int] = set()
    for finding in report.findings:
        if KINDS[finding.kind].view == "stragglers":
            stragglers.update(finding.culprits)
    delay = box("halves", delay_card(evidence, stragglers, link), _gain_card(evidence, report))
    return [delay, speed_cards(evidence)]


def _gain_card(evidence: Evidence, report: Report) -> Node:
    """What the job would gain without each cause in the verdict, and without other ranks' delay."""
    named, others = verdict_costs(report), other_costs(evidence, report)
    about, parts = "The verdict finds nothing that slows the job.", []
    if named:
        about = "The verdict's causes, each removed as a whole."
        parts.append(_cost_table("Cause", named, evidence.names, "gains"))
    if others:
        parts.append(html.H3("Other ranks that delay most, each alone, over the whole run"))
        parts.append(_cost_table("Rank", others, evidence.names, "other-gains"))
    return card("What the job would gain", about, parts)


def _cost_table(heading: str, costs: Sequence[StepCost], names: RankNamer, style: str) -> Node:
    """A row for each cost."""
    rows = []
    for cost in costs:
        meter = span("meter", style={"width": round(_METER_PX * cost.share_saved) + 1})
        times = f"{duration(cost.step_ns)} → {duration(cost.mended_step_ns)}"
        rows.append([_cause(cost, names), times, [meter, f"{cost.share_saved:.0%}"]])
    return table([heading, *_HEADINGS], rows, style)


def _cause(cost: StepCost, names: RankNamer) -> Node:
    """The ranks of a cost, and its finding's own words."""
    who = None
    if cost.ranks:
        is_blamed = bool(cost.finding and cost.finding.culprits)
        who = box("who", names.label(cost.ranks), red_tag("straggler", is_blamed))
    if cost.finding is None:
        return who
    return [who, box("detail", sentence(cost.finding.summary))]
