"""When the members of some operations came, from any number of ranks in bounded memory."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from colltrace.analyzers.model.timing.arrays import Floats, row_hashes
from colltrace.analyzers.model.timing.calls import CallTable, call_matrix
from colltrace.analyzers.model.timing.clocks import Clocks
from colltrace.analyzers.model.timing.times import times_of
from colltrace.format.segment import Ints
from colltrace.trace.log import RankLog

_MIN_ROOM = 1 << 20  # arrivals that may pile up before they are thinned out


class Arrivals(NamedTuple):
    """Starts of calls, in shared time. Each stands for `weight` calls of its operation."""

    op: Ints  # a position in `ArrivalFold.keys`
    start: Floats
    weight: Floats


def operation_keys(calls: CallTable) -> Ints:
    """For each call, a hash that the calls of its operation share."""
    return row_hashes(calls.channel, calls.ordinal)


@dataclass(frozen=True)
class ArrivalFold:
    """The fold that finds the last call of an operation to start by each of some deadlines.

    Every operation needs a deadline of infinity, which finds its last call of all. Of 16,384
    members' calls, that one is all that is kept, with their number.
    """

    clocks: Clocks
    keys: Ints  # of the operations, sorted
    op: Ints  # for each deadline, a position in `keys`
    deadline: Floats

    def map(self, log: RankLog) -> list[Arrivals]:
        """One rank's calls in these operations."""
        calls = CallTable(*call_matrix(log, times_of(log), np.arange(len(log))))
        keys = operation_keys(calls)
        op = self.keys.searchsorted(keys)
        found = self.keys.take(op, mode="clip") == keys
        start = self.clocks.shared(log.rank, calls.start[found])
        return [Arrivals(op[found], start, np.ones(len(start)))]

    def merge(self, left: list[Arrivals], right: list[Arrivals]) -> list[Arrivals]:
        """The arrivals of both, thinned out once they are many."""
        left += right
        # Adding up the sizes for each of many ranks would take quadratic time.
        if len(left) * len(left[-1].op) > max(_MIN_ROOM, 4 * len(self.op)):
            return [self.thinned(left)]
        return left

    def thinned(self, parts: list[Arrivals]) -> Arrivals:
        """Only the arrivals that are the last by some deadline. The last of all takes the count."""
        op, start, weight = map(np.concatenate, zip(*parts, strict=True))
        if not len(op):
            return Arrivals(op, start, weight)
        order = np.lexsort((start, op))
        op, start = op[order], start[order]
        totals = np.bincount(op, weight[order])
        # Complex numbers sort by their real part first, so one search serves all operations.
        found = _pairs(op, start).searchsorted(_pairs(self.op, self.deadline), "right") - 1
        kept = np.unique(found[(found >= 0) & (op[found] == self.op)])
        op, start = op[kept], start[kept]
        is_last = np.diff(op, append=-1) != 0
        return Arrivals(op, start, np.where(is_last, totals[op], 0))


def _pairs(first: Ints, second: Floats) -> np.ndarray:
    """Pairs as complex numbers. Multiplying by 1j would turn infinity into NaN."""
    pairs = first.astype(complex)
    pairs.imag = second
    return pairs
