"""The table of ranks for a job that is being watched."""

from collections import defaultdict
from collections.abc import Sequence

from rich.table import Table

from colltrace.analyzers.model.sites import site
from colltrace.analyzers.queries.overview import RankStatus
from colltrace.analyzers.rank_names import RankNamer
from colltrace.analyzers.text import duration, plural
from colltrace.report.terminal import line

_STYLES = {"culprit": "bold red", "blocked": "yellow", "dead": "magenta", "absent": "dim"}
_MAX_ROWS = 12


def rank_table(statuses: Sequence[RankStatus], names: RankNamer) -> Table:
    """Ranks that do the same share a row. Culprits come first, then the rarest."""
    alike = defaultdict(list)
    for status in statuses:
        alike[status.status, status.doing, site(status.stack)].append(status)
    rows = sorted(alike.items(), key=lambda row: (row[0][0] != "culprit", len(row[1])))
    table = Table(
        "ranks", "state", "calls", "step", "idle", "doing", "where", box=None, pad_edge=False
    )
    for (state, doing, where), own in rows[:_MAX_ROWS]:
        cells = (
            names.label([status.rank for status in own]),
            state,
            _span([status.calls for status in own]),
            _span([status.step for status in own]),
            duration(max(status.idle_ns for status in own)),
            doing,
            where,
        )
        table.add_row(*(line(cell, _STYLES.get(state, "")) for cell in cells))
    if len(rows) > _MAX_ROWS:
        table.add_row(plural(sum(len(own) for _, own in rows[_MAX_ROWS:]), "more rank"))
    return table


def _span(values: list[int]) -> str:
    low, high = min(values), max(values)
    return f"{low:,}" if low == high else f"{low:,}-{high:,}"
