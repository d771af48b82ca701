"""Finding the processes that have left files under a folder."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from colltrace.errors import DamagedFileError
from colltrace.format.paths import CALLS, EVENTS, JOURNAL, PROCESSES, SegmentPaths, parse_segment
from colltrace.trace.progress import track
from colltrace.trace.segments import SegmentReader, read_process
from colltrace.trace.sources import StoredSource, unreadable

_MAX_DEPTH = 3  # enough for a folder per node inside a folder per job


@dataclass
class Catalog:
    sources: list[StoredSource] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def find_segments(root: Path) -> dict[SegmentPaths, bool]:
    """Each segment under a folder, with whether it has a journal."""
    found: dict[SegmentPaths, bool] = {}
    for folder in _trace_folders(root, _MAX_DEPTH):
        # Journals are listed first, so that a segment being sealed is in at least one listing.
        for part in (JOURNAL, CALLS):
            for name in _listing(folder / part):
                if paths := parse_segment(folder, name):
                    found.setdefault(paths, part == JOURNAL)
    return found


def read_catalog(segments: dict[SegmentPaths, bool], reader: SegmentReader) -> Catalog:
    by_process: defaultdict[tuple[Path, str], list[SegmentPaths]] = defaultdict(list)
    for paths in segments:
        by_process[paths.folder, paths.name].append(paths)
    catalog = Catalog()
    for _, own in track(sorted(by_process.items()), "Listing ranks"):
        own.sort(key=lambda paths: paths.number)
        _add_process(catalog, {paths: segments[paths] for paths in own}, reader)
    return catalog


def _add_process(catalog: Catalog, own: dict[SegmentPaths, bool], reader: SegmentReader) -> None:
    problems = []
    for paths, has_journal in reversed(own.items()):
        try:
            process = read_process(paths, has_journal=has_journal)
        except (DamagedFileError, OSError) as error:
            problems.append(unreadable(paths, has_journal, error))
        else:
            catalog.sources.append(StoredSource(process, own, reader))
            return
    catalog.problems += problems


def _trace_folders(folder: Path, depth: int) -> Iterator[Path]:
    yield folder
    if depth:
        try:
            children = [entry.name for entry in os.scandir(folder) if entry.is_dir()]
        except OSError:
            return
        for name in sorted(set(children) - {PROCESSES, JOURNAL, CALLS, EVENTS}):
            if not name.startswith("."):
                yield from _trace_folders(folder / name, depth - 1)


def _listing(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []
