"""The grid of the Alignment tab: a row for each set of like ranks, and a column for each call."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dash import html

from colltrace.analyzers.queries.alignment import AlignedCell, AlignedRow, CellKey, LaneWindow
from colltrace.analyzers.queries.stacks import site
from colltrace.analyzers.wording.calls import describe, located, payload
from colltrace.dashboard.address import Link
from colltrace.dashboard.parts.blocks import Node, anchor, box, legend, more, red_tag, span
from colltrace.trace.log import Call

LEGIBLE_WIDTH = 8  # the most columns that leave room for words in a cell

_MAX_CELLS, _MAX_ROWS = 1000, 32  # more are slow to draw
_HUES = 8  # as in style.css
_COLUMNS_PER_LABEL = 20  # a dense heading is about a twentieth of the grid wide
_MARKS = {
    "differs": "differs from the top row",
    "swapped": "the same calls in another order",
    "skipped": "calls were skipped just before this one",
    "extra": "a call that the top row did not make",
    "pending": "pending: no completion was recorded",
    "missing": "no call",
}


def cell_name(key: CellKey) -> str:
    """The name by which a cell keeps the keyboard's focus."""
    return f"call {key.seq} of rank {key.rank}"


@dataclass
class AlignmentGrid:
    """A window of a lane as a CSS grid, which is filled line by line."""

    window: LaneWindow
    link: Link
    opened: CellKey | None
    unfold: int | None = None  # a rank of the row whose ranks are listed one by one

    def draw(self) -> Node:
        """The grid with its legend. Culprits' rows are shown even beyond the limit."""
        window, room = self.window, self._max_rows
        blamed = list(filter(window.is_blamed, window.rows[room:]))
        rows = window.rows[:room] + blamed[:room]
        parts = [box(""), *map(self._column_heading, window.seqs)]
        used = set()
        for row in rows:
            parts += self._row_lines(row)
            for cell in row.cells:
                used.update(_marks(cell))
        classes = "alignment" if self._is_legible else "alignment dense"
        grid = box(classes, parts, style={"--columns": str(len(window.seqs))})
        key = legend((f"cell {mark}", text) for mark, text in _MARKS.items() if mark in used)
        return [
            box("scroll", grid),
            more(len(window.rows) - len(rows), "rows; fewer columns fold more ranks"),
            key,
        ]

    @property
    def _is_legible(self) -> bool:
        """Whether cells hold words, and not just a colour."""
        return self.window.width <= LEGIBLE_WIDTH

    @property
    def _max_rows(self) -> int:
        """How many rows fit at this width, and how many ranks of an unfolded row."""
        return min(_MAX_ROWS, _MAX_CELLS // len(self.window.seqs))

    def _column_heading(self, seq: int) -> Node:
        """A call's number. A dense grid numbers only a few, and none next to the disputed one."""
        disputed, width = self.window.disputed, self.window.width
        if self._is_legible:
            if seq == disputed:
                return box("seq disputed", f"▼ call {seq:,}")
            return box("seq", f"call {seq:,}")
        if seq == disputed:
            return box("seq disputed", f"▼{seq}")
        if disputed is not None and abs(seq - disputed) <= width // _COLUMNS_PER_LABEL:
            return box("seq")
        if seq % (width // LEGIBLE_WIDTH):
            return box("seq")
        return box("seq", str(seq))

    def _row_lines(self, row: AlignedRow) -> list[Node]:
        """A row's line, and if it is unfolded, a line for each of its ranks that fit."""
        heading = self._row_heading(row)
        if self.unfold not in row.ranks or len(row.ranks) == 1:
            return [heading, self._cells(row, row.ranks)]
        first = row.ranks.index(self.unfold)
        members = row.ranks[first : first + self._max_rows]
        lines = [heading, self._cells(row, [])]
        for rank in members:
            own = self.window.own_row(row, rank)
            lines += [box("ranks member", f"rank {rank}"), self._cells(own, [rank])]
        if len(members) < len(row.ranks):
            following = row.ranks[(first + len(members)) % len(row.ranks)]
            href = self.link(unfold=following)
            lines.append(anchor("link across", href, "Further ranks of this row"))
        return lines

    def _row_heading(self, row: AlignedRow) -> Node:
        """A row's ranks, and the link that folds or unfolds them."""
        who = box("who", self.window.evidence.names.label(row.ranks))
        parts = [who, red_tag("culprit", self.window.is_blamed(row))]
        if self.unfold in row.ranks:
            text, href = "fold", self.link(unfold=None)
        else:
            text, href = "unfold", self.link(unfold=row.ranks[0])
        if href and len(row.ranks) > 1:
            parts.append(anchor("link", href, text, **{"data-focus": f"row {row.ranks[0]}"}))
        return box("ranks", parts)

    def _cells(self, row: AlignedRow, owners: Sequence[int]) -> list[Node]:
        """The cells of one line. It shows the open cell if that is of one of `owners`."""
        rank = (owners or row.ranks)[0]
        open_seq = None
        if self.opened is not None and self.opened.rank in owners:
            open_seq, rank = self.opened.seq, self.opened.rank
        cells = []
        for seq, cell in zip(self.window.seqs, row.cells, strict=True):
            if cell is None:
                cells.append(self._empty_cell(row, seq))
            else:
                key = CellKey(rank, seq)
                cells.append(self._call_cell(cell, key, seq == open_seq, has_line=bool(owners)))
        return cells

    def _call_cell(self, cell: AlignedCell, key: CellKey, is_open: bool, *, has_line: bool) -> Node:
        """A call, in the colour of all equal ones, as a link that opens it.

        Without `has_line`, it heads an unfolded row, whose first rank has a line of its own.
        """
        marks = _marks(cell)
        classes = ["cell", f"hue{self._hues[_hue_key(cell.call)]}", *marks]
        if is_open:
            classes.append("open")
        words = []
        if self._is_legible:
            marks_in_words = ", ".join(marks).replace("skipped", "after a skip")
            words = [_call_words(cell), span("marks", marks_in_words)]
        href = self.link(rank=key.rank, seq=key.seq)
        title = f"call {key.seq:,}: {located(cell.call)}"
        if cell.varies:
            title += f", as on rank {cell.call.rank}"
        attributes: dict[str, Any] = {"title": title}
        if href:  # Tab stops at one cell, and the arrow keys lead to the others
            attributes |= {"data-seq": key.seq, "data-line": key.rank if has_line else ~key.rank}
            attributes["data-focus"] = cell_name(key) if has_line else f"row's {cell_name(key)}"
            attributes["tabIndex"] = 0 if key == self._first_stop else -1
        return anchor(" ".join(classes), href, words, **attributes)

    @cached_property
    def _first_stop(self) -> CellKey | None:
        """The cell at which Tab stops: the open one if it is in sight, or else the first."""
        if self.opened is not None and self.window.compare(self.opened):
            return self.opened
        top = self.window.rows[0]
        rank = top.ranks[0]
        if self.opened is not None and self.opened.rank in top.ranks:
            rank = self.opened.rank
        for seq, cell in zip(self.window.seqs, top.cells, strict=True):
            if cell is not None:
                return CellKey(rank, seq)
        return None

    def _empty_cell(self, row: AlignedRow, seq: int) -> Node:
        """A cell without a call. The first that ranks never made tells what they did instead."""
        made = self.window.calls_made(row)
        instead = []
        if seq == max(made, self.window.seqs[0]):
            instead = self.window.last_seen(row)
        words = []
        if self._is_legible:
            why = "not kept" if seq < made else "no call"
            if not self.window.has_file(row):
                why = "unknown"
            words = [html.B(why), *(span("", text) for text in instead)]
        return box("cell missing", words, title=" at ".join(instead))

    @cached_property
    def _hues(self) -> dict[str, int]:
        """Each described call's hue. The disputed column chooses first, so its calls differ."""
        seqs, disputed = self.window.seqs, self.window.disputed or 0
        hues: dict[str, int] = {}
        for column in sorted(range(len(seqs)), key=lambda column: abs(seqs[column] - disputed)):
            for row in self.window.rows:
                cell = row.cells[column]
                if cell is not None:
                    hues.setdefault(_hue_key(cell.call), len(hues) % _HUES)
        return hues


def _marks(cell: AlignedCell | None) -> list[str]:
    """The keys of `_MARKS` that apply to a cell. They are also its CSS classes."""
    if cell is None:
        return ["missing"]
    marks: list[str] = []
    if cell.mark:
        marks.append(cell.mark)
    if cell.pending:
        marks.append("pending")
    return marks


def _hue_key(call: Call) -> str:
    """What calls of one colour share. The sizes of an uneven call rightly differ."""
    if call.signature.uneven:
        return call.signature.op
    return describe(call.signature)


def _call_words(cell: AlignedCell) -> list[Node]:
    """A call in three lines: its operation, its data, and its owner or else its line."""
    call, signature = cell.call, cell.call.signature
    name, _, rest = describe(signature).partition(" ")
    if cell.varies:
        return [html.B(name), span("", "sizes vary by rank"), span("", site(call.frames))]
    if signature.owner:
        return [html.B(name), span("", payload(signature)), span("", signature.owner)]
    return [html.B(name), span("", rest), span("", site(call.frames))]
