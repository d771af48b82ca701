"""Learning that a job was told to stop, when it handles that signal itself.

An exit after that looks like a rank that left early. Python writes the number of each signal that
it handles to a wake-up descriptor, so no handler has to be touched.
"""

import ctypes
import os
import signal
from time import monotonic_ns

from colltrace.format.records import Signalled
from colltrace.record.descriptors import Descriptor, open_pipe
from colltrace.record.guard import ignoring

_STOPS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
# Slurm's --signal sends these some minutes before the time limit. Jobs also use them to ask for a
# checkpoint or a log, so they explain only an exit that follows soon.
_WARNINGS = (signal.SIGUSR1, signal.SIGUSR2)
_WARNING_HOLDS_NS = 15 * 60 * 10**9

_pipe: Descriptor | None = None
_wakeup_fd = -1
_latest: dict[signal.Signals, Signalled] = {}


def listen() -> None:
    """Take the wake-up descriptor, unless this is a side thread or the job has one of its own."""
    global _pipe, _wakeup_fd
    if _pipe is not None:
        return
    with ignoring(OSError, ValueError):
        theirs = signal.set_wakeup_fd(-1)
        if theirs != -1:
            signal.set_wakeup_fd(theirs)
            return
        _pipe = Descriptor(open_pipe(), open_pipe, _follow_pipe)
        _wakeup_fd = _pipe.number
        signal.set_wakeup_fd(_wakeup_fd, warn_on_full_buffer=False)


def _replace_wakeup_fd(fd: int) -> None:
    """Put another descriptor in the place of ours, unless the job has since set its own."""
    global _wakeup_fd
    with ignoring(OSError, ValueError):
        previous = signal.set_wakeup_fd(fd, warn_on_full_buffer=False)
        if previous != _wakeup_fd:
            signal.set_wakeup_fd(previous)
        _wakeup_fd = fd


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)  # type: ignore[untyped-decorator]
def _use_new_pipe(_: object) -> int:
    """Make the pipe the wake-up descriptor again, as a pending call of the main thread."""
    if _pipe is not None:
        _replace_wakeup_fd(_pipe.number)
    return 0


def _follow_pipe(_: int) -> None:
    """Have the main thread, which alone may, stop writing to a number that the job has taken."""
    ctypes.pythonapi.Py_AddPendingCall(_use_new_pipe, None)


def received() -> list[Signalled]:
    """The latest arrival of each signal that asks a job to stop."""
    numbers = b""
    if _pipe is not None:
        with ignoring(OSError):
            numbers = os.read(_pipe.fileno(), 1 << 16)
    for known in (*_STOPS, *_WARNINGS):
        if known in numbers:
            _latest[known] = Signalled(monotonic_ns(), known.name)
    return list(_latest.values())


def stop_signal() -> str | None:
    """The name of a handled signal that explains an exit at this moment."""
    received()
    for stop in _STOPS:
        if stop in _latest:
            return stop.name
    for warning in _WARNINGS:
        if warning in _latest and monotonic_ns() - _latest[warning].time_ns < _WARNING_HOLDS_NS:
            return warning.name
    return None


def _forget_in_child() -> None:
    """Stop listening in a forked child, such as a data loader's, whose signals are its own."""
    global _pipe
    _latest.clear()
    if _pipe is not None:
        _pipe = None
        _replace_wakeup_fd(-1)


os.register_at_fork(after_in_child=_forget_in_child)
