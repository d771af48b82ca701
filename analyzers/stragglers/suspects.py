"""Which ranks stand out by their delay, and in which steps. Needs no clocks and no replay."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from colltrace.analyzers.model.timing.arrays import any_row, ratio
from colltrace.analyzers.model.timing.delays import Delays, habitual
from colltrace.analyzers.model.timing.steps import MIN_REPEATS
from colltrace.analyzers.stragglers.thresholds import Thresholds
from colltrace.format.segment import Ints, Mask

_STANDS_OUT = 2.5  # times the delay of the ranks that are not blamed
_MINOR = 0.25  # of the worst rank's delay, or of everyone's
_MOSTLY = 0.7
_START_UP_STEPS = 10


@dataclass(frozen=True)
class Habit:
    pattern: Literal["persistent", "intermittent", "late_onset"]
    since: int  # a column; 0 unless the onset is late
    steps: tuple[int, ...] = ()  # of an intermittent one
    period: int | None = None


@dataclass(frozen=True)
class Suspects:
    rows: Ints  # of Delays, rising
    slow: Mask  # for each, the columns in which it is slow
    habit: Habit  # of all together


def find_suspects(found: Delays, bars: Thresholds) -> Suspects | None:
    delay = found.delay_ns[:, found.judged]
    usual = habitual(delay)
    totals = np.minimum(delay, usual.max()).sum(axis=1)
    median = np.sort(totals)[(len(totals) - 1) // 2]
    rows = np.flatnonzero((totals > _STANDS_OUT * median) & (totals >= _MINOR * totals.max()))
    own = usual[rows].astype(float)
    slow = own > ratio((own**2).sum(axis=1), own.sum(axis=1))[:, None] / 2
    counts = slow.sum(axis=1)
    start_up = np.clip(delay.shape[1] // 4, MIN_REPEATS - 1, _START_UP_STEPS)
    kept = bars.convicts((own * slow).sum(axis=1), counts * found.pooled)
    kept &= (counts >= MIN_REPEATS) & slow[:, start_up:].any(axis=1)
    steady = counts >= _MOSTLY * delay.shape[1]
    kept &= steady | (totals[rows] >= _STANDS_OUT * np.delete(totals, rows[kept]).max())
    if not kept.any():
        return None
    columns = np.zeros((kept.sum(), len(found.judged)), bool)
    columns[:, found.judged] = slow[kept]
    habit = habit_of(found, any_row(columns))
    columns[steady[kept], habit.since :] = found.judged[habit.since :]
    suspects = Suspects(rows[kept], columns, habit)
    return suspects if _could_matter(found, suspects, bars) else None


def habit_of(found: Delays, columns: Mask) -> Habit:
    judged = np.flatnonzero(found.judged)
    slow = columns[judged]
    onset = len(slow) - 1 - int(np.argmax((slow[::-1] - 0.5).cumsum()))
    before, after = slow[:onset], slow[onset:]
    is_late = min(len(before), len(after)) >= MIN_REPEATS and before.mean() <= 0.1
    if is_late and after.mean() >= _MOSTLY:
        return Habit("late_onset", int(judged[onset]))
    if slow.mean() >= _MOSTLY:
        return Habit("persistent", 0)
    steps = found.steps[columns]
    gaps, counts = np.unique(np.diff(steps), return_counts=True)
    gap = int(gaps[counts.argmax()])
    is_regular = found.pooled == 1 and gap > 1 and counts.max() >= _MOSTLY * counts.sum()
    return Habit("intermittent", 0, tuple(steps.tolist()), gap if is_regular else None)


def _could_matter(found: Delays, suspects: Suspects, bars: Thresholds) -> bool:
    """Not if, among many ranks that pause at random, these were only the unluckiest."""
    span = np.flatnonzero(found.judged)
    span = span[span >= suspects.habit.since]
    theirs = habitual((found.delay_ns[suspects.rows] * suspects.slow).max(axis=0)[span]).sum()
    anyones = habitual(found.delay_ns.max(axis=0)[span]).sum()
    total = habitual(found.step_ns[span]).sum()
    return bool(theirs >= _MINOR * anyones) and bars.could_matter(theirs, total)
