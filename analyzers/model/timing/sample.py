"""The calls of the sampled steps, on all ranks, matched into operations."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.timing.excerpt import joined
from colltrace.analyzers.model.timing.survey import Plan, RankTiming, plan, timing_survey
from colltrace.analyzers.model.timing.waiting import match
from colltrace.analyzers.text import plural
from colltrace.format.segment import Ints, Mask


class StepSample:
    def __init__(self, plan: Plan, timings: list[RankTiming]) -> None:
        self.plan, self.timings = plan, timings
        self.ranks = np.array([timing.rank for timing in timings], np.int64)
        self.calls, self.row = joined([timing.excerpt for timing in timings])
        self.rank = self.ranks[self.row]
        self.op, self.ops = match(self.calls)
        self.judged: Mask = plan.steps.judged[plan.sample]

    @cached_property
    def step(self) -> Ints:
        """For each call, an index into the plan's sample."""
        counts = np.array([timing.sampled_calls for timing in self.timings], np.int64).ravel()
        return np.repeat(np.tile(np.arange(len(self.judged)), len(self.ranks)), counts)

    @cached_property
    def window(self) -> Ints:
        """For each sampled step, the stretch of consecutive steps that it is in."""
        return np.append(0, np.diff(self.plan.sample) > 1).cumsum()

    @property
    def basis(self) -> str:
        count, total = int(self.judged.sum()), int(self.plan.steps.judged.sum())
        return f"a replay of {'' if count == total else f'{count:,} of '}{plural(total, 'step')}"


def sample(evidence: Evidence) -> StepSample:
    return StepSample(evidence.derive(plan), evidence.survey(timing_survey))


def sample_among(evidence: Evidence, steps: Ints) -> StepSample:
    """Read the files again, for as large a sample of these steps."""
    first = evidence.derive(plan)
    count = min(len(first.sample), len(steps))
    again = replace(first, sample=steps[(np.arange(count) * 2 + 1) * len(steps) // (2 * count)])
    return StepSample(again, evidence.trace.fold(again))
