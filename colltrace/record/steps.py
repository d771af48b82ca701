"""Step numbers, from the optimizer until the user marks a step."""

from collections.abc import Callable
from time import monotonic_ns

from colltrace.format.journal import Kind, event
from colltrace.record.guard import ignoring
from colltrace.record.sink import Sink

number = 0
sinks: list[Sink] = []
listeners: list[Callable[[int], None]] = []  # each is told the number of a step that begins
# Set while a CUDA graph is captured. It says whether it has kept a mark for the graph's replays.
hold_back: Callable[[Callable[[], None]], bool] | None = None
_marked_by_user = False
_STEP = int(Kind.STEP)


def mark_by_user() -> None:
    """Begin a step, and stop counting the optimizer's."""
    global _marked_by_user
    _marked_by_user = True
    if not (hold_back and hold_back(mark_by_user)):
        _advance()


def mark_by_optimizer() -> None:
    """Begin a step, unless the user marks them."""
    if _marked_by_user:
        return
    if not (hold_back and hold_back(mark_by_optimizer)):
        _advance()


def _advance() -> None:
    """Write the next step's number to every recording."""
    global number
    if sinks:
        number += 1
    for sink in sinks:
        with ignoring(OSError):  # the next call meets the same error, and reports it
            sink.append(event(_STEP, monotonic_ns(), value=number))
    for listener in listeners:
        listener(number)
