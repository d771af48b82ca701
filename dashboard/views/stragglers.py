"""Delay by rank and step, the ranking, and the speed of calls."""

from colltrace.dashboard.place import Place
from colltrace.dashboard.shelf import Snapshot
from colltrace.report.page.blocks import Node
from colltrace.report.page.stragglers import straggler_panels


def draw(snapshot: Snapshot, place: Place) -> Node:
    return straggler_panels(snapshot.evidence, snapshot.report)
