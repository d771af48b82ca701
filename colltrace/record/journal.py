"""A process's journal: segments that grow by windows, rotate, and each define what they use."""

from __future__ import annotations

import contextlib
import errno
import os
import threading
from collections.abc import Callable
from time import monotonic_ns

from colltrace.format.journal import SLOT_SIZE, Kind, event, header
from colltrace.format.paths import SegmentPaths
from colltrace.format.records import Cut, Note, Process
from colltrace.record.config import Config
from colltrace.record.environment import file_system
from colltrace.record.identity import create
from colltrace.record.sink import Definition, slots_of
from colltrace.record.warning import warn_once
from colltrace.record.writer import MakeRoom, PythonWriter, SlotWriter, write_at

# Here a write into allocated blocks cannot fail, so a mapping cannot raise SIGBUS.
_SAFE_TO_MAP = ("ext4", "xfs", "tmpfs", "overlay")
_LOCAL = (*_SAFE_TO_MAP, "btrfs", "zfs", "ext3", "ext2", "f2fs")
_MIN_WINDOW, _MAX_WINDOW = 1 << 14, 1 << 20
_RESERVE = 1 << 11  # zeros beyond the window, so that a full disk still takes a Cut and a CLOSE
_MAX_REASON_LENGTH = 140
_MAX_DEFINITIONS, _MAX_DEFINED_BYTES = 1 << 12, 1 << 22


class Journal:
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
        self._fd: int = -1
        self._limit: int = 0
        self._file_system = file_system(config.folder)
        self._open_segment(self.paths, 0)

    def append(self, slots: bytes) -> None:
        self.writer.write(slots)

    def note(self, record: Note | Process) -> None:
        """Write a record that is no definition."""
        self.append(slots_of(record))

    def define(self, record: Definition) -> None:
        key = type(record), record.ref
        with self.lock:
            if key not in self._definitions:
                slots = self._definitions[key] = slots_of(record)
                self._defined_bytes += len(slots)
                self.append(slots)

    @property
    def crowded(self) -> bool:
        """Whether it is time to `retire_definitions`."""
        limit = min(_MAX_DEFINED_BYTES, self._config.segment_bytes // 2)
        return len(self._definitions) > _MAX_DEFINITIONS or self._defined_bytes > limit

    def retire_definitions(self) -> None:
        """The caller forgets all refs. Another thread may still hold one, so they stay a while."""
        with self.lock:
            self._retired, self._definitions, self._defined_bytes = self._definitions, {}, 0

    def sync(self) -> None:
        """Let readers on other hosts see what is written. Writers do not wait for it."""
        if self._file_system in _LOCAL:
            return
        with self.lock:
            if self.closed:
                return
            fd = os.dup(self._fd)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)

    def close(self, last_words: bytes = b"") -> None:
        with self.lock:
            if not self.closed:
                self.closed = True
                self.on_close()
                with contextlib.suppress(OSError):
                    _end_segment(self._fd, self.writer.detach(), last_words)

    def cut(self, error: BaseException) -> None:
        """Stop recording, and say why."""
        reason = f"{type(error).__name__}: {error}".partition("\n")[0]
        if not self.closed:
            warn_once(f"recording stopped, and the job runs on: {reason}")
            self.close(slots_of(Cut(monotonic_ns(), reason[:_MAX_REASON_LENGTH])))

    def _make_room(self, size: int) -> bool:
        with self.lock:
            # A finalizer or a signal handler can run in the middle of this, on this thread.
            if self.closed or self._growing:
                return False
            self._growing = True
            try:
                self._advance(self.writer.detach(), size)
            except Exception as error:
                self.cut(error)
            finally:
                self._growing = False
            return not self.closed

    def _advance(self, position: int, size: int) -> None:
        if position + size <= self._limit:
            self._grow(position, size)
            return
        fd, paths = self._fd, self.paths
        self._open_segment(SegmentPaths(paths.folder, paths.name, paths.number + 1), size, position)
        os.close(fd)

    def _open_segment(self, paths: SegmentPaths, size: int, old_end: int | None = None) -> None:
        definitions = self._retired | self._definitions
        opening = b"".join((header(), slots_of(self._describe()), *definitions.values()))
        limit = max(self._config.segment_bytes, 2 * len(opening) + size)
        # Readers pass over names that start with a dot, so they never see half an opening.
        partial = paths.journal.with_name(f".{paths.journal.name}")
        fd = create(partial, self._config.file_mode)
        try:
            _allocate(fd, 0, len(opening) + size + _MIN_WINDOW + _RESERVE)
            write_at(fd, opening, 0)
            os.rename(partial, paths.journal)
        except BaseException:
            os.close(fd)
            partial.unlink(missing_ok=True)
            raise
        if old_end is not None:
            write_at(self._fd, event(Kind.CLOSE, monotonic_ns()), old_end)
        self._fd, self.paths, self._limit = fd, paths, limit
        self._attach(len(opening), len(opening) + size + _MIN_WINDOW)

    def _grow(self, position: int, size: int) -> None:
        end = min(position + size + min(position, _MAX_WINDOW), self._limit)
        _allocate(self._fd, position, end + _RESERVE)
        self._attach(position, end)

    def _attach(self, start: int, end: int) -> None:
        self.writer.attach(self._fd, start, end, self._file_system in _SAFE_TO_MAP)


def _allocate(fd: int, start: int, end: int) -> None:
    try:
        os.posix_fallocate(fd, start, end - start)
    except (AttributeError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):
            raise
        write_at(fd, bytes(end - start), start)


def _end_segment(fd: int, position: int, last_words: bytes) -> None:
    try:
        slots = last_words[: _RESERVE - SLOT_SIZE] + event(Kind.CLOSE, monotonic_ns())
        write_at(fd, slots, position)
    except OSError:
        # This needs no space, and tells a reader that the trace ends early, not the process.
        os.ftruncate(fd, position)
    finally:
        os.close(fd)
