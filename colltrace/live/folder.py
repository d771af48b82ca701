"""Reading what is new in a trace's folder. Nothing is kept of any reader: each brings cursors."""

import os
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from colltrace.format import parquet
from colltrace.format.exits import read_reaped
from colltrace.format.files import list_folder
from colltrace.format.journal import Kind
from colltrace.format.paths import JOURNAL, PROCESSES, SegmentPaths
from colltrace.format.records import Process
from colltrace.live import slots
from colltrace.live.job import end_recorded
from colltrace.live.news import Cursor, News, Roster, Vitals
from colltrace.trace import liveness
from colltrace.trace.catalog import find_segments, read_catalog, trace_folders
from colltrace.trace.liveness import LockState
from colltrace.trace.segments import UNREADABLE, Forms, Listing, SegmentReader
from colltrace.trace.sigterm import sigterm_frames
from colltrace.trace.sources import StoredSource, unreadable

# Of more processes, those that go on writing are not probed: it costs more than reading.
_ALWAYS_PROBED = 256


@dataclass
class _Files:
    """One process's files, with the paths that each look needs at hand."""

    source: StoredSource
    claim: Path
    segments: dict[int, SegmentPaths]
    journal: tuple[int, Path] | None = None  # the one last read, with its number

    @property
    def folder(self) -> Path:
        """The trace's folder."""
        return self.claim.parent.parent

    def journal_path(self, number: int) -> Path:
        """The journal of a listed segment."""
        if self.journal is None or self.journal[0] != number:
            self.journal = number, self.segments[number].journal
        return self.journal[1]


class FolderFeed:
    """The processes under a folder that this host can read."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._files: dict[str, _Files] = {}
        self._roster = Roster()
        self._names: object = None  # of the files that were there when the roster was made

    def roster(self) -> Roster:
        """The processes that have left a file. A header is read only until it tells the rank."""
        names = [_changing_names(folder) for folder in trace_folders(self._root)]
        if names != self._names or self._may_learn_more():
            self._names = names
            self._list()
        return self._roster

    def news(self, cursors: Mapping[str, Cursor], limit: int) -> Iterator[News]:
        """What these processes have recorded since their cursors, up to a limit for each."""
        is_large = len(cursors) > _ALWAYS_PROBED
        for key, cursor in cursors.items():
            files = self._files.get(key)
            if files is None:
                continue
            if is_large and (news := _news_at_work(key, files, cursor, limit)):
                yield news
            else:
                yield from _news_of(key, files, cursor, limit)

    def whole(self, key: str) -> StoredSource:
        """A process's files."""
        return self._files[key].source

    def silences(self) -> dict[str, float]:
        """Nothing, since no host is asked."""
        return {}

    def end_workers(self, keys: list[str]) -> int:
        """End those of these processes that run on this host."""
        files = [self._files[key] for key in keys if key in self._files]
        return end_recorded([one.source.process for one in files if not _probe(one).is_gone])

    def may_be_written(self) -> bool:
        """Whether some process has a journal, and is not known to be gone."""
        self.roster()
        for files in self._files.values():
            has_journal = any(forms.journal for forms in files.source.segments.values())
            if has_journal and not _probe(files).is_gone:
                return True
        return False

    def _may_learn_more(self) -> bool:
        """Whether a header was not yet readable, or a living process has yet to tell its rank."""
        if self._roster.problems:
            return True
        unplaced = [one for one in self._files.values() if not _is_placed(one.source.process)]
        return not all(_probe(one).is_gone for one in unplaced)

    def _list(self) -> None:
        """Find each process's segments, and make a new roster if the processes have changed."""
        listings: defaultdict[str, Listing] = defaultdict(dict)
        for paths, forms in find_segments(self._root).items():
            listings[f"{paths.folder}/{paths.name}"][paths] = forms
        found, problems = {}, []
        for place, listing in listings.items():
            key = os.path.relpath(place, self._root)
            listing = dict(sorted(listing.items()))
            sources, unread = self._sources(key, listing)
            problems += unread
            for source in sources:
                found[key] = _Files(source, source.claim, {p.number: p for p in listing})
        self._files = found
        processes = {key: files.source.process for key, files in found.items()}
        if (processes, problems) != (self._roster.processes, self._roster.problems):
            self._roster = Roster(processes, problems, self._roster.version + 1)

    def _sources(self, key: str, listing: Listing) -> tuple[list[StoredSource], list[str]]:
        """The source for one process's segments, or else why there is none."""
        known = self._roster.processes.get(key)
        if known is not None and _is_placed(known):
            return [StoredSource(known, listing)], []
        catalog = read_catalog(listing, SegmentReader())
        return catalog.sources, catalog.problems


def _changing_names(folder: Path) -> tuple[Path, set[str], set[str]]:
    """The names that change in a trace's folder when a process or a segment begins or ends."""
    return folder, set(list_folder(folder / PROCESSES)), set(list_folder(folder / JOURNAL))


def _is_placed(process: Process) -> bool:
    """Whether a process's record tells its rank and its run, so that no later one is needed."""
    if process.world_size is None:
        return False
    return bool(process.meeting) or process.born_wall_ns is None


def _probe(files: _Files) -> liveness.Probe:
    """What the system says of a process."""
    return liveness.probe(files.source.process, files.claim)


def _vitals(files: _Files) -> Vitals:
    """All that this host knows of a process, apart from its journal."""
    probe = _probe(files)
    reaped = None
    if probe.lock is not LockState.HELD:  # it may outlive a script that its launcher stopped
        reaped = read_reaped(files.folder, files.source.process)
    return Vitals(probe, sigterm_frames(files.claim), reaped)


def _news_at_work(key: str, files: _Files, cursor: Cursor, limit: int) -> News | None:
    """The new slots of a process that writes to its newest segment, unsignalled; else None."""
    if not cursor.offset or cursor.segment != next(reversed(files.segments)):
        return None
    news = _read(files, cursor, limit, News(key, cursor.segment, b"", None, time.time_ns()))
    if not news.slots or news.ends_segment:
        return None
    if Kind.CALL in slots.kinds_of(news.slots) or not _has_dump(files.claim):
        return news
    return None


def _has_dump(claim: Path) -> bool:
    """Whether a signal has left a stack in a claim file."""
    try:
        return os.stat(claim).st_size > 0
    except OSError:
        return False


def _news_of(key: str, files: _Files, cursor: Cursor, limit: int) -> Iterator[News]:
    """One process's new slots, a segment at a time."""
    # Asked first: a process that is gone before the read can have written nothing after it.
    vitals = _vitals(files)
    blank = News(key, cursor.segment, b"", vitals, time.time_ns())
    numbers = [number for number in files.segments if number >= cursor.segment]
    if not numbers:
        yield blank
    given = 0
    for number in numbers:
        start = cursor if number == cursor.segment else Cursor(number)
        news = _read(files, start, limit, blank._replace(segment=number))
        given += len(news.slots)
        if news.sealed and given >= limit and number != numbers[-1]:
            news = news._replace(is_cut=True)
        yield news
        # The next segment may be there a moment before this one is closed; a further one not.
        may_grow = not vitals.probe.is_gone and number + 2 not in files.segments
        if news.is_cut or (may_grow and not news.ends_segment):
            return


def _read(files: _Files, cursor: Cursor, limit: int, blank: News) -> News:
    """The slots of a segment from a cursor on, out of its journal or else its Parquet."""
    paths = files.segments[cursor.segment]
    try:
        try:
            path = files.journal_path(cursor.segment)
            written, is_cut = slots.read_written(path, cursor.offset, limit)
        except FileNotFoundError:
            rest = slots.after(parquet.read_segment(paths), cursor)
            return blank._replace(slots=rest, sealed=True)
    except UNREADABLE as error:
        return blank._replace(problem=unreadable(paths, Forms(journal=True), error))
    return blank._replace(slots=written, is_cut=is_cut)
