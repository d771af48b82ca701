"""Delay by rank and step, the ranking, and the speed of calls."""

from colltrace.dashboard.place import Place
from colltrace.dashboard.shelf import Analysis
from colltrace.report.page.blocks import Node
from colltrace.report.page.stragglers import straggler_panels


def draw(snapshot: Analysis, place: Place) -> Node:
    return straggler_panels(snapshot.evidence, snapshot.report)
