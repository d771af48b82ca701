"""Recording the exception that a thread is handling when it makes a call, as in `finally`."""

import sys
from time import monotonic_ns

from colltrace.format.records import Handling
from colltrace.record.sink import Sink
from colltrace.record.stacks import Stacks, places_from, places_of
from colltrace.record.warning import message_of

_REPEAT_NS = 60 * 10**9  # a job may handle one exception for days, while old segments are dropped


def is_handling() -> bool:
    """Whether this thread is handling an exception.

    Python compiles the two ways through a `finally` or a `with` to different instructions, so the
    answer is the same at every call from one stack, and the usual call never has to ask.
    """
    return sys.exc_info()[1] is not None


class HandledExceptions:
    """Writes a Handling record whenever a thread calls under another exception than before."""

    def __init__(self, sink: Sink, stacks: Stacks) -> None:
        self._sink, self._stacks = sink, stacks
        self._latest: dict[str, tuple[object, ...]] = {}

    def note(self, thread: str) -> None:
        """Record this thread's exception, before a call whose signature is `in_handler`."""
        error = sys.exc_info()[1]
        if error is None or error.__traceback__ is None:
            return
        # The exception itself is not kept: its frames would keep their tensors alive.
        places = places_of(error.__traceback__)
        plain_args = [arg for arg in error.args if isinstance(arg, (str, int, float))]
        key = id(error), type(error), plain_args, places, monotonic_ns() // _REPEAT_NS
        if self._latest.get(thread) == key:
            return
        self._latest[thread] = key
        callers = places_from(error.__traceback__.tb_frame.f_back)
        stack = self._stacks.of_places(places + callers)
        name = type(error).__name__
        self._sink.note(Handling(monotonic_ns(), thread, name, _message(error), stack))


def _message(error: BaseException) -> str:
    """An exception's text, unless that would print a tensor, and so wait for its device."""
    if any(hasattr(type(arg), "__torch_function__") for arg in error.args):
        return ""
    return message_of(error)
