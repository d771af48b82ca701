"""The one reading of the files: each rank's work in every step, and its calls in a few steps."""

import math
import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.timing import device
from colltrace.analyzers.model.timing.arrays import Floats, joined_ranges
from colltrace.analyzers.model.timing.calls import call_matrix, joined, number_operations, op_code
from colltrace.analyzers.model.timing.steps import MIN_REPEATS, Steps, find_steps, reference_log
from colltrace.analyzers.model.timing.times import Times, times_of
from colltrace.analyzers.text import plural
from colltrace.format.ops import ANY
from colltrace.format.segment import Ints, Mask
from colltrace.trace.log import RankLog

# These bound memory, which must not grow with ranks x calls.
_MAX_CELLS = 1 << 21  # ranks x columns of steps, at 4 bytes each
_MAX_COLUMNS = 1 << 14
_MIN_COLUMNS = 16  # fewer could not show when a delay began
_SAMPLE_CALLS = 130_000  # of all ranks: about 10 MB
MAX_SAMPLE_CALLS = 1_000_000  # where the above would be fewer than MIN_REPEATS steps
_MAX_RANK_CALLS = 4096  # a replay takes a round of numpy calls for each of one rank's calls
_MAX_WINDOWS = 8  # stretches of sampled steps, so that all phases of a run are seen


@dataclass(frozen=True)
class Plan:
    """How much of a run is kept in memory.

    Of 100,000 steps on 64 ranks, `pooled` is 7: work is summed into 14,286 *columns* of 7 steps.
    Single calls are kept only for the steps in `sample`.
    """

    steps: Steps
    timed: Ints  # indices of the steps worth sampling: a GPU is timed only in some
    pooled: int  # steps in a column
    sample: Ints  # indices of steps, rising
    share: float = 1.0  # of each sampled step that fits in memory

    @property
    def column_starts(self) -> Ints:
        """The index of each column's first step."""
        return np.arange(0, len(self.steps), self.pooled)

    @property
    def sampled_columns(self) -> Ints:
        """The column of each sampled step."""
        return self.sample // self.pooled

    def sampled_ranges(self, bounds: Ints) -> tuple[Ints, Ints]:
        """Where the sampled calls of each step begin and end, in a log with these step bounds."""
        starts, stops = bounds[self.sample], bounds[self.sample + 1]
        if self.share < 1:
            stops = starts + ((stops - starts) * self.share).astype(np.int64)
        return starts, stops

    def sampled_positions(self, log: RankLog) -> Ints:
        """The positions of a rank's calls that are in the sample."""
        return joined_ranges(*self.sampled_ranges(self.steps.bounds(log)))


def plan(evidence: Evidence) -> Plan:
    """The plan that fits this run into memory."""
    log, ranks = reference_log(evidence), len(evidence.trace.ranks)
    steps = find_steps(log)
    columns = max(min(_MAX_CELLS // ranks, _MAX_COLUMNS), _MIN_COLUMNS)
    room = MAX_SAMPLE_CALLS / ranks / steps.calls
    wanted = min(_SAMPLE_CALLS // ranks, _MAX_RANK_CALLS) // steps.calls
    count = max(wanted, min(MIN_REPEATS, int(room)), 1)
    timed = _timed_steps(log, steps)
    sample = timed[_windows(len(timed), count)]
    return Plan(steps, timed, math.ceil(len(steps) / columns), sample, min(room, 1.0))


def _timed_steps(log: RankLog, steps: Steps) -> Ints:
    """The steps that a device was timed in, or all steps if that leaves too few to compare."""
    if log.calls_before_failure:
        times, _ = pace_setting_times(log, times_of(log))
        timed = np.flatnonzero(~lacks_times(times, steps.bounds(log)))
        if len(timed) > MIN_REPEATS:
            return timed
    return np.arange(len(steps))


def _windows(steps: int, count: int) -> Ints:
    """At most `count` of the steps, in a few stretches from the run's beginning to its end."""
    if count >= steps:
        return np.arange(steps)
    count = min(count, steps - 2)  # the first and the last are not judged
    windows = count
    if count > MIN_REPEATS:
        windows = min(count // 2, _MAX_WINDOWS)
    length = count // windows
    places = np.array([0.5])
    if windows > 1:
        places = np.linspace(0, 1, windows)
    starts = 1 + (places * (steps - 2 - length)).astype(np.int64)
    return joined_ranges(starts, starts + length)


class RankTiming(NamedTuple):
    """What is kept of one rank's times. Durations are NaN where they are unknown."""

    rank: int
    role: int  # ranks that make the same operations in the same order have the same
    takes_any_source: bool  # it receives from whoever comes first
    untimed: Mask  # the columns of which only the enqueueing of calls is known
    first_ns: int
    last_ns: int
    work_ns: Floats  # by column
    waiting_ns: Floats
    busy_ns: Floats | None  # see device.py for these two; None without times from a device
    overlapped_ns: Floats | None
    sampled_work_ns: Floats  # by sampled step
    sampled_from_ns: Ints  # when each of those began
    sampled_counts: Ints  # how many calls each has
    sampled_calls: Ints  # a `call_matrix`


class TimingSurvey:
    """The fold that reads each rank's `RankTiming`, by the run's plan unless `other` is given."""

    def __init__(self, evidence: Evidence, other: Plan | None = None) -> None:
        self._plan = other or evidence.derive(plan)

    def map(self, log: RankLog) -> list[RankTiming]:
        """One rank's timing, or nothing if it made no call."""
        if not log.calls_before_failure:
            return []
        planned = self._plan
        own_times, bounds = times_of(log), planned.steps.bounds(log)
        times, on_device = pace_setting_times(log, own_times)
        moments, untimed = times.work_begins(bounds), lacks_times(times, bounds)
        known = ~untimed & (bounds[1:] > bounds[:-1])
        work = waiting = np.zeros(len(known), np.float32)
        if known.any():
            work, waiting = _work_and_waiting(times, moments)
        busy = overlapped = None
        if on_device.any():
            busy = self._by_column(device.busy_ns(log, times, on_device, moments), known)
            overlapped = device.overlapped_ns(log, times, on_device, bounds, moments)
        if overlapped is not None:
            overlapped = self._by_column(overlapped, known)
        starts, stops = planned.sampled_ranges(bounds)
        timing = RankTiming(
            rank=log.rank,
            role=_role(log, bounds),
            takes_any_source=any(signature.peer == ANY for signature in log.signatures),
            untimed=np.logical_and.reduceat(untimed, planned.column_starts),
            first_ns=int(log.calls.issued_ns[0]),
            last_ns=log.last_ns,
            work_ns=self._by_column(work, known),
            waiting_ns=self._by_column(waiting, known),
            busy_ns=busy,
            overlapped_ns=overlapped,
            sampled_work_ns=np.where(known, work, np.nan)[planned.sample],
            sampled_from_ns=moments[planned.sample],
            sampled_counts=stops - starts,
            sampled_calls=call_matrix(log, own_times, joined_ranges(starts, stops)),
        )
        return [timing]

    def merge(self, left: list[RankTiming], right: list[RankTiming]) -> list[RankTiming]:
        """The timings of both, in the order of their ranks."""
        left += right
        return left

    def _by_column(self, by_step: Floats, known: Mask) -> Floats:
        """The sum over each column's steps, scaled up from the known ones; NaN if none is."""
        if self._plan.pooled == 1:
            return np.where(known, by_step, np.nan)
        starts = self._plan.column_starts
        sums = np.add.reduceat(np.where(known, by_step, 0), starts)
        counts = np.add.reduceat(known.astype(np.int64), starts)
        sizes = np.diff(starts, append=len(known))
        return np.where(counts, sums * sizes / np.maximum(counts, 1), np.nan).astype(np.float32)


def pace_setting_times(log: RankLog, times: Times) -> tuple[Times, Mask]:
    """A rank's times as its device sees them if that was timed, and the calls timed there."""
    on_device = device.timed_on_device(log, times)
    if on_device.any():
        return device.as_device_sees(times, on_device), on_device
    return times, on_device


def lacks_times(times: Times, bounds: Ints) -> Mask:
    """Which steps have an untimed call, or follow one, so that their beginning is unknown."""
    if times.untimed.all():
        return bounds[1:] > bounds[:-1]
    untimed = np.flatnonzero(times.untimed)
    count = untimed.searchsorted(bounds[1:]) - untimed.searchsorted(bounds[:-1] - 1)
    return (count > 0) & (bounds[1:] > bounds[:-1])


def _work_and_waiting(times: Times, moments: Ints) -> Floats:
    """Two rows: how long a rank worked from each moment to the next, and how long it was blocked.

    No other rank's clock is needed, and a rank that is late because it waited has not worked.
    """
    blocked = times.blocked_until(moments)
    spent: Floats = np.maximum(np.diff([moments - blocked, blocked]), 0).astype(np.float32)
    return spent


def _role(log: RankLog, bounds: Ints) -> int:
    """A hash of the operations that a rank makes in the run's middle step."""
    middle = (len(bounds) - 1) // 2
    codes = np.array([op_code(signature.op) for signature in log.signatures])
    return zlib.crc32(codes[log.calls.signature[bounds[middle] : bounds[middle + 1]]].tobytes())


class StepSample:
    """The calls of the sampled steps on all ranks, matched into operations.

    `calls`, `row`, `rank`, `op` and `step` have an element for each call. A *row* is an index into
    `ranks` and `timings`, which leave out the ranks that made no call.
    """

    def __init__(self, plan: Plan, timings: list[RankTiming]) -> None:
        self.plan, self.timings = plan, timings
        self.ranks = np.array([timing.rank for timing in timings], np.int64)
        self.calls, self.row = joined([timing.sampled_calls for timing in timings])
        self.rank = self.ranks[self.row]
        self.op, self.ops = number_operations(self.calls)
        self.judged: Mask = plan.steps.judged[plan.sample]

    @cached_property
    def step(self) -> Ints:
        """For each call, the index of its step in the plan's sample."""
        counts = np.array([timing.sampled_counts for timing in self.timings], np.int64).ravel()
        return np.repeat(np.tile(np.arange(len(self.judged)), len(self.ranks)), counts)

    @cached_property
    def window(self) -> Ints:
        """For each sampled step, the number of the stretch of consecutive steps that it is in."""
        return np.append(0, np.diff(self.plan.sample) > 1).cumsum()

    @property
    def basis(self) -> str:
        """How much of the run a replay of this sample covers, in words."""
        count, total = int(self.judged.sum()), int(self.plan.steps.judged.sum())
        if count == total:
            return f"a replay of {plural(total, 'step')}"
        return f"a replay of {count:,} of {plural(total, 'step')}"


def sample(evidence: Evidence) -> StepSample:
    """The sample that the run's plan chose."""
    return StepSample(evidence.derive(plan), evidence.survey(TimingSurvey))


def sample_among(evidence: Evidence, steps: Ints) -> StepSample:
    """As large a sample of only these steps. Reads the files again."""
    first = evidence.derive(plan)
    if np.isin(steps, first.timed).any():
        steps = np.intersect1d(steps, first.timed)
    count = min(len(first.sample), len(steps))
    evenly_spaced = (np.arange(count) * 2 + 1) * len(steps) // (2 * count)
    again = replace(first, sample=steps[evenly_spaced])
    return StepSample(again, evidence.trace.fold(TimingSurvey(evidence, again)))
