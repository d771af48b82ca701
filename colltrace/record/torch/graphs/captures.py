"""What each graph holds: the calls and the ends of steps that came while it was captured."""

import sys
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch

from colltrace.format.records import Group, Signature
from colltrace.record import steps
from colltrace.record.guard import ignoring
from colltrace.record.stacks import Places, places_from
from colltrace.record.torch import flags
from colltrace.record.torch.groups import Carrier, counter_of
from colltrace.record.torch.patching import Observation
from colltrace.record.torch.session import Session

_UNKNOWN_GRAPH = "the replays of a CUDA graph that was captured without torch.cuda.CUDAGraph"
_NO_EVENTS = "whether the device finished the replays of CUDA graphs: no CUDA events were recorded"


class CapturedCall(NamedTuple):
    """A call in a graph."""

    signature: Signature
    group: Group
    counter: int
    places: Places  # from the call out to the function that began the capture
    flags: int  # of its id in a replay


StepEnd = Callable[[], None]  # marks a step


@dataclass(eq=False)
class Capture:
    """One capture of one graph. It keeps neither the graph, its tensors nor its groups alive."""

    session: Session
    began_at: Places
    thread: int = field(default_factory=threading.get_ident)
    contents: list[CapturedCall | StepEnd] = field(default_factory=list)
    device: Any = None  # of its calls
    ordering_stream: int | None = None  # that of its first blocking call


of_graph: "weakref.WeakKeyDictionary[Any, Capture]" = weakref.WeakKeyDictionary()
_open: list[Capture] = []  # those under way, oldest first


def begin(session: Session, graph: Any, *_: Any, **__: Any) -> Observation:
    """Observe `capture_begin`."""
    if (yield).error is not None:
        return
    _close(of_graph.get(graph))
    capture = of_graph[graph] = Capture(session, places_from(sys._getframe()))
    _open.append(capture)
    steps.hold_back = _add_step_end
    session.kernels.forget()  # a call that they know would not come to `add`


def end(session: Session, graph: Any, *_: Any, **__: Any) -> Observation:
    """Observe `capture_end`. If that fails, or there was nothing of note, no replay is recorded."""
    _, error = yield
    capture = of_graph.get(graph)
    _close(capture)
    if capture and (error is not None or not capture.contents):
        del of_graph[graph]


def reset(session: Session, graph: Any) -> Observation:
    """Observe `reset`, which empties a graph."""
    yield
    _close(of_graph.pop(graph, None))


def is_capturing(device: Any) -> bool:
    """Whether work on this thread's stream on a device goes into a graph."""
    if device.type != "cuda":
        return False
    with ignoring(RuntimeError), torch.cuda.device(device):  # the job is about to meet that error
        return bool(torch.cuda.is_current_stream_capturing())
    return False


def add(
    session: Session, call: Signature, carrier: Carrier, pg: Any, device: Any, places: Places
) -> None:
    """Keep a call with the graph that is being captured."""
    capture = current()
    if capture is None:
        session.recording.add_limit(_UNKNOWN_GRAPH)
        return
    counter = counter_of(carrier.group, call.op, call.peer)
    call_flags = flags.RECORDED | flags.QUEUED | flags.BLOCKING
    call_flags |= (device.index or 0) << flags.DEVICE_SHIFT
    if session.monitor.records_events(device):
        session.monitor.follow(call_flags, counter, carrier, pg, device)
        call_flags |= flags.USES_EVENTS
    else:
        session.recording.add_limit(_NO_EVENTS)
    replayed = replace(call, replayed=True, mode=_mode(capture, call))
    own_places = _within(places, capture.began_at)
    capture.device = device
    capture.contents.append(CapturedCall(replayed, carrier.group, counter, own_places, call_flags))


def add_unwatched(capture: Capture, call: Signature, group: Group) -> None:
    """Keep a call that this thread makes without torch. No event follows it on the device."""
    replayed = replace(call, ref=0, replayed=True, mode=_mode(capture, call))
    places = _within(places_from(sys._getframe()), capture.began_at)
    counter = counter_of(group, call.op, call.peer)
    capture.contents.append(CapturedCall(replayed, group, counter, places, flags.RECORDED))


def current() -> Capture | None:
    """The capture that this thread began; else the newest, as in a backward pass."""
    if not _open:
        return None
    return _of_this_thread() or _open[-1]


def _of_this_thread() -> Capture | None:
    """The newest capture under way that this thread began."""
    for capture in reversed(_open):
        if capture.thread == threading.get_ident():
            return capture
    return None


def _add_step_end(mark: StepEnd) -> bool:
    """Keep the end of a step for the replays of this thread's capture. False if it has none."""
    capture = _of_this_thread()
    if capture is not None:
        capture.contents.append(mark)
    return capture is not None


def _close(capture: Capture | None) -> None:
    """Take a capture from those under way, if it is among them."""
    if capture in _open:
        _open.remove(capture)
    if not _open:
        steps.hold_back = None


def _mode(capture: Capture, call: Signature) -> str:
    """The mode of a call in a replay: "blocking" only for calls that run one after the other."""
    if call.mode != "blocking":
        return "managed"
    if capture.ordering_stream is None:
        capture.ordering_stream = call.stream
    return "blocking" if call.stream == capture.ordering_stream else "managed"


def _within(places: Places, began_at: Places) -> Places:
    """A call's stack without the callers of the function that began the capture.

    How a rank came to capture a graph has nothing to do with when it replays it.
    """
    callers = 0
    for (code, _), (other, _) in zip(reversed(places), reversed(began_at), strict=False):
        if code is not other:
            break
        callers += 1
        if places[-callers] != began_at[-callers]:
            break  # this function began the capture at one line, and makes the call at another
    return places[: len(places) - callers + 1]
