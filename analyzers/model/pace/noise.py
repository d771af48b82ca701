"""Whether two series of times differ by more than chance and a busy machine explain.

A busy machine adds a scheduler's time slices to some steps and not to others, and most of all to
calls, whose threads must be woken. A changed program or a slow device adds about the same to each.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from colltrace.analyzers.model.timing.arrays import Floats
from colltrace.analyzers.model.timing.delays import STANDS_OUT, without_outliers
from colltrace.analyzers.model.timing.steps import MIN_JUDGED
from colltrace.analyzers.model.timing.thresholds import Thresholds

_BATCHES = 8  # of neighbouring steps, since those are slow together; their means vary freely
# Standard errors that chance seldom gives: this many, and more where few batches show the variance.
_STANDARD_ERRORS, _FOR_FEW_BATCHES = 3, 12  # about Student's t for a chance of:
_SELDOM = 1 / 500
_IF_SEARCHED = 1.5  # times as many, for the likeliest of all the ways to cut a run in two
_PAUSES, _QUICK = 0.25, 0.1  # of its steps may be odd: slow in a fast run, and quick in a slow one
_STEADY = 0.6  # of a difference must lie between the two series without those
_STEADILY_TIMES = 2  # as long: a busy machine does not do that to nearly every step
_WORK_TIMES = 4  # as long: nor that to a rank's own work, even at times


@dataclass(frozen=True)
class Contrast:
    """A figure's values in the steps of two runs, or of two parts of one run."""

    before: Floats
    after: Floats
    steps: int  # in which the difference would add up

    @classmethod
    def of_steps(cls, before_ns: Floats, after_ns: Floats, steps: int) -> "Contrast":
        """The contrast in the time of a step. Outliers are those of both series together."""
        both = np.append(before_ns, after_ns)
        if min(len(before_ns), len(after_ns)) >= MIN_JUDGED:
            both = without_outliers(both)
        return cls(both[: len(before_ns)], both[len(before_ns) :], steps)

    @cached_property
    def change(self) -> float:
        """By how much the mean has grown."""
        return float(self.after.mean() - self.before.mean())

    @property
    def is_significant(self) -> bool:
        """Whether the change is more than the series' own variation could give."""
        return self._beats_chance(searched=False)

    @property
    def is_significant_if_searched(self) -> bool:
        """As `is_significant`, for two parts of a run that were chosen for differing."""
        share = len(self.after) / (len(self.before) + len(self.after))
        if share**self.pauses < _SELDOM:  # the chance that all of them would come after
            return True
        return self._beats_chance(searched=True)

    @property
    def pauses(self) -> int:
        """How many values of the higher series are far beyond all of the other's."""
        low, high = self._in_order
        far_beyond = high > low.max() + STANDS_OUT * max(np.ptp(low), low.mean())
        return int(far_beyond.sum())

    def beats_a_busy_machine(
        self, thresholds: Thresholds, step_ns: float, *, is_work: bool = False
    ) -> bool:
        """Whether other processes hardly cause such a change. `step_ns` is the shorter step."""
        if self.is_large(thresholds, step_ns) or self._is_steady(thresholds):
            return True
        low, high = self._in_order
        if not is_work or high.mean() < _WORK_TIMES * low.mean():
            return False
        return thresholds.worth_a_note(abs(self.change) * self.steps, self.steps)

    def is_large(self, thresholds: Thresholds, step_ns: float) -> bool:
        """Whether the change is more than a busy machine causes, in one step or in all."""
        change = abs(self.change)
        if thresholds.adds_up(change * self.steps):
            return True
        return thresholds.beyond_noise(change, 1 + change / max(step_ns, 1))

    def _is_steady(self, thresholds: Thresholds) -> bool:
        """Whether nearly all steps have changed alike, and by enough."""
        low, high = self._in_order
        ceiling, floor = np.quantile(low, 1 - _PAUSES), np.quantile(high, _QUICK)
        change = abs(self.change)
        if floor - ceiling < _STEADY * change or not thresholds.lost_steadily(change * self.steps):
            return False
        return bool(change >= thresholds.delay_ns or floor >= _STEADILY_TIMES * ceiling)

    def _beats_chance(self, searched: bool) -> bool:
        """Whether batches differ in their means, or in their medians, which ignore pauses."""
        lengths = np.array([len(self.before), len(self.after)])
        batches = np.minimum(lengths, _BATCHES)
        errors = _STANDARD_ERRORS + _FOR_FEW_BATCHES / max(batches.sum() - 2, 1)
        for average in (np.mean, np.median):
            was, now = (_by_batch(values, average) for values in (self.before, self.after))
            of_a_step = np.array([was.var(), now.var()]) * lengths / np.maximum(batches - 1, 1)
            if searched:  # one part may also be calm by luck
                of_a_step[:] = of_a_step.max() * _IF_SEARCHED**2
            chance = errors * np.sqrt((of_a_step / lengths).sum())
            if (now.mean() - was.mean()) * np.sign(self.change) > chance:
                return True
        return False

    @property
    def _in_order(self) -> tuple[Floats, Floats]:
        """The two series, the one with the lower mean first."""
        if self.change < 0:
            return self.after, self.before
        return self.before, self.after


def _by_batch(values: Floats, average: Callable[[Floats], Any]) -> Floats:
    """An average of each batch of a series."""
    batches = np.array_split(values, min(len(values), _BATCHES))
    return np.array([average(batch) for batch in batches])
