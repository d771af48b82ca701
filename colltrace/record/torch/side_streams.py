"""When a job's kernels stop for the calls that it makes on side streams, as FSDP and ZeRO do.

Such a call blocks only its own stream. Kernels run on beside it, until their stream is told to wait
for an event that was recorded after the call. Nothing is patched before the first such call.
"""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from colltrace.record.torch.device.markers import Point
from colltrace.record.torch.flags import TIMED
from colltrace.record.torch.patching import replace
from colltrace.record.torch.session import Session, attempt_shallow, live

_MAX_UNAWAITED = 1 << 12  # reached only where no other stream ever waits
_NO_CALLS: frozenset[int] = frozenset()


class _SideStreams:
    """The timed calls that each stream and event is behind, until the current stream waits.

    Call 7 is made on stream A, and A records event E. If B waits for E and then records F, a wait
    for either event is a wait for call 7.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self.of_stream: dict[int, frozenset[int]] = {}  # by the streams' awaiters
        self._of_event: weakref.WeakKeyDictionary[Any, frozenset[int]] = weakref.WeakKeyDictionary()
        self._unawaited: set[int] = set()

    def recorded(self, stream: Any, event: Any) -> None:
        """Note that an event has been put at the end of a stream."""
        awaiter = _awaiter(stream.device_index, stream.stream_id)
        calls = self.of_stream.get(awaiter)
        if calls is None:
            self._of_event.pop(event, None)  # the job may use an event again
            return
        if len(self._unawaited) > _MAX_UNAWAITED:
            self._unawaited.clear()
        made = self._session.kernels.take_awaited(awaiter)
        timed = [call_id for call_id in made if call_id & TIMED]
        self._unawaited.update(timed)
        self.of_stream[awaiter] = self._of_event[event] = calls.union(timed) & self._unawaited

    def waiting(self, stream: Any, event: Any) -> None:
        """Note that a stream is about to wait for an event."""
        calls = self._of_event.get(event, _NO_CALLS) & self._unawaited
        if not calls:
            return
        current_id, *_ = torch._C._cuda_getCurrentStream(stream.device_index)
        if stream.stream_id != current_id:
            awaiter = _awaiter(stream.device_index, stream.stream_id)
            self.of_stream[awaiter] = self.of_stream.get(awaiter, _NO_CALLS) | calls
            return
        self._unawaited -= calls
        for call_id in calls:
            self._session.markers.leave(Point.BEFORE_WAIT, call_id)


def follow(session: Session, device_index: int, stream_id: int) -> int:
    """Begin to follow a side stream, and return the awaiter of its calls."""
    _patch_once()
    awaiter = _awaiter(device_index, stream_id)
    streams = session.interned.setdefault(_SideStreams, _SideStreams(session))
    streams.of_stream.setdefault(awaiter, _NO_CALLS)
    return awaiter


def _patch() -> None:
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


_patch_once = functools.cache(_patch)  # `hide_from_dynamo` finds only plain functions


def _tell(action: Callable[..., None], stream: Any, event: Any) -> None:
    """Call a method of the session's `_SideStreams`, if it has any."""
    if is_dynamo_compiling():
        return
    if not isinstance(event, torch.cuda.Event):  # a torch.Event may allow no weak reference
        return
    session = live.session
    if session and (streams := session.interned.get(_SideStreams)):
        attempt_shallow(action, streams, stream, event)


def _awaiter(device_index: int, stream_id: int) -> int:
    """The key under which the kernels keep a stream's calls."""
    return hash(("stream", device_index, stream_id)) or 1
