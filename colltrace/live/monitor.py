"""Following a running job: a look at what is new, the verdict, and a pause."""

import os
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from colltrace.analyzers.engine import judge
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.options import Options
from colltrace.live.folder import FolderFeed
from colltrace.live.following import FollowedJob
from colltrace.live.hosts import Hosts, HostsFeed
from colltrace.live.snapshot import Snapshot
from colltrace.live.verdict import RunVerdict
from colltrace.trace.loading import load_followed
from colltrace.trace.trace import Trace

_MIN_PAUSE_S = 0.4  # ranks that make no calls write a heartbeat about this often
_MAX_PAUSE_S = 1  # while following; a longer one would only delay the verdict
_PAUSE_PER_WORK = 2  # the monitor may share its host with the job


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
        self._verdict: RunVerdict | None = None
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
        read_s = self._clock()
        is_suspicious = self._job.look()
        looked_s = self._clock()
        if self._verdict is None or self._verdict.generation != self._job.generation:
            self._verdict = RunVerdict(self._job, self._options, self._clock)
        else:
            self._verdict.update(read_s, is_suspicious=is_suspicious)
        if not self._verdict.is_suspicious:
            self._job.trim()
        # A fault is not seen while the monitor trims or judges, so that counts as its pause.
        pause_s = min((looked_s - read_s) * _PAUSE_PER_WORK, _MAX_PAUSE_S)
        self.pause_s = max(_MIN_PAUSE_S, pause_s - (self._clock() - looked_s))
        calls = sum(tail.calls for tail in self._job.tails.values())
        snapshot = self._verdict.snapshot
        return replace(snapshot, report=replace(snapshot.report, calls=calls))


def _feed_for(source: Path | Hosts) -> FolderFeed | HostsFeed:
    """The feed that reads a folder, or asks hosts."""
    if isinstance(source, Hosts):
        return HostsFeed(source)
    return FolderFeed(Path(os.path.abspath(source)))
