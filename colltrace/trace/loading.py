"""Opening whatever a path holds as a trace."""

import os
from collections.abc import Sequence
from pathlib import Path

from colltrace.errors import ColltraceError
from colltrace.format.paths import CALLS, EVENTS, JOURNAL
from colltrace.trace.catalog import find_segments, read_catalog
from colltrace.trace.runs import choose_run, find_runs, twin_of
from colltrace.trace.segments import FollowingReader, Listing, SegmentReader
from colltrace.trace.sources import Source
from colltrace.trace.trace import Trace


class NoTraceError(ColltraceError):
    """There is nothing to read at a path, though there may be later."""


def load(path: str | os.PathLike[str], *, run: str | None = None) -> Trace:
    """Open a trace's folder, or Flight Recorder dumps. Takes the newest run by default."""
    root = _root(Path(path))
    return _open(root, find_segments(root), run, SegmentReader())


class Follower:
    """Opens a growing trace again and again, reading only what is new."""

    def __init__(self, path: str | os.PathLike[str], run: str | None = None) -> None:
        self._path, self._run = Path(path), run
        self._reader = FollowingReader()

    def load(self) -> Trace:
        root = _root(self._path)
        segments = find_segments(root)
        self._reader.keep_only(set(segments))
        return _open(root, segments, self._run, self._reader)


def _root(path: Path) -> Path:
    if not path.exists():
        raise NoTraceError(f"{path} does not exist. Give the folder that COLLTRACE_DIR named.")
    root = Path(os.path.abspath(path))
    is_part = root.name in (CALLS, EVENTS, JOURNAL) and not find_segments(root)
    return root.parent if is_part else root


def _open(root: Path, segments: Listing, run: str | None, reader: SegmentReader) -> Trace:
    sources: Sequence[Source]
    if segments:
        catalog = read_catalog(segments, reader)
        sources, problems = catalog.sources, catalog.problems
    else:
        sources, problems = _import(root)
    if not sources:
        raise NoTraceError(_why_nothing(root, problems))
    runs = find_runs(sources)
    chosen = choose_run(runs, run)
    trace = Trace(root, chosen, [run.name for run in runs], problems)
    if twin := twin_of(chosen, runs):
        trace.twin = twin.name
    return trace


def _import(root: Path) -> tuple[Sequence[Source], list[str]]:
    from colltrace.trace.flight_recorder import find_dumps

    return find_dumps(root)


def _why_nothing(root: Path, problems: list[str]) -> str:
    if problems:
        more = f", and {len(problems) - 1} more" if len(problems) > 1 else ""
        return f"no file in {root} is readable: {problems[0]}{more}."
    if not root.is_dir():
        return f"{root} is not a trace. Give the folder that COLLTRACE_DIR named."
    found = "holds no trace and no Flight Recorder dump" if os.listdir(root) else "is empty"
    return f"{root} {found}. If a job should have recorded here, run `colltrace doctor`."
