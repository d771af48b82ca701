"""Some consecutive calls of one lane, with ranks that did the same folded into one row."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Finding, Precedence, Report
from colltrace.analyzers.model.edits import skip_length, swap_length
from colltrace.analyzers.model.history import call_tokens
from colltrace.analyzers.model.signatures import code, differences
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.queries.findings import blamed_ranks
from colltrace.analyzers.queries.lanes import calls_made, lane_lengths, members
from colltrace.analyzers.queries.overview import RankStatus, rank_statuses
from colltrace.analyzers.wording.calls import located
from colltrace.format.records import Signature
from colltrace.format.segment import Ints, Mask
from colltrace.trace.log import ABSENT, Call, LaneKey, RankLog
from colltrace.trace.trace import Trace

Mark = Literal["", "differs", "swapped", "skipped", "extra"]

_SHARE_BEFORE = 3 / 8  # of a window, before the call that it opens at: what follows says more


@dataclass(frozen=True)
class AlignedCell:
    """One call of a row, as the row's first rank made it."""

    call: Call
    # Against the first row. "skipped" marks the call that the row made in place of missing ones.
    mark: Mark = ""
    varies: bool = False  # the row's other ranks passed other sizes, as uneven calls allow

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


@dataclass
class _Alike:
    """Ranks that made the same calls, and the columns in which their sizes are not the same."""

    ranks: list[int]
    sizes: Ints  # the first rank's, as a code for each column
    varies: Mask


_RanksByCalls = dict[tuple[object, ...], _Alike]


def align(
    trace: Trace,
    key: LaneKey,
    seqs: range,
    ranks: Iterable[int],
    finding: Finding | None = None,
    apart: Collection[int] = (),
) -> list[AlignedRow]:
    """These ranks' calls with these numbers. The usual row is first, and the rest are marked.

    The ranks `apart`, and those that a finding in this lane tells apart, share no row with others.
    """
    wanted = set(ranks)
    camps = _camps(finding)
    fold = _AlikeRanks(key, seqs, camps, frozenset(apart))
    rows = []
    for alike in trace.fold(fold, wanted).values():
        log = trace.log(alike.ranks[0])
        rows.append(_row(log, fold.positions(log), alike))
    culprits = finding.culprits if finding else ()
    rows.sort(key=lambda row: (not any(row.cells), row.ranks[0] in culprits, *_by_size(row.ranks)))
    for row in rows[1:]:
        _mark_differences(rows[0], row)
        if finding and camps.get(row.ranks[0]) != camps.get(rows[0].ranks[0]):
            _mark_disputed(row, seqs, finding)
    fileless = wanted.difference(trace.processes)
    for own in (fileless.intersection(apart), fileless.difference(apart)):
        if own:
            nothing = np.zeros(len(seqs), np.int64)
            rows.append(AlignedRow(sorted(own), [None] * len(seqs), nothing, nothing))
    return rows


def _by_size(ranks: list[int]) -> tuple[int, int]:
    """A sort key: the most ranks first, and then the lowest."""
    return -len(ranks), ranks[0]


def _camps(finding: Finding | None) -> dict[int, int]:
    """The camp of each rank that a finding sets apart: its culprits, or else its sides."""
    if finding is None:
        return {}
    if finding.culprits:
        return dict.fromkeys(finding.culprits, 0)
    camps: dict[int, int] = {}
    for number, side in enumerate(finding.sides):
        camps |= dict.fromkeys(side.ranks, number)
    return camps


def _mark_disputed(row: AlignedRow, seqs: range, finding: Finding) -> None:
    """Mark the call that a finding says differs. Alone, wrong splits look like any others."""
    if finding.precedence > Precedence.DIVERGENCE or finding.seq is None:
        return
    if finding.seq not in seqs:
        return
    column = seqs.index(finding.seq)
    cell = row.cells[column]
    if cell is not None and not cell.mark:
        row.cells[column] = replace(cell, mark="differs")


@dataclass(frozen=True)
class _AlikeRanks:
    """A fold that sorts ranks by the calls that they made at some numbers of a lane."""

    key: LaneKey
    seqs: range
    camps: Mapping[int, int]
    apart: frozenset[int]

    def map(self, log: RankLog) -> _RanksByCalls:
        """One rank, under its calls, which of them are pending, and how far it got."""
        positions = self.positions(log)
        tokens = _tokens(log, positions, with_sites=True)
        pending = np.append(log.done_ns == ABSENT, False)[positions]
        reached = int(log.seq[log.lanes.get(self.key, [])].max(initial=-1)) + 1
        calls = tokens.tobytes(), pending.tobytes(), min(reached, self.seqs.stop)
        camp = self.camps.get(log.rank), log.rank in self.apart
        sizes = np.zeros(len(positions), np.int64)
        for column in np.flatnonzero(positions != ABSENT):
            sizes[column] = _sizes_code(log.signature_at(positions[column]))
        return {(*calls, *camp): _Alike([log.rank], sizes, np.zeros(len(sizes), bool))}

    def merge(self, left: _RanksByCalls, right: _RanksByCalls) -> _RanksByCalls:
        """The ranks of both."""
        for calls, alike in right.items():
            known = left.setdefault(calls, alike)
            if known is not alike:
                known.ranks += alike.ranks
                known.varies |= alike.varies | (known.sizes != alike.sizes)
        return left

    def positions(self, log: RankLog) -> Ints:
        """Where in the log the call of each number is; ABSENT where it has none."""
        own = log.lanes.get(self.key, np.empty(0, np.int64))
        columns = log.seq[own] - self.seqs.start
        inside = (columns >= 0) & (columns < len(self.seqs))
        positions = np.full(len(self.seqs), ABSENT)
        positions[columns[inside]] = own[inside]
        return positions


def _sizes_code(signature: Signature) -> int:
    """A code for the sizes of an uneven call, which ranks need not share; 0 for any other."""
    if not signature.uneven:
        return 0
    return code((signature.nbytes, signature.in_splits, signature.out_splits))


def _tokens(log: RankLog, positions: Ints, *, with_sites: bool) -> Ints:
    """The token of the call at each position. ABSENT, being -1, takes the appended 0."""
    return np.append(call_tokens(log, with_sites=with_sites), 0)[positions]


def _row(log: RankLog, positions: Ints, alike: _Alike) -> AlignedRow:
    """The unmarked row of like ranks, from the log of the first."""
    cells: list[AlignedCell | None] = [None] * len(positions)
    for column, position in enumerate(positions.tolist()):
        if position != ABSENT:
            cells[column] = AlignedCell(log.call(position), varies=bool(alike.varies[column]))
    tokens = _tokens(log, positions, with_sites=False)
    return AlignedRow(alike.ranks, cells, tokens, _tokens(log, positions, with_sites=True))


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
        """The rows of all the group's members, the usual one first."""
        ranks = members(self.evidence, self.key.group)
        return align(self.evidence.trace, self.key, self.seqs, ranks, self.finding, self._blamed)

    def own_row(self, row: AlignedRow, rank: int) -> AlignedRow:
        """One of a row's ranks by itself: its own calls, with the row's marks."""
        cells = list(row.cells)
        for column, cell in enumerate(cells):
            if cell is not None and cell.varies:
                call = self._call_at(CellKey(rank, self.seqs[column]))
                cells[column] = AlignedCell(call or cell.call, cell.mark)
        return replace(row, ranks=[rank], cells=cells)

    def is_blamed(self, row: AlignedRow) -> bool:
        """Whether a row's ranks are culprits in the verdict. Those share a row with no others."""
        return row.ranks[0] in self._blamed

    def has_file(self, row: AlignedRow) -> bool:
        """Whether a row's ranks left files."""
        return row.ranks[0] in self.evidence.trace.processes

    def calls_made(self, row: AlignedRow) -> int:
        """How many calls a row's first rank made in the lane."""
        return calls_made(self.evidence, row.ranks[0], self.key)

    def last_seen(self, row: AlignedRow) -> list[str]:
        """What a row's ranks were last doing, and at which line. Empty unless they share that."""
        seen = set()
        for rank in row.ranks:
            if rank < len(self._statuses):  # a damaged group may list ranks beyond the job's
                seen.add((self._statuses[rank].doing, self._statuses[rank].stack))
        if len(seen) != 1:
            return []
        doing, stack = seen.pop()
        return list(filter(None, [doing, site(stack)]))

    def disputed_cell(self) -> CellKey | None:
        """The disputed column's cell of a culprit, or else its first marked or its last one."""
        seq = self.disputed
        if seq is None or seq not in self.seqs:
            return None
        found = None
        for row, cell in sorted(self._column(seq), key=lambda pair: not self.is_blamed(pair[0])):
            if cell is None:
                continue
            found = CellKey(row.ranks[0], seq)
            if cell.mark or self.is_blamed(row):
                break
        return found

    def compare(self, opened: CellKey) -> CallComparison | None:
        """A cell's call with its counterpart. None if the window holds no such call."""
        own_rows = [row for row in self.rows if opened.rank in row.ranks]
        if not own_rows or opened.seq not in self.seqs:
            return None
        call = self._call_at(opened)
        own = own_rows[0]
        own_cell = own.cells[self.seqs.index(opened.seq)]
        if call is None or own_cell is None:
            return None
        others, without_call = [], []
        for row, cell in self._column(opened.seq):
            if cell is None:
                without_call += row.ranks
            elif (located(cell.call), cell.mark) != (located(own_cell.call), own_cell.mark):
                others.append((row.ranks, cell.call))
        sides = [(own.ranks, call), *others[:1]]
        order = [row.ranks[0] for row in self.rows]
        sides.sort(key=lambda side: order.index(side[0][0]))
        return CallComparison(opened.seq, sides, without_call)

    def _call_at(self, cell: CellKey) -> Call | None:
        """A rank's own call of one number, if the trace holds it."""
        if cell.rank not in self.evidence.trace.processes:
            return None
        log = self.evidence.trace.log(cell.rank)
        position = log.position_of(self.key, cell.seq)
        if position is None:
            return None
        return log.call(position)

    def _column(self, seq: int) -> list[tuple[AlignedRow, AlignedCell | None]]:
        """Each row with its cell of one number."""
        return [(row, row.cells[seq - self.seqs.start]) for row in self.rows]

    @cached_property
    def _blamed(self) -> set[int]:
        """The verdict's culprits."""
        return blamed_ranks(self.report)

    @cached_property
    def _statuses(self) -> list[RankStatus]:
        """The status of each rank of the job."""
        return rank_statuses(self.evidence, self.report)
