"""The wait-for graph and the ranks' last stacks."""

from colltrace.dashboard.place import Place
from colltrace.dashboard.shelf import Analysis
from colltrace.report.page.blocks import Node, empty
from colltrace.report.page.waits import graph_panel, stacks_panel


def draw(snapshot: Analysis, place: Place) -> Node:
    evidence, report = snapshot.evidence, snapshot.report
    graph = graph_panel(evidence, report)
    if graph is None:
        moment = "at this moment" if report.running else "where its trace ends"
        graph = empty("No rank is waiting", f"None is held up in a call {moment}.")
    return [graph, stacks_panel(evidence, report)]
