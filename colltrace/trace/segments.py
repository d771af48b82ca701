"""Reading a segment in whichever form it lies, while writers and sealers may be at work."""

import numpy as np

from colltrace.errors import DamagedFileError
from colltrace.format import parquet
from colltrace.format.journal import SLOT_SIZE
from colltrace.format.paths import SegmentPaths
from colltrace.format.records import Process
from colltrace.format.segment import Segment, decode, last_process, read_slots

_HEAD_BYTES = 1 << 16
_FOLLOW_BYTES = 1 << 28


class SegmentReader:
    def read(self, paths: SegmentPaths, *, has_journal: bool) -> Segment:
        """The journal comes first: it holds at least as much, and goes only once it is sealed."""
        if has_journal:
            try:
                return self._read_journal(paths)
            except (FileNotFoundError, DamagedFileError):
                if not paths.calls.exists():
                    raise
        return self._read_sealed(paths)

    def _read_journal(self, paths: SegmentPaths) -> Segment:
        segment = decode(self._slots(paths))
        # A writer that overtakes the reader leaves what looks like a hole.
        if segment.damaged_slots or segment.truncated:
            return decode(read_slots(paths.journal))
        return segment

    def _slots(self, paths: SegmentPaths) -> bytes:
        return read_slots(paths.journal)

    def _read_sealed(self, paths: SegmentPaths) -> Segment:
        return parquet.read_segment(paths)


class FollowingReader(SegmentReader):
    """Reads only what is new since its last read, as far as its memory reaches."""

    def __init__(self) -> None:
        self._settled: dict[SegmentPaths, bytes] = {}
        self._sealed: dict[SegmentPaths, Segment] = {}
        self._sizes: dict[SegmentPaths, int] = {}
        self._room = _FOLLOW_BYTES

    def __reduce__(self) -> tuple[type[SegmentReader], tuple[()]]:
        return SegmentReader, ()  # what it remembers stays in this process

    def keep_only(self, present: set[SegmentPaths]) -> None:
        for paths in self._sizes.keys() - present:
            self._forget(paths)

    def _slots(self, paths: SegmentPaths) -> bytes:
        settled = self._settled.get(paths, b"")
        data = settled + read_slots(paths.journal, len(settled))
        checks = np.frombuffer(data, "<u2", len(data) // SLOT_SIZE * 16)[15::16]
        # The slot before the first empty one may have been read in mid-write.
        size = max(0, int(np.argmin(np.append(checks, 0))) - 1) * SLOT_SIZE
        if self._reserve(paths, size):
            self._settled[paths] = data[:size]
        return data

    def _read_sealed(self, paths: SegmentPaths) -> Segment:
        if paths in self._sealed:
            return self._sealed[paths]
        segment = super()._read_sealed(paths)
        if self._reserve(paths, sum(c.nbytes for c in (*segment.calls, *segment.events))):
            self._sealed[paths] = segment
        return segment

    def _reserve(self, paths: SegmentPaths, size: int) -> bool:
        self._forget(paths)
        if size > self._room:
            return False
        self._sizes[paths] = size
        self._room -= size
        return True

    def _forget(self, paths: SegmentPaths) -> None:
        self._room += self._sizes.pop(paths, 0)
        self._settled.pop(paths, None)
        self._sealed.pop(paths, None)


def read_process(paths: SegmentPaths, *, has_journal: bool) -> Process:
    """Who wrote a segment, at the cost of reading only its start."""
    process = None
    if has_journal:
        try:
            process = _process_in_journal(paths)
        except (FileNotFoundError, DamagedFileError):
            if not paths.calls.exists():
                raise
    if process is None and (not has_journal or paths.calls.exists()):
        process = parquet.read_process(paths)
    if process is None:
        raise DamagedFileError("it does not say which process wrote it")
    return process


def _process_in_journal(paths: SegmentPaths) -> Process | None:
    process = last_process(decode(read_slots(paths.journal, limit=_HEAD_BYTES)).lines)
    if process is None or process.world_size is None:
        return last_process(decode(read_slots(paths.journal)).lines)
    return process
