"""One group's calls side by side, opened where they first differ."""

from functools import partial

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Finding, Report
from colltrace.analyzers.model.rank_state import all_groups
from colltrace.analyzers.rank_names import compact
from colltrace.dashboard.controls import buttons, choice, entry
from colltrace.dashboard.place import Place
from colltrace.dashboard.shelf import Analysis
from colltrace.errors import ColltraceError
from colltrace.format.ops import Lane
from colltrace.report.page.alignment import ABOUT, LEGIBLE_WIDTH, AlignmentTable
from colltrace.report.page.blocks import Node, box, card, empty
from colltrace.report.page.stretch import Stretch, lane_lengths
from colltrace.report.places import lane_of_finding
from colltrace.trace.log import LaneKey

_WIDTHS = (LEGIBLE_WIDTH, 32, 96)
_MAX_CHOICES = 3000
_CREATION = "creation"


def draw(snapshot: Analysis, place: Place) -> Node:
    evidence = snapshot.evidence
    lengths = evidence.derive(lane_lengths)
    if not lengths:
        return empty("No collective call was recorded", "Sends and receives are under Calls.")
    findings = _findings_by_lane(place, snapshot.report, lengths)
    key = _chosen_lane(evidence, place, findings)
    width = place.width if place.width in _WIDTHS else LEGIBLE_WIDTH
    stretch = Stretch(
        evidence, snapshot.report, key, findings.get(key), width, place.first, place.seq
    )
    opened = stretch.odd_spot()
    if place.seq is not None:
        opened = stretch.rows[0].ranks[0] if place.rank is None else place.rank, place.seq
    widths = [(str(n), place.href(width=n, first=None)) for n in _WIDTHS]
    controls = box(
        "controls",
        _group_picker(evidence, place, key, findings),
        _moves(place, stretch),
        buttons("Columns", widths, current=str(width)),
        entry("Call", "seq", "", place.href(first=None), f"0-{stretch.length - 1}"),
    )
    link = partial(place.href, first=stretch.seqs[0])
    table = AlignmentTable(stretch, link, opened, place.unfold).draw()
    about = f"{ABOUT} Click a call to open it."
    return [card("Alignment", about, controls, table), stretch.detail(opened)]


def _findings_by_lane(
    place: Place, report: Report, lengths: dict[LaneKey, int]
) -> dict[LaneKey, Finding]:
    """The first finding in each lane, the one that the user came from before all."""
    found: dict[LaneKey, Finding] = {}
    for finding in (place.finding_in(report), *report.findings, *report.consequences):
        if finding and (key := lane_of_finding(finding)) and key in lengths:
            found.setdefault(key, finding)
    return found


def _chosen_lane(evidence: Evidence, place: Place, findings: dict[LaneKey, Finding]) -> LaneKey:
    lengths = evidence.derive(lane_lengths)
    if not place.group:
        groups = evidence.derive(all_groups)
        by_weight = max(lengths, key=lambda k: (-k.lane, lengths[k] * len(groups[k.group].ranks)))
        return next(iter(findings), by_weight)
    key = LaneKey(place.group, Lane.CREATION if place.lane == _CREATION else Lane.COLLECTIVE)
    if key not in lengths:
        raise ColltraceError(f"no collective call was recorded in a group {place.group}.")
    return key


def _group_picker(
    evidence: Evidence, place: Place, chosen: LaneKey, findings: dict[LaneKey, Finding]
) -> Node:
    groups = evidence.derive(all_groups)

    def link(key: LaneKey) -> str:
        return place.link(view="alignment", group=key.group, lane=_CREATION * key.lane)

    def name(key: LaneKey) -> str:
        group = groups[key.group]
        making = ", making groups" if key.lane is Lane.CREATION else ""
        mark = "▼ " if key in findings else ""
        return f"{mark}{group.name or group.id} (ranks {compact(group.ranks)}){making}"

    others = sorted(evidence.derive(lane_lengths), key=lambda key: key.lane)[:_MAX_CHOICES]
    keys = dict.fromkeys([*findings, *others, chosen])
    return choice("Group", {link(key): name(key) for key in keys}, link(chosen))


def _moves(place: Place, stretch: Stretch) -> Node:
    first, width = stretch.seqs[0], stretch.width
    has_earlier, has_later = first > 0, first + width < stretch.length
    home = "Last calls" if stretch.disputed is None else "▼ The finding"
    return buttons(
        "",
        [
            ("← Earlier", place.href(first=max(first - width + 1, 0)) if has_earlier else None),
            ("Later →", place.href(first=first + width - 1) if has_later else None),
            (home, place.href(first=None, rank=None, seq=None)),
        ],
    )
