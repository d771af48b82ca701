"""Turning the times of a device's events into times on the host's monotonic clock."""

import time
from typing import NamedTuple

from colltrace.record.torch.device.runtime import Runtime

_ANCHOR_NS = 1_000_000_000  # elapsed times are float32 milliseconds, and the two clocks drift
_MAX_DRIFT = 1e-4  # between two quartz clocks
_FIRST_ANCHOR_TRIES, _FIRST_ANCHOR_PAUSE_S = 20, 0.0005


class _Anchor(NamedTuple):
    """An event, and the host's time at which it passed."""

    event: int
    host_ns: int


class DeviceClock:
    """The clock of one device, set by events on an idle stream, which pass as they are recorded.

    Streams can share a hardware queue, so such an event may also pass late. It never passes
    early, so of two estimates of its time the later is the better.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._stream = runtime.new_stream()
        self._spare_events = [runtime.new_event(timed=True), runtime.new_event(timed=True)]
        self._anchor: _Anchor | None = None
        self._next: _Anchor | None = self._record_anchor()
        for _ in range(_FIRST_ANCHOR_TRIES):
            if runtime.has_passed(self._next.event):
                break
            time.sleep(_FIRST_ANCHOR_PAUSE_S)

    def refresh(self) -> None:
        """Move on to a newer anchor if one has passed, or record one if it is time.

        Call it before reading times. If the driver is blocked, it waits here, without the GIL.
        """
        if self._next is None and self._is_anchor_old():
            self._next = self._record_anchor()
        newest = self._next or self._anchor
        has_passed = newest is not None and self._runtime.has_passed(newest.event)
        if has_passed and self._next is not None:
            self._adopt(self._next)
            self._next = None

    def time_of(self, event: int, recorded_ns: int) -> int | None:
        """The host's time at which a timed event passed. None while that is not known."""
        if self._anchor is None:
            return None
        elapsed = self._runtime.elapsed_ns(self._anchor.event, event)
        if elapsed is None:
            return None
        # Nothing passes before it is recorded. If it seems to, the anchor was late by that much.
        anchor_ns = max(self._anchor.host_ns, recorded_ns - elapsed)
        self._anchor = _Anchor(self._anchor.event, anchor_ns)
        return anchor_ns + elapsed

    def _is_anchor_old(self) -> bool:
        """Whether the anchor in use is due to be replaced."""
        return self._anchor is None or time.monotonic_ns() - self._anchor.host_ns > _ANCHOR_NS

    def _record_anchor(self) -> _Anchor:
        """A new anchor, with the earliest time at which it can pass."""
        anchor = _Anchor(self._spare_events.pop(), time.monotonic_ns())
        self._runtime.record(anchor.event, self._stream)
        return anchor

    def _adopt(self, anchor: _Anchor) -> None:
        """Replace the anchor in use by one that has passed."""
        host_ns = anchor.host_ns
        if self._anchor is not None:
            elapsed = self._runtime.elapsed_ns(self._anchor.event, anchor.event) or 0
            host_ns = max(host_ns, self._anchor.host_ns + int(elapsed * (1 - _MAX_DRIFT)))
            self._spare_events.append(self._anchor.event)
        self._anchor = _Anchor(anchor.event, host_ns)
