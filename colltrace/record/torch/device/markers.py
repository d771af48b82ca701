"""What the job's threads leave around a queued call, for the monitor's thread to look at.

csrc/markers.h does the same without the GIL.
"""

from collections import defaultdict, deque
from enum import IntEnum
from time import monotonic_ns
from typing import Any, NamedTuple, Protocol

from torch.distributed import Work

from colltrace.record.guard import ignoring
from colltrace.record.torch import flags
from colltrace.record.torch.device.runtime import DeviceError, Runtime

MAX_EVENTS = 1 << 15  # in a process. While all are in use, further calls are not followed
MAX_MARKERS = 1 << 17  # not yet taken by the monitor, which may be blocked in the driver

# Straggler analysis needs every call of a few consecutive steps, on all ranks alike. The periods
# are primes, so that they keep no time with work that a job does every so many steps.
_FIRST_STEPS, _STEP_PERIOD, _STEP_WINDOW = 128, 61, 7
FIRST_CALLS, CALL_PERIOD, CALL_WINDOW = 8192, 20_011, 2048

_result_future = vars(Work).get("get_future_result")  # before it is patched


class Timing(IntEnum):
    """Which calls are timed on the device at present."""

    NONE = 0
    ALL = 1
    BY_INDEX = 2  # in a job that marks no steps


class Point(IntEnum):
    """The moment in a call's life at which a marker was left."""

    BEFORE_CALL = 0  # its event passes when the caller's stream reaches the call
    LAUNCHED = 1  # its future, if it has one, completes with the call
    AFTER_CALL = 2  # its event passes exactly when the call has finished
    BEFORE_WAIT = 3  # its event passes when the stream reaches the wait
    AFTER_WAIT = 4  # its event passes when the call has finished, or later
    WITHDRAWN = 5  # the call raised an error, and is not to be followed


class Marker(NamedTuple):
    """One point in one call's life."""

    point: int
    call_id: int
    counter: int  # of the call's lane; only with BEFORE_CALL
    event: int  # 0 for none
    future: Any
    left_ns: int

    @property
    def is_wait_of_other_stream(self) -> bool:
        """Whether this is a wait for a blocking call, which may come at any time after it."""
        return self.point == Point.BEFORE_WAIT and bool(self.call_id & flags.BLOCKING)


class Markers(Protocol):
    """What the Python markers and the native ones both offer."""

    timing: int

    def before_call(self, call_id: int, counter: int, may_time: bool, /) -> int:
        """Begin to follow a call, if that can be done, and return its id with flags that say so."""

    def launched(self, call_id: int, work: Any, /) -> None:
        """Note that the backend has queued a followed call. `work` may be None."""

    def leave(self, point: int, call_id: int, /) -> None:
        """Leave a marker for a followed call, with an event on this thread's stream."""

    def take(self) -> list[Any]:
        """The markers that were left since the last time, as tuples, in order."""

    def recycle(self, call_id: int, event: int, /) -> None:
        """Give back an event that a marker of this call had."""


def timing_of_step(step: int) -> Timing:
    """Whether the calls of a step are among those that are timed by default."""
    if step < _FIRST_STEPS or step % _STEP_PERIOD < _STEP_WINDOW:
        return Timing.ALL
    return Timing.NONE


class PythonMarkers:
    """The markers of the Python path. Without a runtime, no call may have USES_EVENTS."""

    def __init__(self, runtime: Runtime | None) -> None:
        self.timing = int(Timing.NONE)
        self._runtime: Any = runtime
        self._left: deque[tuple[Any, ...]] = deque()
        self._free: dict[int, list[int]] = defaultdict(list)  # events, by device and TIMED
        self._events = 0

    def before_call(self, call_id: int, counter: int, may_time: bool = True, /) -> int:
        """Begin to follow a call, if that can be done, and return its id with flags that say so."""
        if len(self._left) >= MAX_MARKERS:
            return call_id
        followed, event, now = call_id | flags.FOLLOWED, 0, monotonic_ns()
        if call_id & flags.USES_EVENTS:
            if may_time and self._is_timed(flags.index_of(call_id)):
                followed |= flags.TIMED
            event = self._record_event(followed)
            if not event:
                return call_id
        self._left.append((_BEFORE_CALL, followed, counter, event, None, now))
        return followed

    def launched(self, call_id: int, work: Any, /) -> None:
        """Note that the backend has queued a followed call, with its future if it has one."""
        if work is None and call_id & flags.SYNCHRONOUS:
            self.leave(_AFTER_CALL, call_id)
            return
        future = None
        if work is not None and call_id & flags.USES_FUTURE:
            future = _future_of(work)
        self._left.append((_LAUNCHED, call_id, 0, 0, future, 0))

    def leave(self, point: int, call_id: int, /) -> None:
        """Leave a marker for a followed call, with an event on this thread's stream."""
        event, now = 0, monotonic_ns()
        if call_id & flags.USES_EVENTS and point != _WITHDRAWN:
            event = self._record_event(call_id)
        self._left.append((point, call_id, 0, event, None, now))

    def take(self) -> list[Any]:
        """The markers that were left since the last time, in order."""
        return [self._left.popleft() for _ in range(len(self._left))]

    def recycle(self, call_id: int, event: int, /) -> None:
        """Put an event back into the pool."""
        self._free[call_id & _POOL_BITS].append(event)

    def _is_timed(self, index: int) -> bool:
        """Whether the call with this index is to be timed."""
        if self.timing != _BY_INDEX:
            return bool(self.timing)
        return index < FIRST_CALLS or index % CALL_PERIOD < CALL_WINDOW

    def _record_event(self, call_id: int) -> int:
        """An event at the end of this thread's stream on the call's device, or 0 if none can be."""
        runtime, device = self._runtime, flags.device_of(call_id)
        previous = runtime.enter_device(device)
        try:
            stream = runtime.current_stream(device)
            if runtime.is_capturing(stream):
                return 0
            event = self._free_event(call_id)
            if event:
                runtime.record(event, stream)
            return event
        except DeviceError:
            return 0  # the job is about to meet the same error
        finally:
            if previous != device:
                runtime.leave_device(previous)

    def _free_event(self, call_id: int) -> int:
        """An event from the pool, or a new one, or 0 if there are too many."""
        try:
            return self._free[call_id & _POOL_BITS].pop()
        except IndexError:
            if self._events >= MAX_EVENTS:
                return 0
        self._events += 1
        return int(self._runtime.new_event(bool(call_id & flags.TIMED)))


def _future_of(work: Any) -> Any:
    """The future of a Work's success or failure, which holds no tensor. None if it has none."""
    if _result_future is None:
        return None
    with ignoring(RuntimeError):
        return _result_future(work)
    return None


# Plain numbers, since an enum's members are slow to look up.
_BEFORE_CALL, _LAUNCHED = int(Point.BEFORE_CALL), int(Point.LAUNCHED)
_AFTER_CALL, _WITHDRAWN = int(Point.AFTER_CALL), int(Point.WITHDRAWN)
_BY_INDEX = int(Timing.BY_INDEX)
_POOL_BITS = flags.DEVICE_MASK << flags.DEVICE_SHIFT | flags.TIMED
