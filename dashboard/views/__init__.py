"""One module for each tab. Its `draw` takes a snapshot and a place, and gives components."""

from collections.abc import Callable
from typing import NamedTuple

from colltrace.dashboard.place import Place
from colltrace.dashboard.shelf import Analysis
from colltrace.dashboard.views import (
    alignment,
    calls,
    settings,
    stragglers,
    timeline,
    verdict,
    waits,
)
from colltrace.report.page.blocks import Node


class View(NamedTuple):
    title: str
    draw: Callable[[Analysis, Place], Node]


VIEWS = {
    "verdict": View("Verdict", verdict.draw),
    "alignment": View("Alignment", alignment.draw),
    "waits": View("Waits", waits.draw),
    "timeline": View("Timeline", timeline.draw),
    "stragglers": View("Stragglers", stragglers.draw),
    "calls": View("Calls", calls.draw),
    "settings": View("Groups and settings", settings.draw),
}
