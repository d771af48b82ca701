"""When the default stream stops for the calls that FSDP makes on streams of its own.

Such a call blocks only its side stream. Kernels run on beside it, until the default stream is told
to wait for an event that was recorded after the call.
"""

import functools
import weakref
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from colltrace.record.torch.device.markers import Point
from colltrace.record.torch.flags import TIMED
from colltrace.record.torch.patching import replace
from colltrace.record.torch.session import Session, attempt_shallow, live

_DEFAULT_STREAM = 0
_MAX_UNAWAITED = 1 << 12  # reached only where the default stream never waits
_NO_CALLS: frozenset[int] = frozenset()


class _SideStreams:
    """The timed calls that each stream and event is behind, until the default stream waits.

    Call 7 is made on stream A, and A records event E. If B waits for E and then records F, a wait
    for either event is a wait for call 7.
    """

    def __init__(self) -> None:
        self.of_stream: dict[int, frozenset[int]] = {}  # by the streams' awaiters
        self._of_event: weakref.WeakKeyDictionary[Any, frozenset[int]] = weakref.WeakKeyDictionary()
        self._unawaited: set[int] = set()

    def recorded(self, session: Session, stream: Any, event: Any) -> None:
        """Note that an event has been put at the end of a stream."""
        awaiter = _awaiter(stream.device_index, stream.stream_id)
        calls = self.of_stream.get(awaiter)
        if calls is None:
            self._of_event.pop(event, None)  # the job may use an event again
            return
        if len(self._unawaited) > _MAX_UNAWAITED:
            self._unawaited.clear()
        new = [call_id for call_id in session.kernels.take_awaited(awaiter) if call_id & TIMED]
        self._unawaited.update(new)
        self.of_stream[awaiter] = self._of_event[event] = calls.union(new) & self._unawaited

    def waiting(self, session: Session, stream: Any, event: Any) -> None:
        """Note that a stream is about to wait for an event."""
        calls = self._of_event.get(event, _NO_CALLS) & self._unawaited
        if not calls:
            return
        if stream.stream_id != _DEFAULT_STREAM:
            awaiter = _awaiter(stream.device_index, stream.stream_id)
            self.of_stream[awaiter] = self.of_stream.get(awaiter, _NO_CALLS) | calls
            return
        self._unawaited -= calls
        current_stream = torch._C._cuda_getCurrentStream(stream.device_index)[0]
        if current_stream == _DEFAULT_STREAM:  # which is where a marker's event goes
            for call_id in calls:
                session.markers.leave(Point.BEFORE_WAIT, call_id)


def install() -> None:
    """Patch the two methods by which one stream waits for another. `wait_stream` calls both."""
    record_event, wait_event = torch.cuda.Stream.record_event, torch.cuda.Stream.wait_event

    @functools.wraps(record_event)
    def recording(self: Any, event: Any = None) -> Any:
        event = record_event(self, event)
        _tell(_SideStreams.recorded, self, event)
        return event

    @functools.wraps(wait_event)
    def waiting(self: Any, event: Any) -> None:
        _tell(_SideStreams.waiting, self, event)
        wait_event(self, event)

    replace(torch.cuda.Stream, "record_event", recording)
    replace(torch.cuda.Stream, "wait_event", waiting)


def follow(session: Session, device_index: int, stream_id: int) -> int:
    """Begin to follow a side stream, and return the awaiter of its calls."""
    awaiter = _awaiter(device_index, stream_id)
    streams = session.interned.setdefault(_SideStreams, _SideStreams())
    streams.of_stream.setdefault(awaiter, _NO_CALLS)
    return awaiter


def _tell(action: Any, stream: Any, event: Any) -> None:
    """Pass a stream and an event on, if any side stream is followed."""
    if is_dynamo_compiling() or not (session := live.session):
        return
    streams = session.interned.get(_SideStreams)
    if streams and isinstance(event, torch.cuda.Event):
        attempt_shallow(action, streams, session, stream, event)


def _awaiter(device_index: int, stream_id: int) -> int:
    """The key under which the kernels keep a stream's calls."""
    return hash(("stream", device_index, stream_id)) or 1
