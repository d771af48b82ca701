"""Watching a launched job until it ends, or until it is hopeless and may be ended."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from colltrace.analyzers.options import Options
from colltrace.errors import ColltraceError
from colltrace.live.ending import HangHandler
from colltrace.live.job import Job
from colltrace.live.monitor import Monitor
from colltrace.live.snapshot import Snapshot
from colltrace.trace.loading import load
from colltrace.trace.trace import Trace


@dataclass(frozen=True)
class JobEnd:
    """How a supervised job ended."""

    status: int | None  # None: it hung, and was ended
    hung: Snapshot | None = None  # the snapshot that showed it


class Supervisor:
    """Follows the job that will record into a folder.

    Make it before the job starts, so that it knows which runs in the folder are older.
    """

    def __init__(self, folder: Path, options: Options) -> None:
        self._monitor = Monitor(folder, options)
        try:
            self._older = _process_names(load(folder))
        except (ColltraceError, OSError):
            self._older = set()

    def snapshot(self, *, whole: bool = False) -> Snapshot | None:
        """The job as it is now, or from its whole trace; None while it has recorded nothing."""
        take = self._monitor.read_whole if whole else self._monitor.snapshot
        try:
            snapshot = take()
        except (ColltraceError, OSError):
            return None
        if _process_names(snapshot.evidence.trace) <= self._older:
            return None
        return snapshot

    def supervise(
        self, job: Job, handler: HangHandler | None, on_snapshot: Callable[[Snapshot], None]
    ) -> JobEnd:
        """Take snapshots until the job ends, or until it is ended for hanging."""
        while (status := job.wait(self._monitor.pause_s)) is None:
            snapshot = self.snapshot()
            if snapshot is None:
                continue
            on_snapshot(snapshot)
            if handler and handler.wants_end(snapshot, time.monotonic()):
                job.end()
                return JobEnd(None, snapshot)
        return JobEnd(status)


def _process_names(trace: Trace) -> set[str]:
    """The names of a run's processes, which no later run in its folder has."""
    return {process.name for process in trace.processes.values()}
