"""Where a rank's steps lie in shared time."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.rank_state import RankStates
from colltrace.analyzers.model.timing.arrays import Floats
from colltrace.analyzers.model.timing.clocks import corrected_clocks
from colltrace.analyzers.model.timing.survey import plan
from colltrace.analyzers.model.timing.times import times_of
from colltrace.analyzers.queries.shared_time import TimeRange
from colltrace.format.segment import Ints
from colltrace.trace.log import RankLog

_MARGIN = 0.15  # around a step, as a share of its time


class StepTimes(NamedTuple):
    """One rank's steps that have calls.

    Steps 4 and 5 of 30 ms each might have `numbers` [4, 5] and `edges` [0.12, 0.15, 0.18]. A step
    begins with the work before its first call, and ends with its last call.
    """

    numbers: Ints
    positions: Ints  # of each one's first call
    edges: Floats  # in seconds of shared time; one more than there are steps

    def number_at(self, position: int) -> int | None:
        """The step of the call at a position, if that is in one."""
        index = int(self.positions.searchsorted(position, "right")) - 1
        if index < 0:
            return None
        return int(self.numbers[index])


def counts_repeats(evidence: Evidence, *, as_delays_do: bool) -> bool:
    """Whether steps are the repeats of the job's calls, since it does not mark them.

    The figures on delay count repeats also where there are marks, but too few to compare.
    """
    if as_delays_do:
        return not evidence.derive(plan).steps.marked
    return not any(state.step for state in evidence.survey(RankStates).values())


def step_times(evidence: Evidence, log: RankLog, *, by_repeats: bool) -> StepTimes:
    """A rank's steps: those that it marked, or else the repeats that the timing analysis counts."""
    numbers, bounds = np.arange(0), np.arange(0)
    if len(log):
        numbers, bounds = _repeats(evidence, log) if by_repeats else _marks(log)
    if not len(numbers):
        return StepTimes(numbers, numbers, np.zeros(0))
    edges = evidence.derive(corrected_clocks).shared(log.rank, times_of(log).work_begins(bounds))
    return StepTimes(numbers, bounds[:-1], edges / 1e9)


def _marks(log: RankLog) -> tuple[Ints, Ints]:
    """The numbers of the marked steps, and the positions between them."""
    numbers, firsts = np.unique(np.maximum.accumulate(log.calls.step), return_index=True)
    return numbers, np.append(firsts, len(log))


def _repeats(evidence: Evidence, log: RankLog) -> tuple[Ints, Ints]:
    """The numbers of the repeats of a rank's calls, and the positions between them."""
    steps = evidence.derive(plan).steps
    if not steps.periodic:
        return np.arange(0), np.arange(0)
    bounds = steps.bounds(log)
    has_calls = bounds[1:] > bounds[:-1]
    return steps.numbers[has_calls], np.append(bounds[:-1][has_calls], bounds[-1])


def range_of_step(steps: Iterable[StepTimes], number: int) -> TimeRange | None:
    """The time in which any of these ranks is in a step. None if none made a call in it."""
    times: list[float] = []
    for own in steps:
        for index in np.flatnonzero(own.numbers == number):
            times += own.edges[index : index + 2].tolist()
    if not times:
        return None
    margin = _MARGIN * (max(times) - min(times))
    return TimeRange(min(times) - margin, max(times) + margin)
