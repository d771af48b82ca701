"""The Waits tab: who waits for whom, and where all ranks were last."""

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Finding, Report
from colltrace.analyzers.kinds import KINDS
from colltrace.analyzers.queries.findings import holding_findings
from colltrace.analyzers.queries.overview import rank_statuses
from colltrace.analyzers.queries.waits import FoldedWaits, folded_waits
from colltrace.dashboard.address import Address, Link
from colltrace.dashboard.parts.blocks import Node, anchor, box, card, empty
from colltrace.dashboard.tabs.waits.graph import wait_graph
from colltrace.dashboard.tabs.waits.stack_tree import StackTree
from colltrace.dashboard.traces import Analysis


def draw(analysis: Analysis, address: Address) -> Node:
    """The tab: the graph, or word that nobody waits, above the stacks."""
    evidence, report = analysis.evidence, analysis.report
    graph = graph_panel(evidence, report, address.finding_in(report), address.fresh_href)
    if graph is None:
        moment = "at this moment" if report.running else "where its trace ends"
        graph = empty("No rank is waiting", f"None is held up in a call {moment}.")
    return [graph, stacks_panel(evidence, report)]


def graph_panel(evidence: Evidence, report: Report, finding: Finding | None, link: Link) -> Node:
    """The card with the wait-for graph, or one finding's part of it; None where no rank waits."""
    waits = folded_waits(evidence, report, finding)
    if not waits.nodes:
        return None
    rest = None
    if waits.unrelated:
        text = f"Not shown, as no part of this finding: {evidence.names.label(waits.unrelated)}. "
        href = link(view="waits")
        rest = box("about", text, anchor("link", href, "Show all waits") if href else None)
    graph = wait_graph(waits, evidence.names, link)
    return card("Who waits for whom", f"{_how_to_read(waits)} {_bearing(report)}", graph, rest)


def _how_to_read(waits: FoldedWaits) -> str:
    """What the arrows mean, or why there are none."""
    if waits.edges:
        return "An arrow leads from waiting ranks to those they wait for. Like ranks share a box."
    if all(node.role == "root" for node in waits.nodes):
        return "No rank waits for another."
    return "There is no arrow, because no rank is known to be missing from these calls."


def _bearing(report: Report) -> str:
    """What the verdict makes of the waits, unless they are its very evidence."""
    holding = holding_findings(report)
    if not holding:
        return "The verdict finds no fault in them: ranks wait in any healthy job."
    if KINDS[holding[0].kind].view != "waits":
        return "They follow from the verdict's cause, wherever they end."
    return ""


def stacks_panel(evidence: Evidence, report: Report) -> Node:
    """The card with all ranks' last stacks."""
    tree = StackTree(rank_statuses(evidence, report), evidence.names).draw()
    about = "Outermost frame first. The tree forks where ranks part ways."
    return card("Where the ranks were last", about, tree)
