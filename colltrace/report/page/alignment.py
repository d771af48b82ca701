"""One group's calls side by side: ranks against sequence number."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from dash import html

from colltrace.analyzers.alignment import Cell, Row, align
from colltrace.analyzers.describe import describe, located, payload, plural, site
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Finding
from colltrace.analyzers.states import RankStates, all_groups
from colltrace.format.ops import Lane
from colltrace.report.page.blocks import Link, Node, anchor, box, card, legend, more, span
from colltrace.report.page.call_detail import call_detail
from colltrace.trace.log import Call, LaneKey

LEGIBLE_WIDTH = 8
ABOUT = "Every rank of a group must make the same call in each column. Like ranks share a row."

_MAX_CELLS, _MAX_ROWS = 1000, 32
_HUES = 8
_MARKS = {
    "differs": "differs from the top row",
    "swapped": "the same calls in another order",
    "skipped": "calls were skipped just before this one",
    "extra": "a call that the top row did not make",
    "pending": "pending: it never completed",
    "missing": "no call",
}


def lane_of_finding(finding: Finding) -> Lane:
    return Lane.CREATION if finding.kind == "group_mismatch" else Lane.COLLECTIVE


def lane_lengths(evidence: Evidence) -> dict[LaneKey, int]:
    """How far any rank got, in each lane that can be aligned."""
    lengths: dict[LaneKey, int] = {}
    for state in evidence.survey(RankStates).values():
        for key, count in state.reached.items():
            if key.lane < Lane.SEND and count > lengths.get(key, 0):
                lengths[key] = count
    return lengths


def first_around(seq: int | None, length: int, width: int) -> int:
    """Where a stretch starts that shows this call and what led to it, or else the last calls."""
    return max(0, min(length - width, length if seq is None else seq - width * 3 // 8))


@dataclass
class Stretch:
    evidence: Evidence
    key: LaneKey
    first: int
    width: int
    disputed: int | None = None  # the seq that a finding names
    culprits: Collection[int] = ()

    @cached_property
    def seqs(self) -> range:
        length = self.evidence.derive(lane_lengths)[self.key]
        return range(self.first, min(self.first + self.width, length))

    @cached_property
    def rows(self) -> list[Row]:
        states = self.evidence.survey(RankStates)
        ranks = [rank for rank, state in states.items() if self.key.group in state.groups]
        group, lane, _ = self.key
        return align(self.evidence.trace, group, lane, self.first, len(self.seqs), ranks).rows

    def table(self, link: Link, opened: tuple[int, int] | None, unfold: int | None = None) -> Node:
        """`opened` is the rank and seq of the open cell. `unfold` is a rank of the unfolded row."""
        lines = list(self._lines(unfold))
        shown = lines[: min(_MAX_ROWS, _MAX_CELLS // len(self.seqs))]
        shown += [line for line in lines[len(shown) :] if line[1] is line[0].ranks][
            : _MAX_ROWS // 4
        ]
        parts = [box(""), [self._heading(seq) for seq in self.seqs]]
        for row, ranks in shown:
            parts.append(self._row_heading(row, ranks, link))
            for seq, cell in zip(self.seqs, row.cells, strict=True):
                is_open = opened is not None and opened[1] == seq and opened[0] in ranks
                parts.append(self._cell(cell, ranks[0], seq, is_open, link))
        style = "alignment" if self.width <= LEGIBLE_WIDTH else "alignment dense"
        grid = box(style, parts, style={"--columns": str(len(self.seqs))})
        used = {mark for row, _ in shown for cell in row.cells for mark in _marks(cell)}
        key = legend((f"cell {mark}", text) for mark, text in _MARKS.items() if mark in used)
        return [box("scroll", grid), more(len(lines) - len(shown), "rows"), key]

    def odd_cell(self) -> tuple[int, int] | None:
        """The cell to open unasked: the odd one in the disputed column."""
        if self.disputed is None or self.disputed not in self.seqs:
            return None
        cells = [(row.cells[self.disputed - self.first], row.ranks[0]) for row in self.rows]
        ranks = [rank for cell, rank in cells if cell and cell.mark]
        ranks += [rank for cell, rank in reversed(cells) if cell]
        return (ranks[0], self.disputed) if ranks else None

    def detail(self, opened: tuple[int, int] | None) -> Node:
        """A cell's call, beside that of the side which did otherwise."""
        own = next((row for row in self.rows if opened and opened[0] in row.ranks), None)
        if own is None or opened is None or opened[1] not in self.seqs:
            return None
        rank, seq = opened
        log = self.evidence.trace.log(rank)
        position = log.position_of(self.key, seq)
        if position is None:
            return None
        call, label = log.call(position), self.evidence.names.label
        cells = [(row, row.cells[seq - self.first]) for row in self.rows if row is not own]
        other = next(
            ((r, c.call) for r, c in cells if c and located(c.call) != located(call)), None
        )
        sides = [(own, call), other] if other else [(own, call)]
        sides.sort(key=lambda side: (-len(side[0].ranks), side[0].ranks[0]))
        idle = [rank for row, cell in cells if cell is None for rank in row.ranks]
        about = "What differs between the two sides is marked." if other else ""
        about += f" There is no call {seq} on {label(idle)}." if idle else ""
        titled = [(_title(label(row.ranks), one, len(row.ranks)), one) for row, one in sides]
        return card(f"Call {seq}", about.strip(), call_detail(titled))

    def _lines(self, unfold: int | None) -> Iterator[tuple[Row, Sequence[int]]]:
        for row in self.rows:
            yield row, row.ranks
            if unfold in row.ranks and len(row.ranks) > 1:
                yield from ((row, (rank,)) for rank in row.ranks)

    def _heading(self, seq: int) -> Node:
        is_legible = self.width <= LEGIBLE_WIDTH
        if seq == self.disputed:
            return box("seq disputed", f"▼ call {seq}" if is_legible else f"▼{seq}")
        is_crowded = self.disputed is not None and abs(seq - self.disputed) < self.width // 20
        is_named = seq % (self.width // 8) == 0 and not is_crowded
        return box("seq", f"call {seq}" if is_legible else str(seq) if is_named else None)

    def _row_heading(self, row: Row, ranks: Sequence[int], link: Link) -> Node:
        name = self.evidence.names.label(ranks)
        if ranks is not row.ranks:
            return box("ranks member", name)
        is_culprit = all(rank in self.culprits for rank in ranks)
        href = link(unfold=ranks[0]) if len(ranks) > 1 else None
        return box(
            "ranks",
            box("who", name, span("tag culprit", "culprit") if is_culprit else None),
            anchor("link", href, f"{plural(len(ranks), 'rank')} ▾", title="Unfold or fold")
            if href
            else None,
        )

    def _cell(self, cell: Cell | None, rank: int, seq: int, is_open: bool, link: Link) -> Node:
        is_legible = self.width <= LEGIBLE_WIDTH
        if cell is None:
            was_made = seq < self.evidence.survey(RankStates)[rank].reached.get(self.key, 0)
            return box("cell missing", ("not kept" if was_made else "no call") * is_legible)
        marks = _marks(cell)
        hue = self._hues[describe(cell.call.signature)] % _HUES
        return anchor(
            " ".join(["cell", f"hue{hue}", *marks, "open" * is_open]),
            link(rank=rank, seq=seq),
            [_words(cell.call), span("marks", ", ".join(marks).replace("skipped", "after a skip"))]
            if is_legible
            else None,
            title=f"call {seq}: {located(cell.call)}",
        )

    @cached_property
    def _hues(self) -> dict[str, int]:
        """The disputed column chooses first, so that its calls never share a colour."""
        order = sorted(self.seqs, key=lambda seq: abs(seq - (self.disputed or 0)))
        cells = (row.cells[seq - self.first] for seq in order for row in self.rows)
        calls = dict.fromkeys(describe(cell.call.signature) for cell in cells if cell)
        return {text: number for number, text in enumerate(calls)}


def alignment_at(evidence: Evidence, finding: Finding) -> Node:
    """The stretch around a finding, with nothing to click."""
    key = LaneKey(finding.group or "", lane_of_finding(finding))
    length = evidence.derive(lane_lengths).get(key)
    if length is None:
        return None
    first = first_around(finding.seq, length, LEGIBLE_WIDTH)
    stretch = Stretch(evidence, key, first, LEGIBLE_WIDTH, finding.seq, set(finding.culprits))
    title = f"Calls in {evidence.names.group(evidence.derive(all_groups)[key.group])}"
    opened = stretch.odd_cell()
    return [card(title, ABOUT, stretch.table(lambda **_: None, opened)), stretch.detail(opened)]


def _marks(cell: Cell | None) -> list[str]:
    if cell is None:
        return ["missing"]
    return [mark for mark in (cell.mark, "pending" * cell.pending) if mark]


def _words(call: Call) -> Node:
    signature = call.signature
    name, _, rest = describe(signature).partition(" ")
    data = payload(signature) if signature.owner else rest
    return [html.B(name), span("", data), span("", signature.owner or site(call.frames))]


def _title(name: str, call: Call, count: int) -> str:
    return name if count == 1 else f"{name}, as on rank {call.rank}"
