"""Finding the processes that have left files under a folder."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from colltrace.format.files import list_folder, retry_if_stale
from colltrace.format.paths import (
    CALLS,
    EVENTS,
    JOURNAL,
    PARTS,
    PROCESSES,
    SegmentPaths,
    is_claim_name,
    parse_segment,
    uncompressed_name,
)
from colltrace.format.segment import SegmentSize, process_identity
from colltrace.trace.progress import track
from colltrace.trace.segments import UNREADABLE, Forms, Listing, SegmentReader, read_processes
from colltrace.trace.sources import StoredSource, unreadable

MAX_DEPTH = 3  # enough for a folder per node inside a folder per job


@dataclass
class Catalog:
    """The processes under a folder, and the files that name no process because of damage."""

    sources: list[StoredSource] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def find_segments(root: Path) -> Listing:
    """Each segment under a folder, with the forms that it has."""
    found: Listing = {}
    for folder in trace_folders(root):
        # Journals are listed first, so that a segment being sealed is in at least one listing.
        journals = _segments_in(folder, JOURNAL)
        sealed = _segments_in(folder, CALLS)
        for paths in journals | sealed:
            found[paths] = Forms(paths in journals, paths in sealed)
    return found


def read_catalog(segments: Listing, reader: SegmentReader) -> Catalog:
    """A source for each process that wrote some of these segments."""
    by_name: defaultdict[tuple[Path, str], list[SegmentPaths]] = defaultdict(list)
    for paths in segments:
        by_name[paths.folder, paths.name].append(paths)
    catalog = Catalog()
    for _, own in track(sorted(by_name.items()), "Listing ranks"):
        own.sort(key=lambda paths: paths.number)
        _add_process(catalog, {paths: segments[paths] for paths in own}, reader)
    catalog.sources = _fullest_copies(catalog.sources)
    return catalog


def missing_folders(root: Path, segments: Listing) -> list[str]:
    """For each partial copy of a trace under a folder, the subfolders that it lacks."""
    by_folder: defaultdict[Path, Listing] = defaultdict(dict)
    for paths, forms in segments.items():
        by_folder[paths.folder][paths] = forms
    missing = []
    for folder in trace_folders(root):
        for part in _missing_parts(folder, by_folder[folder]):
            missing.append(f"{(folder / part).relative_to(root)}/")
    return missing


def _missing_parts(folder: Path, segments: Listing) -> list[str]:
    """The subfolders that a trace's folder lacks, although its other files refer to them."""
    absent = [part for part in (CALLS, EVENTS, JOURNAL) if not os.path.isdir(folder / part)]
    if not absent:
        return []
    if _has_claim_without_segment(folder, segments):
        return absent
    needed = set()
    if any(not forms.journal for forms in segments.values()):
        needed.add(EVENTS)
    if CALLS in absent and _segments_in(folder, EVENTS) - segments.keys():
        needed.add(CALLS)
    return sorted(needed.intersection(absent))


def _has_claim_without_segment(folder: Path, segments: Listing) -> bool:
    """Whether some process has left nothing but its name."""
    claims = set(map(uncompressed_name, list_folder(folder / PROCESSES)))
    unused = claims - {paths.name for paths in segments}
    return any(map(is_claim_name, unused))


def _add_process(catalog: Catalog, own: Listing, reader: SegmentReader) -> None:
    """Add the process that its newest readable segment names, or else why none is readable."""
    problems = []
    for paths, forms in reversed(own.items()):
        try:
            processes = read_processes(paths, forms)
        except UNREADABLE as error:
            problems.append(unreadable(paths, forms, error))
            continue
        if len(processes) == 1:
            catalog.sources.append(StoredSource(processes[0], own, reader))
            return
        for number, process in enumerate(processes):
            member = SegmentPaths(paths.folder, paths.name, paths.number, number)
            catalog.sources.append(StoredSource(process, {member: forms}, reader))
        return
    catalog.problems += problems


def _fullest_copies(sources: list[StoredSource]) -> list[StoredSource]:
    """One source for each process. Folders that were gathered may hold it from several times."""
    copies = defaultdict(list)
    for source in sources:
        copies[process_identity(source.process)].append(source)
    fullest = []
    for same in copies.values():
        if len(same) > 1:
            same.sort(key=_extent)
        fullest.append(same[-1])
    return fullest


def _extent(source: StoredSource) -> tuple[int, SegmentSize, int]:
    """How far a copy reaches: its last readable segment, that one's size, and how many it has."""
    for paths, forms in reversed(source.segments.items()):
        try:
            return paths.number, source.reader.read(paths, forms).size, len(source.segments)
        except UNREADABLE:
            continue
    return -1, SegmentSize(0, 0), 0


def _segments_in(folder: Path, part: str) -> set[SegmentPaths]:
    """The segments that have a file in one subfolder of a trace."""
    found = {parse_segment(folder, name) for name in list_folder(folder / part)}
    return set(filter(None, found))


def trace_folders(folder: Path, depth: int = MAX_DEPTH) -> Iterator[Path]:
    """A folder and those below it, down to some depth, that have a trace's subfolders."""
    try:
        children = _subfolders(folder)
    except OSError:
        yield folder  # its subfolders may still be open to those who know their names
        return
    if children.intersection(PARTS):
        yield folder
    if not depth:
        return
    for name in sorted(children.difference(PARTS)):
        if not name.startswith("."):
            yield from trace_folders(folder / name, depth - 1)


@retry_if_stale
def _subfolders(folder: Path) -> set[str]:
    """The names of the folders in a folder."""
    with os.scandir(folder) as entries:
        return {entry.name for entry in entries if entry.is_dir()}
