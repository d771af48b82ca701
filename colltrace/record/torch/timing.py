"""Times on the device, from events that are read only once they are known to have passed."""

import threading
from collections import deque
from time import monotonic_ns
from typing import Any, NamedTuple

import torch

from colltrace.format.journal import Done, Kind, event
from colltrace.record.torch.operators import tensors_in
from colltrace.record.torch.tickets import BLOCKING, SHIFT
from colltrace.record.writer import SlotWriter

_ANCHOR_NS = 1_000_000_000  # elapsed times are float32 milliseconds, and the two clocks drift
_MAX_UNREAD = 1 << 12


class _Anchor:
    """An event on an idle stream, which the device therefore passes as it is recorded."""

    def __init__(self, module: Any, stream: Any) -> None:
        self.event = module.Event(enable_timing=True)
        self.host_ns = monotonic_ns()
        self.event.record(stream)


class _Stamp(NamedTuple):
    event: Any
    recorded_ns: int
    anchor: _Anchor
    kind: int
    call: int
    detail: int


class DeviceTimer:
    """Touches the device only on the job's own threads, and never while they capture a graph."""

    def __init__(self, writer: SlotWriter) -> None:
        self._writer = writer
        self._device: Any = None
        self._module: Any = None
        self._idle_stream: Any = None
        self._anchor: _Anchor | None = None
        self._unread: deque[_Stamp] = deque(maxlen=_MAX_UNREAD)
        self._reading = threading.Lock()

    def start(self, ticket: int, args: Any) -> None:
        """The stream reaches this when the call's inputs are ready."""
        if self._device is None:
            with torch._C.DisableTorchFunction():
                device = next(tensors_in(list(args))).device
            self._module = torch.get_device_module(device)
            self._device = device
        self._stamp(Kind.DEVICE_START, ticket, 0)

    def finish(self, ticket: int) -> None:
        """After a wait, the stream may also have been held up by other work than the call."""
        self._stamp(Kind.DONE, ticket, Done.DEVICE if ticket & BLOCKING else Done.UPPER_BOUND)

    def collect(self) -> None:
        if self._is_safe() and self._reading.acquire(blocking=False):
            try:
                while self._unread and _has_passed(self._unread[0]):
                    self._write(self._unread.popleft())
            finally:
                self._reading.release()

    def _is_safe(self) -> bool:
        capturing = getattr(self._module, "is_current_stream_capturing", bool)
        return self._device is not None and not capturing()

    def _stamp(self, kind: int, ticket: int, detail: int) -> None:
        if not self._is_safe():
            return
        if self._anchor is None or monotonic_ns() - self._anchor.host_ns > _ANCHOR_NS:
            self._idle_stream = self._idle_stream or self._module.Stream(self._device)
            self._anchor = _Anchor(self._module, self._idle_stream)
        marker, now = self._module.Event(enable_timing=True), monotonic_ns()
        marker.record(self._module.current_stream(self._device))
        self._unread.append(_Stamp(marker, now, self._anchor, kind, ticket >> SHIFT, detail))
        self.collect()

    def _write(self, stamp: _Stamp) -> None:
        time_ns = stamp.anchor.host_ns + int(stamp.anchor.event.elapsed_time(stamp.event) * 1e6)
        # Nothing passes before it is recorded, so if it seems to, the anchor was late by that much.
        early = max(stamp.recorded_ns - time_ns, 0)
        stamp.anchor.host_ns += early
        self._writer.write(event(stamp.kind, time_ns + early, stamp.call, detail=stamp.detail))


def _has_passed(stamp: _Stamp) -> bool:
    return bool(stamp.event.query() and stamp.anchor.event.query())
