"""Who waits for whom, and where all ranks were last."""

from collections import defaultdict
from collections.abc import Collection

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Report
from colltrace.analyzers.queries.overview import folded_waits, rank_statuses
from colltrace.analyzers.rank_names import compact
from colltrace.report.page.blocks import Node, box, card, span
from colltrace.report.page.stacks import stack_tree
from colltrace.report.page.wait_graph import wait_graph
from colltrace.trace.symbols import resolve_frames


def graph_panel(evidence: Evidence, report: Report) -> Node:
    """None where no rank waits."""
    waits = evidence.derive(folded_waits)
    if not waits.nodes:
        return None
    about = "An arrow leads from waiting ranks to those that they wait for. Like ranks share a box."
    if not waits.edges:
        about = (
            "There is no arrow, because no rank is known to be missing from the call that these "
            "wait in. If it does not complete, compare the calls themselves, or the settings."
        )
    culprits = {rank for finding in report.alarms for rank in finding.culprits}
    return card("Who waits for whom", about, wait_graph(waits, evidence.names, culprits))


def stacks_panel(evidence: Evidence, report: Report) -> Node:
    statuses = rank_statuses(evidence, report)
    alike = defaultdict(list)
    for status in statuses:
        alike[status.stack, status.doing].append(status.rank)
    branches = [(resolve_frames(stack)[::-1], doing, set(r)) for (stack, doing), r in alike.items()]
    branches.sort(key=lambda b: (all(statuses[r].status != "culprit" for r in b[2]), len(b[2])))

    def name(ranks: Collection[int]) -> Node:
        status, *others = {statuses[rank].status for rank in ranks}
        tag = None if others else span(f"tag {status}", status)
        if others and (blamed := [rank for rank in ranks if statuses[rank].status == "culprit"]):
            tag = span("tag culprit", f"culprit: {compact(blamed)}")
        return box("who", evidence.names.label(ranks), tag)

    about = "Outermost frame first. The tree forks where ranks part ways."
    return card("Where the ranks were last", about, stack_tree(branches, name))
