"""Which of a group's queued calls the device has finished, judged by their markers."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

from colltrace.format.journal import Failure, Pending
from colltrace.record.torch.device.markers import Marker, Point
from colltrace.record.torch.flags import BLOCKING, index_of

# nccl2's watchdog completes futures once a second, so a shorter stall may be none.
_STALL_NS = 1_250_000_000
_REPEAT_NS = 2_000_000_000
_FORGET_NS = 10_000_000_000  # for a call whose end nothing will ever show
_SUCCESS, _TIMEOUT = 0, 1  # of c10d's WorkResult


class DeviceEvents(Protocol):
    """What `GroupProgress` needs of the device."""

    def has_passed(self, event: int, /) -> bool:
        """Whether the event's stream has come to it."""


@dataclass(slots=True, eq=False)
class QueuedCall:
    """A call that the device is not known to have finished."""

    start: Marker
    is_left: bool = False  # until then the host is in the call, or in its batch
    is_reached: bool = False  # known so, without another look at the start's event
    future: Any = None
    end: Marker | None = None  # the first with an event that cannot pass before the call ends
    markers: list[Marker] = field(default_factory=list)  # all whose events it still holds

    @property
    def index(self) -> int:
        """The call's index in its process."""
        return index_of(self.start.call_id)

    def add(self, marker: Marker) -> None:
        """Take note of a later point in the call's life."""
        is_awaited_next = marker.point == Point.LAUNCHED and marker.call_id & BLOCKING
        if not is_awaited_next:
            self.is_left = True
        if marker.future is not None:
            self.future = marker.future
        if not marker.event:
            return
        self.markers.append(marker)
        if self.end is None and marker.point != Point.BEFORE_WAIT:
            self.end = marker

    def pass_start(self) -> Marker:
        """Note that the stream has reached the call, and give up the marker that showed it."""
        self.is_reached = True
        return self.markers.pop(0)

    def would_show_its_end(self) -> bool:
        """Whether the lack of a sign that it has finished means that it has not."""
        if not self.is_left or self.future is not None:
            return True
        return self.end is not None and self.end.point == Point.AFTER_CALL

    def result(self) -> int | None:
        """The WorkResult with which the backend's watchdog completed its future, if it has."""
        if self.future is None or not self.future.done():
            return None
        return int(self.future.value())


@dataclass
class _Lane:
    """Calls that the device finishes in order: a group's collectives, or messages with one peer."""

    calls: list[QueuedCall] = field(default_factory=list)
    moved_ns: int = 0  # when a call was last seen to have finished
    reported: tuple[int, Pending] | None = None  # the call and state of the last PENDING
    reported_ns: int = 0


class GroupProgress:
    """The unfinished calls of one group on its device.

    Say that calls 4, 5 and 6 are queued in one lane, and the event after 4 has passed. Then
    `count_finished` gives 1 for that lane, and `remove_finished` yields call 4. If nothing changes
    for over a second, `stalled` yields call 5: as REACHED if the event before it has passed.
    """

    def __init__(self, events: DeviceEvents) -> None:
        self._events = events
        self._lanes: dict[int, _Lane] = {}  # by their counters; none is empty

    def __bool__(self) -> bool:
        return bool(self._lanes)

    def add(self, call: QueuedCall) -> None:
        """Put a call at the end of its lane."""
        counter = call.start.counter
        if counter not in self._lanes:
            self._lanes[counter] = _Lane()
        self._lanes[counter].calls.append(call)

    def remove(self, call: QueuedCall) -> None:
        """Stop following one call."""
        lane = self._lanes[call.start.counter]
        lane.calls.remove(call)
        if not lane.calls:
            del self._lanes[call.start.counter]

    def remove_all(self) -> list[QueuedCall]:
        """Stop following every call, and return them."""
        lanes, self._lanes = self._lanes, {}
        return [call for lane in lanes.values() for call in lane.calls]

    def count_finished(self) -> dict[int, int]:
        """How many calls at the front of each lane have finished. It takes few queries."""
        return {counter: self._count_finished(lane) for counter, lane in self._lanes.items()}

    def is_all(self, finished: dict[int, int]) -> bool:
        """Whether counts of finished calls leave no call unfinished."""
        return all(count == len(self._lanes[key].calls) for key, count in finished.items())

    def remove_finished(self, finished: dict[int, int], now: int) -> Iterator[list[QueuedCall]]:
        """Take the counted calls out, and yield those of each lane, oldest first."""
        for counter, count in finished.items():
            if not count:
                continue
            lane = self._lanes[counter]
            done, lane.calls, lane.moved_ns = lane.calls[:count], lane.calls[count:], now
            if not lane.calls:
                del self._lanes[counter]
            yield done

    def oldest(self) -> QueuedCall:
        """The oldest call that is surely unfinished, or else the oldest."""
        heads = [lane.calls[0] for lane in self._lanes.values()]
        return min(heads, key=lambda call: (not call.would_show_its_end(), call.index))

    def failure(self) -> Failure | None:
        """The failure, if any, with which the watchdog has completed a lane's first future."""
        for lane in self._lanes.values():
            result = lane.calls[0].result()
            if result == _TIMEOUT:
                return Failure.TIMEOUT
            if result not in (None, _SUCCESS):
                return Failure.BROKEN
        return None

    def stalled(self, now: int, at_once: bool) -> Iterator[tuple[QueuedCall, Pending]]:
        """The first call of each lane that stands still, if it is time to say so again."""
        for lane in self._lanes.values():
            call = lane.calls[0]
            still_ns = now - max(lane.moved_ns, call.start.left_ns)
            if still_ns < _STALL_NS and not at_once:
                continue
            state = self._state_of(call)
            if state is None:
                continue
            is_news = at_once or lane.reported != (call.index, state)
            if is_news or now - lane.reported_ns > _REPEAT_NS:
                lane.reported, lane.reported_ns = (call.index, state), now
                yield call, state

    def unknowable(self, now: int) -> list[QueuedCall]:
        """The old calls at the front of their lanes about which nothing more can be learnt."""
        found = []
        for lane in self._lanes.values():
            for call in lane.calls:
                is_recent = now - call.start.left_ns < _FORGET_NS
                if is_recent or call.end or self._state_of(call) is not None:
                    break
                found.append(call)
        return found

    def _count_finished(self, lane: _Lane) -> int:
        """The length of the finished front of a lane."""
        if self._is_finished(lane.calls[-1]):
            return len(lane.calls)
        last = len(lane.calls) - 1
        return bisect_left(lane.calls, True, hi=last, key=lambda c: not self._is_finished(c))

    def _is_finished(self, call: QueuedCall) -> bool:
        """Whether a call's own markers show that it has finished."""
        if call.result() == _SUCCESS:
            return True
        return call.end is not None and self._events.has_passed(call.end.event)

    def _state_of(self, call: QueuedCall) -> Pending | None:
        """How far the device is with a call that shows no end. None if it may have finished."""
        event = call.start.event
        may_be_unreached = event and not call.is_reached
        if may_be_unreached and not self._events.has_passed(event):
            return Pending.UNREACHED
        if not call.would_show_its_end():
            return None
        return Pending.REACHED if event else Pending.UNFINISHED
