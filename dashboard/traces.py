"""The runs that a dashboard has open, each kept up to date while its job runs."""

import threading
import time
from collections import OrderedDict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Report
from colltrace.analyzers.options import Options
from colltrace.analyzers.queries.delays import precompute_timing
from colltrace.dashboard.folders import FileWatch, HostWatch, ServedTrace, TraceFolder
from colltrace.errors import ColltraceError
from colltrace.live.hosts import Hosts
from colltrace.live.monitor import Monitor
from colltrace.trace.loading import load
from colltrace.trace.trace import Trace

_MAX_OPEN_RUNS = 3  # each may hold some hundred megabytes
# A larger trace does not stay in memory, so working ahead on it would read it all again.
_MAX_PRECOMPUTED_CALLS, _MAX_PRECOMPUTED_RANKS = 2_500_000, 4096
_REPLACED = "another launch has replaced this run's files."


@dataclass(frozen=True)
class Analysis:
    """A trace as it was at one moment, and the report on it."""

    evidence: Evidence
    report: Report
    taken_ns: int = field(default_factory=time.time_ns)
    cache: dict[str, Any] = field(default_factory=dict)  # what tabs keep between requests

    @property
    def newer_runs(self) -> list[str]:
        """The runs in the same folder that began later, but for this job's own MPI or torch run."""
        runs = self.report.runs
        later = runs[runs.index(self.report.run) + 1 :]
        return [run for run in later if run != self.evidence.trace.twin]


class FollowedRun:
    """One run of one trace, with its newest analysis. Several threads may use it.

    Without a name, it takes the run that is newest at its first reading, and stays with that.
    """

    def __init__(self, path: Path | Hosts, run: str, options: Options) -> None:
        self._path, self._run, self._options = path, run, options
        self._monitor = Monitor(path, options, run or None, load=load)
        self._files = HostWatch() if isinstance(path, Hosts) else FileWatch(path)
        self._lock = threading.Lock()  # held while reading
        self._next_reading = 0.0
        self.latest: Analysis | None = None
        self.error = ""  # why the last reading gave no analysis

    def analysis(self) -> Analysis:
        """The newest analysis. Only the first call waits for the trace to be read."""
        if self.latest is not None:
            return self.latest
        with self._lock:
            return self.latest or self._read_first()

    def refresh(self) -> None:
        """Read what is new, if it is time to, and if no other thread is doing so."""
        if time.monotonic() < self._next_reading:
            return
        if not self._lock.acquire(blocking=False):
            return
        try:
            if self._is_running() or self._files.has_changed():
                self._read()
        except (ColltraceError, OSError):
            pass  # `error` says it
        finally:
            self._lock.release()

    def is_newest(self) -> bool:
        """Whether a fresh reading of the folder's newest run would give the same."""
        if self.latest is None:
            return True
        if self.error or self.latest.newer_runs:
            return False
        return not (self._is_running() or self._files.differs())

    def is_other_launch(self, trace: Trace) -> bool:
        """Whether a run of the same name shares no process with this. New dumps are only news."""
        is_recorded = trace.processes[trace.ranks[0]].shows.heartbeats
        if self.latest is None or not is_recorded:
            return False
        own = {process.started_wall_ns for process in self.latest.evidence.trace.processes.values()}
        return own.isdisjoint(process.started_wall_ns for process in trace.processes.values())

    def _is_running(self) -> bool:
        """Whether the job ran at the last reading. Its journals grow with no change of size."""
        return self.latest is not None and self.latest.report.running

    def _read_first(self) -> Analysis:
        """Read the trace, and do the slowest of what tabs ask for, so that no click waits."""
        analysis = self._read()
        calls, ranks = analysis.report.calls, analysis.report.world_size
        if calls <= _MAX_PRECOMPUTED_CALLS and ranks <= _MAX_PRECOMPUTED_RANKS:
            precompute_timing(analysis.evidence)
        return analysis

    def _read(self) -> Analysis:
        """Read and judge the trace, and keep that as the newest analysis."""
        self._files.remember()
        try:
            snapshot = self._monitor.snapshot()
            if self.is_other_launch(snapshot.evidence.trace):
                raise ColltraceError(_REPLACED)
        except Exception as error:  # whatever it is, the page must not go on saying "live"
            self.error = str(error) or type(error).__name__
            raise
        finally:
            self._next_reading = time.monotonic() + self._monitor.pause_s
        if not self._run:
            self._run = snapshot.report.run
            self._monitor = Monitor(self._path, self._options, self._run, load=load)
        self.latest, self.error = Analysis(snapshot.whole, snapshot.report), ""
        return self.latest


class RunKey(NamedTuple):
    """What an address calls a run. Empty names mean the first trace and its newest run."""

    trace: str = ""
    run: str = ""
    launch: int = 0  # counts the launches that took one name in turn, in a folder that was emptied


class TraceCache:
    """The traces under one path, of which the last few runs that were opened stay in memory.

    A request chooses among them by name. It never gives a path.
    """

    def __init__(self, path: Path | Hosts, options: Options) -> None:
        self.folder = ServedTrace(path) if isinstance(path, Hosts) else TraceFolder(path)
        self._options = options
        self._open: OrderedDict[RunKey, FollowedRun] = OrderedDict()
        self._lock = threading.Lock()

    def followed(self, key: RunKey) -> FollowedRun:
        """The run that a key names. Nothing is read."""
        key = key._replace(trace=self.folder.resolve(key.trace))
        with self._lock:
            followed = self._open.get(key)
            if followed is None:
                followed = FollowedRun(self.folder.path_of(key.trace), key.run, self._options)
            self._keep(key, followed)
        return followed

    def open(self, key: RunKey) -> tuple[RunKey, FollowedRun]:
        """The run that a key names, read; and the key that names it whatever is launched later."""
        key = key._replace(trace=self.folder.resolve(key.trace))
        if not key.run and not self.followed(key).is_newest():
            with self._lock:
                self._open.pop(key, None)
        followed = self.followed(key)
        trace = followed.analysis().evidence.trace
        if key.run:
            return key, followed
        key = RunKey(key.trace, trace.run)
        with self._lock:
            # Someone may still be reading an earlier launch of that name.
            while key in self._open and self._open[key].is_other_launch(trace):
                key = key._replace(launch=key.launch + 1)
            self._keep(key, followed)
        return key, followed

    def _keep(self, key: RunKey, followed: FollowedRun) -> None:
        """Keep a run as the last one used, and let the oldest go."""
        self._open[key] = followed
        self._open.move_to_end(key)
        while len(set(self._open.values())) > _MAX_OPEN_RUNS:
            self._open.popitem(last=False)
