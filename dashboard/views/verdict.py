"""The findings beside a map of all ranks."""

from colltrace.dashboard.place import Place
from colltrace.dashboard.shelf import Snapshot
from colltrace.report.page.blocks import Node
from colltrace.report.page.verdict import verdict


def draw(snapshot: Snapshot, place: Place) -> Node:
    return verdict(snapshot.evidence, snapshot.report, place.link)
