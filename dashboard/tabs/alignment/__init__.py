"""The Alignment tab: one group's calls side by side, opened where they first differ."""

from functools import partial

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Finding, Report
from colltrace.analyzers.queries.alignment import CellKey, LaneWindow
from colltrace.analyzers.queries.calls import group_name
from colltrace.analyzers.queries.lanes import (
    busiest_lane,
    findings_by_lane,
    groups_by_id,
    lane_lengths,
)
from colltrace.analyzers.rank_names import compact
from colltrace.dashboard.address import Address
from colltrace.dashboard.parts.blocks import Node, box, card, empty
from colltrace.dashboard.parts.call_detail import call_detail
from colltrace.dashboard.parts.controls import buttons, choice, entry
from colltrace.dashboard.tabs.alignment.grid import LEGIBLE_WIDTH, AlignmentGrid
from colltrace.dashboard.traces import Analysis
from colltrace.errors import ColltraceError
from colltrace.format.ops import Lane
from colltrace.trace.log import LaneKey

_ABOUT = "Every rank of a group must make the same call in each column. Like ranks share a row."
_WIDTHS = (LEGIBLE_WIDTH, 32, 96)  # in columns
_MAX_CHOICES = 3000  # of groups; a longer list slows every click
_CREATION = "creation"  # `Address.lane` for the calls that make groups


def draw(analysis: Analysis, address: Address) -> Node:
    """The tab: the controls, the grid of calls, and the call that is open."""
    evidence, report = analysis.evidence, analysis.report
    if not lane_lengths(evidence):
        return empty("No collective call was recorded", "Sends and receives are under Calls.")
    by_priority = [address.finding_in(report), *report.findings, *report.consequences]
    findings = findings_by_lane(evidence, filter(None, by_priority))
    key = _chosen_lane(evidence, address, findings)
    width = address.width if address.width in _WIDTHS else LEGIBLE_WIDTH
    window = LaneWindow(evidence, report, key, findings.get(key), width, address.first, address.seq)
    opened = _opened_cell(address, window)
    widths = {str(columns): address.href(width=columns, first=None) for columns in _WIDTHS}
    controls = box(
        "controls",
        _group_picker(evidence, address, key, findings),
        _move_buttons(address, window),
        buttons("Columns", widths, current=str(width)),
        entry("Call", "seq", "", address.href(first=None), f"0-{window.lane_length - 1}"),
    )
    link = partial(address.href, first=window.seqs[0])
    grid = AlignmentGrid(window, link, opened, address.unfold).draw()
    about = f"{_ABOUT} Click a call to open it."
    return [card("Alignment", about, controls, grid), _opened_card(window, opened)]


def first_finding_panels(evidence: Evidence, report: Report) -> Node:
    """The calls around the first finding that has a lane, with nothing to click; else None."""
    findings = findings_by_lane(evidence, report.findings)
    if not findings:
        return None
    key, finding = next(iter(findings.items()))
    window = LaneWindow(evidence, report, key, finding, LEGIBLE_WIDTH)
    opened = window.disputed_cell()
    title = f"Calls in {evidence.names.group(groups_by_id(evidence)[key.group])}"
    grid = AlignmentGrid(window, lambda **_: None, opened).draw()
    return [card(title, _ABOUT, grid), _opened_card(window, opened)]


def _chosen_lane(evidence: Evidence, address: Address, findings: dict[LaneKey, Finding]) -> LaneKey:
    """The lane that the address names, or else the first with a finding, or else the busiest."""
    if not address.group:
        return next(iter(findings), busiest_lane(evidence))
    lane = Lane.CREATION if address.lane == _CREATION else Lane.COLLECTIVE
    key = LaneKey(address.group, lane)
    if key not in lane_lengths(evidence):
        raise ColltraceError(f"no collective call was recorded in a group {address.group}.")
    return key


def _opened_cell(address: Address, window: LaneWindow) -> CellKey | None:
    """The cell that the address names, in the top row by default; or else the disputed one."""
    if address.seq is None:
        return window.disputed_cell()
    if address.rank is None:
        return CellKey(window.rows[0].ranks[0], address.seq)
    return CellKey(address.rank, address.seq)


def _opened_card(window: LaneWindow, opened: CellKey | None) -> Node:
    """The card with the open cell's call beside the other side's, if there is such a call."""
    if opened is None:
        return None
    comparison = window.compare(opened)
    if comparison is None:
        return None
    names = window.evidence.names
    about = []
    if len(comparison.sides) > 1:
        about.append("What differs between the two sides is marked.")
    if comparison.without_call:
        lacking = names.label(comparison.without_call)
        about.append(f"The trace has no call {comparison.seq} of {lacking}.")
    titled = []
    for ranks, call in comparison.sides:
        title = names.label(ranks)
        if len(ranks) > 1:
            title += f", as on rank {call.rank}"
        titled.append((title, call))
    return card(f"Call {comparison.seq}", " ".join(about), call_detail(titled), style="opened")


def _group_picker(
    evidence: Evidence, address: Address, chosen: LaneKey, findings: dict[LaneKey, Finding]
) -> Node:
    """A list of the lanes. Those with a finding come first, and are marked."""
    groups = groups_by_id(evidence)
    others = sorted(lane_lengths(evidence), key=lambda key: key.lane)[:_MAX_CHOICES]
    links = {}
    for key in dict.fromkeys([*findings, *others, chosen]):
        group = groups[key.group]
        text = f"{group_name(group)} (ranks {compact(group.ranks)})"
        if key.lane is Lane.CREATION:
            text += ", making groups"
        if key in findings:
            text = f"▼ {text}"
        links[_lane_href(address, key)] = text
    return choice("Group", links, _lane_href(address, chosen))


def _lane_href(address: Address, key: LaneKey) -> str:
    """The URL of this tab on a lane."""
    lane = _CREATION if key.lane is Lane.CREATION else ""
    return address.fresh_href(view="alignment", group=key.group, lane=lane)


def _move_buttons(address: Address, window: LaneWindow) -> Node:
    """Buttons that move the window, keeping one column in sight, or bring it back."""
    first, width = window.seqs[0], window.width
    earlier = later = None
    if first > 0:
        earlier = address.href(first=max(first - width + 1, 0))
    if first + width < window.lane_length:
        later = address.href(first=first + width - 1)
    home = "Last calls" if window.disputed is None else "▼ The finding"
    back = address.href(first=None, rank=None, seq=None)
    return buttons("", {"← Earlier": earlier, "Later →": later, home: back})
