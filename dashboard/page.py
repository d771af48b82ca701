"""The whole page for an address: its run is opened, its defaults settled, and its tab drawn."""

from dataclasses import dataclass, replace

from colltrace.dashboard.address import Address
from colltrace.dashboard.header import header, notices
from colltrace.dashboard.parts.blocks import Node, anchor, empty, sentence, spell_out
from colltrace.dashboard.tabs import TABS
from colltrace.dashboard.traces import Analysis, FollowedRun, RunKey, TraceCache
from colltrace.errors import ColltraceError


@dataclass(frozen=True)
class Page:
    """The parts of a page, and what they show."""

    address: Address  # with all that was left to a default spelled out, so that the view stays
    version: str  # see `version`
    header: Node
    notices: Node
    tab: Node


def draw_page(traces: TraceCache, address: Address) -> Page:
    """The page for an address, or one that says why there is none yet."""
    names = traces.folder.names
    try:
        key, followed = traces.open(run_key(address))
    except (ColltraceError, OSError) as failure:
        top = spell_out(header(names, address, None, ""))
        why = spell_out(_no_trace(traces, address, failure))
        return Page(address, _version(names, None, str(failure)), top, None, why)
    analysis, error = followed.analysis(), followed.error
    address, tab = _tab(analysis, replace(address, **key._asdict()))
    return Page(
        address,
        _version(names, analysis, error),
        spell_out(header(names, address, analysis, error)),
        spell_out(notices(address, analysis, error)),
        spell_out(tab),
    )


def run_key(address: Address) -> RunKey:
    """The run that an address names."""
    return RunKey(address.trace, address.run, address.launch)


def version(traces: TraceCache, followed: FollowedRun) -> str:
    """A text that changes when there is news to draw of a run."""
    return _version(traces.folder.names, followed.latest, followed.error)


def _version(names: list[str], analysis: Analysis | None, error: str) -> str:
    """`version`, from all that a page depends on beside its address."""
    taken_ns = analysis.taken_ns if analysis else 0
    return str(hash((*names, taken_ns, error)))


def _no_trace(traces: TraceCache, address: Address, failure: Exception) -> Node:
    """A card in place of a trace that is yet to come, or cannot be read."""
    if traces.folder.is_empty():
        where = f"Nothing is in {traces.folder.names[0]} yet."
        return empty("Waiting for a trace", f"{where} It will open once a job records or dumps.")
    way_back = None
    if address.run:
        way_back = anchor("button", Address(address.trace).href(), "Open the newest run")
    return empty("This trace cannot be read", sentence(str(failure)), way_back)


def _tab(analysis: Analysis, address: Address) -> tuple[Address, Node]:
    """The settled address and its tab, or why that cannot be shown."""
    if address.view not in TABS:
        why = f"there is no view named {address.view}."
        return address, _nothing_to_show(why, address.fresh_href())
    tab = TABS[address.view]
    try:
        settled = tab.settle(analysis, address)
        return settled, tab.draw(analysis, settled)
    except (ColltraceError, OSError) as error:
        return address, _nothing_to_show(str(error), address.fresh_href(view=address.view))


def _nothing_to_show(why: str, way_back: str) -> Node:
    """A card in place of a tab whose address is wrong."""
    return empty("Nothing to show", sentence(why), anchor("button", way_back, "Start over"))
