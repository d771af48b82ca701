"""One module or folder for each tab.

Its `draw` gives the tab's components for an analysis and an address. The exported page calls its
`..._panel` and `..._panels` functions, which need no server.
"""

from collections.abc import Callable
from typing import NamedTuple

from colltrace.dashboard.address import Address
from colltrace.dashboard.parts.blocks import Node
from colltrace.dashboard.tabs import (
    alignment,
    calls,
    settings,
    steps,
    stragglers,
    timeline,
    verdict,
    waits,
)
from colltrace.dashboard.traces import Analysis


def _as_given(analysis: Analysis, address: Address) -> Address:
    """The address itself, for a tab that leaves nothing to a default."""
    return address


class Tab(NamedTuple):
    """A tab's title, the function that draws it, and the one that spells out its defaults first."""

    title: str
    draw: Callable[[Analysis, Address], Node]
    settle: Callable[[Analysis, Address], Address] = _as_given


# By the name that `Address.view` and `FindingKind.view` give them.
TABS = {
    "verdict": Tab("Verdict", verdict.draw),
    "alignment": Tab("Alignment", alignment.draw, alignment.settle),
    "waits": Tab("Waits", waits.draw),
    "timeline": Tab("Timeline", timeline.draw),
    "steps": Tab("Steps", steps.draw),
    "stragglers": Tab("Stragglers", stragglers.draw),
    "calls": Tab("Calls", calls.draw, calls.settle),
    "settings": Tab("Groups and settings", settings.draw),
}
