"""The recorder's own threads, which the job cannot see, and the names of the job's threads."""

import _thread
import os
import signal
import threading
from collections.abc import Callable

_own: set[int] = set()
# A fault is delivered to the thread that caused it, and kills at once if it is blocked there.
_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT}


class HiddenThread:
    """A running thread that `threading.enumerate()` does not list, so that no job joins it.

    It takes none of the job's signals. Its function must not call `threading.current_thread()`.
    """

    def __init__(self, function: Callable[[], object]) -> None:
        self._running = _thread.allocate_lock()
        self._running.acquire()
        self.ident = _thread.start_new_thread(self._run, (function,))

    def _run(self, function: Callable[[], object]) -> None:
        """The body of the thread."""
        _own.add(_thread.get_ident())
        try:
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - _FAULTS)
            function()
        finally:
            hide_own_threads()
            _own.discard(_thread.get_ident())
            self._running.release()

    def join(self, timeout_s: float) -> bool:
        """Wait for the thread's end, and say whether it came in time."""
        if self.ident == _thread.get_ident():
            return False
        ended = self._running.acquire(timeout=timeout_s)
        if ended:
            self._running.release()
        return ended


def is_own_thread(ident: int) -> bool:
    """Whether a thread is one of the recorder's."""
    return ident in _own


def hide_own_threads() -> None:
    """Unlist the recorder's threads, which a finalizer of the job lists if it logs on one."""
    for ident in tuple(_own):
        threading._active.pop(ident, None)  # type: ignore[attr-defined]


def thread_name(thread: threading.Thread) -> str:
    """A thread's name in a trace, where the main thread's is empty."""
    if thread is threading.main_thread():
        return ""
    return thread.name


def python_threads() -> dict[int | None, str]:
    """The names of the threads that the job started from Python, by their ids."""
    names = {}
    for thread in threading.enumerate():
        if type(thread).__name__ != "_DummyThread":
            names[thread.ident] = thread_name(thread)
    return names


os.register_at_fork(after_in_child=_own.clear)
