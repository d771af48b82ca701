"""The time of a step, as a report states it."""

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import StepTime
from colltrace.analyzers.model.pace.series import Pace, pace


def step_time(evidence: Evidence) -> StepTime | None:
    """The time of the run's steps; None if its calls do not repeat."""
    return step_time_of(evidence.derive(pace))


def step_time_of(steps: Pace) -> StepTime | None:
    """The time of some steps, if there are any."""
    if not len(steps):
        return None
    median_ns = round(float(np.median(steps.step_ns)))
    return StepTime(round(steps.mean_ns), median_ns, steps.count, steps.marked, steps.basis)
