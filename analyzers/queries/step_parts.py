"""Where a step's time goes: to work, waiting and transfer, by place and over time."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import StepTime
from colltrace.analyzers.model.pace.breakdown import Breakdown, breakdown
from colltrace.analyzers.model.pace.onset import slow_phase
from colltrace.analyzers.model.pace.samples import SampledLine, sampled_lines
from colltrace.analyzers.model.pace.series import Pace, pace
from colltrace.analyzers.model.pace.sites import Stretch
from colltrace.analyzers.model.pace.tally import StretchTally
from colltrace.analyzers.model.timing.arrays import Floats, group_sum, ratio
from colltrace.analyzers.model.timing.delays import delays
from colltrace.analyzers.model.timing.survey import plan
from colltrace.analyzers.queries.step_time import step_time_of
from colltrace.analyzers.text import plural
from colltrace.analyzers.wording.places import PlaceNamer
from colltrace.format.segment import Ints

NO_STEPS = "The calls repeat too few times to show steps. `colltrace.step()` marks them."

_IN_CALLS = {"waiting": "waiting_ns", "transfer": "transfer_ns", "blocked": "unsplit_ns"}
_STANDS_APART = 1.5  # times the mean of the ranks that have a place: the slowest is then named
_MAX_LINES = 3  # of a stretch's samples


@dataclass(frozen=True)
class StepPlace:
    """The time that the mean rank spends on one part of a step, in one stretch or at one site."""

    part: str  # a key of `wording.places.PARTS`
    where: str
    time_ns: float
    slowest: tuple[int, float] | None  # a rank that takes far longer there, and how long
    lines: tuple[SampledLine, ...] = ()  # the commonest first
    queued_ns: float | None = None  # on a GPU: the part in which it had kernels queued
    collecting_ns: float = 0.0


@dataclass(frozen=True)
class StepPeriod:
    """Some neighbouring steps. `parts` add up to the mean time of one."""

    first_step: int
    last_step: int
    parts: dict[str, float]

    @property
    def step_ns(self) -> float:
        """The mean time of one of the steps."""
        return sum(self.parts.values())


@dataclass(frozen=True)
class StepParts:
    """A step of the mean rank. `parts` add up to its time, and `places` do so nearly."""

    time: StepTime
    longest: tuple[int, float]  # a step, and its time
    parts: dict[str, float]
    places: list[StepPlace]  # the longest first
    remarks: list[str]  # on what the trace cannot show


def step_parts(evidence: Evidence) -> StepParts | None:
    """Where the run's steps go; None if it has none."""
    steps = evidence.derive(pace)
    time = step_time_of(steps)
    if time is None:
        return None
    found = evidence.derive(breakdown)
    places = sorted(_places(found), key=lambda place: -place.time_ns)
    parts = {"host": steps.mean_ns}
    if steps.basis != "enqueue":
        work = float(np.average(steps.usual_ns * _work_share(evidence), weights=steps.counts))
        in_calls = {part: sum(p.time_ns for p in places if p.part == part) for part in _IN_CALLS}
        parts = {"work": work} | _scaled(in_calls, steps.mean_ns - work)
    longest = int(steps.step_ns.argmax())
    worst = int(steps.steps[longest]), float(steps.step_ns[longest])
    return StepParts(time, worst, parts, places, list(_remarks(evidence, found, places)))


def step_periods(evidence: Evidence, count: int) -> list[StepPeriod]:
    """The run in about so many periods, none of which spans the start of a slowdown."""
    steps = evidence.derive(pace)
    edges = _edges(evidence, count)
    total = np.add.reduceat(steps.step_ns * steps.counts, edges[:-1])
    parts = {"host": total}
    if steps.basis != "enqueue":
        work = np.add.reduceat(steps.step_ns * steps.counts * _work_share(evidence), edges[:-1])
        waited, blocked = np.add.reduceat(_sampled_by_column(evidence), edges[:-1], axis=1)
        in_calls, is_sampled = total - work, blocked > 0
        waiting = in_calls * ratio(waited, blocked)
        transfer = np.where(is_sampled, in_calls - waiting, 0)
        unsplit = np.where(is_sampled, 0, in_calls)
        parts = {"work": work, "waiting": waiting, "transfer": transfer, "blocked": unsplit}
    periods = []
    for index, (start, stop) in enumerate(pairwise(edges.tolist())):
        own = steps.part(slice(start, stop))
        a_step = {part: float(sums[index]) / own.count for part, sums in parts.items()}
        periods.append(StepPeriod(int(own.steps[0]), own.last_step, a_step))
    return periods


def _edges(evidence: Evidence, count: int) -> Ints:
    """The indices into the run's pace between which its periods lie."""
    steps, phase = evidence.derive(pace), evidence.derive(slow_phase)
    cuts = [0, len(steps)]
    if phase is not None and not phase.is_gradual:
        first, last = steps.columns.searchsorted(phase.during.columns[[0, -1]]).tolist()
        cuts = sorted({*cuts, first, last + 1})
    size, edges = math.ceil(len(steps) / count), [0]
    for start, stop in pairwise(cuts):
        periods = math.ceil((stop - start) / size)
        edges += [start + (stop - start) * number // periods for number in range(1, periods + 1)]
    return np.array(edges)


def _work_share(evidence: Evidence) -> Floats:
    """For each column of the run's pace, the share of all ranks' time that is work."""
    found, columns = evidence.derive(delays), evidence.derive(pace).columns
    work = np.nansum(found.work_ns[:, columns], axis=0, dtype=float)
    return ratio(work, work + np.nansum(found.waiting_ns[:, columns], axis=0, dtype=float))


def _sampled_by_column(evidence: Evidence) -> Floats:
    """`Breakdown.sampled_ns` for each column of the run's pace."""
    planned, sampled = evidence.derive(plan), evidence.derive(breakdown).sampled_ns
    count = len(planned.column_starts)
    by_column = np.array([group_sum(planned.sampled_columns, row, count) for row in sampled])
    return by_column[:, evidence.derive(pace).columns]


def _scaled(parts: dict[str, float], total: float) -> dict[str, float]:
    """The parts, in the same proportions, with this sum."""
    whole = sum(parts.values())
    if not whole:
        return parts | {"blocked": total}
    return {part: total * time_ns / whole for part, time_ns in parts.items()}


def _places(found: Breakdown) -> Iterator[StepPlace]:
    """Each stretch, and each part of each site, that takes any time."""
    names = PlaceNamer(found.calls)
    for stretch, tallies in found.stretches.items():
        place = _stretch_place(found, names, stretch, tallies)
        if place.time_ns:
            yield place
    for site, calls in found.calls.items():
        for part, field in _IN_CALLS.items():
            by_rank = {rank: getattr(tally, field) for rank, tally in calls.items()}
            if time_ns := found.of_mean_rank(by_rank):
                yield StepPlace(part, names.place(site), time_ns, None)


def _stretch_place(
    found: Breakdown, names: PlaceNamer, stretch: Stretch, tallies: Mapping[int, StretchTally]
) -> StepPlace:
    """The place for a stretch of code."""
    work = {rank: tally.work_ns for rank, tally in tallies.items()}
    collecting = {rank: tally.collecting_ns for rank, tally in tallies.items()}
    rank = max(work, key=lambda rank: found.a_step(work[rank]))
    slowest, queued_ns = None, None
    if found.a_step(work[rank]) >= _STANDS_APART * found.of_mean_rank(work):
        slowest = rank, found.a_step(work[rank])
    if found.pace.basis == "device":
        queued_ns = found.of_mean_rank({rank: tally.busy_ns for rank, tally in tallies.items()})
    return StepPlace(
        part="host" if found.pace.basis == "enqueue" else "work",
        where=names.place(stretch),
        time_ns=found.of_mean_rank(work),
        slowest=slowest,
        lines=tuple(sampled_lines(tallies.values()).values())[:_MAX_LINES],
        queued_ns=queued_ns,
        collecting_ns=found.of_mean_rank(collecting),
    )


def _remarks(evidence: Evidence, found: Breakdown, places: list[StepPlace]) -> Iterator[str]:
    """Sentences on what the figures rest on, and on what the trace cannot show."""
    trace, steps = evidence.trace, found.pace
    shows = trace.processes[trace.ranks[0]].shows
    if steps.basis == "enqueue":
        yield (
            "The times show only when calls were enqueued, so work, waiting and transfer cannot be "
            f"told apart ({shows.timing_remedy})."
        )
    if untimed := _untimed_steps(steps):
        yield f"Left out for lack of times: {plural(untimed, 'further step')}."
    if len(found.weights) < trace.world_size:
        yield f"Places come from {len(found.weights):,} of {plural(trace.world_size, 'rank')}."
    if steps.basis != "enqueue" and not np.isin(steps.columns, _sampled_columns(evidence)).all():
        yield "Waiting is told from transfer by a sample of the steps."
    if evidence.derive(delays).exposed < 1:
        yield "Calls on side streams overlap work, so some of their time is work."
    if not any(place.lines for place in places):
        yield (
            "No stack samples show lines. Only a recorded Python job has them: about one a second, "
            "once it has made no call for 30 ms."
        )
    elif steps.basis != "host":
        yield "Stack samples show where the host was, which may be ahead of its device."


def _untimed_steps(steps: Pace) -> int:
    """How many steps lie between those that were measured."""
    return steps.last_step - int(steps.steps[0]) + 1 - steps.count


def _sampled_columns(evidence: Evidence) -> Ints:
    """The plan's columns whose single calls are kept."""
    return evidence.derive(plan).sampled_columns
