"""How much longer than its peers each rank worked in each step. Others wait for just that."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.timing.arrays import (
    Floats,
    Members,
    column_median,
    column_quantile,
    numbered,
)
from colltrace.analyzers.model.timing.steps import MIN_REPEATS
from colltrace.analyzers.model.timing.survey import plan, timing_survey
from colltrace.format.segment import Ints, Mask

# Stages rightly differ. How far a third of the ranks may exceed the rest, and how far half may.
_THIRD_RATIO, _HALF_RATIO = 1.4, 2.0


@dataclass(frozen=True)
class Roles:
    """Ranks that make the same operations in the same order, such as a pipeline's stage."""

    of_row: Ints
    count: int
    dynamic: bool  # work is handed to whoever asks, so that roles cannot be compared

    def usual(self, work: Floats) -> Floats:
        """For each row, the median of its role."""
        members = Members(self.of_row, self.count)
        medians = [column_median(work[members.of(role)]) for role in np.arange(self.count)[:, None]]
        return np.array(medians)[self.of_row] if medians else work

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
    """Matrices have a row for each rank and a column for each `pooled` steps."""

    ranks: Ints
    steps: Ints
    pooled: int
    marked: bool
    judged: Mask
    enqueue_only: bool
    roles: Roles
    work_ns: Floats
    waiting_ns: Floats

    @cached_property
    def delay_ns(self) -> Floats:
        waited = np.fmax.reduce(self.waiting_ns, axis=0, initial=0)
        return np.minimum(self.roles.excess(self.work_ns), waited)

    @cached_property
    def step_ns(self) -> Floats:
        if not len(self.ranks):
            return np.zeros(len(self.steps))
        return np.nan_to_num(column_median(self.work_ns + self.waiting_ns)).astype(float)


def delays(evidence: Evidence) -> Delays:
    planned, timings = evidence.derive(plan), evidence.survey(timing_survey)
    steps, pooled = planned.steps, planned.pooled
    firsts = np.arange(0, len(steps), pooled)
    spent = np.array([timing.columns for timing in timings]).reshape(-1, 2, len(firsts))
    work, waiting = spent[:, 0], spent[:, 1]
    judged = np.logical_and.reduceat(steps.judged, firsts) & ((work >= 0).sum(axis=0) > 1)
    roles = numbered(np.array([timing.role for timing in timings], np.int64))
    return Delays(
        ranks=np.array([timing.rank for timing in timings], np.int64),
        steps=steps.numbers[firsts],
        pooled=pooled,
        marked=steps.marked,
        judged=judged,
        enqueue_only=judged.sum() < MIN_REPEATS and any(timing.untimed for timing in timings),
        roles=Roles(*roles, dynamic=any(timing.dynamic for timing in timings)),
        work_ns=work,
        waiting_ns=waiting,
    )


def habitual(values: Floats) -> Floats:
    """Cut each row's two largest down to the third: a checkpoint or two is no habit."""
    if values.shape[-1] < MIN_REPEATS:
        return np.zeros_like(values)
    return np.minimum(values, np.partition(values, -MIN_REPEATS)[..., -MIN_REPEATS, None])
