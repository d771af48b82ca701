"""The findings beside a map of all ranks."""

from colltrace.dashboard.place import Place
from colltrace.dashboard.shelf import Analysis
from colltrace.report.page.blocks import Node
from colltrace.report.page.verdict import verdict


def draw(snapshot: Analysis, place: Place) -> Node:
    return verdict(snapshot.evidence, snapshot.report, place.link)
