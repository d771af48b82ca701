"""Step numbers, from the optimizer until the user marks a step."""

from collections.abc import Callable

from colltrace.record.guard import is_the_jobs

number = 0
listeners: list[Callable[[int], None]] = []  # each is told the number of a step that begins
# Set while a CUDA graph is captured. It says whether it has kept a mark for the graph's replays.
hold_back: Callable[[Callable[[], None]], bool] | None = None
_marked_by_user = False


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
    """Tell every recording the next step's number."""
    global number
    if listeners:
        number += 1
    for listener in listeners:
        try:
            listener(number)
        except OSError as error:  # the next call meets the same error, and reports it
            if is_the_jobs(error):
                raise
