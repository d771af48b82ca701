"""A process's journal: segments that grow by windows, rotate, and each define what they use."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from time import monotonic_ns

from colltrace.format.journal import SLOT_SIZE, header
from colltrace.format.paths import SegmentPaths
from colltrace.format.records import Cut, Note, Process
from colltrace.record.config import Config
from colltrace.record.environment import file_system
from colltrace.record.guard import ignoring, is_the_jobs, with_headroom
from colltrace.record.segments import UNSUPPORTED, FileSegment, MemorySegment, is_object_store
from colltrace.record.sink import Definition, slots_of
from colltrace.record.warning import warn_once
from colltrace.record.writer import MakeRoom, PythonWriter, SlotWriter, SuccessorWriter

_MAX_REASON_LENGTH = 140  # so that a Cut fits into a segment's reserve
# Every segment repeats the definitions, so a job that makes ever new calls must shed old ones.
_MAX_DEFINITIONS, _MAX_DEFINED_BYTES = 1 << 12, 1 << 22
_MAX_WAITING_BYTES = 1 << 26  # of the job's memory, in segments that an object store has not taken
_UPLOAD_DEADLINE_S = 30  # at the end, for an upload that is under way


class Journal:
    """The segments of one process. `describe` gives the Process record that opens each.

    journal = Journal(config, "job-0-r0", describe)
    journal.define(Signature(1, "barrier"))
    call = journal.writer.issue(signature=1, counter=1)
    journal.writer.mark(Kind.DONE, call)
    journal.close()
    """

    def __init__(
        self,
        config: Config,
        name: str,
        describe: Callable[[], Process],
        make_writer: Callable[[MakeRoom, threading.RLock], SlotWriter] = PythonWriter,
    ) -> None:
        self.lock = threading.RLock()
        self.closed = False
        self.on_close: Callable[[], None] = lambda: None
        self.paths = SegmentPaths(config.folder, name, 0)  # of the segment being written
        self.writer = make_writer(self._make_room, self.lock)
        self._config, self._describe = config, describe
        self._definitions: dict[tuple[type, int], bytes] = {}
        self._retired: dict[tuple[type, int], bytes] = {}
        self._defined_bytes = 0
        self._growing = False
        self._file_system = file_system(config.folder)
        self._in_pieces = is_object_store(self._file_system)
        self._waiting: deque[MemorySegment] = deque()  # finished, and not wholly uploaded
        self._publishing = threading.Lock()
        self._segment, start = self._first_segment()
        self._attach(start, 0)

    def replace_writer(
        self, make_writer: Callable[[MakeRoom, threading.RLock], SuccessorWriter]
    ) -> None:
        """Go on with another writer in place of the Python one."""
        with self.lock:
            assert isinstance(self.writer, PythonWriter)
            successor = make_writer(self._make_room, self.lock)
            self.writer.hand_over(successor)
            self.writer = successor

    def append(self, slots: bytes) -> None:
        """Write whole slots, together."""
        self.writer.write(slots)

    def note(self, record: Note | Process) -> None:
        """Write a record that is no definition."""
        self.append(slots_of(record))

    def define(self, record: Definition) -> None:
        """Write a definition, here and at the start of every later segment."""
        key = type(record), record.ref
        with self.lock:
            if key not in self._definitions:
                slots = slots_of(record)
                self.append(slots)
                self._definitions[key] = slots
                self._defined_bytes += len(slots)

    @property
    def crowded(self) -> bool:
        """Whether it is time to `retire_definitions`."""
        limit = min(_MAX_DEFINED_BYTES, self._config.segment_bytes // 2)
        return len(self._definitions) > _MAX_DEFINITIONS or self._defined_bytes > limit

    def retire_definitions(self) -> None:
        """Drop the definitions, whose refs the caller forgets.

        Another thread may still hold a ref, so they stay until the next time.
        """
        with self.lock:
            self._retired, self._definitions, self._defined_bytes = self._definitions, {}, 0

    @property
    def finished_segments(self) -> int:
        """How many segments are complete in the trace's folder."""
        with self.lock:
            return self.paths.number - len(self._waiting)

    def publish(self) -> None:
        """Let readers on other hosts see what is written. Writers do not wait for it."""
        if not self._publishing.acquire(timeout=_UPLOAD_DEADLINE_S):
            return
        try:
            with ignoring(OSError):  # what an object store has not taken is offered again
                self._publish_in_order()
        finally:
            self._publishing.release()

    def _publish_in_order(self) -> None:
        """Publish the finished segments that wait, and then the present one."""
        current = self._segment
        while self._waiting:
            self._waiting[0].publish()
            if self._waiting.popleft() is current:
                return
        current.publish()

    def close(self, last_words: bytes = b"") -> None:
        """End the journal, after these slots."""
        with self.lock:
            if self.closed:
                return
            self.closed = True
            self.on_close()
            with ignoring(OSError):
                self._segment.close(self.writer.detach(), last_words)
        if self._in_pieces and not last_words:
            self.publish()  # after a cut the job goes on, and the watchdog does this

    def cut(self, error: BaseException) -> None:
        """Stop recording, and say why."""
        reason = f"{type(error).__name__}: {error}".partition("\n")[0]
        if not self.closed:
            warn_once(f"recording stopped, and the job runs on: {reason}")
            self.close(slots_of(Cut(monotonic_ns(), reason[:_MAX_REASON_LENGTH])))

    def _make_room(self, size: int) -> bool:
        """Give the writer a window with room for so many bytes, and say whether that worked."""
        with self.lock:
            # A finalizer or a signal handler can run in the middle of this, on this thread.
            if self.closed or self._growing:
                return False
            self._growing = True
            try:
                with_headroom(self._advance, size)
            except RecursionError:
                raise  # too deep even to ask for headroom, so the caller has to
            except Exception as error:
                if is_the_jobs(error):
                    raise
                self.cut(error)
            finally:
                self._growing = False
            return not self.closed

    def _advance(self, size: int) -> None:
        """Move the writer to the next window, in a new segment if this one is full."""
        position = self.writer.detach()
        if position + size <= self._segment.limit:
            self._attach(position, size)
            return
        if len(self._waiting) * self._config.segment_bytes >= _MAX_WAITING_BYTES:
            raise OSError("the object store takes the trace more slowly than the job makes it")
        old, paths = self._segment, replace(self.paths, number=self.paths.number + 1)
        segment, start = self._new_segment(paths, size)
        try:
            self._segment, self.paths = segment, paths
        finally:
            # Even if a signal handler raises, the writer's position must be in the new segment.
            self.writer.attach(-1, start, start, False)
            old.close(position)
            if isinstance(old, MemorySegment):
                self._waiting.append(old)
        self._attach(start, size)

    def _attach(self, start: int, size: int) -> None:
        """Give the writer a window of the present segment."""
        segment = self._segment
        end = segment.make_window(start, size)
        self.writer.attach(segment.descriptor.fileno(), start, end, segment.mapped)

    def _first_segment(self) -> tuple[FileSegment | MemorySegment, int]:
        """The first segment, in pieces if the file system turns out to need that, and its size."""
        if not self._in_pieces:
            try:
                return self._new_segment(self.paths, 0)
            except OSError as error:
                if error.errno not in UNSUPPORTED:
                    raise
                self._in_pieces = True
        segment, start = self._new_segment(self.paths, 0)
        segment.publish()
        return segment, start

    def _new_segment(
        self, paths: SegmentPaths, size: int
    ) -> tuple[FileSegment | MemorySegment, int]:
        """A segment with room for so many bytes after its opening, and where that opening ends."""
        definitions = self._retired | self._definitions
        opening = b"".join((header(), slots_of(self._describe()), *definitions.values()))
        limit = max(self._config.segment_bytes, 2 * len(opening) + size)
        limit -= limit % SLOT_SIZE
        mode = self._config.file_mode
        if self._in_pieces:
            return MemorySegment(paths.journal, opening, limit, mode), len(opening)
        return FileSegment(paths.journal, opening, limit, mode, self._file_system), len(opening)
