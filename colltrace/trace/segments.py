"""Reading a segment in whichever form it lies, while writers, sealers and copies are at work."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from colltrace.errors import DamagedFileError
from colltrace.format import packs, parquet
from colltrace.format.journal import SLOT_SIZE
from colltrace.format.paths import SegmentPaths
from colltrace.format.records import Process
from colltrace.format.segment import Segment, decode, is_same_process, last_process, read_slots

UNREADABLE = (DamagedFileError, OSError)

_HEAD_BYTES = 1 << 16  # of a journal; the process record comes first
_FOLLOW_BYTES = 1 << 28  # how much a FollowingReader remembers


class Forms(NamedTuple):
    """The forms in which a segment lay when its folder was listed."""

    journal: bool = False
    sealed: bool = False


Listing = dict[SegmentPaths, Forms]


class SegmentReader:
    """Reads segments from their files."""

    def __init__(self) -> None:
        self._pack: packs.Pack | None = None  # the last one read: its members are read in turn

    def __reduce__(self) -> tuple[type["SegmentReader"], tuple[()]]:
        return SegmentReader, ()  # what it remembers stays in this process

    def read(self, paths: SegmentPaths, forms: Forms) -> Segment:
        """A segment, from the form that holds more of it. Raises one of UNREADABLE."""
        if not forms.journal:
            return self._read_sealed(paths)
        try:
            journal = self._read_journal(paths)
        except UNREADABLE as error:
            return self._in_place_of_journal(paths, error)
        if forms.sealed:
            return self._fuller(paths, journal)
        return journal

    def _in_place_of_journal(self, paths: SegmentPaths, error: Exception) -> Segment:
        """The Parquet of a journal that could not be read, as when it has just been sealed."""
        try:
            sealed = self._read_sealed(paths)
        except FileNotFoundError:
            raise error from None
        if sealed.closed or isinstance(error, FileNotFoundError):
            return sealed
        return replace(sealed, truncated=True)  # the journal may have grown since

    def _fuller(self, paths: SegmentPaths, journal: Segment) -> Segment:
        """The journal, unless it is a stale copy and its Parquet holds as much or more."""
        try:
            if parquet.stored_size(paths) < journal.size:
                return journal
            sealed = self._read_sealed(paths)
        except UNREADABLE:
            return journal
        if sealed.size < journal.size:
            return journal
        process = last_process(journal.lines)
        if process and not is_same_process(process, last_process(sealed.lines)):
            return journal  # the Parquet is left from an earlier job that had this name
        return sealed

    def _read_journal(self, paths: SegmentPaths) -> Segment:
        """The segment in a journal that may be growing."""
        segment = decode(self._slots(paths))
        # A writer that overtakes the reader leaves what looks like a hole.
        if segment.damaged_slots or segment.truncated:
            return decode(read_slots(paths.journal))
        return segment

    def _slots(self, paths: SegmentPaths) -> bytes:
        """All of a journal after its header."""
        return read_slots(paths.journal)

    def _read_sealed(self, paths: SegmentPaths) -> Segment:
        """The segment in the Parquet files."""
        if paths.member < 0:
            return parquet.read_segment(paths)
        pack = self._pack
        if pack is None or not pack.holds(paths):
            pack = self._pack = packs.Pack(paths)
        return pack.segment(paths.member)


class FollowingReader(SegmentReader):
    """Reads only what is new since its last read, as far as its memory reaches."""

    def __init__(self) -> None:
        super().__init__()
        self._settled: dict[SegmentPaths, bytes] = {}  # slots that can no longer change
        self._sealed: dict[SegmentPaths, Segment] = {}
        self._sizes: dict[SegmentPaths, int] = {}
        self._room = _FOLLOW_BYTES

    def keep_only(self, present: set[SegmentPaths]) -> None:
        """Forget the segments that have been dropped."""
        for paths in self._sizes.keys() - present:
            self._forget(paths)

    def _slots(self, paths: SegmentPaths) -> bytes:
        """The slots that were read before, and those that follow them in the file."""
        settled = self._settled.get(paths, b"")
        data = settled + read_slots(paths.journal, len(settled))
        size = _settled_bytes(data)
        if self._reserve(paths, size):
            self._settled[paths] = data[:size]
        return data

    def _read_sealed(self, paths: SegmentPaths) -> Segment:
        """The segment in the Parquet files, which are read once if they are final."""
        if paths in self._sealed:
            return self._sealed[paths]
        segment = super()._read_sealed(paths)
        if segment.truncated or not segment.closed:
            return segment
        size = sum(column.nbytes for column in (*segment.calls, *segment.events))
        if self._reserve(paths, size):
            self._sealed[paths] = segment
        return segment

    def _reserve(self, paths: SegmentPaths, size: int) -> bool:
        """Make room for a segment in place of what was kept of it. False if there is none."""
        self._forget(paths)
        if size > self._room:
            return False
        self._sizes[paths] = size
        self._room -= size
        return True

    def _forget(self, paths: SegmentPaths) -> None:
        """Drop what is kept of a segment."""
        self._room += self._sizes.pop(paths, 0)
        self._settled.pop(paths, None)
        self._sealed.pop(paths, None)


def _settled_bytes(data: bytes) -> int:
    """How much of these slots is written for good."""
    words_per_slot = SLOT_SIZE // 2
    words = np.frombuffer(data, "<u2", len(data) // SLOT_SIZE * words_per_slot)
    checks = words[words_per_slot - 1 :: words_per_slot]
    first_empty = int(np.argmin(np.append(checks, 0)))
    # The slot before it may have been read in mid-write.
    return max(0, first_empty - 1) * SLOT_SIZE


def read_processes(paths: SegmentPaths, forms: Forms) -> list[Process]:
    """Who wrote a segment, or all the members of a pack. Raises one of UNREADABLE."""
    if forms.journal:
        return [read_process(paths, forms)]
    return list(map(_known, packs.read_members(paths)))


def read_process(paths: SegmentPaths, forms: Forms) -> Process:
    """Who wrote a segment, at the cost of reading only its start. Raises one of UNREADABLE."""
    if not forms.journal:
        return _known(parquet.read_process(paths))
    try:
        return _known(_process_in_journal(paths))
    except UNREADABLE as error:
        try:
            return _known(parquet.read_process(paths))
        except FileNotFoundError:
            raise error from None


def _process_in_journal(paths: SegmentPaths) -> Process | None:
    """The process record at a journal's start, or a later one if that does not know its job."""
    process = last_process(decode(read_slots(paths.journal, limit=_HEAD_BYTES)).lines)
    if process is None or process.world_size is None:
        return last_process(decode(read_slots(paths.journal)).lines)
    return process


def _known(process: Process | None) -> Process:
    """The process, which a segment must name to be of use."""
    if process is None:
        raise DamagedFileError("it does not say which process wrote it")
    return process
