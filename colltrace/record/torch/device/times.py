"""Writing the device's times of timed calls, once their events have passed."""

from collections import deque
from time import monotonic_ns

from colltrace.format.journal import Done, Kind, Reached, event
from colltrace.record.torch import flags
from colltrace.record.torch.device.clock import DeviceClock
from colltrace.record.torch.device.markers import Marker, Markers, Point
from colltrace.record.torch.device.runtime import Runtime
from colltrace.record.writer import SlotWriter

_BOUND_DELAY_NS = 3_000_000_000  # within which a timed call's own end is usually read
_KIND_AND_DETAIL: dict[int, tuple[int, int]] = {
    Point.BEFORE_CALL: (Kind.DEVICE_START, Reached.CALL),
    Point.BEFORE_WAIT: (Kind.DEVICE_START, Reached.WAIT),
    Point.AFTER_CALL: (Kind.DONE, Done.DEVICE),
    Point.AFTER_WAIT: (Kind.DONE, Done.UPPER_BOUND),
}


class DeviceTimes:
    """Reads timed events, and gives all events back to their pool. For the monitor's thread."""

    def __init__(self, writer: SlotWriter, markers: Markers, runtime: Runtime) -> None:
        self._writer, self._markers, self._runtime = writer, markers, runtime
        self._device: int | None = None
        self._clocks: dict[int, DeviceClock] = {}
        self._unread: deque[Marker] = deque()
        self._bounds: dict[int, int] = {}  # when timed calls were seen finished, by their indices

    def use_markers(self, markers: Markers) -> None:
        """Give events back to other markers from here on."""
        self._markers = markers

    def use_device(self, device: int) -> None:
        """Make this thread fit to ask about a device's events."""
        if device != self._device:
            self._runtime.adopt_thread(device)
            self._device = device

    def read_later(self, marker: Marker) -> None:
        """Take over a marker of a finished call: its time is written if it has one."""
        if marker.event and marker.call_id & flags.TIMED:
            self._unread.append(marker)
        else:
            self.discard(marker)

    def discard(self, marker: Marker) -> None:
        """Take over a marker whose time is not wanted."""
        if marker.event:
            self._markers.recycle(marker.call_id, marker.event)

    def seen_finished(self, call_id: int) -> None:
        """Write that a call is done by now. That waits if a better time is likely to follow."""
        index = flags.index_of(call_id)
        if call_id & flags.TIMED:
            self._bounds[index] = monotonic_ns()
        else:
            self._writer.mark(Kind.DONE, index, 0, 0, Done.UPPER_BOUND)

    def write(self, *, everything: bool) -> None:
        """Write the times that can be read. With `everything`, also all bounds that wait."""
        for device in {flags.device_of(marker.call_id) for marker in self._unread}:
            self._clock_of(device).refresh()
        for _ in range(len(self._unread)):
            marker = self._unread.popleft()
            if self.write_time(marker):
                self.discard(marker)
            else:
                self._unread.append(marker)
        now = monotonic_ns()
        for index, seen_ns in list(self._bounds.items()):
            if everything or now - seen_ns > _BOUND_DELAY_NS:
                del self._bounds[index]
                self._writer.write(event(Kind.DONE, seen_ns, index, detail=Done.UPPER_BOUND))

    def write_start(self, marker: Marker) -> bool:
        """Write when the stream reached a timed call that has stalled. False if it has not."""
        self._clock_of(flags.device_of(marker.call_id)).refresh()
        return self.write_time(marker)

    def write_time(self, marker: Marker) -> bool:
        """Write the time of a marker's event. False if it has not passed."""
        clock = self._clock_of(flags.device_of(marker.call_id))
        time_ns = clock.time_of(marker.event, marker.left_ns)
        if time_ns is None:
            return False
        index = flags.index_of(marker.call_id)
        kind, detail = _KIND_AND_DETAIL[marker.point]
        enqueued_ns = marker.left_ns if marker.is_wait_of_other_stream else 0
        self._writer.write(event(kind, time_ns, index, enqueued_ns, detail=detail))
        if kind == Kind.DONE:
            self._bounds.pop(index, None)
        return True

    def _clock_of(self, device: int) -> DeviceClock:
        """A device's clock, with this thread on that device."""
        self.use_device(device)
        if device not in self._clocks:
            self._clocks[device] = DeviceClock(self._runtime)
        return self._clocks[device]
