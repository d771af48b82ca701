"""One group's calls side by side: ranks against sequence number."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from dash import html

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Report
from colltrace.analyzers.model.rank_state import all_groups
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.queries.alignment import Cell, Row
from colltrace.analyzers.wording.calls import describe, located, payload
from colltrace.report.page.blocks import Link, Node, anchor, box, card, legend, more, span
from colltrace.report.page.stretch import Spot, Stretch, lane_lengths
from colltrace.report.places import lane_of_finding
from colltrace.trace.log import Call

LEGIBLE_WIDTH = 8
ABOUT = "Every rank of a group must make the same call in each column. Like ranks share a row."

_MAX_CELLS, _MAX_ROWS = 1000, 32
_HUES = 8
_MARKS = {
    "differs": "differs from the top row",
    "swapped": "the same calls in another order",
    "skipped": "calls were skipped just before this one",
    "extra": "a call that the top row did not make",
    "pending": "pending: no completion was recorded",
    "missing": "no call",
}


@dataclass
class AlignmentTable:
    stretch: Stretch
    link: Link
    opened: Spot | None
    unfold: int | None = None  # a rank of the row whose ranks are listed one by one

    def draw(self) -> Node:
        stretch, seqs = self.stretch, self.stretch.seqs
        room = min(_MAX_ROWS, _MAX_CELLS // len(seqs))
        rows = stretch.rows[:room] + [r for r in stretch.rows[room:] if stretch.is_blamed(r)][:room]
        parts = [box(""), [self._heading(seq) for seq in seqs]]
        for row in rows:
            members = self._members(row, room)
            parts += [self._row_heading(row), self._cells(row, row.ranks if not members else [])]
            for rank in members:
                parts += [box("ranks member", f"rank {rank}"), self._cells(row, [rank])]
            if 0 < len(members) < len(row.ranks):
                href = self.link(
                    unfold=row.ranks[(row.ranks.index(members[-1]) + 1) % len(row.ranks)]
                )
                parts.append(anchor("link across", href, "Further ranks of this row"))
        classes = "alignment" if self._is_legible else "alignment dense"
        grid = box(classes, parts, style={"--columns": str(len(seqs))})
        used = {mark for row in rows for cell in row.cells for mark in _marks(cell)}
        key = legend((f"cell {mark}", text) for mark, text in _MARKS.items() if mark in used)
        return [box("scroll", grid), more(len(stretch.rows) - len(rows), "rows"), key]

    @property
    def _is_legible(self) -> bool:
        return self.stretch.width <= LEGIBLE_WIDTH

    def _members(self, row: Row, room: int) -> list[int]:
        if self.unfold is None or self.unfold not in row.ranks or len(row.ranks) == 1:
            return []
        return row.ranks[row.ranks.index(self.unfold) :][:room]

    def _heading(self, seq: int) -> Node:
        disputed, width = self.stretch.disputed, self.stretch.width
        if seq == disputed:
            return box("seq disputed", f"▼ call {seq}" if self._is_legible else f"▼{seq}")
        is_crowded = disputed is not None and abs(seq - disputed) <= width // 20
        is_named = seq % (width // LEGIBLE_WIDTH) == 0 and not is_crowded
        return box("seq", f"call {seq}" if self._is_legible else str(seq) * is_named)

    def _row_heading(self, row: Row) -> Node:
        is_open = self.unfold in row.ranks
        href = self.link(unfold=None if is_open else row.ranks[0]) if row.ranks[1:] else None
        return box(
            "ranks",
            box("who", self.stretch.evidence.names.label(row.ranks)),
            span("tag culprit", "culprit") if self.stretch.is_blamed(row) else None,
            anchor("link", href, "fold" if is_open else "unfold") if href else None,
        )

    def _cells(self, row: Row, opening: Sequence[int]) -> list[Node]:
        """`opening` are the ranks whose open cell is shown in this line."""
        rank = (opening or row.ranks)[0]
        open_seq = self.opened[1] if self.opened and self.opened[0] in opening else None
        return [
            self._call(cell, rank, seq, seq == open_seq) if cell else self._gap(row, seq)
            for seq, cell in zip(self.stretch.seqs, row.cells, strict=True)
        ]

    def _call(self, cell: Cell, rank: int, seq: int, is_open: bool) -> Node:
        marks = _marks(cell)
        hue = self._hues[describe(cell.call.signature)] % _HUES
        said = span("marks", ", ".join(marks).replace("skipped", "after a skip"))
        return anchor(
            " ".join(["cell", f"hue{hue}", *marks, "open" * is_open]),
            self.link(rank=rank, seq=seq),
            [_words(cell.call), said] if self._is_legible else None,
            title=f"call {seq}: {located(cell.call)}",
        )

    def _gap(self, row: Row, seq: int) -> Node:
        """The first call that ranks did not make tells what they did in its place."""
        reached = self.stretch.reached(row.ranks[0])
        instead = self.stretch.whereabouts(row) if seq == reached else ()
        words = [html.B("not kept" if seq < reached else "no call"), [span("", t) for t in instead]]
        title = " at ".join(filter(None, instead))
        return box("cell missing", words if self._is_legible else None, title=title)

    @cached_property
    def _hues(self) -> dict[str, int]:
        """The disputed column chooses first, so that its calls never share a colour."""
        seqs, disputed = self.stretch.seqs, self.stretch.disputed or 0
        order = sorted(range(len(seqs)), key=lambda column: abs(seqs[column] - disputed))
        cells = (row.cells[column] for column in order for row in self.stretch.rows)
        calls = dict.fromkeys(describe(cell.call.signature) for cell in cells if cell)
        return {text: number for number, text in enumerate(calls)}


def first_alignment(evidence: Evidence, report: Report) -> Node:
    """The stretch around the first finding that has one, with nothing to click."""
    for finding in report.findings:
        key = lane_of_finding(finding)
        if key is not None and key in evidence.derive(lane_lengths):
            stretch = Stretch(evidence, report, key, finding, LEGIBLE_WIDTH)
            opened = stretch.odd_spot()
            title = f"Calls in {evidence.names.group(evidence.derive(all_groups)[key.group])}"
            table = AlignmentTable(stretch, lambda **_: None, opened).draw()
            return [card(title, ABOUT, table), stretch.detail(opened)]
    return None


def _marks(cell: Cell | None) -> list[str]:
    if cell is None:
        return ["missing"]
    return [mark for mark in (cell.mark, "pending" * cell.pending) if mark]


def _words(call: Call) -> Node:
    signature = call.signature
    name, _, rest = describe(signature).partition(" ")
    data = payload(signature) if signature.owner else rest
    return [html.B(name), span("", data), span("", signature.owner or site(call.frames))]
