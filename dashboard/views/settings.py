"""The groups, and the settings that differ between ranks."""

from dash import html

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.rank_state import all_groups
from colltrace.analyzers.rank_names import compact
from colltrace.analyzers.text import plural
from colltrace.dashboard.controls import buttons
from colltrace.dashboard.place import Place
from colltrace.dashboard.shelf import Analysis
from colltrace.format.ops import Lane
from colltrace.report.page.blocks import Node, anchor, box, card, folded, table
from colltrace.report.page.settings import settings_panel
from colltrace.report.page.stretch import lane_lengths
from colltrace.trace.log import LaneKey

_GROUPS_A_PAGE = 25
_MAX_OWN_SETTINGS = 150


def draw(snapshot: Analysis, place: Place) -> Node:
    evidence = snapshot.evidence
    return [settings_panel(evidence), _groups(evidence, place), _first_rank(evidence)]


def _groups(evidence: Evidence, place: Place) -> Node:
    groups = sorted(evidence.derive(all_groups).values(), key=lambda group: -len(group.ranks))
    lengths = evidence.derive(lane_lengths)
    first = max(0, min(place.first or 0, len(groups) - 1))
    stop = min(first + _GROUPS_A_PAGE, len(groups))
    rows = []
    for group in groups[first:stop]:
        count = lengths.get(LaneKey(group.id, Lane.COLLECTIVE), 0)
        href = place.link(view="alignment", group=group.id)
        calls = anchor("link", href, plural(count, "call")) if count else "none"
        size = f"{len(group.ranks):,}"
        rows.append(
            [html.B(group.name or group.id), compact(group.ranks), size, group.backend, calls]
        )
    moves = [
        ("← Previous", place.href(first=max(first - _GROUPS_A_PAGE, 0)) if first else None),
        ("Next →", place.href(first=stop) if stop < len(groups) else None),
    ]
    pager = box("controls", buttons(f"{first + 1:,} to {stop:,}", moves))
    return card(
        "Groups",
        f"{plural(len(groups), 'group')}, the largest first.",
        pager if len(groups) > _GROUPS_A_PAGE else None,
        table(["Name", "Ranks", "Size", "Backend", "Collectives"], rows),
    )


def _first_rank(evidence: Evidence) -> Node:
    rank = evidence.trace.ranks[0]
    process = evidence.trace.log(rank).process
    versions = ", ".join(f"{name} {version}" for name, version in process.versions.items())
    settings = sorted(process.settings.items())[:_MAX_OWN_SETTINGS]
    listing = table(
        ["Variable", "Value"], ([name, html.Code(value)] for name, value in settings), "settings"
    )
    return card(
        f"Recorded on rank {rank}",
        ", ".join(filter(None, [process.framework, versions, *process.libraries])),
        folded(plural(len(settings), "variable"), listing) if settings else None,
    )
