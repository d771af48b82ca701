"""Learning that a job was told to stop, when it handles that signal itself and then exits.

Such an exit looks like a rank that left early. Python writes the number of each signal that it
handles to a wake-up descriptor, so no handler has to be touched.
"""

import contextlib
import os
import signal

_STOPS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_pipe: tuple[int, int] | None = None


def listen() -> None:
    """Does nothing off the main thread, or where the job has a wake-up descriptor of its own."""
    global _pipe
    if _pipe is not None:
        return
    with contextlib.suppress(OSError, ValueError):
        theirs = signal.set_wakeup_fd(-1)
        if theirs != -1:
            signal.set_wakeup_fd(theirs)
            return
        _pipe = os.pipe()
        for fd in _pipe:
            os.set_blocking(fd, False)
        signal.set_wakeup_fd(_pipe[1], warn_on_full_buffer=False)


def stop_signal() -> str | None:
    """The name of a stop signal that the job has handled."""
    if _pipe is not None:
        with contextlib.suppress(OSError):
            received = os.read(_pipe[0], 1 << 16)
            return next((stop.name for stop in _STOPS if stop in received), None)
    return None


def _forget_in_child() -> None:
    """A data loader's worker gets signals that are not the rank's."""
    global _pipe
    pipe, _pipe = _pipe, None
    if pipe is not None:
        with contextlib.suppress(OSError, ValueError):
            theirs = signal.set_wakeup_fd(-1)
            if theirs != pipe[1]:
                signal.set_wakeup_fd(theirs)
            for fd in pipe:
                os.close(fd)


os.register_at_fork(after_in_child=_forget_in_child)
