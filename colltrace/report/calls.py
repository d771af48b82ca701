"""Ranks' calls side by side, for the terminal."""

from collections.abc import Sequence
from itertools import zip_longest

from rich.table import Table
from rich.text import Text

from colltrace.analyzers.model.sites import site
from colltrace.analyzers.queries.alignment import Alignment, Cell
from colltrace.analyzers.rank_names import RankNamer
from colltrace.analyzers.wording.calls import describe
from colltrace.report.terminal import line
from colltrace.trace.log import ABSENT, Call

_MAX_COLUMNS = 4
_MARKS = {"skipped": "calls are missing before this", "extra": "extra"}


def aligned_table(alignment: Alignment, names: RankNamer) -> Table:
    rows = alignment.rows[:_MAX_COLUMNS]
    table = _table(["call"], [row.ranks for row in alignment.rows], names)
    for seq, cells in enumerate(
        zip(*(row.cells for row in rows), strict=True), alignment.first_seq
    ):
        if any(cells):
            marked = any(cell and cell.mark for cell in cells)
            table.add_row(Text(f"{seq} <" if marked else str(seq)), *map(_cell, cells))
    return table


def listed_table(variants: Sequence[tuple[list[int], list[Call]]], names: RankNamer) -> Table:
    """The last calls share the last row."""
    table = _table([], [ranks for ranks, _ in variants], names)
    newest_first = zip_longest(*(calls[::-1] for _, calls in variants[:_MAX_COLUMNS]))
    for calls in reversed(list(newest_first)):
        table.add_row(*(_call(call, _place(call)) if call else "" for call in calls))
    return table


def _table(leading: list[str], columns: list[list[int]], names: RankNamer) -> Table:
    table = Table(*leading, box=None, pad_edge=False, padding=(0, 2), caption_justify="left")
    for ranks in columns[:_MAX_COLUMNS]:
        table.add_column(line(names.label(ranks)), overflow="fold")
    if others := [rank for ranks in columns[_MAX_COLUMNS:] for rank in ranks]:
        table.caption = line(f"not shown: {names.label(others)}; choose with --ranks")
    return table


def _cell(cell: Cell | None) -> Text:
    if cell is None:
        return Text("-", "dim")
    text = _call(cell.call)
    if cell.mark:
        text.stylize("bold red")
        text.append(f"  [{_MARKS.get(cell.mark, cell.mark)}]", "bold red")
    return text


def _call(call: Call, place: str = "") -> Text:
    text = line(describe(call.signature))
    for part, style in ((place, "dim"), (site(call.frames), "cyan")):
        text += line(f"  {part}" if part else "", style)
    if call.done_ns == ABSENT:
        text.append("  [failed]" if call.failure is not None else "  [pending]", "yellow")
    return text


def _place(call: Call) -> str:
    name = (call.group.name or call.group.id) if call.group else "unknown"
    return f"group {name}" + (f" #{call.seq}" if call.seq >= 0 else "")
