"""Step numbers, from the optimizer until the user marks a step."""

import contextlib
from collections.abc import Callable
from time import monotonic_ns

from colltrace.format.journal import Kind, event
from colltrace.record.sink import Sink

number = 0
sinks: list[Sink] = []
listeners: list[Callable[[int], None]] = []  # each is told the number of a step that begins
_marked_by_user = False


def mark_by_user() -> None:
    global _marked_by_user
    _marked_by_user = True
    _advance()


def mark_by_optimizer() -> None:
    if not _marked_by_user:
        _advance()


def _advance() -> None:
    global number
    if sinks:
        number += 1
    for sink in sinks:
        with contextlib.suppress(OSError):  # the next call meets the same error, and reports it
            sink.append(event(Kind.STEP, monotonic_ns(), value=number))
    for listener in listeners:
        listener(number)
