"""Some consecutive calls of one lane, with ranks that did the same folded into one row."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Finding, Report
from colltrace.analyzers.model.edits import skip_length, swap_length
from colltrace.analyzers.model.history import call_tokens
from colltrace.analyzers.model.signatures import differences
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.queries.lanes import calls_made, lane_lengths, recorded_members
from colltrace.analyzers.queries.overview import RankStatus, rank_statuses
from colltrace.analyzers.wording.calls import located
from colltrace.format.segment import Ints
from colltrace.trace.log import ABSENT, Call, LaneKey, RankLog
from colltrace.trace.trace import Trace

Mark = Literal["", "differs", "swapped", "skipped", "extra"]
_RanksByCalls = dict[bytes, list[int]]

_SHARE_BEFORE = 3 / 8  # of a window, before the call that it opens at: what follows says more


@dataclass(frozen=True)
class AlignedCell:
    """One call of a row, as the row's first rank made it."""

    call: Call
    # Against the first row. "skipped" marks the call that the row made in place of missing ones.
    mark: Mark = ""

    @property
    def pending(self) -> bool:
        """Whether the trace lacks the call's completion."""
        return self.call.done_ns == ABSENT


@dataclass
class AlignedRow:
    """Ranks that made the same calls from the same lines, with a cell for each call number.

    If rank 2 of four skips the second of the calls A, B and C, there are two rows:

        ranks [0, 1, 3]   A   B              C
        ranks [2]         A   C ("skipped")  None
    """

    ranks: list[int]
    cells: list[AlignedCell | None]  # None: no call was made at this number, or it is not kept
    tokens: Ints = field(repr=False)  # equal for equal calls; 0 for no call
    tokens_with_sites: Ints = field(repr=False)  # equal only if their lines are too


def align(trace: Trace, key: LaneKey, seqs: range, ranks: Iterable[int]) -> list[AlignedRow]:
    """These ranks' calls with these numbers. The largest row is first, and the rest are marked."""
    fold = _AlikeRanks(key, seqs)
    alike = sorted(trace.fold(fold, ranks).values(), key=lambda own: (-len(own), own[0]))
    rows = []
    for own in alike:
        log = trace.log(own[0])
        rows.append(_row(log, fold.positions(log), own))
    for row in rows[1:]:
        _mark_differences(rows[0], row)
    return rows


@dataclass(frozen=True)
class _AlikeRanks:
    """A fold that sorts ranks by the calls that they made at some numbers of a lane."""

    key: LaneKey
    seqs: range

    def map(self, log: RankLog) -> _RanksByCalls:
        """One rank, under the bytes of its calls and of which are pending."""
        if self.key.group not in log.groups_by_id:
            return {}
        positions = self.positions(log)
        tokens = _tokens(log, positions, with_sites=True)
        pending = np.append(log.done_ns == ABSENT, False)[positions]
        return {tokens.tobytes() + pending.tobytes(): [log.rank]}

    def merge(self, left: _RanksByCalls, right: _RanksByCalls) -> _RanksByCalls:
        """The ranks of both."""
        for calls, ranks in right.items():
            left.setdefault(calls, []).extend(ranks)
        return left

    def positions(self, log: RankLog) -> Ints:
        """Where in the log the call of each number is; ABSENT where it has none."""
        own = log.lanes.get(self.key, np.empty(0, np.int64))
        columns = log.seq[own] - self.seqs.start
        inside = (columns >= 0) & (columns < len(self.seqs))
        positions = np.full(len(self.seqs), ABSENT)
        positions[columns[inside]] = own[inside]
        return positions


def _tokens(log: RankLog, positions: Ints, *, with_sites: bool) -> Ints:
    """The token of the call at each position. ABSENT, being -1, takes the appended 0."""
    return np.append(call_tokens(log, with_sites=with_sites), 0)[positions]


def _row(log: RankLog, positions: Ints, ranks: list[int]) -> AlignedRow:
    """The unmarked row of `ranks`, from the log of one of them."""
    cells: list[AlignedCell | None] = [None] * len(positions)
    for column, position in enumerate(positions.tolist()):
        if position != ABSENT:
            cells[column] = AlignedCell(log.call(position))
    tokens = _tokens(log, positions, with_sites=False)
    return AlignedRow(ranks, cells, tokens, _tokens(log, positions, with_sites=True))


def _mark_differences(usual: AlignedRow, row: AlignedRow) -> None:
    """Mark each cell of `row` with how it departs from the usual row."""
    usual_tokens = np.trim_zeros(usual.tokens_with_sites, "b")
    own_tokens = np.trim_zeros(row.tokens_with_sites, "b")
    swapped_until = 0
    is_shifted = False  # after a skipped or extra call, columns no longer hold matching calls
    for column, (theirs, own) in enumerate(zip(usual.cells, row.cells, strict=True)):
        if theirs is None or own is None:
            continue
        if usual_tokens[column] == own_tokens[column]:
            continue
        if not is_shifted:
            swapped = swap_length(usual_tokens, own_tokens, column)
            swapped_until = max(swapped_until, column + swapped)
        mark: Mark
        if column < swapped_until:
            mark = "swapped"
        elif not differences(theirs.call.signature, own.call.signature):
            continue
        elif is_shifted:
            mark = "differs"
        else:
            mark = _kind_of_difference(usual, row, column)
            is_shifted = mark != "differs"
        row.cells[column] = replace(own, mark=mark)


def _kind_of_difference(usual: AlignedRow, row: AlignedRow, column: int) -> Mark:
    """Whether `row` left calls out at this column, put some in, or just made another."""
    usual_tokens, own_tokens = np.trim_zeros(usual.tokens, "b"), np.trim_zeros(row.tokens, "b")
    if skip_length(usual_tokens, own_tokens, column)[0]:
        return "skipped"
    if skip_length(own_tokens, usual_tokens, column)[0]:
        return "extra"
    return "differs"


class CellKey(NamedTuple):
    """One rank's call of one number."""

    rank: int
    seq: int


@dataclass(frozen=True)
class CallComparison:
    """A call beside that of the largest row that made another at its number."""

    seq: int
    sides: list[tuple[list[int], Call]]  # one or two rows' ranks, each with its call
    without_call: list[int]  # the ranks that have no call of this number


@dataclass
class LaneWindow:
    """The `width` calls of a lane that a page shows, aligned.

    It starts at `first`. Without that, it starts shortly before the call `around`, or else before
    the finding's call. With neither, it holds the lane's last calls.
    """

    evidence: Evidence
    report: Report
    key: LaneKey
    finding: Finding | None
    width: int
    first: int | None = None
    around: int | None = None

    @property
    def lane_length(self) -> int:
        """How many calls the whole lane has."""
        return lane_lengths(self.evidence)[self.key]

    @property
    def disputed(self) -> int | None:
        """The number of the call at which the finding begins."""
        if self.finding is None:
            return None
        return self.finding.seq

    @cached_property
    def seqs(self) -> range:
        """The numbers of the window's calls."""
        latest_start = self.lane_length - self.width
        first = max(0, min(latest_start, self._wanted_start()))
        return range(first, min(first + self.width, self.lane_length))

    def _wanted_start(self) -> int:
        """Where the window would start, if the lane had no ends."""
        if self.first is not None:
            return self.first
        for seq in (self.around, self.disputed):
            if seq is not None:
                return seq - int(self.width * _SHARE_BEFORE)
        return self.lane_length

    @cached_property
    def rows(self) -> list[AlignedRow]:
        """The rows of all the group's members, the largest first."""
        members = recorded_members(self.evidence, self.key.group)
        return align(self.evidence.trace, self.key, self.seqs, members)

    def is_blamed(self, row: AlignedRow) -> bool:
        """Whether all of a row's ranks are culprits of the finding."""
        if self.finding is None:
            return False
        return set(row.ranks) <= set(self.finding.culprits)

    def calls_made(self, row: AlignedRow) -> int:
        """How many calls a row's first rank made in the lane."""
        return calls_made(self.evidence, row.ranks[0], self.key)

    def last_seen(self, row: AlignedRow) -> list[str]:
        """What a row's ranks were last doing, and at which line. Empty unless they share that."""
        seen = {(self._statuses[rank].doing, self._statuses[rank].stack) for rank in row.ranks}
        if len(seen) > 1:
            return []
        doing, stack = seen.pop()
        return list(filter(None, [doing, site(stack)]))

    def disputed_cell(self) -> CellKey | None:
        """The disputed column's first marked cell, or else that of its smallest row."""
        seq = self.disputed
        if seq is None or seq not in self.seqs:
            return None
        found = None
        for row, cell in self._column(seq):
            if cell is None:
                continue
            found = CellKey(row.ranks[0], seq)
            if cell.mark:
                break
        return found

    def compare(self, opened: CellKey) -> CallComparison | None:
        """A cell's call with its counterpart. None if the window holds no such call."""
        own_rows = [row for row in self.rows if opened.rank in row.ranks]
        if not own_rows or opened.seq not in self.seqs:
            return None
        log = self.evidence.trace.log(opened.rank)
        position = log.position_of(self.key, opened.seq)
        if position is None:
            return None
        call = log.call(position)
        others, without_call = [], []
        for row, cell in self._column(opened.seq):
            if cell is None:
                without_call += row.ranks
            elif located(cell.call) != located(call):
                others.append((row.ranks, cell.call))
        sides = [(own_rows[0].ranks, call), *others[:1]]
        sides.sort(key=lambda side: (-len(side[0]), side[0][0]))  # as the rows are
        return CallComparison(opened.seq, sides, without_call)

    def _column(self, seq: int) -> list[tuple[AlignedRow, AlignedCell | None]]:
        """Each row with its cell of one number."""
        return [(row, row.cells[seq - self.seqs.start]) for row in self.rows]

    @cached_property
    def _statuses(self) -> list[RankStatus]:
        """The status of each rank of the job."""
        return rank_statuses(self.evidence, self.report)
