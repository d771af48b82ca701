"""The figures on speed: delay by rank and step, what each rank costs, and what was sampled."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Finding, Report
from colltrace.analyzers.model.timing.delays import Delays, delays
from colltrace.analyzers.model.timing.gains import gains
from colltrace.analyzers.model.timing.survey import Plan, plan
from colltrace.analyzers.queries.statistics import statistics
from colltrace.analyzers.queries.step_parts import step_parts
from colltrace.format.segment import Ints

Obstacle = Literal["enqueue_only", "too_few_steps"]

_MAX_SINGLE_STEPS = 1 << 23  # ranks x steps that are compared one by one, in about 300 MB


@dataclass(frozen=True)
class DelayGrid:
    """The delay that ranks caused in steps. Each cell is the worst of the ranks and steps in it."""

    ranks: list[int]
    ranks_per_row: int
    step_edges: Ints  # each column's first step, and the step after the last column
    compared_steps: int  # of those between the edges; a GPU is timed only in some
    steps_per_column: int
    averaged: int  # over so many steps from `worst_step` on, where single ones would not fit
    delay_ms: NDArray[Any]  # a step; rows by columns
    worst_rank: Ints  # for each cell, the rank and the step whose delay it shows
    worst_step: Ints
    usual_step_ms: float
    steps_are_marked: bool  # False where they were found from the period of the calls


@dataclass(frozen=True)
class StepCost:
    """What a step takes, and what it would take without a finding's cause or one rank's delay."""

    step_ns: float
    mended_step_ns: float
    finding: Finding | None = None
    ranks: tuple[int, ...] = ()

    @property
    def share_saved(self) -> float:
        """The share of a step's time that would be saved."""
        if not self.step_ns:
            return 0.0
        return max(0.0, 1 - self.mended_step_ns / self.step_ns)


@dataclass(frozen=True)
class SampledSteps:
    """How much of a run the figures on waiting and bandwidth come from."""

    sampled: int
    total: int
    periodic: bool  # False where the run has no steps, and was cut into equal parts


def delay_obstacle(evidence: Evidence) -> Obstacle | None:
    """Why delay cannot be measured on this trace, or None if it can."""
    found = evidence.derive(delays)
    if found.enqueue_only:
        return "enqueue_only"
    if not found.judged.any():
        return "too_few_steps"
    return None


def delay_grid(evidence: Evidence, max_rows: int, max_columns: int) -> DelayGrid:
    """The delays of all judged steps, pooled to fit. There must be no `delay_obstacle`."""
    found = evidence.derive(_finest_delays)
    steps = found.steps[found.judged]
    ranks_per_row = math.ceil(len(found.ranks) / max_rows)
    per_column = math.ceil(len(steps) / max_columns)
    step_ms = found.delay_ns[:, found.judged] / (1e6 * found.pooled)
    by_step, worst_column = _pool_rows(step_ms.T, per_column)
    delay_ms, worst_row = _pool_rows(by_step.T, ranks_per_row)
    return DelayGrid(
        ranks=found.ranks.tolist(),
        ranks_per_row=ranks_per_row,
        step_edges=np.append(steps[::per_column], steps[-1] + found.pooled),
        compared_steps=len(steps) * found.pooled,
        steps_per_column=per_column * found.pooled,
        averaged=found.pooled,
        delay_ms=delay_ms,
        worst_rank=found.ranks[worst_row],
        worst_step=steps[np.take_along_axis(worst_column.T, worst_row, axis=0)],
        usual_step_ms=float(np.median(found.step_ns[found.judged])) / (1e6 * found.pooled),
        steps_are_marked=found.marked,
    )


def _finest_delays(evidence: Evidence) -> Delays:
    """The delays step by step, if they fit. The analysis sums a long run's steps in columns."""
    found, planned = evidence.derive(delays), evidence.derive(plan)
    if found.pooled == 1 or len(found.ranks) * len(planned.steps) > _MAX_SINGLE_STEPS:
        return found
    return delays(_Replanned(evidence, replace(planned, pooled=1, sample=planned.sample[:1])))


class _Replanned(Evidence):
    """The same trace, to be read again by another plan."""

    def __init__(self, evidence: Evidence, other: Plan) -> None:
        super().__init__(evidence.trace, evidence.options)
        self._results[plan] = other


def _pool_rows(values: NDArray[Any], size: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """The maximum of each `size` rows, which keeps one slow row in sight, and the row it is in."""
    padded = np.pad(values, ((0, -len(values) % size), (0, 0)), constant_values=-np.inf)
    pools = padded.reshape(-1, size, values.shape[1])
    first_rows = size * np.arange(len(pools))[:, None]
    return pools.max(axis=1), first_rows + pools.argmax(axis=1)


def verdict_costs(report: Report) -> list[StepCost]:
    """The cost of each finding about slowness that states one, in the finding's own figures."""
    costs = []
    for finding in report.findings:
        if finding.extra.get("step_ns") is None:
            continue
        ranks = finding.culprits
        if not ranks and "scope" in finding.extra:  # a planned pause has ranks, but no culprits
            ranks = finding.sides[0].ranks
        times = finding.extra["step_ns"], finding.extra["mended_step_ns"]
        costs.append(StepCost(*times, finding, ranks))
    return costs


def other_costs(evidence: Evidence, report: Report) -> list[StepCost]:
    """The cost over the whole run of each rank that delays most, but for those in the verdict."""
    named: set[int] = set()
    for cost in verdict_costs(report):
        named.update(cost.ranks)
    costs = []
    for gain in evidence.derive(gains):
        if named.isdisjoint(gain.ranks):
            costs.append(StepCost(gain.step_ns, gain.mended_step_ns, ranks=gain.ranks))
    return costs


def sampled_steps(evidence: Evidence) -> SampledSteps:
    """How many of the run's steps the timing analysis read in full."""
    planned = evidence.derive(plan)
    return SampledSteps(len(planned.sample), len(planned.steps), planned.steps.periodic)


def precompute_timing(evidence: Evidence) -> None:
    """Work out delays, costs and latencies now, so that asking for them later is quick."""
    for query in (delays, gains, statistics, step_parts):
        evidence.derive(query)
