"""How much longer than its peers each rank worked in each step. Others wait for just that."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.timing.arrays import (
    Floats,
    GroupIndex,
    column_any,
    column_median,
    numbered,
    ratio,
)
from colltrace.analyzers.model.timing.steps import MIN_REPEATS
from colltrace.analyzers.model.timing.survey import RankTiming, TimingSurvey, plan
from colltrace.format.segment import Ints, Mask

STANDS_OUT = 2.5  # times the delay that is found elsewhere, which chance seldom gives
_CLEARLY_SLOWER = 2.0  # a role that works this many times as long is slow, however its ranks vary
_IDLE = 1 / 1000  # of a role's work: one with less only waits for it, as a coordinator does


@dataclass(frozen=True)
class Roles:
    """The ranks, grouped by the operations that they make. A pipeline's stage is one role.

    Ranks 0 and 1 send and then receive, and work for 30 and 31 ms. Ranks 2 and 3 receive and then
    send, and work for 50 and 52 ms. The `usual` work is 30, 30, 50 and 50. The roles differ far
    more than their ranks do, so the `excess` is over the faster role: 0, 1, 20 and 22.
    """

    of_row: Ints
    count: int
    dynamic: bool  # work is handed to whoever asks, so that roles cannot be compared
    tolerance: float = _CLEARLY_SLOWER  # the ratio to the median role from which one is slow

    def rows_of_each(self) -> Iterator[Ints]:
        """The rows of one role after the other."""
        return map(GroupIndex(self.of_row, self.count).of_one, range(self.count))

    def peers(self, rows: Ints) -> Mask:
        """The rows to compare these with: the others of their roles, or else all others."""
        others = np.ones(len(self.of_row), bool)
        others[rows] = False
        alike: Mask = others & np.isin(self.of_row, self.of_row[rows])
        if alike.any():
            return alike
        return others

    def usual(self, work: Floats) -> Floats:
        """For each row and column, the median work of the row's role."""
        medians = np.empty((self.count, work.shape[1]), work.dtype)
        for role, rows in enumerate(self.rows_of_each()):
            medians[role] = column_median(work[rows])
        return medians[self.of_row]

    def excess(self, work: Floats) -> Floats:
        """Work beyond that of the rank's role, or of the median role if its own is slow."""
        usual = self.usual(work)
        if self.count > 1 and not self.dynamic:
            normal = column_median(usual)
            is_slow = (usual > normal * self.tolerance) & (normal > usual * _IDLE)
            usual = np.where(is_slow, normal, usual)
        return np.fmax(work - usual, 0)

    def fitted_to(self, work: Floats) -> "Roles":
        """These roles, with the tolerance at which a role stands out from how its ranks vary."""
        if self.count < 2 or not work.size:
            return self
        usual = self.usual(work)
        spread = ratio(np.fmax(work - usual, 0).max(axis=0), column_median(usual))
        tolerance = 1 + STANDS_OUT * float(np.median(spread))
        return replace(self, tolerance=min(tolerance, _CLEARLY_SLOWER))


@dataclass(frozen=True)
class Delays:
    """Work, waiting and delay, with a row for each rank and a column for each `pooled` steps.

    In one step, ranks 0 and 1 work for 30 ms and rank 2 for 90 ms, and then all meet in an
    all_reduce. Their column has `work_ns` of 30, 30 and 90 ms, `waiting_ns` of 60, 60 and 0 ms,
    `delay_ns` of 0, 0 and 60 ms, and `step_ns` of 90 ms.
    """

    ranks: Ints  # of each row
    steps: Ints  # the number of each column's first step
    pooled: int
    marked: bool  # the job marks its steps; otherwise they were found from its calls
    judged: Mask  # the columns in which ranks can be compared
    untimed: Mask  # the columns that are not judged only because device times are missing
    untimed_ranks: Ints  # the ranks that have such times in no column
    enqueue_only: bool  # nothing is judged, as the times only say when calls were enqueued
    roles: Roles
    work_ns: Floats  # NaN where unknown
    waiting_ns: Floats
    busy_ns: Floats | None  # the work that the host had enqueued in time; None without a device
    exposed: float  # the share of apparent delay that is real; below 1 where calls overlap work

    @cached_property
    def delay_ns(self) -> Floats:
        """Each rank's work beyond that of its peers, as far as any rank waited that long."""
        waited = np.fmax.reduce(self.waiting_ns, axis=0, initial=0)
        return np.minimum(self.roles.excess(self.work_ns), waited)

    @cached_property
    def step_ns(self) -> Floats:
        """How long each column's steps took the median rank."""
        if not len(self.ranks):
            return np.zeros(len(self.steps))
        return np.nan_to_num(column_median(self.work_ns + self.waiting_ns)).astype(float)


def delays(evidence: Evidence) -> Delays:
    """The delays of all ranks over the whole run."""
    planned, timings = evidence.derive(plan), evidence.survey(TimingSurvey)
    ranks, firsts = np.array([timing.rank for timing in timings], np.int64), planned.column_starts
    work = np.array([timing.work_ns for timing in timings]).reshape(-1, len(firsts))
    waiting = np.array([timing.waiting_ns for timing in timings]).reshape(work.shape)
    lacking = np.array([timing.untimed for timing in timings], bool).reshape(work.shape)
    never_timed = lacking.any(axis=1) & np.isnan(work[:, 1:]).all(axis=1)
    comparable = np.logical_and.reduceat(planned.steps.judged, firsts)
    untimed = comparable & column_any(lacking[~never_timed])
    judged = comparable & ~untimed & ((~np.isnan(work)).sum(axis=0) > 1)
    role_of_row, count = numbered(np.array([timing.role for timing in timings], np.int64))
    roles = Roles(role_of_row, count, any(timing.takes_any_source for timing in timings))
    hidden = _hidden_work(roles, work, waiting, timings)
    busy = _busy(timings, hidden)
    return Delays(
        ranks=ranks,
        steps=planned.steps.numbers[firsts],
        pooled=planned.pooled,
        marked=planned.steps.marked,
        judged=judged,
        untimed=untimed,
        untimed_ranks=ranks[never_timed],
        enqueue_only=bool(busy is None and lacking.any() and judged.sum() < MIN_REPEATS),
        roles=roles.fitted_to((work + hidden)[:, judged]),
        work_ns=work + hidden,
        waiting_ns=waiting - hidden,
        busy_ns=busy,
        exposed=_exposed(roles, work[:, judged], hidden[:, judged]),
    )


def _matrix(rows: list[Floats | None], like: Floats, default: float) -> Floats:
    """These rows as a matrix of the same shape as another, with a default for absent ones."""
    matrix = np.full_like(like, default)
    for index, row in enumerate(rows):
        if row is not None:
            matrix[index] = row
    return matrix


def _busy(timings: list[RankTiming], hidden: Floats) -> Floats | None:
    """`Delays.busy_ns`. Hidden work counts in: it ran beside calls that were enqueued later."""
    if all(timing.busy_ns is None for timing in timings):
        return None
    return _matrix([timing.busy_ns for timing in timings], hidden, np.nan) + hidden


def _hidden_work(roles: Roles, work: Floats, waiting: Floats, timings: list[RankTiming]) -> Floats:
    """The part of each rank's apparent waiting that was work beside calls on side streams.

    A faster rank gains a lead on its role's slowest, until it is so far ahead that it is always in
    some call. The lead is certain, and the sooner it is reached, the faster the rank is. While the
    lead grows, the rank is outside calls for half of the time, which tells how long that took.
    A lead of 20 ms gained in 600 ms is 3% of the step; gained in 10 ms, it is two thirds.
    """
    hidden = np.zeros_like(work)
    if all(timing.overlapped_ns is None for timing in timings):
        return hidden
    overlapped = np.nan_to_num(_matrix([timing.overlapped_ns for timing in timings], work, 0))
    columns = np.arange(work.shape[1])
    for rows in roles.rows_of_each():
        seen, doubtful = np.nan_to_num(work[rows]), overlapped[rows]
        step, slowest = seen + np.nan_to_num(waiting[rows]), seen.argmax(axis=0)
        most_seen = seen[slowest, columns]
        lead = (most_seen + doubtful[slowest, columns] - seen - doubtful).clip(0, step)
        growing = np.minimum(2 * ratio(seen, np.broadcast_to(most_seen, seen.shape)), 1)
        faster_by = step * ratio(lead, lead + growing * (step - lead))
        hidden[rows] = (most_seen - seen - faster_by).clip(0, doubtful)
    return hidden


def _exposed(roles: Roles, work: Floats, hidden: Floats) -> float:
    """`Delays.exposed`: how much ranks of a role differ with their hidden work, against without."""
    if not hidden.any():
        return 1.0
    apparent, real = (np.nansum(abs(each - roles.usual(each))) for each in (work, work + hidden))
    return float(min(real / max(apparent, 1), 1))


def without_outliers(values: Floats) -> Floats:
    """The values with each row's two largest cut down to its third: a checkpoint or two is rare."""
    if values.shape[-1] < MIN_REPEATS:
        return np.zeros_like(values)
    return np.minimum(values, np.partition(values, -MIN_REPEATS)[..., -MIN_REPEATS, None])
