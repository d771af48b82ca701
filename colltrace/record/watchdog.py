"""The recorder's thread: signs of life, memory, and where the job is when it makes no calls."""

import gc
import mmap
import os
import sys
import threading
from collections.abc import Callable, Sequence
from time import monotonic_ns

from colltrace.format.journal import Kind, event
from colltrace.format.records import Sample, Signalled
from colltrace.record import descriptors, signals
from colltrace.record.descriptors import Descriptor
from colltrace.record.guard import ignoring
from colltrace.record.pauses import CollectorPauses
from colltrace.record.sink import Sink
from colltrace.record.stacks import Places, Stacks, places_from
from colltrace.record.threads import (
    HiddenThread,
    hide_own_threads,
    is_own_thread,
    python_threads,
)

_MS = 1_000_000
STALL_NS = 900 * _MS  # without a call; just under four ticks, so that a second's stall is sampled
_TICK_S = 0.23  # not round, so that it does not keep time with a job's steps
_HEARTBEAT_NS = 400 * _MS  # every second tick
_SHORT_GAP_NS = 30 * _MS  # between calls; a shorter one hides no straggler worth naming
_MEMORY_CHANGE = 0.01  # smaller changes are the allocator's noise
_STOP_DEADLINE_S = 5


class Watchdog:
    """A thread that ticks four times a second, and runs `tasks` at each tick.

    An error goes to `on_error`, and ends the thread.
    """

    def __init__(
        self,
        sink: Sink,
        stacks: Stacks,
        last_call_ns: Callable[[], int],
        on_error: Callable[[Exception], None],
        tasks: Sequence[Callable[[], None]] = (),
    ) -> None:
        self._sink, self._last_call_ns = sink, last_call_ns
        self._on_error, self._tasks = on_error, tasks
        self._stopping = threading.Event()
        self._thread: HiddenThread | None = None
        self._sampler = _StackSampler(sink, stacks, last_call_ns)
        self._pauses = CollectorPauses(sink)
        self._memory = _MemoryGauge(sink)
        self._written_signals: set[Signalled] = set()
        self._beat_ns = monotonic_ns()

    def start(self) -> None:
        """Start the thread."""
        self._thread = HiddenThread(self._run)
        self._pauses.start()

    def stop(self) -> None:
        """End the thread, and write what it has not."""
        self.abandon()
        self._stopping.set()
        if self._thread:
            self._thread.join(_STOP_DEADLINE_S)
        self._pauses.write()
        self.write_signals()
        self._memory.close()

    def abandon(self) -> None:
        """Stop timing collections, which is all that a forked child has to do."""
        self._pauses.stop()

    def _run(self) -> None:
        """The body of the thread."""
        try:
            while not self._stopping.wait(_TICK_S):
                self._tick(monotonic_ns(), self._last_call_ns())
        except Exception as error:
            self._on_error(error)

    def _tick(self, now: int, last_call: int) -> None:
        """Do one round of the thread's work."""
        hide_own_threads()
        descriptors.restore_all()
        self._pauses.write()
        self.write_signals()
        self._memory.write(now)
        self._sampler.sample_if_due(now, last_call)
        if now - max(last_call, self._beat_ns) > _HEARTBEAT_NS:
            self._beat_ns = now
            self._sink.append(event(Kind.HEARTBEAT, now))
        for task in self._tasks:
            task()

    def write_signals(self) -> None:
        """Write the signals that have come since the last time."""
        received = signals.received()
        for record in received:
            if record not in self._written_signals:
                self._sink.note(record)
        self._written_signals = set(received)


class _StackSampler:
    """Writes where the job's threads are, as far as that has changed."""

    def __init__(self, sink: Sink, stacks: Stacks, last_call_ns: Callable[[], int]) -> None:
        self._sink, self._stacks, self._last_call_ns = sink, stacks, last_call_ns
        self._seen: dict[int, tuple[str, int]] = {}  # each thread's name and last sampled stack
        self._sampled_ns = monotonic_ns()

    def sample_if_due(self, now: int, last_call: int) -> None:
        """Sample in a stall, and now and then in a short gap: there a straggler loses its time."""
        quiet_ns = now - last_call
        is_overdue = now - self._sampled_ns > STALL_NS
        if quiet_ns > STALL_NS or (is_overdue and quiet_ns > _SHORT_GAP_NS):
            self._sample(now, last_call)

    def _sample(self, now: int, last_call: int) -> None:
        """Write a Sample for each thread that has ended or moved."""
        if last_call >= self._sampled_ns:
            self._seen = {}  # a call ends what earlier samples say
        current = self._current_stacks()
        if self._last_call_ns() != last_call:
            return  # the job moved on meanwhile
        for ident, (name, _) in self._seen.items():
            if ident not in current:
                self._sink.note(Sample(now, name, 0))
        for ident, place in current.items():
            if self._seen.get(ident) != place:
                self._sink.note(Sample(now, *place))
        self._seen, self._sampled_ns = current, now

    def _current_stacks(self) -> dict[int, tuple[str, int]]:
        """The name and the stack's ref of each of the job's threads, by its id."""
        names = python_threads()
        stacks = {}
        for ident, places in places_of_threads().items():
            if stack := self._stacks.of_places(places):
                stacks[ident] = names.get(ident, "callback"), stack
        return stacks


def places_of_threads() -> dict[int, Places]:
    """Where each of the job's threads is, but for this one, by its id."""
    # Before 3.12 a collection can start while Python makes a frame object. If it lets the frame's
    # thread run on, Python then reads freed memory.
    paused = sys.version_info < (3, 12) and gc.isenabled()
    if paused:
        gc.disable()
    try:
        frames = sys._current_frames()
        del frames[threading.get_ident()]
        # Frames are let go at once: one that is held keeps its tensors alive after it returns.
        theirs = [ident for ident in frames if not is_own_thread(ident)]
        return {ident: places_from(frames.pop(ident)) for ident in theirs}
    finally:
        if paused:
            gc.enable()


class _MemoryGauge:
    """Writes how much memory the process holds, when that has changed."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._written = 0
        self._file: Descriptor | None = None
        with ignoring(OSError):
            self._file = Descriptor(self._open(), self._open)

    @staticmethod
    def _open() -> int:
        """Open the kernel's account of the process's memory."""
        return os.open("/proc/self/statm", os.O_RDONLY)

    def write(self, now: int) -> None:
        """Write a MEMORY event, unless the size is about what it was."""
        resident = self._resident_bytes()
        if abs(resident - self._written) > self._written * _MEMORY_CHANGE:
            self._written = resident
            self._sink.append(event(Kind.MEMORY, now, value=resident))

    def _resident_bytes(self) -> int:
        """The process's resident size, or the last one if it cannot be read."""
        if self._file:
            with ignoring(OSError):
                return int(os.pread(self._file.fileno(), 128, 0).split()[1]) * mmap.PAGESIZE
        return self._written

    def close(self) -> None:
        """Close the file."""
        if self._file:
            self._file.close()
