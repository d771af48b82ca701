"""The innermost writer: it numbers calls, and puts slots into one window of a file."""

import mmap
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from itertools import repeat
from time import monotonic_ns
from typing import Any, Protocol

from colltrace.format.journal import SLOT_SIZE, Failure, Kind, event, sizes
from colltrace.record.descriptors import is_marked, map_file
from colltrace.record.guard import is_the_jobs

NO_COUNTER = 0
_CALL = int(Kind.CALL)

MakeRoom = Callable[[int], bool]  # attaches a window with room for so many bytes, if it can


class SlotWriter(Protocol):
    """Writes slots from any thread. Once no room can be made, all that is written is discarded."""

    last_call_ns: int

    def attach(self, fd: int, start: int, end: int, mapped: bool) -> None:
        """Take a range of a file's bytes as the window to write into."""

    def detach(self) -> int:
        """Give up the window, and return the position in the file that was reached."""

    def write(self, slots: bytes) -> None:
        """Write whole slots, together."""

    def mark(
        self, kind: int, call: int = 0, value: int = 0, ref: int = 0, detail: int = 0, /
    ) -> None:
        """Write an event that happens now."""

    def issue(self, signature: int, counter: int, numbers: Sequence[int] = (), /) -> int:
        """Write a CALL with the counter's next seq, and return the call's index.

        `numbers` are its sizes, if its signature is a shared one.
        """

    def give_back(self, call: int) -> bool:
        """Free a call's seq for the next one, unless a later call has taken a seq after it."""


class SuccessorWriter(SlotWriter, Protocol):
    """A writer that can go on where another has stopped."""

    def resume(self, calls: int, counters: dict[int, tuple[int, int]], last_call_ns: int) -> None:
        """Take over the count of calls, and each counter's seqs taken and latest call."""


class PythonWriter:
    """The SlotWriter of the Python path. A full window raises ValueError."""

    def __init__(self, make_room: MakeRoom, lock: AbstractContextManager[Any]) -> None:
        self.last_call_ns = 0
        self._make_room, self._lock = make_room, lock
        self._window: mmap.mmap | _Unmapped | _Forwarded = _Unmapped(-1, 0, 0)
        self._base = self._calls = 0
        # For each counter: the seqs taken, and by which call last. The factory is built in,
        # since a signal handler could run inside a Python function.
        self._counters: dict[int, tuple[int, int]] = defaultdict(repeat((0, -1)).__next__)

    def attach(self, fd: int, start: int, end: int, mapped: bool) -> None:
        """Take a range of a file's bytes as the window to write into."""
        if mapped:
            base = start - start % mmap.ALLOCATIONGRANULARITY
            window = map_file(fd, base, end - base)
            window.seek(start - base)
            self._base, self._window = base, window
        else:
            self._base, self._window = 0, _Unmapped(fd, start, end)

    def detach(self) -> int:
        """Give up the window, and return the position in the file that was reached."""
        position = self._base + self._window.tell()
        self._base, self._window = 0, _Unmapped(-1, position, position)
        return position

    def hand_over(self, successor: SuccessorWriter) -> None:
        """Let another writer go on. Events that still come here are passed to it; calls are not."""
        with self._lock:
            position = self.detach()
            successor.attach(-1, position, position, False)
            successor.resume(self._calls, dict(self._counters), self.last_call_ns)
            self._window = _Forwarded(successor)

    def write(self, slots: bytes) -> None:
        """Write whole slots, together."""
        with self._lock:
            while True:
                try:
                    self._window.write(slots)
                    return
                except ValueError as error:
                    if is_the_jobs(error):
                        raise
                if not self._make_room(len(slots)):
                    return

    def mark(
        self, kind: int, call: int = 0, value: int = 0, ref: int = 0, detail: int = 0, /
    ) -> None:
        """Write an event that happens now."""
        slot = event(kind, monotonic_ns(), call, value, ref, detail)
        with self._lock:
            try:
                self._window.write(slot)
            except ValueError as error:
                if is_the_jobs(error):
                    raise
                self.write(slot)

    def issue(self, signature: int, counter: int, numbers: Sequence[int] = (), /) -> int:
        """Write a CALL with the counter's next seq, and return the call's index.

        If this raises, the call will not be made, and so it keeps no seq.
        """
        call, taken, slot = -1, 0, b""
        try:
            with self._lock:
                # No function is called until the numbers are taken, so no handler can run.
                call = self._calls
                self._calls = call + 1
                if counter:
                    taken = self._counters[counter][0] + 1
                    self._counters[counter] = taken, call
                now = self.last_call_ns = monotonic_ns()
                slot = event(_CALL, now, call, taken, signature)
                if numbers:
                    slot = sizes(call, numbers) + slot
                try:
                    self._window.write(slot)
                except ValueError as error:
                    if is_the_jobs(error):
                        raise
                    self.write(slot)
        except RecursionError:
            # Nothing was written, and no function can be called here.
            if call >= 0:
                self._calls, self._counters[counter] = call, (taken - 1, -1)
            raise
        except BaseException as error:
            if call >= 0 and is_the_jobs(error):
                self._withdraw(call, slot or event(_CALL, monotonic_ns(), call, taken, signature))
            raise
        return call

    def _withdraw(self, call: int, slot: bytes) -> None:
        """Record that a call will not be made. Readers take a CALL that is written twice as one."""
        self.give_back(call)
        self.write(slot + event(Kind.FAILED, monotonic_ns(), call, detail=Failure.WITHDRAWN))

    def give_back(self, call: int) -> bool:
        """Free a call's seq for the next one, unless a later call has taken a seq after it."""
        with self._lock:
            for counter, (taken, latest) in self._counters.items():
                if latest == call:
                    self._counters[counter] = taken - 1, -1
                    return True
        return False


class _Forwarded:
    """The window of a writer that has handed over, for threads that were about to use it."""

    def __init__(self, successor: SlotWriter) -> None:
        self.write = successor.write

    def tell(self) -> int:
        """No position: the successor has it."""
        return 0


class _Unmapped:
    """A window that is written by system calls, which fail cleanly where a mapping would crash."""

    def __init__(self, fd: int, start: int, end: int) -> None:
        self._fd, self._position, self._end = fd, start, end

    def tell(self) -> int:
        """The position in the file."""
        return self._position

    def write(self, slots: bytes) -> None:
        """Write at the position. Raises ValueError if a new window is needed."""
        start = self._position
        if start + max(len(slots), SLOT_SIZE) > self._end:
            raise ValueError("the window is full")
        if not is_marked(self._fd):
            raise ValueError("the job has closed the descriptor")
        start = self._position  # a signal handler may have written meanwhile
        try:
            self._position += len(slots)
            write_at(self._fd, slots, start)
        except BaseException:
            self._position = start
            raise


def write_at(fd: int, data: bytes, position: int) -> None:
    """Write all of some bytes at a position in a file."""
    if os.pwrite(fd, data, position) != len(data):
        raise OSError("the disk took only part of a write")
