"""The one reading of the files: each rank's work in every step, and its calls in a few."""

import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.timing.arrays import Floats, spread
from colltrace.analyzers.model.timing.excerpt import excerpt, op_code
from colltrace.analyzers.model.timing.steps import Steps, find_steps
from colltrace.analyzers.model.timing.times import Times, times_of
from colltrace.format.ops import ANY
from colltrace.format.segment import Ints
from colltrace.trace.log import RankLog

_MAX_CELLS = 1 << 21  # ranks x columns of steps
_MAX_COLUMNS = 1 << 14
_SAMPLE_CALLS = 130_000  # of all ranks
_MAX_SAMPLE_CALLS = 1_000_000  # where the above would be too few steps
_MAX_RANK_CALLS = 4096
_FEWEST_STEPS = 3
_WINDOWS = 8


class RankTiming(NamedTuple):
    rank: int
    role: int  # ranks that make the same operations in the same order have the same
    dynamic: bool  # it receives from whoever comes first
    untimed: int  # calls of which only the enqueueing is known
    first_ns: int
    last_ns: int
    columns: Floats  # work and waiting, by column of steps; NaN where unknown
    sampled_work: Floats  # by step of the sample
    sampled_from_ns: Ints
    sampled_calls: Ints  # how many
    excerpt: Ints


@dataclass(frozen=True)
class Plan:
    steps: Steps
    pooled: int  # steps in a column
    sample: Ints  # indices of steps, rising
    share: float = 1.0  # of each of those that fits in memory

    def map(self, log: RankLog) -> list[RankTiming]:
        if not log.calls_before_failure:
            return []
        times, bounds = times_of(log), self.steps.bounds(log)
        moments = times.before(bounds)
        spent = _work_and_waiting(times, bounds, moments)
        starts, stops = self._sampled(bounds)
        columns = spent
        if self.pooled > 1:
            columns = np.add.reduceat(spent, np.arange(0, len(self.steps), self.pooled), axis=1)
        timing = RankTiming(
            rank=log.rank,
            role=_role(log, bounds),
            dynamic=any(signature.peer == ANY for signature in log.signatures),
            untimed=0 if times.untimed is None else int(times.untimed.sum()),
            first_ns=int(log.calls.issued_ns[0]),
            last_ns=log.last_ns,
            columns=columns,
            sampled_work=spent[0, self.sample],
            sampled_from_ns=moments[self.sample],
            sampled_calls=stops - starts,
            excerpt=excerpt(log, times, spread(starts, stops)),
        )
        return [timing]

    def merge(self, left: list[RankTiming], right: list[RankTiming]) -> list[RankTiming]:
        left += right
        return left

    def positions(self, bounds: Ints) -> Ints:
        """Of a rank's calls in the sample."""
        return spread(*self._sampled(bounds))

    def _sampled(self, bounds: Ints) -> tuple[Ints, Ints]:
        starts, stops = bounds[self.sample], bounds[self.sample + 1]
        if self.share < 1:
            stops = starts + ((stops - starts) * self.share).astype(np.int64)
        return starts, stops


def plan(evidence: Evidence) -> Plan:
    steps, ranks = evidence.derive(find_steps), len(evidence.trace.ranks)
    pooled = -(-len(steps) // max(min(_MAX_CELLS // ranks, _MAX_COLUMNS), 16))
    room = _MAX_SAMPLE_CALLS / ranks / steps.calls
    wanted = min(_SAMPLE_CALLS // ranks, _MAX_RANK_CALLS) // steps.calls
    count = max(wanted, min(_FEWEST_STEPS, int(room)), 1)
    return Plan(steps, pooled, _windows(len(steps), count), min(room, 1.0))


def timing_survey(evidence: Evidence) -> Plan:
    """`plan` under another name, since a survey's result is kept under its function."""
    return evidence.derive(plan)


def _windows(steps: int, count: int) -> Ints:
    """At most `count` steps, in a few stretches from the run's beginning to its end."""
    if count >= steps:
        return np.arange(steps)
    count = min(count, steps - 2)
    windows = count if count <= _FEWEST_STEPS else min(count // 2, _WINDOWS)
    length = count // windows
    places = np.linspace(0, 1, windows) if windows > 1 else np.array([0.5])
    starts = 1 + (places * (steps - 2 - length)).astype(np.int64)
    return spread(starts, starts + length)


def _work_and_waiting(times: Times, bounds: Ints, moments: Ints) -> Floats:
    """No other rank's clock is needed, and a rank that is late because it waited has not worked."""
    blocked = times.blocked_until(moments)
    totals = np.array([moments - blocked, blocked])
    spent: Floats = np.maximum(totals[:, 1:] - totals[:, :-1], 0).astype(np.float32)
    unknown = bounds[1:] == bounds[:-1]
    if times.untimed is not None:
        unknown |= np.diff(np.flatnonzero(times.untimed).searchsorted(bounds)) > 0
    spent[:, unknown] = np.nan
    return spent


def _role(log: RankLog, bounds: Ints) -> int:
    middle = (len(bounds) - 1) // 2
    codes = np.array([op_code(signature.op) for signature in log.signatures])
    return zlib.crc32(codes[log.calls.signature[bounds[middle] : bounds[middle + 1]]].tobytes())
