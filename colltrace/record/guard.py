"""Keeping the recorder's errors out of the job, and the job's errors out of the recorder.

Python runs a signal handler between any two instructions of the main thread, so an exception of the
job's can appear in the middle of the recorder's code. An `except` there asks `is_the_jobs` first.
"""

import _thread
import functools
import itertools
import os
import signal
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, TracebackType
from typing import Any, TypeVar

T = TypeVar("T")

_OWN_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_HEADROOM = 200  # frames; the deepest work is importing a module or parsing a source file
# Python counts some C calls too, which have no frame, so a stack can be deeper than it looks.
_DEPTH_PER_FRAME = 4
_limit_lock = _thread.RLock()


def is_the_jobs(error: BaseException) -> bool:
    """Whether an exception came from one of the job's signal handlers, or is an order to stop."""
    if not isinstance(error, Exception):
        return True
    frames = list(_foreign_frames(error.__traceback__))
    if not frames:
        return False
    handlers = _handler_codes()
    return any(frame.f_code in handlers or _is_called_as_handler(frame) for frame in frames)


def _foreign_frames(traceback: TracebackType | None) -> Iterator[FrameType]:
    """The frames below the one that caught an exception, without the recorder's own."""
    traceback = traceback and traceback.tb_next
    while traceback:
        if not traceback.tb_frame.f_code.co_filename.startswith(_OWN_FOLDER):
            yield traceback.tb_frame
        traceback = traceback.tb_next


def _handler_codes() -> set[CodeType]:
    """The code of each signal handler that is installed."""
    codes = set()
    for number in range(1, signal.NSIG):
        handler: Any = signal.getsignal(number)
        while isinstance(handler, functools.partial):
            handler = handler.func
        if not callable(handler):
            continue
        for function in (handler, type(handler).__call__):
            if code := getattr(function, "__code__", None):
                codes.add(code)
    return codes


def _is_called_as_handler(frame: FrameType) -> bool:
    """Whether a frame was given a number and a frame, as a handler is. It may be uninstalled."""
    if frame.f_back is None:
        return False
    arguments: list[object] = []
    for value in frame.f_locals.values():
        if type(value) is tuple:
            arguments += value[-2:]
        else:
            arguments.append(value)
    pairs = itertools.pairwise(arguments)
    return any(type(number) is int and place is frame.f_back for number, place in pairs)


class ignoring:
    """Like contextlib.suppress, but an exception of the job's passes."""

    def __init__(self, *types: type[BaseException]) -> None:
        self._types = types

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        return isinstance(error, self._types) and not is_the_jobs(error)


def with_headroom(action: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Run the recorder's code with room for its frames, even near the job's recursion limit."""
    try:
        sys._getframe(sys.getrecursionlimit() // _DEPTH_PER_FRAME)
    except ValueError as error:
        if error.__traceback__ and error.__traceback__.tb_next:
            raise  # not from _getframe, so from a signal handler
    else:
        # The limit is shared by all threads, so each adds and subtracts its own part.
        with _limit_lock:
            sys.setrecursionlimit(sys.getrecursionlimit())  # raises where it could not be put back
            sys.setrecursionlimit(sys.getrecursionlimit() + _HEADROOM)
        try:
            return action(*args, **kwargs)
        finally:
            with _limit_lock:
                sys.setrecursionlimit(sys.getrecursionlimit() - _HEADROOM)
    return action(*args, **kwargs)


os.register_at_fork(after_in_child=_limit_lock._at_fork_reinit)  # type: ignore[attr-defined]
