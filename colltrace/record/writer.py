"""The innermost writer: it numbers calls, and puts slots into one window of a file."""

import mmap
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from time import monotonic_ns
from typing import Any, Protocol

from colltrace.format.journal import SLOT_SIZE, Kind, event

NO_COUNTER = 0
_CALL = int(Kind.CALL)

MakeRoom = Callable[[int], bool]  # attaches a window with room for so many bytes, if it can


class SlotWriter(Protocol):
    """Safe on any thread. Once no room can be made, all that is written is discarded."""

    last_call_ns: int

    def attach(self, fd: int, start: int, end: int, mapped: bool) -> None: ...

    def detach(self) -> int:
        """Give up the window, and return the position in the file that was reached."""

    def write(self, slots: bytes) -> None: ...

    def mark(
        self, kind: int, call: int = 0, value: int = 0, ref: int = 0, detail: int = 0, /
    ) -> None:
        """Write an event that happens now."""

    def issue(self, signature: int, counter: int) -> int:
        """Write a CALL with the counter's next seq, and return the call's index."""

    def give_back(self, call: int) -> bool:
        """Free a call's seq for the next one, unless a later call has taken a seq after it."""


class PythonWriter:
    def __init__(self, make_room: MakeRoom, lock: AbstractContextManager[Any]) -> None:
        self.last_call_ns = 0
        self._make_room, self._lock = make_room, lock
        self._window: mmap.mmap | _Unmapped = _Unmapped(-1, 0, 0)
        self._base = self._calls = 0
        self._counters: dict[int, tuple[int, int]] = {}  # seqs taken, and by which call last

    def attach(self, fd: int, start: int, end: int, mapped: bool) -> None:
        if mapped:
            base = start - start % mmap.ALLOCATIONGRANULARITY
            window = mmap.mmap(fd, end - base, offset=base)
            window.seek(start - base)
            self._base, self._window = base, window
        else:
            self._base, self._window = 0, _Unmapped(fd, start, end)

    def detach(self) -> int:
        position = self._base + self._window.tell()
        self._base, self._window = 0, _Unmapped(-1, position, position)
        return position

    def write(self, slots: bytes) -> None:
        with self._lock:
            try:
                self._window.write(slots)
            except ValueError:
                if self._make_room(len(slots)):
                    self._window.write(slots)

    def mark(
        self, kind: int, call: int = 0, value: int = 0, ref: int = 0, detail: int = 0, /
    ) -> None:
        slot = event(kind, monotonic_ns(), call, value, ref, detail)
        with self._lock:
            try:
                self._window.write(slot)
            except ValueError:
                self.write(slot)

    def issue(self, signature: int, counter: int) -> int:
        with self._lock:
            call, taken = self._calls, 0
            self._calls = call + 1
            if counter:
                taken = self._counters.get(counter, (0, 0))[0] + 1
                self._counters[counter] = taken, call
            now = self.last_call_ns = monotonic_ns()
            slot = event(_CALL, now, call, taken, signature)
            try:
                self._window.write(slot)
            except ValueError:
                self.write(slot)
        return call

    def give_back(self, call: int) -> bool:
        with self._lock:
            for counter, (taken, latest) in self._counters.items():
                if latest == call:
                    self._counters[counter] = taken - 1, -1
                    return True
        return False


class _Unmapped:
    """A window that is written by system calls, which fail cleanly where a mapping would crash."""

    def __init__(self, fd: int, start: int, end: int) -> None:
        self._fd, self._position, self._end = fd, start, end

    def tell(self) -> int:
        return self._position

    def write(self, slots: bytes) -> None:
        start = self._position
        if start + max(len(slots), SLOT_SIZE) > self._end:
            raise ValueError("the window is full")
        self._position += len(slots)
        try:
            write_at(self._fd, slots, start)
        except OSError:
            self._position = start
            raise


def write_at(fd: int, data: bytes, position: int) -> None:
    if os.pwrite(fd, data, position) != len(data):
        raise OSError("the disk took only part of a write")
