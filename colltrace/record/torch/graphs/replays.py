"""Writing a graph's calls at each replay, and following the replay on the device.

Nothing is added to a graph. So the device shows only whether it has begun and ended a replay, by
events around it, and those are put down to the replay's last call in each lane.
"""

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import repeat
from types import FrameType
from typing import Any, NamedTuple

import torch

from colltrace.format.journal import Done, Failure, Kind
from colltrace.record.handling import is_handling
from colltrace.record.stacks import Places
from colltrace.record.torch.context import thread
from colltrace.record.torch.device.markers import Point
from colltrace.record.torch.failures import is_about_the_call
from colltrace.record.torch.flags import FOLLOWED, INDEX_SHIFT, RECORDED, USES_EVENTS
from colltrace.record.torch.graphs import captures
from colltrace.record.torch.graphs.captures import Capture, CapturedCall, StepEnd
from colltrace.record.torch.patching import observe, without_dynamo
from colltrace.record.torch.session import Session, attempt, attempt_shallow, live
from colltrace.record.warning import message_of

_OBSERVERS: dict[str, Any] = {
    "capture_begin": captures.begin,
    "capture_end": captures.end,
    "capture_end_pre": captures.end,  # newer versions end a capture in two halves
    "reset": captures.reset,
}
_MAX_PLANS = 1 << 12
# Plain numbers, since an enum's members are slow to look up.
_DONE, _ENQUEUED, _AFTER_CALL = int(Kind.DONE), int(Done.ENQUEUED), int(Point.AFTER_CALL)


@dataclass
class _Stretch:
    """A graph's calls up to the end of a step, or of the graph."""

    signatures: list[int] = field(default_factory=list)
    counters: list[int] = field(default_factory=list)
    step_end: StepEnd | None = None


class _LaneEnd(NamedTuple):
    """A graph's last call in one lane."""

    number: int  # among the graph's calls
    counter: int
    flags: int


class _Plan(NamedTuple):
    """What is written when one graph is replayed from one stack, on one stream."""

    stretches: list[_Stretch]
    lane_ends: list[_LaneEnd]
    in_handler: bool
    places: Places  # keeps alive the code objects by whose addresses the plan is found


class _Replay(NamedTuple):
    """A replay that has been written, and is about to be launched."""

    indices: list[int]  # of its calls
    followed: list[int]  # the ids of those that the device monitor knows of


def install() -> None:
    """Patch the class beneath torch.cuda.CUDAGraph. A build without CUDA has an empty one."""
    if hasattr(torch._C._CUDAGraph, "replay"):
        watch(torch._C._CUDAGraph)


def watch(cls: Any) -> None:
    """Patch a class of graphs."""
    for name in _OBSERVERS.keys() & vars(cls).keys():
        observe(cls, name, _OBSERVERS[name])
    cls.replay = _replaying(cls.replay)


def _replaying(original: Callable[..., Any]) -> Callable[..., Any]:
    """The patch of `replay`."""

    @functools.wraps(original)
    def replay(graph: Any) -> Any:
        session, capture = live.session, captures.of_graph.get(graph)
        if capture is None or capture.session is not session:
            return original(graph)
        caller = sys._getframe().f_back
        if takeover := session.takeover:
            attempt(takeover, caller)
        written = attempt(_write, session, capture, caller)
        if written is None:
            return original(graph)
        try:
            result = original(graph)
        except BaseException as error:
            attempt(_launch_raised, session, written, error)
            raise
        attempt_shallow(_launched, session, written)
        return result

    replay._torchdynamo_disable = True  # type: ignore[attr-defined]
    return replay


def _write(session: Session, capture: Capture, caller: FrameType | None) -> _Replay | None:
    """Write a graph's calls and steps, and leave the markers before them."""
    outer = captures.current()
    if outer and capture.device and captures.is_capturing(capture.device):
        outer.device = capture.device
        outer.contents += list(capture.contents)
        return None
    plan = _plan_for(session, capture, caller)
    if plan.in_handler:
        session.note_handling()
    indices: list[int] = []
    for stretch in plan.stretches:
        indices += map(session.writer.issue, stretch.signatures, stretch.counters)
        if stretch.step_end:
            stretch.step_end()
    followed = []
    for number, counter, flags in plan.lane_ends:
        call_id = indices[number] << INDEX_SHIFT | flags
        # The time from one event to the other is that of the whole graph, and of no call.
        call_id = session.markers.before_call(call_id, counter, False)
        if call_id & FOLLOWED:
            followed.append(call_id)
    return _Replay(indices, followed)


def _launched(session: Session, written: _Replay) -> None:
    """Record that a replay is on the device's queue."""
    for call_id in written.followed:
        session.markers.leave(_AFTER_CALL, call_id)
    none = repeat(0)
    list(map(session.mark, repeat(_DONE), written.indices, none, none, repeat(_ENQUEUED)))


def _launch_raised(session: Session, written: _Replay, error: BaseException) -> None:
    """Record a launch that ended in an exception. A signal handler's comes after its success."""
    if not is_about_the_call(error):
        _launched(session, written)
        return
    for call_id in written.followed:
        session.markers.leave(Point.WITHDRAWN, call_id)
    for index in written.indices[:1]:
        session.failed(index << INDEX_SHIFT | RECORDED, Failure.BROKEN, message_of(error))


def _plan_for(session: Session, capture: Capture, caller: FrameType | None) -> _Plan:
    """The plan of a graph for this thread's stack and stream."""
    stream = None
    if capture.device and capture.device.type == "cuda":
        stream = torch._C._cuda_getCurrentStream(capture.device.index)[0]
    key = capture, session.kernels.stack_key(), thread.name or session.origin.token, stream
    plans = session.interned  # if it is forgotten meanwhile, so is the new plan
    plan: _Plan | None = plans.get(key)
    if plan is None:
        if len(plans) > _MAX_PLANS:
            plans.clear()
        plan = plans[key] = _new_plan(session, capture, caller, stream)
    return plan


@without_dynamo
def _new_plan(
    session: Session, capture: Capture, caller: FrameType | None, stream: int | None
) -> _Plan:
    """Define the signatures that a graph's calls have when it is replayed from a frame."""
    thread_name, places = session.thread_and_stack(caller)
    in_handler = is_handling()

    @functools.cache  # a graph repeats the calls of one layer
    def define(call: CapturedCall) -> int:
        signature = replace(
            call.signature, thread=thread_name, stream=stream, in_handler=in_handler
        )
        return session.intern(signature, call.group, call.places, places)

    stretches, lane_ends, number = [_Stretch()], {}, 0
    for item in capture.contents:
        if not isinstance(item, CapturedCall):
            stretches[-1].step_end = item
            stretches.append(_Stretch())
            continue
        stretches[-1].signatures.append(define(item))
        stretches[-1].counters.append(item.counter)
        if item.flags & USES_EVENTS:
            lane_ends[item.counter] = _LaneEnd(number, item.counter, item.flags)
        number += 1
    return _Plan(stretches, sorted(lane_ends.values()), in_handler, places)
