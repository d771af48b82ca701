"""Opening whatever a path holds as a trace."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from colltrace.errors import ColltraceError
from colltrace.format.paths import CALLS, EVENTS, JOURNAL, PARTS
from colltrace.trace.attempts import earlier_attempts
from colltrace.trace.catalog import MAX_DEPTH, find_segments, missing_folders, read_catalog
from colltrace.trace.importers.registry import FOLLOWED, IMPORTERS, Importer, import_path
from colltrace.trace.runs import choose_run, find_runs, twin_of
from colltrace.trace.segments import Listing, SegmentReader
from colltrace.trace.sources import Source
from colltrace.trace.trace import Trace
from colltrace.trace.unpacking import UnpackedTrace
from colltrace.trace.windows import line_up

_MAX_NAMED_FOLDERS = 4


class NoTraceError(ColltraceError):
    """There is nothing to read at a path, though there may be later."""


@dataclass
class _Contents:
    """What was found at a path."""

    sources: Sequence[Source]
    problems: list[str]
    missing: list[str] = field(default_factory=list)  # the folders that a partial copy lacks
    unpacked: UnpackedTrace | None = None  # where the sources' files lie, if they were packed
    misplaced: str | None = None


def load(path: str | os.PathLike[str], *, run: str | None = None) -> Trace:
    """Open a trace or an importer's files, loose or packed. Takes the newest run by default."""
    root = _root(Path(path))
    return _open(root, find_segments(root), run, SegmentReader(), IMPORTERS)


def load_followed(path: str | os.PathLike[str], *, run: str | None = None) -> Trace:
    """As `load`, for a job that may only be starting: an old log there is not taken for it."""
    root = _root(Path(path))
    return _open(root, find_segments(root), run, SegmentReader(), FOLLOWED)


def _root(path: Path) -> Path:
    """The absolute path to read: the trace's folder, if one of its subfolders was given."""
    if not path.exists():
        raise NoTraceError(f"{path} does not exist. Give the folder that COLLTRACE_DIR named.")
    root = Path(os.path.abspath(path))
    if root.name in PARTS and not find_segments(root):
        return root.parent
    return root


def _open(
    root: Path,
    segments: Listing,
    run: str | None,
    reader: SegmentReader,
    importers: Sequence[Importer],
) -> Trace:
    """One run of what a path holds, given the segments that lie loose under it."""
    contents = _read_folder(root, segments, reader) if segments else _search(root, importers)
    if not contents.sources:
        raise NoTraceError(_why_nothing(root, contents))
    problems = contents.problems
    if contents.missing:
        problems = [f"the trace {_lacks(contents.missing)}", *problems]
    runs = find_runs(contents.sources)
    chosen = choose_run(runs, run)
    trace = Trace(root, line_up(chosen), [run.name for run in runs], problems)
    trace.unpacked = contents.unpacked
    trace.earlier_attempts = [Trace(root, attempt) for attempt in earlier_attempts(chosen, runs)]
    if twin := twin_of(chosen, runs):
        trace.twin = twin.name
    return trace


def _read_folder(root: Path, segments: Listing, reader: SegmentReader) -> _Contents:
    """The processes that wrote the segments under a folder."""
    catalog = read_catalog(segments, reader)
    return _Contents(catalog.sources, catalog.problems, missing_folders(root, segments))


def _search(root: Path, importers: Sequence[Importer]) -> _Contents:
    """A packed trace or else other tools' files, where no segment lies loose."""
    unpacked = UnpackedTrace()
    imported, problems = import_path(root, unpacked, importers)
    if imported:
        return _Contents(imported, problems)
    if unpacked.folder is None:
        return _Contents([], problems, missing_folders(root, {}), misplaced=unpacked.misplaced)
    contents = _read_folder(unpacked.folder, find_segments(unpacked.folder), SegmentReader())
    missing = list(map(unpacked.name_in_archive, contents.missing))
    if problems:
        missing = []  # an archive that is cut short lacks its last folders, and says so itself
    return _Contents(contents.sources, problems + contents.problems, missing, unpacked)


def _lacks(folders: list[str]) -> str:
    """Words for the folders that a copy lacks."""
    named = " and ".join(folders[:_MAX_NAMED_FOLDERS])
    if len(folders) > _MAX_NAMED_FOLDERS:
        named += f" and {len(folders) - _MAX_NAMED_FOLDERS} more folders"
    return f"lacks {named}"


def _why_nothing(root: Path, contents: _Contents) -> str:
    """The message for a path that holds nothing readable."""
    problems = contents.problems
    if contents.missing:
        return (
            f"{root} is part of a trace, and {_lacks(contents.missing)}. "
            "Copy the whole folder that COLLTRACE_DIR named. If this is all of it, recording "
            "failed, and the job's output says why."
        )
    if len(problems) > 1:
        return f"no file in {root} is readable: {problems[0]}, and {len(problems) - 1} more."
    if problems:
        return f"no file in {root} is readable: {problems[0]}."
    if contents.misplaced:
        return (
            f"{contents.misplaced} is one file of a trace, which needs its folders {CALLS}/, "
            f"{EVENTS}/ and {JOURNAL}/. Give the folder that holds those, or one at most "
            f"{MAX_DEPTH} levels above it."
        )
    if root.is_file() and not root.stat().st_size:
        return f"{root} is empty: its writer was stopped early, or had nothing to write."
    if not root.is_dir():
        return (
            f"{root} is not a trace, a dump or a profile, nor a log in which a rank fails. A log "
            "shows a hang only from its timeout on. Give the folder that COLLTRACE_DIR named."
        )
    advice = "If a job should have recorded here, run `colltrace doctor`."
    if os.listdir(root):
        return f"{root} holds no trace, and no dump, profile or failed job's log. {advice}"
    return f"{root} is empty. {advice}"
