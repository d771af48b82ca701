"""The Waits tab: who waits for whom, and where all ranks were last."""

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Report
from colltrace.analyzers.queries.overview import folded_waits, rank_statuses
from colltrace.analyzers.queries.ranks import blamed_ranks
from colltrace.dashboard.address import Address
from colltrace.dashboard.parts.blocks import Node, card, empty
from colltrace.dashboard.tabs.waits.graph import wait_graph
from colltrace.dashboard.tabs.waits.stack_tree import StackTree
from colltrace.dashboard.traces import Analysis


def draw(analysis: Analysis, address: Address) -> Node:
    """The tab: the graph, or word that nobody waits, above the stacks."""
    evidence, report = analysis.evidence, analysis.report
    graph = graph_panel(evidence, report)
    if graph is None:
        moment = "at this moment" if report.running else "where its trace ends"
        graph = empty("No rank is waiting", f"None is held up in a call {moment}.")
    return [graph, stacks_panel(evidence, report)]


def graph_panel(evidence: Evidence, report: Report) -> Node:
    """The card with the wait-for graph; None where no rank waits."""
    waits = evidence.derive(folded_waits)
    if not waits.nodes:
        return None
    about = "An arrow leads from waiting ranks to those that they wait for. Like ranks share a box."
    if not waits.edges:
        about = (
            "There is no arrow, because no rank is known to be missing from the call that these "
            "wait in. If it does not complete, compare the calls themselves, or the settings."
        )
    graph = wait_graph(waits, evidence.names, blamed_ranks(report))
    return card("Who waits for whom", about, graph)


def stacks_panel(evidence: Evidence, report: Report) -> Node:
    """The card with all ranks' last stacks."""
    tree = StackTree(rank_statuses(evidence, report), evidence.names).draw()
    about = "Outermost frame first. The tree forks where ranks part ways."
    return card("Where the ranks were last", about, tree)
