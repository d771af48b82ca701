"""The tab of groups and settings: what differs between ranks, the groups, and one rank's own."""

from dash import html

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.queries.calls import group_name
from colltrace.analyzers.queries.lanes import groups_by_id, lane_lengths
from colltrace.analyzers.queries.settings import SettingValues, settings_overview
from colltrace.analyzers.rank_names import RankNamer, compact
from colltrace.analyzers.text import plural
from colltrace.dashboard.address import Address
from colltrace.dashboard.parts.blocks import Node, anchor, box, card, folded, more, red_tag, table
from colltrace.dashboard.parts.controls import buttons, entry
from colltrace.dashboard.parts.excerpts import excerpt
from colltrace.dashboard.parts.typed import whole_number
from colltrace.dashboard.traces import Analysis
from colltrace.format.ops import Lane
from colltrace.format.records import Group
from colltrace.report.text import plain
from colltrace.trace.log import LaneKey

# What fits on a page that can still be read.
_MAX_SETTINGS, _MAX_VALUES = 30, 5
_GROUPS_PER_PAGE = 25
_MAX_OWN_SETTINGS = 150


def draw(analysis: Analysis, address: Address) -> Node:
    """The tab's three cards."""
    evidence = analysis.evidence
    return [settings_panel(evidence), _groups_card(evidence, address), _first_rank_card(evidence)]


def settings_panel(evidence: Evidence) -> Node:
    """The card of settings that differ between ranks. The harmless ones are folded away."""
    settings = settings_overview(evidence)
    same = "None that matters: the ranks share every recorded variable, version and library"
    parts = []
    if settings.suspect:
        about = "Variables, versions and libraries, the rarest value first."
        parts.append(_settings_table(settings.suspect, evidence.names))
    elif settings.harmless:
        about = f"{same}, but for those below."
    else:
        about = f"{same}."
    if settings.harmless:
        title = f"{len(settings.harmless):,} that may differ"
        parts.append(folded(title, _settings_table(settings.harmless, evidence.names)))
    return card("Settings that differ between ranks", about, parts)


def _settings_table(settings: list[SettingValues], names: RankNamer) -> Node:
    """A row for each setting that fits."""
    rows = [_setting_row(setting, names) for setting in settings[:_MAX_SETTINGS]]
    listing = table(["Setting", "Values"], rows, "settings")
    return [listing, more(len(settings) - _MAX_SETTINGS, "settings")]


def _setting_row(setting: SettingValues, names: RankNamer) -> list[Node]:
    """A setting's name, and each of its values with the ranks that have it."""
    lines, shown = [], setting.values[:_MAX_VALUES]
    texts = [_value_text(value) for value, _ in shown]
    for text, (_, ranks) in zip(texts, shown, strict=True):
        short = excerpt(text, texts)
        lines.append(box("frame", html.Code(short), names.label(ranks)))
        if short != text:
            lines.append(folded("whole value", html.Code(text)))
    return [
        box("who", setting.name, red_tag("must agree", setting.must_agree)),
        box("", lines, more(len(setting.values) - _MAX_VALUES, "values")),
    ]


def _value_text(value: str | None) -> str:
    """A setting's value, such that an empty one and none can be told apart."""
    if value is None:
        return "not set"
    if not value:
        return '""'
    return value


def _groups_card(evidence: Evidence, address: Address) -> Node:
    """One page of the groups that the user searches for, the largest first."""
    everything = groups_by_id(evidence).values()
    groups = [group for group in everything if _is_found(group, address.search)]
    groups.sort(key=lambda group: -len(group.ranks))
    first = max(0, min(address.first or 0, len(groups) - 1))
    stop = min(first + _GROUPS_PER_PAGE, len(groups))
    rows = [_group_row(evidence, address, group) for group in groups[first:stop]]
    count, problem = plural(len(everything), "group"), ""
    if len(groups) < len(everything):
        count = f"{len(groups):,} of {count}"
    if address.search and not groups:
        problem = f'no group has "{address.search}" in its id or name, or as a member.'
    field = entry("Search", "search", address.search, "tensor, rank 3", ["first"], problem)
    return card(
        "Groups",
        f"{count}, the largest first. Each has its id in colltrace stats and pandas, and its name.",
        box("controls", field, _pager(address, first, stop, len(groups))),
        table(["Group", "Ranks", "Size", "Backend", "Collectives"], rows, "groups"),
    )


def _is_found(group: Group, search: str) -> bool:
    """Whether a search names a group: by part of its id or name, or as "rank 3" by a member."""
    words = search.strip().lower().removeprefix("group ")
    if words.startswith("rank "):
        return whole_number(words) in group.ranks
    return words in plain(group_name(group)).lower()


def _group_row(evidence: Evidence, address: Address, group: Group) -> list[Node]:
    """A group's cells. Its count of collectives links to their alignment."""
    count = lane_lengths(evidence).get(LaneKey(group.id, Lane.COLLECTIVE), 0)
    calls: Node = "none"
    if count:
        href = address.fresh_href(view="alignment", group=group.id)
        calls = anchor("link", href, plural(count, "call"))
    size = f"{len(group.ranks):,}"
    return [html.B(group_name(group)), compact(group.ranks), size, group.backend, calls]


def _pager(address: Address, first: int, stop: int, count: int) -> Node:
    """Buttons to the groups before `first` and from `stop` on, if there are several pages."""
    if count <= _GROUPS_PER_PAGE:
        return None
    previous = following = None
    if first > 0:
        previous = address.href(first=max(first - _GROUPS_PER_PAGE, 0))
    if stop < count:
        following = address.href(first=stop)
    links = {"← Previous": previous, "Next →": following}
    return buttons(f"{first + 1:,} to {stop:,}", links)


def _first_rank_card(evidence: Evidence) -> Node:
    """The framework, versions, libraries and variables that the lowest rank recorded."""
    rank = evidence.trace.ranks[0]
    process = evidence.trace.log(rank).process
    versions = [f"{name} {version}" for name, version in process.versions.items()]
    about = ", ".join(filter(None, [process.framework, *versions, *process.libraries]))
    settings = sorted(process.settings.items())[:_MAX_OWN_SETTINGS]
    variables = None
    if settings:
        rows = [[name, html.Code(value)] for name, value in settings]
        listing = table(["Variable", "Value"], rows, "settings")
        rest = more(len(process.settings) - len(settings), "variables")
        variables = folded(plural(len(process.settings), "variable"), listing, rest)
    return card(f"Recorded on rank {rank}", about, variables)
