"""The figures on speed: delay by rank and step, what each rank costs, and what was sampled."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.timing.delays import delays
from colltrace.analyzers.model.timing.gains import gains
from colltrace.analyzers.model.timing.survey import plan
from colltrace.analyzers.queries.statistics import statistics
from colltrace.format.segment import Ints

Obstacle = Literal["enqueue_only", "too_few_steps"]


@dataclass(frozen=True)
class DelayGrid:
    """The delay that ranks caused in steps. Each cell is the worst of the ranks and steps in it."""

    ranks: list[int]
    ranks_per_row: int
    steps: Ints  # all that were judged
    steps_per_column: int
    delay_ms: NDArray[Any]  # rows by columns
    worst_rank: Ints  # for each cell, the rank whose delay it shows
    usual_step_ms: float
    steps_are_marked: bool  # False where they were found from the period of the calls


@dataclass(frozen=True)
class RankCost:
    """What a step would take if some ranks kept pace with their peers."""

    ranks: tuple[int, ...]
    delay_ns: float  # a step, on average
    step_ns: float
    step_without_delay_ns: float
    share_saved: float
    basis: str  # what the figures come from, in words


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
    found = evidence.derive(delays)
    steps = found.steps[found.judged]
    ranks_per_row = math.ceil(len(found.ranks) / max_rows)
    steps_per_column = math.ceil(len(steps) / max_columns)
    by_step, _ = _pool_rows(found.delay_ns[:, found.judged].T / 1e6, steps_per_column)
    delay_ms, worst_row = _pool_rows(by_step.T, ranks_per_row)
    return DelayGrid(
        ranks=found.ranks.tolist(),
        ranks_per_row=ranks_per_row,
        steps=steps,
        steps_per_column=steps_per_column,
        delay_ms=delay_ms,
        worst_rank=found.ranks[worst_row],
        usual_step_ms=float(np.median(found.step_ns[found.judged])) / 1e6,
        steps_are_marked=found.marked,
    )


def _pool_rows(values: NDArray[Any], size: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """The maximum of each `size` rows, which keeps one slow row in sight, and the row it is in."""
    padded = np.pad(values, ((0, -len(values) % size), (0, 0)), constant_values=-np.inf)
    pools = padded.reshape(-1, size, values.shape[1])
    first_rows = size * np.arange(len(pools))[:, None]
    return pools.max(axis=1), first_rows + pools.argmax(axis=1)


def rank_costs(evidence: Evidence) -> list[RankCost]:
    """The ranks that delay the job most, the dearest first."""
    costs = []
    for gain in evidence.derive(gains):
        cost = RankCost(
            ranks=gain.ranks,
            delay_ns=gain.delay_ns,
            step_ns=gain.step_ns,
            step_without_delay_ns=gain.mended_step_ns,
            share_saved=max(0.0, 1 - 1 / gain.slowdown),
            basis=gain.basis,
        )
        costs.append(cost)
    return costs


def sampled_steps(evidence: Evidence) -> SampledSteps:
    """How many of the run's steps the timing analysis read in full."""
    planned = evidence.derive(plan)
    return SampledSteps(len(planned.sample), len(planned.steps), planned.steps.periodic)


def precompute_timing(evidence: Evidence) -> None:
    """Work out delays, costs and latencies now, so that asking for them later is quick."""
    for query in (delays, gains, statistics):
        evidence.derive(query)
