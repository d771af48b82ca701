"""The time of each step. It reads no rank but, on GPUs, the one by which the run was planned."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.timing.arrays import Floats, column_any
from colltrace.analyzers.model.timing.delays import Delays, delays, without_outliers
from colltrace.analyzers.model.timing.steps import MIN_JUDGED, MIN_REPEATS, reference_log
from colltrace.analyzers.model.timing.survey import plan
from colltrace.format.segment import Ints, Mask

# Where times were taken. "enqueue": on a host that may run ahead of a device that was not timed.
Basis = Literal["host", "device", "enqueue"]

_MAX_WARM_UP = 10  # compilation and autotuning end within these steps, or a quarter of the run
_WARMING_UP = 2  # times as long as any later step


@dataclass(frozen=True)
class Pace:
    """How long steps take, with an element for each of the plan's columns that was measured.

    Of 100 steps, those are 1 to 98. If step 50 takes 5 s and the others 30 ms, `mean_ns` is 30 ms:
    as in a finding on a straggler, the two longest count only as much as the third.
    """

    columns: Ints
    steps: Ints  # the number of each one's first step
    counts: Ints  # how many steps each holds
    step_ns: Floats  # of one of those
    basis: Basis
    marked: bool

    def __len__(self) -> int:
        return len(self.columns)

    def part(self, chosen: slice | Mask) -> "Pace":
        """The pace of some of the columns."""
        return replace(
            self,
            columns=self.columns[chosen],
            steps=self.steps[chosen],
            counts=self.counts[chosen],
            step_ns=self.step_ns[chosen],
        )

    @cached_property
    def usual_ns(self) -> Floats:
        """`step_ns` with the two longest cut down, if there are enough to tell those."""
        if len(self) < MIN_JUDGED:
            return self.step_ns
        return without_outliers(self.step_ns)

    @property
    def count(self) -> int:
        """How many steps were measured."""
        return int(self.counts.sum())

    @property
    def last_step(self) -> int:
        """The number of the last step that was measured."""
        return int(self.steps[-1] + self.counts[-1] - 1)

    @property
    def mean_ns(self) -> float:
        """The time of a step."""
        return float(np.average(self.usual_ns, weights=self.counts))


def pace(evidence: Evidence) -> Pace:
    """The run's pace. It is empty if the calls do not repeat."""
    found = evidence.derive(delays)
    if found.enqueue_only:
        return _without_warm_up(evidence.derive(enqueue_pace))
    whole = _pace_of(evidence, found.step_ns, ~found.untimed, _basis(found))
    if _is_a_burst(found, whole):
        return whole.part(slice(0))
    return _without_warm_up(whole)


def enqueue_pace(evidence: Evidence) -> Pace:
    """The pace at which one rank's host issues its calls, which is known of every step."""
    planned, log = evidence.derive(plan), reference_log(evidence)
    column_ns = np.zeros(len(planned.column_starts))
    if log.calls_before_failure:
        lasts = np.maximum(planned.steps.bounds(log) - 1, 0)
        step_ns = np.diff(log.calls.issued_ns[lasts].astype(float))
        column_ns = np.add.reduceat(step_ns, planned.column_starts)
    return _pace_of(evidence, column_ns, np.ones(len(column_ns), bool), "enqueue")


def step_spans(numbers: Ints) -> Ints:
    """How many steps each of these stands for: itself, and those without a call before it."""
    return np.diff(numbers, prepend=numbers[0] - 1)


def _is_a_burst(found: Delays, whole: Pace) -> bool:
    """Whether the repeats are asynchronous calls in a row, such as one for each weight."""
    if whole.marked or whole.basis != "host":
        return False
    awaited = column_any(found.waiting_ns > 0)[whole.columns]
    return bool(2 * awaited.sum() < len(whole))


def _basis(found: Delays) -> Basis:
    """Where the times of completion were taken."""
    if found.busy_ns is None:
        return "host"
    return "device"


def _pace_of(evidence: Evidence, column_ns: Floats, timed: Mask, basis: Basis) -> Pace:
    """The pace of the columns that are timed, and can be compared."""
    planned = evidence.derive(plan)
    steps, starts = planned.steps, planned.column_starts
    spans = step_spans(steps.numbers)
    counts = np.add.reduceat(spans, starts)
    firsts = (steps.numbers - spans + 1)[starts]
    whole = Pace(np.arange(len(starts)), firsts, counts, column_ns / counts, basis, steps.marked)
    usable = np.logical_and.reduceat(steps.judged, starts) & timed & (column_ns > 0)
    usable[-1] = False  # even of a short run: the job may have hung in it
    return whole.part(usable)


def _without_warm_up(whole: Pace) -> Pace:
    """The pace after a start-up that is too long to be cut down as an outlier."""
    early = min(len(whole) // 4, _MAX_WARM_UP)
    if early < MIN_REPEATS:
        return whole
    longest_later = whole.part(slice(early, None)).usual_ns.max()
    slow = np.flatnonzero(whole.step_ns[:early] > _WARMING_UP * longest_later)
    if len(slow) < MIN_REPEATS:
        return whole
    return whole.part(slice(slow[-1] + 1, None))
