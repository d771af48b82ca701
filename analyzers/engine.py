"""Asking every analyzer, and ranking what they find."""

import os
from collections.abc import Sequence
from typing import Any

from colltrace.analyzers import action, gaps, restarts
from colltrace.analyzers.causes import is_silenced, order_by_cause
from colltrace.analyzers.divergence import crossed_order
from colltrace.analyzers.divergence import find as divergence
from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Report
from colltrace.analyzers.hangs import (
    absent_rank,
    cleanup,
    deadlock,
    device,
    inside_call,
    logged_errors,
    lost_host,
    stalled_call,
    standstill,
)
from colltrace.analyzers.kinds import CHECKS
from colltrace.analyzers.messages import mismatched, skipped, unmatched
from colltrace.analyzers.model.rank_state import RankStates, all_groups
from colltrace.analyzers.model.timing.survey import TimingSurvey
from colltrace.analyzers.mpi import (
    buffering,
    collective_types,
    cray_gtl,
    finalize,
    left_out,
    object_reductions,
    unreleased,
)
from colltrace.analyzers.options import Options
from colltrace.analyzers.queries.step_time import step_time
from colltrace.analyzers.requests import find as requests
from colltrace.analyzers.settings import find as settings
from colltrace.analyzers.stragglers import find as stragglers
from colltrace.analyzers.values import find as values
from colltrace.trace.loading import load
from colltrace.trace.trace import Trace

ANALYZERS: list[Analyzer] = [
    gaps.ANALYZER,
    requests.ANALYZER,
    cleanup.ANALYZER,
    divergence.ANALYZER,
    object_reductions.ANALYZER,
    collective_types.ANALYZER,
    mismatched.ANALYZER,
    unmatched.ANALYZER,
    skipped.ANALYZER,
    left_out.ANALYZER,
    unreleased.ANALYZER,
    values.ANALYZER,
    device.ANALYZER,
    crossed_order.ANALYZER,
    lost_host.ANALYZER,
    absent_rank.ANALYZER,
    inside_call.ANALYZER,
    deadlock.ANALYZER,
    settings.ANALYZER,
    stalled_call.ANALYZER,
    standstill.ANALYZER,
    stragglers.ANALYZER,
    cray_gtl.ANALYZER,
    finalize.ANALYZER,
    buffering.ANALYZER,
]


def analyze(
    trace: Trace | str | os.PathLike[str], *, scheduler: str | None = None, **options: Any
) -> Report:
    """Judge a trace, or the one at a path. `options` are the fields of `Options`."""
    opened = trace if isinstance(trace, Trace) else load(trace)
    return examine(Evidence(opened, Options(**options)), scheduler)


def examine(evidence: Evidence, scheduler: str | None) -> Report:
    """Judge a trace in one pass over its files, here or on a Dask scheduler."""
    evidence.trace.expect_one_pass()
    if not scheduler:
        return judge(evidence)
    from colltrace.trace.cluster import connect

    with connect(scheduler) as evidence.trace.runner:
        try:
            return judge(evidence)
        finally:
            evidence.trace.runner = None


def judge(evidence: Evidence, analyzers: Sequence[Analyzer] = ANALYZERS) -> Report:
    """Run the checks, and put what they find in order."""
    if not all(process.shows.history for process in evidence.trace.processes.values()):
        analyzers = [logged_errors.ANALYZER]  # every other check compares the ranks' calls
    evidence.gather([RankStates, *(survey for one in analyzers for survey in one.surveys)])
    evidence.names.learn_groups(evidence.derive(all_groups).values())
    found = [finding for analyzer in analyzers for finding in analyzer.find(evidence)]
    attempts = restarts.history(evidence, judge)
    if attempts:
        found.append(restarts.restarted(evidence, attempts))
    heard = [finding for finding in found if not is_silenced(finding, evidence.options.ignore)]
    findings, consequences = order_by_cause(heard, evidence)
    states, trace = evidence.survey(RankStates).values(), evidence.trace
    has_values = any(state.process.checks_values for state in states)
    return Report(
        world_size=trace.world_size,
        calls=sum(state.calls for state in states),
        findings=findings,
        unchecked=list(dict.fromkeys(evidence.unchecked)),
        consequences=consequences,
        run=trace.run,
        runs=trace.runs,
        running=any(state.running for state in states),
        silenced=len(found) - len(heard),
        action=action.decide(evidence, findings, attempts),
        attempts=tuple(attempts),
        step_time=step_time(evidence) if evidence.has(TimingSurvey) else None,
        checks=(*CHECKS, "values") if has_values else CHECKS,
    )
