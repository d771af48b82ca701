"""The traces that a dashboard offers, each kept up to date while its job runs."""

import os
import threading
import time
from collections import OrderedDict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from colltrace.analyzers.engine import judge
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Report
from colltrace.analyzers.options import Options
from colltrace.analyzers.queries.delays import precompute_timing
from colltrace.errors import ColltraceError
from colltrace.format.paths import CALLS, EVENTS, JOURNAL, PROCESSES
from colltrace.trace.catalog import find_segments
from colltrace.trace.loading import Follower, load

_MAX_OPEN_RUNS = 3  # each may hold some hundred megabytes
# A larger trace does not stay in memory, so working ahead on it would read it all again.
_MAX_PRECOMPUTED_CALLS, _MAX_PRECOMPUTED_RANKS = 2_500_000, 4096
_MIN_PAUSE_S = 1.0
_PAUSE_PER_READING = 4  # so that following takes at most a fifth of one core


@dataclass(frozen=True)
class Analysis:
    """A trace as it was at one moment, and the report on it."""

    evidence: Evidence
    report: Report
    taken_ns: int = field(default_factory=time.time_ns)
    cache: dict[str, Any] = field(default_factory=dict)  # what tabs keep between requests


class FollowedRun:
    """One run of one trace, with its newest analysis. Several threads may use it."""

    def __init__(self, path: Path, run: str | None, options: Options) -> None:
        self._path, self._options = path, options
        self._follower = Follower(path, run)
        self._lock = threading.Lock()  # held while reading
        self._analysis: Analysis | None = None
        self._files: object = None  # those that the analysis is of
        self._next_reading = 0.0
        self.error = ""  # why the analysis could not be refreshed

    def analysis(self) -> Analysis:
        """The newest analysis. Only the first call waits for the trace to be read."""
        if self._analysis is not None:
            return self._analysis
        with self._lock:
            return self._analysis or self._read_first()

    def version(self, analysis: Analysis | None = None) -> str:
        """A text that changes when there is news to draw. Of the newest analysis by default."""
        if analysis is None:
            analysis = self._analysis
        if analysis is None:
            return self.error
        return f"{analysis.taken_ns} {self.error}"

    def refresh(self) -> None:
        """Read what is new, if it is time to, and if no other thread is doing so."""
        if time.monotonic() < self._next_reading:
            return
        if not self._lock.acquire(blocking=False):
            return
        try:
            began = time.monotonic()
            if self._may_have_changed():
                self._read()
            else:
                self._schedule_next(began)
        except (ColltraceError, OSError) as error:
            self.error = str(error)
        finally:
            self._lock.release()

    def _may_have_changed(self) -> bool:
        """Whether the job was still running, or files have come or gone since."""
        if self._analysis is None or self._analysis.report.running:
            return True
        return find_segments(self._path) != self._files

    def _read_first(self) -> Analysis:
        """Read the trace, and do the slowest of what tabs ask for, so that no click waits."""
        analysis = self._read()
        calls, ranks = analysis.report.calls, analysis.report.world_size
        if calls <= _MAX_PRECOMPUTED_CALLS and ranks <= _MAX_PRECOMPUTED_RANKS:
            precompute_timing(analysis.evidence)
        return analysis

    def _read(self) -> Analysis:
        """Read and judge the trace, and keep that as the newest analysis."""
        began = time.monotonic()
        try:
            files = find_segments(self._path)
            evidence = Evidence(self._follower.load(), self._options)
            self._analysis = Analysis(evidence, judge(evidence))
        finally:
            self._schedule_next(began)
        self._files, self.error = files, ""
        return self._analysis

    def _schedule_next(self, began: float) -> None:
        """Put off the next reading in proportion to the work done since `began`."""
        now = time.monotonic()
        self._next_reading = now + max(_MIN_PAUSE_S, _PAUSE_PER_READING * (now - began))


class TraceCache:
    """The traces under one path, of which the last few runs that were opened stay in memory.

    A request chooses among them by name. It never gives a path.
    """

    def __init__(self, path: Path, run: str | None, options: Options) -> None:
        self._paths = find_traces(path)
        self._options = options
        self._open: OrderedDict[tuple[str, str], FollowedRun] = OrderedDict()
        self._lock = threading.Lock()
        self.names = list(self._paths)
        self._run_of_first = run or ""  # --run, which is about the first trace

    def open(self, name: str = "", run: str = "") -> FollowedRun:
        """A run of a trace: by default, the newest run of the first trace."""
        if not name:
            name = self.names[0]
        if name not in self._paths:
            raise ColltraceError(f"there is no trace named {name} here.")
        if not run and name == self.names[0]:
            run = self._run_of_first
        key = name, run
        with self._lock:
            if key not in self._open:
                self._open[key] = FollowedRun(self._paths[name], run or None, self._options)
            self._open.move_to_end(key)
            if len(self._open) > _MAX_OPEN_RUNS:
                self._open.popitem(last=False)
            return self._open[key]


def find_traces(path: Path) -> dict[str, Path]:
    """The traces in a folder of traces by name, or else the path itself."""
    whole = {Path(os.path.abspath(path)).name or str(path): path}
    if not path.is_dir():
        return whole
    if any((path / part).is_dir() for part in (CALLS, EVENTS, JOURNAL, PROCESSES)):
        return whole
    traces = {child.name: child for child in sorted(path.iterdir()) if _is_trace_folder(child)}
    if not traces or _is_folder_per_node(path, next(iter(traces.values()))):
        return whole
    return traces


def _is_trace_folder(path: Path) -> bool:
    """Whether a path is a folder, not hidden, that holds a trace or dumps."""
    if path.name.startswith(".") or not path.is_dir():
        return False
    try:
        if not find_segments(path):
            load(path)
    except (ColltraceError, OSError):
        return False
    return True


def _is_folder_per_node(path: Path, first_folder: Path) -> bool:
    """Whether the ranks that the first folder lacks are in the others under `path`."""
    try:
        part = load(first_folder)
        if len(part.ranks) == part.world_size:
            return False
        return len(load(path, run=part.run).ranks) > len(part.ranks)
    except (ColltraceError, OSError):
        return False
