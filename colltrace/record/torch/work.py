"""Following a call from the method that makes it to the wait for its Work."""

import sys
import weakref
from collections.abc import Callable, Sequence
from time import monotonic_ns
from types import CodeType, FrameType
from typing import Any

import torch
from torch.distributed import ProcessGroup, Work

from colltrace.format.journal import Done, Kind, Release
from colltrace.format.records import Group
from colltrace.record.torch import refusals
from colltrace.record.torch.context import thread
from colltrace.record.torch.failures import failure_to_complete, is_about_the_call
from colltrace.record.torch.flags import ANY_SOURCE, BLOCKING, FOLLOWED, GRADIENTS, HANDLE, index_of
from colltrace.record.torch.operators import position_of, schemas
from colltrace.record.torch.patching import patch_methods
from colltrace.record.torch.session import Session, attempt, attempt_shallow, live
from colltrace.record.warning import message_of

Method = Callable[..., Any]

OPERATORS_LACK_ASYNC_OP = position_of("async_op", schemas()["allreduce_"]) < 0  # before torch 2.8
_POLL_NS = 1_000_000_000  # polls that find nothing are written this often
_HANDING_OVER = ("get_future", "get_future_result", "block_current_stream", "synchronize", "boxed")
_graphs_may_wait = torch._C._distributed_c10d._allow_inflight_collective_as_graph_input


class Handle(weakref.ref[Any]):
    """A weak reference to a Work that Python code holds, and what is known of its calls.

    The Work's death runs no Python code, since Python would swallow what a signal handler raised
    there. It only puts the handle among the session's lost ones.
    """

    _group: Group | None = None  # of a receive from any source
    _is_done = _is_handed_over = False
    _polls = _polled_ns = 0

    def __new__(cls, session: Session, work: Any, *_: Any) -> "Handle":
        return super().__new__(cls, work, session.lost_handles.append)

    def __init__(self, session: Session, work: Any, call_ids: Sequence[int], pg: Any) -> None:
        self.key = id(work)
        self.is_owed = bool(call_ids[0] & HANDLE) and not _graphs_may_wait()  # a wait, by the user
        self._session, self._call_ids = session, call_ids
        if call_ids[0] & ANY_SOURCE:
            self._group = session.groups.find(pg)
        session.blocking.pop(self.key, None)  # a dead Work's, for which torch never waited
        with session.journal.lock:
            if session.lost_handles:
                session.release_lost_handles()
            session.handles[self.key] = self

    def begin_wait(self, frame: FrameType) -> None:
        """Record that a thread starts to wait, unless that is part of the call itself."""
        self.is_owed = False
        if self._is_done or self._call_ids[0] & BLOCKING:
            return
        if self._polls:
            self._write_polls()
        for call_id in self._call_ids:
            self._session.begin_wait(call_id, frame)

    def end_wait(self, work: Any) -> None:
        """Record that a wait has returned."""
        if self._is_done:
            return
        source = self._group.ranks[work._source_rank()] if self._group else -1
        for call_id in self._call_ids:
            self._session.waited(call_id, source)
        self._is_done = True
        self._session.handles.pop(self.key, None)

    def wait_raised(self, work: Any, error: BaseException) -> None:
        """Record that a wait ended in an exception."""
        if not is_about_the_call(error):
            self.end_wait(work)
        elif not isinstance(error, TypeError):  # which is about the arguments of the wait itself
            for call_id in self._call_ids:
                wait_raised(self._session, call_id, error)

    def polled(self, completed: bool) -> None:
        """Record the answer of `is_completed`."""
        if self._is_done:
            return
        if completed:
            self._write_polls()
            self._is_done, self.is_owed = True, False
            self.mark(Kind.DONE, detail=Done.UPPER_BOUND)
            return
        self._polls += 1
        if monotonic_ns() - self._polled_ns > _POLL_NS:
            self._write_polls()

    def hand_over(self) -> None:
        """Record that a future or the framework takes over the waiting."""
        if self._is_done or self._is_handed_over:
            return
        session, self.is_owed, self._is_handed_over = self._session, False, True
        self.mark(Kind.RELEASE, detail=Release.HANDED_OVER)
        if self._call_ids[0] & GRADIENTS:
            for call_id in self._call_ids:
                session.kernels.add_awaited(session.awaiter("gradients"), call_id)
        elif thread.name is not None and not session.backwards:
            session.set_origin(session.origin_here())

    def mark(self, kind: int, value: int = 0, ref: int = 0, detail: int = 0) -> None:
        """Write an event for each of the calls."""
        for call_id in self._call_ids:
            self._session.mark(kind, index_of(call_id), value, ref, detail)

    def _write_polls(self) -> None:
        """Write the count of the polls that have found nothing since the last time."""
        if self._polls:
            self.mark(Kind.POLL, self._polls, self._session.stack_of(sys._getframe()))
            self._polls, self._polled_ns = 0, monotonic_ns()


def install() -> None:
    """Patch the methods of ProcessGroup and Work."""
    patch_methods(ProcessGroup, dict.fromkeys(refusals.METHODS, _issuing))
    if OPERATORS_LACK_ASYNC_OP:
        patch_methods(ProcessGroup, dict.fromkeys(refusals.METHODS, _explaining))
    batching = {"_start_coalescing": _starting_batch, "_end_coalescing": _ending_batch}
    patch_methods(ProcessGroup, batching | {"abort": _aborting})
    waiting = {"wait": _waiting, "is_completed": _polling}
    patch_methods(Work, waiting | dict.fromkeys(_HANDING_OVER, _handing_over))


def is_method_patch(code: CodeType) -> bool:
    """Whether this is the code of a patch on a method of ProcessGroup that makes a call."""
    return code.co_filename == __file__ and code.co_name in refusals.METHODS


def follow(session: Session, work: Any, call_id: int, pg: Any) -> None:
    """Tie a call that Python made to its batch or its Work."""
    if thread.batch is not None:
        thread.batch.append(call_id)
    elif work is None:
        session.returned(call_id)
    else:
        Handle(session, work, (call_id,), pg)


def wait_raised(session: Session, call_id: int, error: BaseException) -> None:
    """Record a wait that ended in an exception.

    Python runs a signal handler only once torch has returned, so its exception means success.
    """
    if not is_about_the_call(error):
        session.waited(call_id)
        return
    message = message_of(error)
    session.failed(call_id, failure_to_complete(message, alone=bool(call_id & BLOCKING)), message)


def _issuing(original: Method) -> Method:
    """The patch of a method that makes a call, such as `allreduce`."""

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        session = live.session
        if session is None:
            return original(self, *args, **kwargs)
        if takeover := session.takeover:
            attempt(takeover, sys._getframe().f_back)
        try:
            work = original(self, *args, **kwargs)
        except BaseException as error:
            if not session.kernels.take_issued():
                attempt(refusals.method_raised, session, original.__name__, self, error)
            raise
        call_id = session.kernels.take_issued()
        if call_id & (BLOCKING | ANY_SOURCE) == BLOCKING and work is not None:
            session.blocking[id(work)] = call_id  # torch waits at once, so no Handle is needed
        elif call_id:
            attempt_shallow(follow, session, work, call_id, self)
        return work

    return method


def _explaining(original: Method) -> Method:
    """A further patch of such a method, which tells the kernel what older operators do not."""

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        session = live.session
        if session is None:
            return original(self, *args, **kwargs)
        caller, outer = sys._getframe().f_back, thread.scope
        async_op = reduce_op = None
        if caller and caller.f_globals.get("__name__") == "torch.distributed.distributed_c10d":
            async_op = bool(caller.f_locals.get("async_op"))
        if args and hasattr(args[-1], "reduceOp"):
            reduce_op = args[-1].reduceOp.op.name.lower()
        try:
            session.set_scope(outer._replace(async_op=async_op, reduce_op=reduce_op))
            return original(self, *args, **kwargs)
        finally:
            session.set_scope(outer)

    return method


def _starting_batch(original: Method) -> Method:
    """The patch of `_start_coalescing`."""

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(self, *args, **kwargs)
        if session := live.session:
            thread.batch = []
            session.set_scope(thread.scope._replace(coalescing=True))
        return result

    return method


def _ending_batch(original: Method) -> Method:
    """The patch of `_end_coalescing`, which launches a batch's calls and returns their one Work."""

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        session, call_ids, thread.batch = live.session, thread.batch, None
        if session:
            session.set_scope(thread.scope._replace(coalescing=False))
        if not (session and call_ids):
            return original(self, *args, **kwargs)
        try:
            work = original(self, *args, **kwargs)
        except Exception as error:
            attempt(_batch_raised, session, call_ids, error)
            raise
        attempt(_follow_batch, session, work, call_ids, self)
        return work

    return method


def _batch_raised(session: Session, call_ids: list[int], error: Exception) -> None:
    """Record the error with which a batch's launch ended."""
    if is_about_the_call(error):
        for call_id in call_ids:
            wait_raised(session, call_id, error)


def _follow_batch(session: Session, work: Any, call_ids: list[int], pg: Any) -> None:
    """Tie a batch's calls to its Work. Without one, the batch ran on the caller's stream."""
    if work is None:
        session.waited_earlier(call_id | BLOCKING for call_id in call_ids)
        return
    for call_id in call_ids:
        if call_id & FOLLOWED:
            session.markers.launched(call_id, work)
    Handle(session, work, call_ids, pg)


def _aborting(original: Method) -> Method:
    """The patch of `abort`."""

    def method(self: Any) -> Any:
        if session := live.session:
            attempt(session.monitor.note_abort, self)
        return original(self)

    return method


def _waiting(original: Method) -> Method:
    """The patch of `Work.wait`."""

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        session = live.session
        if session is None:
            return original(self, *args, **kwargs)
        call_id = session.blocking.pop(id(self), 0)
        if not call_id:
            if handle := handle_of(self):
                attempt_shallow(handle.begin_wait, sys._getframe())
                return _wait_for_handle(handle, original, self, args, kwargs)
            return original(self, *args, **kwargs)
        try:
            completed = original(self, *args, **kwargs)
        except BaseException as error:
            attempt(wait_raised, session, call_id, error)
            raise
        attempt_shallow(session.waited, call_id)
        return completed

    return method


def _wait_for_handle(handle: Handle, wait: Method, work: Any, args: Any, kwargs: Any) -> Any:
    """Wait for a Work that has a handle, and record how the wait ends."""
    try:
        completed = wait(work, *args, **kwargs)
    except BaseException as error:
        attempt(handle.wait_raised, work, error)
        raise
    if completed:
        attempt_shallow(handle.end_wait, work)
    return completed


def _polling(original: Method) -> Method:
    """The patch of `Work.is_completed`."""

    def method(self: Any) -> Any:
        completed = original(self)
        if handle := handle_of(self):
            attempt(handle.polled, completed)
        return completed

    return method


def _handing_over(original: Method) -> Method:
    """The patch of a method of Work after which its holder need not wait, as `get_future`."""

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(self, *args, **kwargs)
        if handle := handle_of(self):
            attempt(handle.hand_over)
        return result

    return method


def handle_of(work: Any) -> Handle | None:
    """A Work's handle. One that is filed under its id may be a dead Work's."""
    session = live.session
    if session is None:
        return None
    handle: Handle | None = session.handles.get(id(work))
    if handle is not None and handle() is work:
        return handle
    followed = session.kernels.take_handle(work)
    if followed is None:
        return None
    return attempt(_adopt, session, work, *followed)


def _adopt(session: Session, work: Any, call_id: int, is_owed: bool) -> Handle:
    """A handle for a Work that the native kernels have followed so far."""
    handle = Handle(session, work, (call_id,), None)
    handle.is_owed = is_owed
    return handle
