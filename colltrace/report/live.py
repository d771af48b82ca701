"""The table of ranks for a job that is being watched."""

from collections import defaultdict
from collections.abc import Sequence

from rich.table import Table

from colltrace.analyzers.queries.overview import RankStatus
from colltrace.analyzers.queries.stacks import site
from colltrace.analyzers.rank_names import RankNamer
from colltrace.analyzers.text import duration, plural
from colltrace.report.terminal import line

_HEADINGS = ("ranks", "state", "calls", "step", "idle", "doing", "where")
_STYLES = {"culprit": "bold red", "blocked": "yellow", "dead": "magenta", "absent": "dim"}
_MAX_ROWS = 12  # leaves room on the screen for the report below


def rank_table(statuses: Sequence[RankStatus], names: RankNamer) -> Table:
    """A row for each set of ranks that do the same. Culprits come first, then the rarest."""
    alike = defaultdict(list)
    for status in statuses:
        alike[status.status, status.doing, site(status.stack)].append(status)
    rows = sorted(alike.values(), key=lambda own: (own[0].status != "culprit", len(own)))
    table = Table(*_HEADINGS, box=None, pad_edge=False)
    for own in rows[:_MAX_ROWS]:
        style = _STYLES.get(own[0].status, "")
        table.add_row(*(line(text, style) for text in _cells(own, names)))
    if len(rows) > _MAX_ROWS:
        table.add_row(plural(sum(map(len, rows[_MAX_ROWS:])), "more rank"))
    return table


def _cells(alike: list[RankStatus], names: RankNamer) -> list[str]:
    """The texts of one row, in the order of the headings."""
    first = alike[0]
    return [
        names.label([status.rank for status in alike]),
        first.status,
        _range_of([status.calls for status in alike]),
        _range_of([status.step for status in alike]),
        duration(max(status.idle_ns for status in alike)),
        first.doing,
        site(first.stack),
    ]


def _range_of(values: list[int]) -> str:
    """The least and greatest of some numbers, such as "12-14", or "12" if they are equal."""
    low, high = min(values), max(values)
    if low == high:
        return f"{low:,}"
    return f"{low:,}-{high:,}"
