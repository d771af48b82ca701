"""The thread that reads the markers, and writes what the device has done into the journal."""

import _thread
from time import monotonic_ns
from typing import Any, cast

import torch

from colltrace.format.journal import Failure, Kind, event
from colltrace.format.records import Error
from colltrace.record.config import is_on
from colltrace.record.recording import Recording
from colltrace.record.sink import slots_of
from colltrace.record.threads import HiddenThread
from colltrace.record.torch import flags
from colltrace.record.torch.device.backends import DeviceBackend
from colltrace.record.torch.device.markers import Marker, Markers, Point, Timing, timing_of_step
from colltrace.record.torch.device.progress import GroupProgress, QueuedCall
from colltrace.record.torch.device.runtime import DeviceError, Runtime
from colltrace.record.torch.device.times import DeviceTimes
from colltrace.record.torch.groups import Carrier

_SETTING = "COLLTRACE_DEVICE_TIMING"
_POLL_S = 0.1
_LAST_LOOK_DEADLINE_S = 2  # a hung driver must not keep the process from ending
_MAX_UNAWAITED = 1 << 14


def load_runtime() -> Runtime | None:
    """The runtime for events, or None where none are to be recorded."""
    # Under HIP, a query can spoil a capture on another thread whatever this thread's mode.
    if not is_on(_SETTING, default=not torch.version.hip):
        return None
    try:
        return Runtime()
    except AttributeError:
        return None


class DeviceMonitor:
    """Follows a recording's queued calls to their ends. Its thread starts with the first of them.

    The thread is not the watchdog's, so that a driver that blocks it stops no heartbeat.
    """

    def __init__(self, recording: Recording, markers: Markers, runtime: Runtime | None) -> None:
        self._recording, self._markers = recording, markers
        self._sources: tuple[Markers, ...] = (markers,)  # all that there have been, in order
        self._runtime: Any = runtime  # without one, no marker has an event
        self._times_all = is_on(_SETTING)
        markers.timing = self._timing = Timing.ALL if self._times_all else Timing.BY_INDEX
        self._backends: dict[int, DeviceBackend] = {}  # by the ref of their group
        self._backend_of_lane: dict[int, DeviceBackend] = {}  # by the lane's counter
        self._thread: HiddenThread | None = None
        self._stop = _thread.allocate_lock()  # held until the thread is to stop
        self._stop.acquire()
        # The rest belongs to the monitor's thread.
        self._groups: dict[DeviceBackend, GroupProgress] = {}
        self._failed: set[DeviceBackend] = set()
        self._calls: dict[int, QueuedCall] = {}  # by their ids
        self._unawaited: dict[int, None] = {}  # the ids of timed calls that ended before a wait
        self._times = DeviceTimes(recording.writer, markers, cast(Runtime, runtime))

    def follow(self, site_flags: int, counter: int, carrier: Carrier, pg: Any, device: Any) -> int:
        """Prepare to follow the calls of a site, and return the flags that say by what means."""
        with self._recording.journal.lock:
            ref = carrier.group.ref
            if ref not in self._backends:
                self._backends[ref] = DeviceBackend(pg, device, carrier.backend)
            backend = self._backend_of_lane[counter] = self._backends[ref]
            means = self._means(site_flags, backend, device)
            if not means:
                self._note_no_completion(backend)
            elif self._thread is None:
                self._thread = HiddenThread(self._run)
        return means

    def records_events(self, device: Any) -> bool:
        """Whether calls on a device can be followed by events."""
        return self._runtime is not None and device.type == "cuda"

    def replace_markers(self, markers: Markers) -> None:
        """Go on with other kernels' markers, after those that the present ones still hold."""
        markers.timing = self._timing
        self._markers, self._sources = markers, (*self._sources, markers)
        self._times.use_markers(markers)

    def begin_step(self, step: int) -> None:
        """Choose whether the calls of a new step are timed."""
        timing = timing_of_step(step)
        if timing is not self._timing and not self._times_all:
            self._markers.timing = self._timing = timing

    def note_abort(self, pg: Any) -> None:
        """Stop following a group that the job is about to abort. None stands for all groups."""
        for backend in list(self._backends.values()):
            if pg is None or backend.serves(pg):
                backend.is_aborted = True

    def stop(self) -> None:
        """Have the thread take its last look and end."""
        if self._stop.locked():
            self._stop.release()

    def finish(self) -> None:
        """Stop, and wait for the last look."""
        self.stop()
        if self._thread is not None:
            self._thread.join(_LAST_LOOK_DEADLINE_S)

    def _means(self, site_flags: int, backend: DeviceBackend, device: Any) -> int:
        """USES_EVENTS, USES_FUTURE, both or neither."""
        means = 0
        if self.records_events(device):
            means = flags.USES_EVENTS
        # The event after a blocking call shows its end sooner than its future does.
        needs_no_future = means and site_flags & flags.BLOCKING and backend.reports_errors
        if backend.completes_futures and not needs_no_future:
            means |= flags.USES_FUTURE
        return means

    def _note_no_completion(self, backend: DeviceBackend) -> None:
        """Say in the trace that the ends of some of a backend's calls cannot be learnt."""
        self._recording.add_limit(
            f"whether the device finished calls on {backend.name}: this torch gives no completion "
            "for them, and no CUDA events were recorded"
        )

    def _run(self) -> None:
        """The thread: look at the device until told to stop, and then once more."""
        try:
            while not self._stop.acquire(timeout=_POLL_S):
                self.look(is_last=False)
            self.look(is_last=True)
        except DeviceError as error:
            self._recording.add_limit(f"what the device finished after it reported: {error}")
        except Exception as error:
            self._recording.journal.cut(error)

    def look(self, is_last: bool) -> None:
        """Take the new markers, ask the device about them, and write what has changed."""
        for source in self._sources:
            for fields in source.take():
                self._apply(Marker._make(fields))
        for backend, progress in list(self._groups.items()):
            if progress:
                self._look_at_group(backend, progress, is_last)
            if not progress:
                del self._groups[backend]
        self._times.write(everything=is_last)

    def _apply(self, marker: Marker) -> None:
        """Add a marker to what is known of its call."""
        if marker.point == Point.BEFORE_CALL:
            self._begin_call(marker)
            return
        call = self._calls.get(marker.call_id)
        if call is None:
            self._apply_late(marker)
        elif marker.point == Point.WITHDRAWN:
            self._groups[self._backend_of(call)].remove(call)
            self._drop(call)
        else:
            call.add(marker)
            if call.future is None and not marker.call_id & flags.USES_EVENTS:
                self._note_no_completion(self._backend_of(call))

    def _apply_late(self, marker: Marker) -> None:
        """Deal with a marker of a call that has finished, or has been dropped."""
        if marker.call_id not in self._unawaited and not marker.is_wait_of_other_stream:
            self._times.discard(marker)
            return
        self._times.read_later(marker)
        if marker.point in (Point.AFTER_CALL, Point.AFTER_WAIT):
            del self._unawaited[marker.call_id]

    def _begin_call(self, marker: Marker) -> None:
        """Begin to follow a call."""
        if marker.event:
            self._times.use_device(flags.device_of(marker.call_id))
        call = self._calls[marker.call_id] = QueuedCall(marker, markers=[marker])
        backend = self._backend_of(call)
        if backend not in self._groups:
            self._groups[backend] = GroupProgress(self._runtime)
        self._groups[backend].add(call)

    def _backend_of(self, call: QueuedCall) -> DeviceBackend:
        """The backend that carries a call."""
        return self._backend_of_lane[call.start.counter]

    def _look_at_group(self, backend: DeviceBackend, group: GroupProgress, is_last: bool) -> None:
        """Write which of a group's calls have finished, stalled or failed."""
        is_destroyed = backend.is_destroyed()
        finished = group.count_finished()
        # Asked after the events: the abort that follows a failure lets all of them pass.
        failure = backend.failure()
        if backend.is_aborted:
            self._drop_all(group)
            return
        if failure is None or not group.is_all(finished):
            for calls in group.remove_finished(finished, monotonic_ns()):
                self._finish_calls(calls)
        if failure is None:
            failure = group.failure()
        if failure is not None:
            self._fail(backend, group, failure)
            return
        self._failed.discard(backend)
        if is_destroyed:
            self._drop_all(group)
            return
        self._write_pending(group, at_once=is_last)
        for call in group.unknowable(monotonic_ns()):
            group.remove(call)
            self._drop(call)

    def _finish_calls(self, calls: list[QueuedCall]) -> None:
        """Write that the first calls of a lane are done. The newest stands for all of them."""
        for call in calls:
            del self._calls[call.start.call_id]
            for marker in call.markers:
                self._times.read_later(marker)
            if call.end is None and call.start.call_id & flags.TIMED:
                self._unawaited[call.start.call_id] = None
        while len(self._unawaited) > _MAX_UNAWAITED:
            del self._unawaited[next(iter(self._unawaited))]
        self._times.seen_finished(calls[-1].start.call_id)

    def _write_pending(self, group: GroupProgress, at_once: bool) -> None:
        """Write a PENDING event for each stalled lane, after all that is known to be done."""
        stalled = list(group.stalled(monotonic_ns(), at_once))
        if stalled:
            self._times.write(everything=True)
        for call, state in stalled:
            self._recording.writer.mark(Kind.PENDING, call.index, 0, 0, state)
            has_unread_start = call.start.call_id & flags.TIMED and not call.is_reached
            if has_unread_start and self._times.write_start(call.start):
                self._times.discard(call.pass_start())

    def _fail(self, backend: DeviceBackend, group: GroupProgress, failure: Failure) -> None:
        """Put the watchdog's first failure down to the group's oldest call, and drop the rest."""
        if backend not in self._failed:
            self._failed.add(backend)
            self._write_pending(group, at_once=True)
            call, now = group.oldest(), monotonic_ns()
            message = backend.message(failure, now - call.start.left_ns)
            failed = event(Kind.FAILED, now, call.index, detail=failure)
            self._recording.journal.append(failed + slots_of(Error(now, call.index, message)))
        self._drop_all(group)

    def _drop_all(self, group: GroupProgress) -> None:
        """Stop following a group's calls."""
        for call in group.remove_all():
            self._drop(call)

    def _drop(self, call: QueuedCall) -> None:
        """Forget a call that was not seen to finish."""
        del self._calls[call.start.call_id]
        for marker in call.markers:
            self._times.discard(marker)
