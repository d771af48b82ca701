"""The recorder's one thread: signs of life, and where the job is when it makes no calls."""

import gc
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from time import monotonic_ns

from colltrace.format.journal import Kind, event
from colltrace.format.records import Sample
from colltrace.record.sink import Sink, slots_of
from colltrace.record.stacks import Places, Stacks, places_from

_MS = 1_000_000
STALL_NS = 900 * _MS
_TICK_S = 0.23  # not round, so that it does not keep time with a job's steps
_HEARTBEAT_NS = 400 * _MS
_SHORT_GAP_NS = 30 * _MS
_MIN_PAUSE_NS = _MS
_STOP_DEADLINE_S = 5


def thread_name(thread: threading.Thread) -> str:
    return "" if thread is threading.main_thread() else thread.name


def python_threads() -> dict[int | None, str]:
    """The names of the threads that Python started, by their ids."""
    started = (t for t in threading.enumerate() if type(t).__name__ != "_DummyThread")
    return {thread.ident: thread_name(thread) for thread in started}


def _other_threads() -> dict[int, Places]:
    # Before 3.12 a collection can start while Python makes a frame object. If it lets the frame's
    # thread run on, Python then reads freed memory.
    paused = sys.version_info < (3, 12) and gc.isenabled()
    if paused:
        gc.disable()
    try:
        frames = sys._current_frames()
        del frames[threading.get_ident()]
        # Frames are let go at once: one that is held keeps its tensors alive after it returns.
        return {ident: places_from(frames.pop(ident)) for ident in list(frames)}
    finally:
        if paused:
            gc.enable()


class Watchdog:
    """Runs `chores` at every tick. An error goes to `on_error`, and ends the thread."""

    def __init__(
        self,
        sink: Sink,
        stacks: Stacks,
        last_call_ns: Callable[[], int],
        on_error: Callable[[Exception], None],
        chores: Sequence[Callable[[], None]] = (),
    ) -> None:
        self._sink, self._stacks, self._last_call_ns = sink, stacks, last_call_ns
        self._on_error, self._chores = on_error, chores
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="colltrace", daemon=True)
        self._pauses: deque[bytes] = deque(maxlen=1024)
        self._seen: dict[int, tuple[str, int]] = {}  # each thread's name and last sampled stack
        self._sampled_ns = self._beat_ns = self._collecting_ns = monotonic_ns()

    def start(self) -> None:
        self._thread.start()
        gc.callbacks.append(self._time_collection)

    def stop(self) -> None:
        self.abandon()
        self._stopping.set()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(_STOP_DEADLINE_S)
        self._write_pauses()

    def abandon(self) -> None:
        """All that a forked child has to do."""
        if self._time_collection in gc.callbacks:
            gc.callbacks.remove(self._time_collection)

    def _run(self) -> None:
        try:
            while not self._stopping.wait(_TICK_S):
                self._tick(monotonic_ns(), self._last_call_ns())
        except Exception as error:
            self._on_error(error)

    def _tick(self, now: int, last_call: int) -> None:
        self._write_pauses()
        quiet = now - last_call
        # A short gap is sampled now and then: that is where a straggler loses its time.
        if quiet > STALL_NS or (quiet > _SHORT_GAP_NS and now - self._sampled_ns > STALL_NS):
            self._sample(now, last_call)
        if now - max(last_call, self._beat_ns) > _HEARTBEAT_NS:
            self._beat_ns = now
            self._sink.append(event(Kind.HEARTBEAT, now))
        for chore in self._chores:
            chore()

    def _sample(self, now: int, last_call: int) -> None:
        before = self._seen if last_call < self._sampled_ns else {}
        current = self._look()
        if self._last_call_ns() != last_call:
            return  # the job moved on meanwhile
        changed = [place for ident, place in current.items() if before.get(ident) != place]
        ended = [(name, 0) for ident, (name, _) in before.items() if ident not in current]
        for name, stack in (*ended, *changed):
            self._sink.append(slots_of(Sample(now, name, stack)))
        self._seen, self._sampled_ns = current, now

    def _look(self) -> dict[int, tuple[str, int]]:
        names, places = python_threads(), _other_threads()
        return {
            ident: (names.get(ident, "callback"), stack)
            for ident, seen in places.items()
            if (stack := self._stacks.of_places(seen))
        }

    def _time_collection(self, phase: str, _: object) -> None:
        """Runs in the middle of any code, so it takes no lock."""
        now = monotonic_ns()
        if phase == "start":
            self._collecting_ns = now
        elif now - self._collecting_ns > _MIN_PAUSE_NS:
            self._pauses.append(event(Kind.PAUSE, now, value=now - self._collecting_ns))

    def _write_pauses(self) -> None:
        while self._pauses:
            self._sink.append(self._pauses.popleft())
