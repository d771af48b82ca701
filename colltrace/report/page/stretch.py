"""A stretch of one group's calls, and the call in it that is open."""

from dataclasses import dataclass
from functools import cached_property

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Finding, Report
from colltrace.analyzers.model.rank_state import RankStates
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.queries.alignment import Row, align
from colltrace.analyzers.queries.overview import RankStatus, rank_statuses
from colltrace.analyzers.wording.calls import located
from colltrace.format.ops import Lane
from colltrace.report.page.blocks import Node, card
from colltrace.report.page.call_detail import call_detail
from colltrace.trace.log import Call, LaneKey

Spot = tuple[int, int]  # a rank and a seq


def lane_lengths(evidence: Evidence) -> dict[LaneKey, int]:
    """How far any rank got, in each lane that can be aligned."""
    lengths: dict[LaneKey, int] = {}
    for state in evidence.survey(RankStates).values():
        for key, count in state.reached.items():
            if key.lane < Lane.SEND and count > lengths.get(key, 0):
                lengths[key] = count
    return lengths


@dataclass
class Stretch:
    """Starts at `first`; else shortly before the call `around`, or the finding's; else is last."""

    evidence: Evidence
    report: Report
    key: LaneKey
    finding: Finding | None
    width: int
    first: int | None = None
    around: int | None = None

    @property
    def length(self) -> int:
        return self.evidence.derive(lane_lengths)[self.key]

    @property
    def disputed(self) -> int | None:
        return self.finding.seq if self.finding else None

    @cached_property
    def seqs(self) -> range:
        seq = self.disputed if self.around is None else self.around
        before = self.length if seq is None else seq - self.width * 3 // 8
        first = max(0, min(self.length - self.width, before if self.first is None else self.first))
        return range(first, min(first + self.width, self.length))

    @cached_property
    def rows(self) -> list[Row]:
        states = self.evidence.survey(RankStates)
        ranks = [rank for rank, state in states.items() if self.key.group in state.groups]
        group, lane, _ = self.key
        return align(self.evidence.trace, group, lane, self.seqs[0], len(self.seqs), ranks).rows

    def is_blamed(self, row: Row) -> bool:
        return self.finding is not None and set(row.ranks) <= set(self.finding.culprits)

    def reached(self, rank: int) -> int:
        return self.evidence.survey(RankStates)[rank].reached.get(self.key, 0)

    def whereabouts(self, row: Row) -> tuple[str, str]:
        """What a row's ranks were last doing and where, if they share that."""
        places = {(self._statuses[rank].doing, self._statuses[rank].stack) for rank in row.ranks}
        (doing, stack), *others = places
        return ("", "") if others else (doing, site(stack))

    def odd_spot(self) -> Spot | None:
        """The cell to open unasked: the odd one in the disputed column."""
        if self.disputed is None or self.disputed not in self.seqs:
            return None
        cells = [(row.cells[self.seqs.index(self.disputed)], row.ranks[0]) for row in self.rows]
        ranks = [rank for cell, rank in cells if cell and cell.mark]
        ranks += [rank for cell, rank in reversed(cells) if cell]
        return (ranks[0], self.disputed) if ranks else None

    def detail(self, opened: Spot | None) -> Node:
        """A cell's call, beside that of the largest row that did otherwise."""
        own = next((row for row in self.rows if opened and opened[0] in row.ranks), None)
        if own is None or opened is None or opened[1] not in self.seqs:
            return None
        rank, seq = opened
        log = self.evidence.trace.log(rank)
        position = log.position_of(self.key, seq)
        if position is None:
            return None
        call = log.call(position)
        cells = [(row, row.cells[self.seqs.index(seq)]) for row in self.rows]
        others = [(row, c.call) for row, c in cells if c and located(c.call) != located(call)]
        sides = sorted([(own, call), *others[:1]], key=lambda s: (-len(s[0].ranks), s[0].ranks[0]))
        about = ["What differs between the two sides is marked."] if others else []
        if idle := [rank for row, cell in cells if cell is None for rank in row.ranks]:
            about.append(f"The trace has no call {seq} of {self.evidence.names.label(idle)}.")
        titled = [(self._title(row, one), one) for row, one in sides]
        return card(f"Call {seq}", " ".join(about), call_detail(titled), style="opened")

    def _title(self, row: Row, call: Call) -> str:
        name = self.evidence.names.label(row.ranks)
        return name if len(row.ranks) == 1 else f"{name}, as on rank {call.rank}"

    @cached_property
    def _statuses(self) -> list[RankStatus]:
        return rank_statuses(self.evidence, self.report)
