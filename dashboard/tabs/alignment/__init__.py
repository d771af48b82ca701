"""The Alignment tab: one group's calls side by side, opened where they first differ."""

from dataclasses import replace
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
from colltrace.dashboard.parts.blocks import Node, anchor, box, card, empty, span
from colltrace.dashboard.parts.call_detail import call_detail
from colltrace.dashboard.parts.controls import buttons, choice, close_button, entry
from colltrace.dashboard.parts.typed import whole_number
from colltrace.dashboard.tabs.alignment.grid import LEGIBLE_WIDTH, AlignmentGrid, cell_name
from colltrace.dashboard.traces import Analysis
from colltrace.errors import ColltraceError
from colltrace.format.ops import Lane
from colltrace.trace.log import LaneKey

_ABOUT = "Every rank of a group must make the same call in each column. Like ranks share a row."
_WIDTHS = (LEGIBLE_WIDTH, 32, 96)  # in columns
_MAX_CHOICES = 3000  # of groups; a longer list slows every click
_CREATION = "creation"  # `Address.lane` for the calls that make groups


def settle(analysis: Analysis, address: Address) -> Address:
    """The address with its group, its first call and its open call, so that news moves none."""
    if not lane_lengths(analysis.evidence):
        return address
    window = _window(analysis, address)
    address = replace(address, group=window.key.group, lane=_lane_name(window.key))
    if address.goto and not _goto_problem(address, window):
        seq = whole_number(address.goto)
        address = replace(address, goto="", first=None, tail=0, rank=None, seq=seq)
        window = _window(analysis, address)
    is_unplaced = address.first is None and address.seq is None
    if is_unplaced and window.finding is None and analysis.report.running:
        address = replace(address, tail=1)
    if address.tail:
        return address
    opened = window.disputed_cell() if is_unplaced else _opened_cell(address, window)
    if opened is not None:
        address = replace(address, rank=opened.rank, seq=opened.seq)
    return replace(address, first=window.seqs[0])


def draw(analysis: Analysis, address: Address) -> Node:
    """The tab for a settled address: the controls, the grid of calls, and the call that is open."""
    if not lane_lengths(analysis.evidence):
        return empty("No collective call was recorded", "Sends and receives are under Calls.")
    window = _window(analysis, address)
    numbers, problem = f"0-{window.lane_length - 1:,}", _goto_problem(address, window)
    field = entry("Call", "goto", address.goto, numbers, problem=problem)
    address = replace(address, goto="")
    opened = _opened_cell(address, window)
    controls = box(
        "controls",
        _group_picker(analysis, address, window.key),
        _move_buttons(address, window),
        _width_buttons(address, window),
        field,
    )
    link = partial(address.href, first=window.seqs[0], tail=0)
    grid = AlignmentGrid(window, link, opened, address.unfold).draw()
    about = f"{_ABOUT} Click a call to open it, or use the arrow keys and Enter."
    closed = link(rank=None, seq=None)
    return [card("Alignment", about, controls, grid), _opened_card(window, opened, closed)]


def finding_panels(evidence: Evidence, report: Report, finding: Finding) -> Node:
    """The calls around a finding, with nothing to click. None if it lies in no lane."""
    key = finding.lane_key
    if key not in lane_lengths(evidence) or finding.seq is None:
        return None
    # No script scrolls an exported page, so on a phone the call must be among the first two.
    first = max(finding.seq - 1, 0)
    width = min(LEGIBLE_WIDTH, max(lane_lengths(evidence)[key] - first, 1))
    window = LaneWindow(evidence, report, key, finding, width, first)
    opened = window.disputed_cell()
    title = f"Calls in group {_group_label(evidence, key)}"
    grid = AlignmentGrid(window, lambda **_: None, opened).draw()
    return [card(title, _ABOUT, grid), _opened_card(window, opened, None)]


def _findings(analysis: Analysis, address: Address) -> dict[LaneKey, Finding]:
    """The finding of each lane that has one. That which the address names comes first."""
    report = analysis.report
    by_priority = [address.finding_in(report), *report.findings, *report.consequences]
    return findings_by_lane(analysis.evidence, filter(None, by_priority))


def _window(analysis: Analysis, address: Address) -> LaneWindow:
    """The calls that an address names. The last are kept, since aligning reads every member."""
    evidence, findings = analysis.evidence, _findings(analysis, address)
    key = _chosen_lane(evidence, address, findings)
    width = address.width if address.width in _WIDTHS else LEGIBLE_WIDTH
    first = lane_lengths(evidence)[key] if address.tail else address.first
    window = LaneWindow(
        evidence, analysis.report, key, findings.get(key), width, first, address.seq
    )
    last: LaneWindow = analysis.cache.get("window", window)
    if (last.key, last.finding, last.width, last.seqs) == (key, window.finding, width, window.seqs):
        window = last
    analysis.cache["window"] = window
    return window


def _goto_problem(address: Address, window: LaneWindow) -> str:
    """What is wrong with the number of a call that the user typed; "" if nothing."""
    seq = whole_number(address.goto)
    if not address.goto or (seq is not None and seq < window.lane_length):
        return ""
    return f'"{address.goto}" is no call of this group, which has 0 to {window.lane_length - 1:,}.'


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
    """The cell that the address names, in the top row by default."""
    if address.seq is None:
        return None
    if address.rank is None:
        return CellKey(window.rows[0].ranks[0], address.seq)
    return CellKey(address.rank, address.seq)


def _opened_card(window: LaneWindow, opened: CellKey | None, closed: str | None) -> Node:
    """The card with the open cell's call beside the other side's. The URL `closed` hides it."""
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
        about.append(f"The trace has no call {comparison.seq:,} of {lacking}.")
    titled = []
    for ranks, call in comparison.sides:
        title = names.label(ranks)
        if len(ranks) > 1:
            title += f", as on rank {call.rank}"
        titled.append((title, call))
    close = close_button(closed, cell_name(opened)) if closed else None
    title = f"Call {comparison.seq:,}"
    return card(title, " ".join(about), call_detail(titled), style="opened", corner=close)


def _group_picker(analysis: Analysis, address: Address, chosen: LaneKey) -> Node:
    """A list of the lanes. Those with a finding come first, and are marked."""
    findings, lanes = _findings(analysis, address), lane_lengths(analysis.evidence)
    others = sorted(lanes, key=lambda key: key.lane)[:_MAX_CHOICES]
    links = {}
    for key in dict.fromkeys([*findings, *others, chosen]):
        text = _group_label(analysis.evidence, key)
        if key in findings:
            text = f"▼ {text}"
        links[_lane_href(address, key)] = text
    picker = choice("Group", links, _lane_href(address, chosen))
    if len(links) == len(lanes):
        return picker
    search = anchor("link", address.fresh_href(view="settings"), "search all")
    return [picker, span("detail", f"{len(links):,} of {len(lanes):,} are listed; ", search)]


def _group_label(evidence: Evidence, key: LaneKey) -> str:
    """A lane's group with its ranks, such as "2:2,3 (tensor), ranks 2,3"."""
    group = groups_by_id(evidence)[key.group]
    text = f"{group_name(group)}, ranks {compact(group.ranks)}"
    if key.lane is Lane.CREATION:
        text += ", making groups"
    return text


def _lane_name(key: LaneKey) -> str:
    """A lane as `Address.lane` has it."""
    return _CREATION if key.lane is Lane.CREATION else ""


def _lane_href(address: Address, key: LaneKey) -> str:
    """The URL of this tab on a lane."""
    return address.fresh_href(view="alignment", group=key.group, lane=_lane_name(key))


def _move_buttons(address: Address, window: LaneWindow) -> Node:
    """Buttons that move the window, keeping one column in sight, or take it to its ends."""
    first, width = window.seqs[0], window.width
    links: dict[str, str | None] = {"← Earlier": None, "Later →": None}
    if first > 0:
        links["← Earlier"] = address.href(first=max(first - width + 1, 0), tail=0)
    if first + width < window.lane_length:
        links["Later →"] = address.href(first=first + width - 1, tail=0)
    unplaced = replace(address, first=None, rank=None, seq=None)
    if window.disputed is not None:
        links["▼ The finding"] = unplaced.href(tail=0)
    links["Last calls"] = unplaced.href(tail=1)
    return buttons("", links, current="Last calls" if address.tail else "")


def _width_buttons(address: Address, window: LaneWindow) -> Node:
    """Buttons that choose the number of columns, around the open call if that is in sight."""
    if address.seq in window.seqs:
        address = replace(address, first=None)
    links = {str(columns): address.href(width=columns) for columns in _WIDTHS}
    return buttons("Columns", links, current=str(window.width))
