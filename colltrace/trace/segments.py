"""Reading a segment in whichever form it lies, while writers, sealers and copies are at work."""

from dataclasses import replace
from typing import NamedTuple

from colltrace.errors import DamagedFileError
from colltrace.format import packs, parquet
from colltrace.format.paths import SegmentPaths
from colltrace.format.records import Process
from colltrace.format.segment import Segment, decode, is_same_process, last_process, read_slots

UNREADABLE = (DamagedFileError, OSError)

_HEAD_BYTES = 1 << 16  # of a journal; the process record comes first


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
        segment = decode(read_slots(paths.journal))
        # A writer that overtakes the reader leaves what looks like a hole.
        if segment.damaged_slots or segment.truncated:
            return decode(read_slots(paths.journal))
        return segment

    def _read_sealed(self, paths: SegmentPaths) -> Segment:
        """The segment in the Parquet files."""
        if paths.member < 0:
            return parquet.read_segment(paths)
        pack = self._pack
        if pack is None or not pack.holds(paths):
            pack = self._pack = packs.Pack(paths)
        return pack.segment(paths.member)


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
