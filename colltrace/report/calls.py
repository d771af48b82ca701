"""Ranks' calls side by side, for the terminal."""

from collections.abc import Sequence
from itertools import zip_longest

from rich.table import Table
from rich.text import Text

from colltrace.analyzers.queries.alignment import AlignedCell, AlignedRow
from colltrace.analyzers.queries.calls import group_name
from colltrace.analyzers.queries.listing import ListedCalls
from colltrace.analyzers.queries.stacks import site
from colltrace.analyzers.rank_names import RankNamer
from colltrace.analyzers.wording.calls import describe
from colltrace.report.terminal import line
from colltrace.trace.log import ABSENT, Call

_MAX_COLUMNS = 4  # more would fold each call over several lines
_MARKS = {"skipped": "calls are missing before this"}  # the other marks speak for themselves


def aligned_table(rows: Sequence[AlignedRow], seqs: range, names: RankNamer) -> Table:
    """A line for each call number, and a column for each set of like ranks. "<" flags a mark."""
    table = _empty_table(["call"], [row.ranks for row in rows], names)
    for column, seq in enumerate(seqs):
        cells = [row.cells[column] for row in rows[:_MAX_COLUMNS]]
        if not any(cells):
            continue
        number = str(seq)
        if any(cell.mark for cell in filter(None, cells)):
            number += " <"
        table.add_row(Text(number), *map(_aligned_cell, cells))
    return table


def listed_table(listings: Sequence[ListedCalls], names: RankNamer) -> Table:
    """A column for each set of like ranks, whose last calls all share the last line."""
    table = _empty_table([], [listed.ranks for listed in listings], names)
    newest_first = [listed.calls[::-1] for listed in listings[:_MAX_COLUMNS]]
    for calls in reversed(list(zip_longest(*newest_first))):
        table.add_row(*map(_listed_cell, calls))
    return table


def _empty_table(leading: list[str], columns: list[list[int]], names: RankNamer) -> Table:
    """A table with a column for each set of ranks that fits, and a caption for the rest."""
    table = Table(*leading, box=None, pad_edge=False, padding=(0, 2), caption_justify="left")
    for ranks in columns[:_MAX_COLUMNS]:
        table.add_column(line(names.label(ranks)), overflow="fold")
    others = []
    for ranks in columns[_MAX_COLUMNS:]:
        others += ranks
    if others:
        table.caption = line(f"not shown: {names.label(others)}; choose with --ranks")
    return table


def _aligned_cell(cell: AlignedCell | None) -> Text:
    """A call with its mark, or a dash where there is no call."""
    if cell is None:
        return Text("-", "dim")
    text = _call_text(cell.call)
    if cell.varies:
        text.append(f"  [rank {cell.call.rank}'s sizes; the others' vary]", "dim")
    if cell.mark:
        text.stylize("bold red")
        text.append(f"  [{_MARKS.get(cell.mark, cell.mark)}]", "bold red")
    return text


def _listed_cell(call: Call | None) -> Text:
    """A call with its group and number, or nothing."""
    if call is None:
        return Text()
    numbered = f"group {group_name(call.group) or 'unknown'}"
    if call.seq != ABSENT:
        numbered += f" #{call.seq}"
    return _call_text(call, numbered)


def _call_text(call: Call, numbered: str = "") -> Text:
    """What a call is and where it was made, and whether it failed or is pending."""
    text = line(describe(call.signature))
    for part, style in ((numbered, "dim"), (site(call.frames), "cyan")):
        if part:
            text += line(f"  {part}", style)
    if call.done_ns != ABSENT:
        return text
    if call.failure is None:
        return text.append("  [pending]", "yellow")
    return text.append("  [failed]", "yellow")
