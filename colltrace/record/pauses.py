"""Recording the garbage collector's long pauses."""

import gc
from collections import deque
from functools import partial
from itertools import repeat
from time import monotonic_ns

from colltrace.format.journal import Kind, event
from colltrace.record.sink import Sink

_MIN_PAUSE_NS = 1_000_000  # shorter ones are too many, and harmless
_MAX_UNWRITTEN = 1 << 13  # starts and stops, between two ticks of the watchdog


class CollectorPauses:
    """Notes when each collection starts and stops, and writes the long ones later.

    A signal that comes during a collection is handled in the next Python code, and what a handler
    raises in a collector's callback is dropped. So the callback is made of built-in functions only.
    """

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._unwritten: deque[tuple[str, int]] = deque(maxlen=_MAX_UNWRITTEN)
        self._started_ns: int | None = None
        phases = type("Phases", (), {"start": self._noting("start"), "stop": self._noting("stop")})
        self._callback = partial(getattr, phases())  # it is given the phase's name, and a dict

    def _noting(self, phase: str) -> property:
        """A property that notes the phase and the time whenever it is read."""
        moments = zip(repeat(phase), iter(monotonic_ns, None))
        return property(partial(next, map(self._unwritten.append, moments)))

    def start(self) -> None:
        """Begin to time collections."""
        gc.callbacks.append(self._callback)

    def stop(self) -> None:
        """Time no further collection."""
        if self._callback in gc.callbacks:
            gc.callbacks.remove(self._callback)

    def write(self) -> None:
        """Write the long pauses since the last time."""
        while self._unwritten:
            phase, now = self._unwritten.popleft()
            if phase == "start":
                self._started_ns = now
            elif self._started_ns is not None:
                self._write_if_long(now, now - self._started_ns)
                self._started_ns = None

    def _write_if_long(self, end_ns: int, length_ns: int) -> None:
        """Write one pause, unless it is too short to matter."""
        if length_ns > _MIN_PAUSE_NS:
            self._sink.append(event(Kind.PAUSE, end_ns, value=length_ns))
