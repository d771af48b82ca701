"""Following a running job, and judging it whenever its new records call for that.

Each look reads what is new and compares the ranks' calls, which costs little. The checks cost far
more. They run on the ranks' newest calls: at once if ranks disagree, stall or end, and otherwise
now and then.
"""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from colltrace.analyzers.engine import judge
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Finding, Report
from colltrace.analyzers.model.rank_state import RankStates
from colltrace.analyzers.model.waits.graph import wait_graph
from colltrace.analyzers.options import Options
from colltrace.live.folder import FolderFeed
from colltrace.live.following import FollowedJob
from colltrace.live.hosts import Hosts, HostsFeed
from colltrace.live.judging import RunJudge
from colltrace.trace.loading import load_followed
from colltrace.trace.trace import Trace

_MIN_PAUSE_S = 0.4  # ranks that make no calls write a heartbeat about this often
_MAX_PAUSE_S = 1  # while following; a longer one would only delay the verdict
_PAUSE_PER_WORK = 2  # the monitor may share its host with the job
_STALL_NS = 1_500_000_000  # the shortest wait that the checks call a deadlock
_CHEAP_S = 0.2  # checks that take no longer need no pause of their own
# Without a cause the checks take a tenth of the time, and do not run if a fault would have to wait.
PAUSE_PER_ROUTINE = 10
MAX_ROUTINE_S = 2

FindingKey = tuple[str, tuple[int, ...]]


@dataclass(frozen=True)
class Snapshot:
    """The report on a job at one moment, and the evidence when the checks last ran."""

    evidence: Evidence
    report: Report
    whole: Evidence  # reads whole logs on demand; `evidence` itself, unless that lacks old calls


def finding_keys(findings: list[Finding]) -> set[FindingKey]:
    """What stays the same of these findings from one snapshot to the next."""
    return {(finding.kind, finding.culprits) for finding in findings}


@dataclass
class _Judged:
    """The last time that the checks ran."""

    snapshot: Snapshot
    ended_s: float
    cost_s: float
    was_stalled: bool


class Monitor:
    """Takes snapshots of the job in a folder or on some hosts, and says how long to pause."""

    def __init__(
        self,
        source: Path | Hosts,
        options: Options,
        run: str | None = None,
        *,
        clock: Callable[[], float] = time.monotonic,
        load: Callable[..., Trace] = load_followed,
    ) -> None:
        self._source, self._options, self._run, self._clock = source, options, run, clock
        self._load = load  # opens a folder in which nothing runs
        self._feed = _feed_for(source)
        self._job = FollowedJob(self._feed, Path(str(source)), run)
        self._judge: tuple[int, RunJudge] | None = None  # with the generation that it is for
        self._judged: _Judged | None = None
        self._is_suspicious = False
        self.pause_s: float = _MIN_PAUSE_S

    @property
    def may_restart(self) -> bool:
        """Whether some host says that the command which launches its ranks still runs."""
        return isinstance(self._feed, HostsFeed) and self._feed.is_launching

    def snapshot(self) -> Snapshot:
        """Read what is new, and give the verdict. Raises NoTraceError while nothing is recorded."""
        if not isinstance(self._feed, FolderFeed):
            return self._follow()
        if self._feed.may_be_written():
            snapshot = self._follow()
            if snapshot.report.running:
                return snapshot
        return self.read_whole()

    def read_whole(self) -> Snapshot:
        """Judge all of the folder's trace, as `analyze` does."""
        started_s = self._clock()
        evidence = Evidence(self._load(str(self._source), run=self._run), self._options)
        report = judge(evidence)
        self.pause_s = max(_MIN_PAUSE_S, (self._clock() - started_s) * _PAUSE_PER_WORK)
        return Snapshot(evidence, report, evidence)

    def end_workers(self) -> int:
        """End the followed run's processes wherever they can be reached. Gives their number."""
        return self._feed.end_workers(self._job.keys)

    def _follow(self) -> Snapshot:
        """Take one look, and run the checks if they are due."""
        started_s = self._clock()
        self._is_suspicious |= self._job.look()
        work_s = self._clock() - started_s
        self.pause_s = min(max(_MIN_PAUSE_S, work_s * _PAUSE_PER_WORK), _MAX_PAUSE_S)
        if self._judge is None or self._judge[0] != self._job.generation:
            self._judge = self._job.generation, RunJudge(self._job, self._options)
            self._judged = None
        is_stalled = self._is_stalled()
        if self._judged is None or self._is_due(self._judged, is_stalled):
            self._judged = self._run_checks(self._judge[1], is_stalled)
        if not self._is_suspicious:
            self._job.trim()
        snapshot = self._judged.snapshot
        calls = sum(tail.calls for tail in self._job.tails.values())
        return replace(snapshot, report=replace(snapshot.report, calls=calls))

    def _is_stalled(self) -> bool:
        """Whether some rank makes no progress, or cannot be seen to."""
        if self._job.has_silent_host:
            return True
        return any(tail.idle_ns > _STALL_NS for tail in self._job.tails.values())

    def _is_due(self, last: _Judged, is_stalled: bool) -> bool:
        """Whether to run the checks again."""
        since_s = self._clock() - last.ended_s
        if self._is_suspicious or is_stalled or last.was_stalled:
            return last.cost_s < _CHEAP_S or since_s >= last.cost_s * _PAUSE_PER_WORK
        return last.cost_s < MAX_ROUTINE_S and since_s >= last.cost_s * PAUSE_PER_ROUTINE

    def _run_checks(self, run_judge: RunJudge, is_stalled: bool) -> _Judged:
        """Judge what the tails hold."""
        self._judged = None  # the last evidence need not stay in memory beside the new
        started_s = self._clock()
        evidence, report = run_judge.judge()
        whole = evidence
        self._is_suspicious = False
        if any(tail.dropped_calls for tail in self._job.tails.values()):
            whole = evidence.over(self._job.whole(), kept=[RankStates, wait_graph])
        ended_s = self._clock()
        return _Judged(Snapshot(evidence, report, whole), ended_s, ended_s - started_s, is_stalled)


def _feed_for(source: Path | Hosts) -> FolderFeed | HostsFeed:
    """The feed that reads a folder, or asks hosts."""
    if isinstance(source, Hosts):
        return HostsFeed(source)
    return FolderFeed(Path(os.path.abspath(source)))
