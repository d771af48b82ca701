"""Watching a launched job until it ends, or until it is hopeless and may be ended."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from colltrace.analyzers.hangs.should_kill import is_hopeless
from colltrace.analyzers.options import Options
from colltrace.errors import ColltraceError
from colltrace.live.job import Job
from colltrace.live.monitor import Monitor, Snapshot
from colltrace.trace.loading import load


@dataclass(frozen=True)
class JobEnd:
    status: int | None  # None: it hung, and was ended
    hung: Snapshot | None = None  # the look that showed it


class Supervisor:
    """Make it before the job starts, so that it knows which runs in the folder are older."""

    def __init__(self, folder: Path, options: Options) -> None:
        self._monitor = Monitor(folder, options)
        self._older = _processes_of_newest_run(folder)

    def look(self) -> Snapshot | None:
        """None while the job has recorded nothing."""
        try:
            look = self._monitor.look()
        except (ColltraceError, OSError):
            return None
        names = {process.name for process in look.evidence.trace.processes.values()}
        return look if names - self._older else None

    def supervise(
        self, job: Job, *, kill_on_hang: bool, seen: Callable[[Snapshot], None]
    ) -> JobEnd:
        hopeless_at = None
        while (status := job.wait(self._monitor.pause_s)) is None:
            look = self.look()
            if look is None:
                continue
            seen(look)
            hopeless = kill_on_hang and is_hopeless(look.evidence, look.report)
            # Ranks are read one after another, so it takes two looks with no call between them.
            if hopeless and hopeless_at == look.report.calls:
                job.end()
                return JobEnd(None, look)
            hopeless_at = look.report.calls if hopeless else None
        return JobEnd(status)


def _processes_of_newest_run(folder: Path) -> set[str]:
    try:
        return {process.name for process in load(folder).processes.values()}
    except (ColltraceError, OSError):
        return set()
