"""Keeping the verdict on a followed run up to date, with as few checks as that takes.

The checks cost far more than a look. They run at once if ranks disagree, stall or end, and
otherwise now and then. On a large job they first run on a sample of the ranks.
"""

from collections.abc import Callable
from dataclasses import replace

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.open_calls import SECOND
from colltrace.analyzers.model.rank_state import RankStates
from colltrace.analyzers.model.waits.graph import wait_graph
from colltrace.analyzers.options import Options
from colltrace.live import sampling
from colltrace.live.following import FollowedJob
from colltrace.live.judging import RunJudge
from colltrace.live.schedule import CheckRun, Schedule
from colltrace.live.snapshot import Snapshot, finding_keys

_STALL_S = 1.5  # the shortest wait that the checks call a deadlock


class RunVerdict:
    """The newest `snapshot` of one run. Making it runs the checks for the first time."""

    def __init__(self, job: FollowedJob, options: Options, clock: Callable[[], float]) -> None:
        self._job, self._clock = job, clock
        self._judge = RunJudge(job, options)
        self._is_provisional = False  # the report promises a closer look
        self.generation = job.generation
        self.is_suspicious = False  # the tails hold something that the checks have yet to see
        self.snapshot, run = self._run_checks(self._is_stalled(cost_s=0))
        self._schedule = Schedule(run)

    def update(self, read_s: float, *, is_suspicious: bool) -> None:
        """Judge again, if the look that began at this time calls for it."""
        self.is_suspicious |= is_suspicious
        is_stalled = self._is_stalled(self._schedule.last.cost_s)
        if not self._is_provisional:
            if not self._schedule.is_due(read_s, self.is_suspicious, is_stalled):
                return
            if self._sample_suffices():
                return
        self.snapshot, run = self._run_checks(is_stalled)
        self._schedule.note(run)
        self.is_suspicious = False

    def _is_stalled(self, cost_s: float) -> bool:
        """Whether some rank makes no progress, or cannot be seen to."""
        if self._job.has_silent_host:
            return True
        # Costly checks would be at work whenever a fault came, if each usual pause began them.
        for tail in self._job.tails.values():
            usual_ns = min(cost_s * SECOND, tail.dropped_pause_ns)
            if tail.idle_ns > _STALL_S * SECOND + usual_ns:
                return True
        return False

    def _sample_suffices(self) -> bool:
        """Judge a sample of a large job. True if it gives a verdict to tell first, or soon will."""
        if len(self._job.tails) <= sampling.MIN_RANKS:
            return False
        sample = sampling.sample_ranks(self._job.standings())
        if sample is None:
            return False
        evidence, report = self._judge.judge_sample(sample)
        known = finding_keys(self.snapshot.report.alarms)
        new = [one for one in report.alarms if (one.kind, one.culprits) not in known]
        if not new:
            is_plain_stall = not self.is_suspicious and not known
            return is_plain_stall and _next_limit_s(evidence) < self._schedule.last.cost_s
        if all(map(sample.settles, new)):
            self.snapshot, self._is_provisional = replace(self.snapshot, report=report), True
        return self._is_provisional

    def _run_checks(self, is_stalled: bool) -> tuple[Snapshot, CheckRun]:
        """Judge what all tails hold."""
        started_s = self._clock()
        evidence, report = self._judge.judge()
        self._is_provisional = self._judge.is_provisional
        whole = evidence
        if self._job.has_dropped_calls:
            whole = evidence.over(self._job.whole(), kept=[RankStates, wait_graph])
        if len(self._job.tails) > sampling.MIN_RANKS:
            evidence = whole  # a snapshot lasts, and old windows would double the tails' memory
        run = CheckRun(started_s, self._clock(), is_stalled, started_s + _next_limit_s(evidence))
        return Snapshot(evidence, report, whole), run


def _next_limit_s(evidence: Evidence) -> float:
    """The time until a wait that the checks have let pass will have lasted too long."""
    return evidence.derive(wait_graph).patience.next_limit_ns / SECOND
