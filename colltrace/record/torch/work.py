"""Following a call from the method that makes it to the wait for its Work."""

import sys
import weakref
from collections.abc import Callable, Sequence
from time import monotonic_ns
from types import CodeType
from typing import Any

import torch
from torch.distributed import ProcessGroup, Work

from colltrace.format.journal import Done, Kind, Release
from colltrace.record.torch import refusals
from colltrace.record.torch.context import thread
from colltrace.record.torch.failures import failure_to_complete
from colltrace.record.torch.operators import position_of, schemas
from colltrace.record.torch.patching import patch_methods
from colltrace.record.torch.session import Session, attempt, give_up, live
from colltrace.record.torch.tickets import ANY_SOURCE, BLOCKING, GRADIENTS, HANDLE, SHIFT
from colltrace.record.warning import message_of

Method = Callable[..., Any]

IS_LEGACY = position_of("async_op", schemas()["allreduce_"]) < 0
_POLL_NS = 1_000_000_000
_HANDING_OVER = ("get_future", "get_future_result", "block_current_stream", "synchronize", "boxed")
_graphs_may_wait = torch._C._distributed_c10d._allow_inflight_collective_as_graph_input


class Handle:
    """What is known of a Work that Python code holds. It never keeps the Work alive."""

    def __init__(self, session: Session, work: Any, tickets: Sequence[int], pg: Any) -> None:
        self._session, self._tickets, self._key = session, tickets, id(work)
        self._watcher = weakref.ref(work, self._lost)
        self._group = session.groups.find(pg) if tickets[0] & ANY_SOURCE else None
        self._owed = bool(tickets[0] & HANDLE) and not _graphs_may_wait()
        self._done = self._handed_over = False
        self._polls = self._polled_ns = 0
        session.handles[self._key] = self

    def begin_wait(self) -> None:
        self._owed = False
        if not (self._done or self._tickets[0] & BLOCKING):
            self._write_polls()
            self._mark(Kind.WAIT, ref=self._session.stack_here())

    def end_wait(self, work: Any, completed: bool) -> None:
        if completed and not self._done:
            self._done = True
            source = self._group.ranks[work._source_rank()] if self._group else -1
            for ticket in self._tickets:
                self._session.returned(ticket, source)

    def fail(self, error: Exception) -> None:
        for ticket in self._tickets:
            wait_failed(self._session, ticket, error)

    def polled(self, completed: bool) -> None:
        if self._done:
            return
        if completed:
            self._write_polls()
            self._done, self._owed = True, False
            self._mark(Kind.DONE, detail=Done.UPPER_BOUND)
            return
        self._polls += 1
        if monotonic_ns() - self._polled_ns > _POLL_NS:
            self._write_polls()

    def hand_over(self) -> None:
        if self._done or self._handed_over:
            return
        session, self._owed, self._handed_over = self._session, False, True
        self._mark(Kind.RELEASE, detail=Release.HANDED_OVER)
        if self._tickets[0] & GRADIENTS:
            for ticket in self._tickets:
                session.kernels.deposit(session.bin("gradients"), ticket)
        elif thread.name is not None and not session.backwards:
            session.set_origin(session.origin_here())

    def _write_polls(self) -> None:
        if self._polls:
            self._mark(Kind.POLL, self._polls, self._session.stack_here())
            self._polls, self._polled_ns = 0, monotonic_ns()

    def _lost(self, _: object) -> None:
        self._session.handles.pop(self._key, None)
        if self._owed and live.session is self._session:
            attempt(self._mark, Kind.RELEASE, detail=Release.DROPPED)

    def _mark(self, kind: int, value: int = 0, ref: int = 0, detail: int = 0) -> None:
        for ticket in self._tickets:
            self._session.mark(kind, ticket >> SHIFT, value, ref, detail)


def install() -> None:
    patch_methods(ProcessGroup, dict.fromkeys(refusals.METHODS, _issuing))
    if IS_LEGACY:
        patch_methods(ProcessGroup, dict.fromkeys(refusals.METHODS, _explaining))
    patch_methods(ProcessGroup, {"_start_coalescing": _starting, "_end_coalescing": _ending})
    waiting = {"wait": _waiting, "is_completed": _polling}
    patch_methods(Work, waiting | dict.fromkeys(_HANDING_OVER, _handing_over))


def is_method_patch(code: CodeType) -> bool:
    return code.co_filename == __file__ and code.co_name in refusals.METHODS


def _issuing(original: Method) -> Method:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        session = live.session
        if session is None:
            return original(self, *args, **kwargs)
        try:
            work = original(self, *args, **kwargs)
        except Exception as error:
            if not session.take():
                attempt(refusals.refused, session, original.__name__, self, message_of(error))
            raise
        ticket = session.take()
        if ticket & (BLOCKING | ANY_SOURCE) == BLOCKING and work is not None:
            session.handles[id(work)] = ticket  # torch waits at once, so a ticket is enough
        elif ticket:
            attempt(follow, session, work, ticket, self)
        return work

    return method


def follow(session: Session, work: Any, ticket: int, pg: Any) -> None:
    if thread.batch is not None:
        thread.batch.append(ticket)
    elif work is None:
        session.returned(ticket)
    else:
        Handle(session, work, (ticket,), pg)


def _explaining(original: Method) -> Method:
    """Tells the kernel what the operators of older versions of torch do not."""

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        session = live.session
        if session is None:
            return original(self, *args, **kwargs)
        caller = sys._getframe(1)
        is_torch = caller.f_globals.get("__name__") == "torch.distributed.distributed_c10d"
        async_op = bool(caller.f_locals.get("async_op")) if is_torch else None
        reduce_op = getattr(args[-1], "reduceOp", None) if args else None
        name = reduce_op and reduce_op.op.name.lower()
        outer = session.set_scope(thread.scope._replace(async_op=async_op, reduce_op=name))
        try:
            return original(self, *args, **kwargs)
        finally:
            session.set_scope(outer)

    return method


def _starting(original: Method) -> Method:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(self, *args, **kwargs)
        if session := live.session:
            thread.batch = []
            session.set_scope(thread.scope._replace(coalescing=True))
        return result

    return method


def _ending(original: Method) -> Method:
    """Coalesced calls share the one Work that this returns."""

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        session, tickets, thread.batch = live.session, thread.batch, None
        if session:
            session.set_scope(thread.scope._replace(coalescing=False))
        if not (session and tickets):
            return original(self, *args, **kwargs)
        try:
            work = original(self, *args, **kwargs)
        except Exception as error:
            for ticket in tickets:
                attempt(wait_failed, session, ticket, error)
            raise
        if work is None:
            attempt(session.settled, tickets)
        else:
            attempt(Handle, session, work, tickets, self)
        return work

    return method


def _waiting(original: Method) -> Method:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        session = live.session
        known = session and session.handles.get(id(self))
        if not (session and known):
            return original(self, *args, **kwargs)
        if type(known) is not int:
            return _wait_for_handle(known, original, self, args, kwargs)
        del session.handles[id(self)]
        try:
            completed = original(self, *args, **kwargs)
        except Exception as error:
            attempt(wait_failed, session, known, error)
            raise
        try:
            session.returned(known)
        except Exception as error:
            give_up(error)
        return completed

    return method


def _wait_for_handle(handle: Handle, wait: Method, work: Any, args: Any, kwargs: Any) -> Any:
    attempt(handle.begin_wait)
    try:
        completed = wait(work, *args, **kwargs)
    except Exception as error:
        if not isinstance(error, TypeError):  # which is about the arguments of the wait itself
            attempt(handle.fail, error)
        raise
    attempt(handle.end_wait, work, completed)
    return completed


def wait_failed(session: Session, ticket: int, error: Exception) -> None:
    message = message_of(error)
    session.failed(ticket, failure_to_complete(message, alone=bool(ticket & BLOCKING)), message)


def _polling(original: Method) -> Method:
    def method(self: Any) -> Any:
        completed = original(self)
        if handle := _handle_of(self):
            attempt(handle.polled, completed)
        return completed

    return method


def _handing_over(original: Method) -> Method:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(self, *args, **kwargs)
        if handle := _handle_of(self):
            attempt(handle.hand_over)
        return result

    return method


def _handle_of(work: Any) -> Handle | None:
    known = live.session and live.session.handles.get(id(work))
    return known if isinstance(known, Handle) else None
