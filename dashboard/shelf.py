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
from colltrace.analyzers.model.timing.delays import delays
from colltrace.analyzers.model.timing.gains import gains
from colltrace.analyzers.options import Options
from colltrace.analyzers.queries.statistics import statistics
from colltrace.errors import ColltraceError
from colltrace.format.paths import CALLS, EVENTS, JOURNAL, PROCESSES
from colltrace.trace.catalog import find_segments
from colltrace.trace.loading import Follower, load

_KEPT_OPEN = 3
_PREPARED_UP_TO_CALLS, _PREPARED_UP_TO_RANKS = 2_500_000, 4096  # larger traces are read anew
_MIN_REST_S = 1.0
_REST_PER_READING = 4  # so that following takes at most a fifth of one core


@dataclass(frozen=True)
class Analysis:
    """A trace as it was at one moment."""

    evidence: Evidence
    report: Report
    taken_ns: int = field(default_factory=time.time_ns)
    memo: dict[str, Any] = field(default_factory=dict)  # what views keep between requests


class Followed:
    """One run of one trace."""

    def __init__(self, path: Path, run: str | None, options: Options) -> None:
        self._path, self._options = path, options
        self._follower = Follower(path, run)
        self._lock = threading.Lock()
        self._snapshot: Analysis | None = None
        self._files: object = None
        self._due = 0.0
        self.trouble = ""  # why the snapshot could not be renewed

    def snapshot(self) -> Analysis:
        if self._snapshot is not None:
            return self._snapshot
        with self._lock:
            return self._snapshot or self._read_first()

    def stamp(self, snapshot: Analysis | None = None) -> str:
        """Changes when there is something new to draw. Of the newest snapshot, unless given one."""
        snapshot = snapshot or self._snapshot
        return f"{snapshot and snapshot.taken_ns} {self.trouble}"

    def renew(self) -> None:
        """Read what is new, if it is time to, and if nobody else is doing so."""
        if time.monotonic() < self._due or not self._lock.acquire(blocking=False):
            return
        try:
            began = time.monotonic()
            if self._may_have_changed():
                self._read()
            else:
                self._rest(began)
        except (ColltraceError, OSError) as error:
            self.trouble = str(error)
        finally:
            self._lock.release()

    def _may_have_changed(self) -> bool:
        if self._snapshot is None or self._snapshot.report.running:
            return True
        return find_segments(self._path) != self._files

    def _read_first(self) -> Analysis:
        """Also does the slowest of what views ask for, so that no click has to wait for it."""
        snapshot = self._read()
        calls, ranks = snapshot.report.calls, snapshot.report.world_size
        if calls <= _PREPARED_UP_TO_CALLS and ranks <= _PREPARED_UP_TO_RANKS:
            for analysis in (delays, gains, statistics):
                snapshot.evidence.derive(analysis)
        return snapshot

    def _read(self) -> Analysis:
        began = time.monotonic()
        try:
            files = find_segments(self._path)
            evidence = Evidence(self._follower.load(), self._options)
            self._snapshot = Analysis(evidence, judge(evidence))
        finally:
            self._rest(began)
        self._files, self.trouble = files, ""
        return self._snapshot

    def _rest(self, began: float) -> None:
        now = time.monotonic()
        self._due = now + max(_MIN_REST_S, _REST_PER_READING * (now - began))


class Shelf:
    """A request chooses among the traces found here by name. It never gives a path."""

    def __init__(self, path: Path, run: str | None, options: Options) -> None:
        self._paths = find_traces(path)
        self._options = options
        self._open: OrderedDict[tuple[str, str], Followed] = OrderedDict()
        self._lock = threading.Lock()
        self.names = list(self._paths)
        self._first_run = run or ""

    def open(self, name: str = "", run: str = "") -> Followed:
        name = name or self.names[0]
        if name not in self._paths:
            raise ColltraceError(f"there is no trace named {name} here.")
        key = name, run or (self._first_run if name == self.names[0] else "")
        with self._lock:
            if key not in self._open:
                self._open[key] = Followed(self._paths[name], key[1] or None, self._options)
            self._open.move_to_end(key)
            if len(self._open) > _KEPT_OPEN:
                self._open.popitem(last=False)
            return self._open[key]


def find_traces(path: Path) -> dict[str, Path]:
    """The traces in a folder of traces, or else the path itself."""
    whole = {Path(os.path.abspath(path)).name or str(path): path}
    if not path.is_dir() or any((path / n).is_dir() for n in (CALLS, EVENTS, JOURNAL, PROCESSES)):
        return whole
    folders = sorted(child for child in path.iterdir() if child.is_dir() and child.name[0] != ".")
    traces = {folder.name: folder for folder in folders if _holds_trace(folder)}
    return traces if traces and not _is_folder_per_node(path, list(traces.values())) else whole


def _holds_trace(folder: Path) -> bool:
    try:
        return bool(find_segments(folder) or load(folder))
    except (ColltraceError, OSError):
        return False


def _is_folder_per_node(path: Path, folders: list[Path]) -> bool:
    """Whether the ranks that the first folder lacks are in the others."""
    try:
        part = load(folders[0])
        is_partial = len(part.ranks) < part.world_size
        return is_partial and len(load(path, run=part.run).ranks) > len(part.ranks)
    except (ColltraceError, OSError):
        return False
