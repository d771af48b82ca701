"""Learning how a process ends, without changing how it ends.

The hooks go in at Python's start, so that the job never holds the functions that they replace.
"""

from __future__ import annotations

import _thread
import atexit
import os
import sys

from colltrace.record.imports import after_import
from colltrace.record.wrapping import StandIn

TYPE_CHECKING = False  # importing `typing` would slow the start of every recorded process
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, FrameType
    from typing import Any, Protocol

    Places = tuple[tuple[CodeType, int], ...]

    class Listener(Protocol):
        """What is told of the process's end."""

        def raised(self, error: BaseException) -> None:
            """Take an exception that is about to end the process."""

        def exits(self, code: int | None, places: Places, *, seal: bool) -> None:
            """Take the exit status, if known, and whether there is time to seal."""


listeners: list[Listener] = []
_installed = False
_main_frame: FrameType | None = None  # the outermost one of the main thread
_asked: tuple[int, Places] | None = None  # the status and stack of the last sys.exit


def install() -> None:
    """Hook the ways out of a process. Safe to call twice."""
    global _installed
    if _installed:
        return
    _installed = True
    StandIn(sys, "exit", _around_sys_exit)
    StandIn(os, "_exit", _around_os_exit)
    after_import("traceback", _hook_traceback)
    atexit.register(_at_exit)  # the first to be registered runs last: the job's own may make calls


def watch_main_thread() -> None:
    """Hook uncaught exceptions, which other threads may outlast by hours, as recording begins."""
    _remember_main_frame(sys._getframe())
    if not isinstance(sys.excepthook, StandIn):
        StandIn(sys, "excepthook", _around_excepthook)


def note_fatal(error: BaseException) -> None:
    """Report an exception that ends the process, although a launcher's code may catch it."""
    _tell("raised", error)


def _tell(method: str, /, *args: Any, **kwargs: Any) -> None:
    """Call a method of each listener. Nothing may keep the process from ending as it meant to."""
    for listener in list(listeners):
        try:
            getattr(listener, method)(*args, **kwargs)
        except BaseException:
            continue


def _hook_traceback() -> None:
    """Hook the function by which multiprocessing prints what a child has raised."""
    StandIn(sys.modules["traceback"], "print_exc", _around_print_exc)


def _caller() -> FrameType | None:
    """The frame that called a stand-in, seen from its `around` function."""
    return sys._getframe(2).f_back


def _around_sys_exit(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Remember a call of sys.exit. The job may yet catch the SystemExit, so nobody is told."""
    global _asked
    caller, code = _caller(), _exit_status(*args[:1])
    repeats = _asked and _asked[0] == code and _in_multiprocessing(caller)
    if _on_main_thread() and not repeats:
        _asked = code, _places(caller)
        _remember_main_frame(caller)
    return original(*args, **kwargs)


def _around_os_exit(original: Callable[[int], Any], /, status: int) -> Any:
    """Report os._exit, which runs no atexit handler. A child of multiprocessing ends so."""
    caller = _caller()
    if isinstance(status, int):
        _report_exit(int(status), _places(caller), seal=_in_multiprocessing(caller))
    return original(status)


def _around_print_exc(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Report what multiprocessing has caught in a child."""
    caller, error = _caller(), sys.exc_info()[1]
    if error is not None and _in_multiprocessing(caller, "_bootstrap"):
        note_fatal(error)
    return original(*args, **kwargs)


def _around_excepthook(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Report an uncaught exception. A job may also call the hook only to print a traceback."""
    _report_uncaught()
    return original(*args, **kwargs)


def _report_uncaught() -> bool:
    """Report the exception that ended the main program, and say whether there was one."""
    error = getattr(sys, "last_value", None)
    if error is None or hasattr(sys, "ps1"):  # an interactive prompt goes on afterwards
        return False
    if error.__traceback__ and error.__traceback__.tb_frame.f_back:
        return False  # a shell or a test runner caught it, and kept it for a debugger
    note_fatal(error)
    return True


def _at_exit() -> None:
    """Report the end of the interpreter."""
    global _asked, _main_frame
    code = None
    if _report_uncaught():
        _asked = None
    elif _main_has_returned():
        _asked, code = None, 0
    _main_frame = None  # or the job's globals would be finalized later than they otherwise are
    _report_exit(code, (), seal=True)


def _report_exit(code: int | None, places: Places, *, seal: bool) -> None:
    """Report an exit, with the stack of the sys.exit that led to it, if one did."""
    if _asked and code in (None, _asked[0]):
        code, places = _asked
    _tell("exits", code, places, seal=seal)


def _exit_status(status: object = None) -> int:
    """The exit status for an argument of sys.exit."""
    if status is None:
        return 0
    if isinstance(status, int):
        return int(status)
    return 1


def _on_main_thread() -> bool:
    """Whether this is the thread that the process began with, or that forked it."""
    return _thread.get_native_id() == os.getpid()


def _remember_main_frame(frame: FrameType | None) -> None:
    """Keep the outermost frame of the main thread, given any of its frames."""
    global _main_frame
    while frame and _on_main_thread():
        _main_frame, frame = frame, frame.f_back


def _main_has_returned() -> bool:
    """Whether the main program ran to its end, and was not left by a SystemExit."""
    if _main_frame is None:
        return False
    from opcode import opname

    return opname[_main_frame.f_code.co_code[_main_frame.f_lasti]].startswith("RETURN")


def _places(frame: FrameType | None) -> Places:
    """The code and line of a frame and of its callers."""
    places = []
    while frame:
        places.append((frame.f_code, frame.f_lineno or 0))
        frame = frame.f_back
    return tuple(places)


def _in_multiprocessing(frame: FrameType | None, function: str | None = None) -> bool:
    """Whether a frame is multiprocessing's own, and of this function if one is given."""
    if frame is None or function not in (None, frame.f_code.co_name):
        return False
    return str(frame.f_globals.get("__name__")).startswith("multiprocessing.")
