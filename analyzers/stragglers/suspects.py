"""Which ranks stand out by their delay, and in which steps. Needs no clocks and no replay."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from colltrace.analyzers.model.timing.arrays import Floats, column_any, ratio
from colltrace.analyzers.model.timing.delays import STANDS_OUT, Delays, without_outliers
from colltrace.analyzers.model.timing.steps import MIN_REPEATS
from colltrace.analyzers.model.timing.thresholds import Thresholds
from colltrace.format.segment import Ints, Mask

_MINOR = 0.25  # a smaller share of the worst rank's delay, or of everyone's, is not the trouble
_MOSTLY = 0.7  # of the steps: noise hides a steady delay in the rest
_HARDLY = 0.1  # of the steps before an onset may seem slow by noise
_MAX_WARM_UP_STEPS = 10  # compilation and autotuning end within these, or a quarter of the run


@dataclass(frozen=True)
class Pattern:
    """When in a run some ranks are slow.

    Slow in steps 5, 15, 25 and 35 of 40 is "intermittent", with those `steps` and a `period` of 10.
    Slow from step 20 to the end is "late_onset", with `since` at that step's column.
    """

    name: Literal["persistent", "intermittent", "late_onset"]
    since: int = 0  # a column
    steps: tuple[int, ...] = ()
    period: int | None = None


@dataclass(frozen=True)
class Suspects:
    """The ranks whose delay stands out. Whether it holds the job up is for the replay to say."""

    rows: Ints  # of Delays, rising
    slow: Mask  # for each, the columns in which it is slow
    pattern: Pattern  # of all together

    def only(self, found: Delays, ranks: Sequence[int]) -> "Suspects":
        """Some of these suspects, with their own pattern."""
        kept = np.isin(found.ranks[self.rows], ranks)
        return Suspects(
            self.rows[kept], self.slow[kept], pattern_of(found, column_any(self.slow[kept]))
        )


def find_suspects(found: Delays, thresholds: Thresholds) -> Suspects | None:
    """The ranks that lose far more time than the rest, again and again, if there are any."""
    delay = found.delay_ns[:, found.judged]
    columns = delay.shape[1]
    repeated = without_outliers(delay)
    totals = np.minimum(delay, repeated.max()).sum(axis=1)
    median = np.sort(totals)[(len(totals) - 1) // 2]
    rows = np.flatnonzero((totals > STANDS_OUT * median) & (totals >= _MINOR * totals.max()))
    own = repeated[rows].astype(float)
    slow = _slow_columns(own)
    counts = slow.sum(axis=1)
    steady = counts >= _MOSTLY * columns
    warm_up = np.clip(columns // 4, MIN_REPEATS - 1, _MAX_WARM_UP_STEPS)
    kept = thresholds.enough_to_blame(own.sum(axis=1, where=slow), counts * found.pooled, steady)
    kept &= counts >= MIN_REPEATS
    kept &= slow[:, warm_up:].any(axis=1)
    # A rank that is slow only at times may just be the unluckiest of many that are.
    worst_of_rest = np.delete(totals, rows[kept]).max()
    kept &= steady | (totals[rows] >= STANDS_OUT * worst_of_rest)
    if not kept.any():
        return None
    marked = np.zeros((kept.sum(), len(found.judged)), bool)
    marked[:, found.judged] = slow[kept]
    pattern = pattern_of(found, column_any(marked))
    marked[steady[kept], pattern.since :] = found.judged[pattern.since :]
    suspects = Suspects(rows[kept], marked, pattern)
    if not _could_matter(found, suspects, thresholds):
        return None
    return suspects


def _slow_columns(delay: Floats) -> Mask:
    """For each row, the columns with over half of its typical delay, weighted by the time lost."""
    typical = ratio((delay**2).sum(axis=1), delay.sum(axis=1))
    return delay > typical[:, None] / 2


def pattern_of(found: Delays, columns: Mask) -> Pattern:
    """The pattern that these slow columns form."""
    judged = np.flatnonzero(found.judged)
    slow = columns[judged]
    onset = _onset(slow)
    if onset is not None:
        return Pattern("late_onset", since=int(judged[onset]))
    if slow.mean() >= _MOSTLY:
        return Pattern("persistent")
    steps = tuple(found.steps[columns].tolist())
    if found.pooled > 1:
        return Pattern("intermittent", steps=steps)
    return Pattern("intermittent", steps=steps, period=_period(steps))


def _onset(slow: Mask) -> int | None:
    """The index from which most elements are slow and before which hardly any is, if one is."""
    lead_from_end = np.where(slow, 1, -1)[::-1].cumsum()
    onset = len(slow) - 1 - int(lead_from_end.argmax())
    before, after = slow[:onset], slow[onset:]
    if min(len(before), len(after)) < MIN_REPEATS:
        return None
    if before.mean() > _HARDLY or after.mean() < _MOSTLY:
        return None
    return onset


def _period(steps: tuple[int, ...]) -> int | None:
    """The distance at which most of these steps follow each other, if it is more than one."""
    gaps, counts = np.unique(np.diff(steps), return_counts=True)
    gap = int(gaps[counts.argmax()])
    if gap == 1 or counts.max() < _MOSTLY * counts.sum():
        return None
    return gap


def _could_matter(found: Delays, suspects: Suspects, thresholds: Thresholds) -> bool:
    """Whether the suspects' delay is a fair part of all delay, and enough to slow the job."""
    span = np.flatnonzero(found.judged)
    span = span[span >= suspects.pattern.since]
    own = np.where(suspects.slow, found.delay_ns[suspects.rows], 0)
    theirs = without_outliers(own.max(axis=0)[span]).sum()
    anyones = without_outliers(found.delay_ns.max(axis=0)[span]).sum()
    if theirs < _MINOR * anyones:
        return False
    return thresholds.could_matter(theirs, without_outliers(found.step_ns[span]).sum())
