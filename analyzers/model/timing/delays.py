"""How much longer than its peers each rank worked in each step. Others wait for just that."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.timing.arrays import (
    Floats,
    GroupIndex,
    column_median,
    column_quantile,
    numbered,
)
from colltrace.analyzers.model.timing.steps import MIN_REPEATS
from colltrace.analyzers.model.timing.survey import TimingSurvey, plan
from colltrace.format.segment import Ints, Mask

# Stages rightly differ. How far a third of the ranks may exceed the rest, and how far half may.
_THIRD_RATIO, _HALF_RATIO = 1.4, 2.0


@dataclass(frozen=True)
class Roles:
    """The ranks, grouped by the operations that they make. A pipeline's stage is one role."""

    of_row: Ints
    count: int
    dynamic: bool  # work is handed to whoever asks, so that roles cannot be compared

    def usual(self, work: Floats) -> Floats:
        """For each row and column, the median work of the row's role."""
        index = GroupIndex(self.of_row, self.count)
        medians = np.empty((self.count, work.shape[1]), work.dtype)
        for role in range(self.count):
            medians[role] = column_median(work[index.of_one(role)])
        return medians[self.of_row]

    def excess(self, work: Floats) -> Floats:
        """Work beyond that of the rank's role, or of the other roles if its own is far slower."""
        usual = self.usual(work)
        if self.count > 1 and not self.dynamic:
            half, most = column_median(usual), column_quantile(usual, 2 / 3)
            many = most > half * _HALF_RATIO
            normal, limit = np.where(many, half, most), np.where(many, _HALF_RATIO, _THIRD_RATIO)
            usual = np.where(usual > normal * limit, normal, usual)
        return np.fmax(work - usual, 0)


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
    enqueue_only: bool  # too few columns are judged, as the times only say when calls were enqueued
    roles: Roles
    work_ns: Floats  # NaN where unknown
    waiting_ns: Floats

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
    steps, firsts = planned.steps, planned.column_starts
    work = np.array([timing.work_ns for timing in timings]).reshape(-1, len(firsts))
    waiting = np.array([timing.waiting_ns for timing in timings]).reshape(work.shape)
    known_ranks = (~np.isnan(work)).sum(axis=0)
    judged = np.logical_and.reduceat(steps.judged, firsts) & (known_ranks > 1)
    role_of_row, roles = numbered(np.array([timing.role for timing in timings], np.int64))
    has_untimed = any(timing.untimed for timing in timings)
    return Delays(
        ranks=np.array([timing.rank for timing in timings], np.int64),
        steps=steps.numbers[firsts],
        pooled=planned.pooled,
        marked=steps.marked,
        judged=judged,
        enqueue_only=has_untimed and judged.sum() < MIN_REPEATS,
        roles=Roles(role_of_row, roles, any(timing.takes_any_source for timing in timings)),
        work_ns=work,
        waiting_ns=waiting,
    )


def without_outliers(values: Floats) -> Floats:
    """The values with each row's two largest cut down to its third: a checkpoint or two is rare."""
    if values.shape[-1] < MIN_REPEATS:
        return np.zeros_like(values)
    return np.minimum(values, np.partition(values, -MIN_REPEATS)[..., -MIN_REPEATS, None])
