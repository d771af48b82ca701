"""Learning how a process ends, without changing how it ends."""

import atexit
import contextlib
import dis
import functools
import os
import sys
import threading
import traceback
from collections.abc import Callable
from time import monotonic_ns
from types import FrameType
from typing import Any

from colltrace.format.records import End
from colltrace.record import signals
from colltrace.record.sink import Sink, slots_of
from colltrace.record.stacks import Places, Stacks, frames_from, places_from, places_of
from colltrace.record.warning import message_of

_watched: list["Ending"] = []
_hooked = False


class Ending:
    """Writes one End record. `finish` is called last, and told whether there is time to seal."""

    def __init__(self, sink: Sink, stacks: Stacks, finish: Callable[[bool], None]) -> None:
        self._sink, self._stacks, self._finish = sink, stacks, finish
        self._written = False
        self._main = _outermost_main_frame()
        self._asked: tuple[int, Places] | None = None  # the code and stack of the last sys.exit
        _install_hooks()
        signals.listen()
        _watched.append(self)

    def abandon(self) -> None:
        with contextlib.suppress(ValueError):
            _watched.remove(self)

    def raised(self, error: BaseException) -> None:
        places = places_of(error.__traceback__)
        if isinstance(error, KeyboardInterrupt):
            self._write(places, how="signal", name="SIGINT")
        else:
            self._write(
                places, how="exception", name=type(error).__name__, message=message_of(error)
            )

    def asked_to_exit(self, status: object, frame: FrameType) -> None:
        """The job may yet catch the SystemExit, so nothing is written."""
        code = status if isinstance(status, int) else int(status is not None)
        if not (self._asked and self._asked[0] == code and _in_multiprocessing(frame)):
            self._asked = int(code), places_from(frame)

    def exits(self, code: int | None, places: Places = (), *, seal: bool = True) -> None:
        if self._asked and code in (None, self._asked[0]):
            code, places = self._asked
        self.abandon()
        stop = signals.stop_signal()
        self._write(places, how="signal" if stop else "exit", name=stop or "", code=code)
        self._finish(seal)

    def interpreter_exits(self) -> None:
        returned = self._main is not None and _has_returned(self._main)
        if returned:
            self._asked = None
        # An uncaught exception, if the job has put its own sys.excepthook in place of ours.
        error = getattr(sys, "last_value", None)
        if error and error.__traceback__ and error.__traceback__.tb_frame is self._main:
            self.raised(error)
        self.exits(0 if returned else None)

    def _write(self, places: Places, **fields: Any) -> None:
        if not self._written:
            self._written = True
            end = End(monotonic_ns(), stack=self._stacks.of_places(places), **fields)
            self._sink.append(slots_of(end))


def note_fatal(error: BaseException) -> None:
    """For an exception that ends the process although a launcher's code catches it."""
    _tell(Ending.raised, error)


def _tell(action: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    for ending in list(_watched):
        with contextlib.suppress(Exception):
            action(ending, *args, **kwargs)


def _outermost_main_frame() -> FrameType | None:
    on_main = threading.current_thread() is threading.main_thread()
    return list(frames_from(sys._getframe()))[-1] if on_main else None


def _has_returned(frame: FrameType) -> bool:
    return dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN")


def _in_multiprocessing(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("multiprocessing.")


def _precede(owner: object, name: str, action: Callable[..., None]) -> None:
    """Call `action(ending, caller's frame, *args)` before each call of a function."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        _tell(action, sys._getframe().f_back, *args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, wrapper)


def _on_uncaught(ending: Ending, _: FrameType, cls: type, error: BaseException, tb: object) -> None:
    # An interactive prompt, or a job that only wants the traceback printed, goes on afterwards.
    if not hasattr(sys, "ps1") and error is getattr(sys, "last_value", None):
        ending.raised(error)


def _on_sys_exit(ending: Ending, caller: FrameType, status: object = None) -> None:
    if threading.current_thread() is threading.main_thread():
        ending.asked_to_exit(status, caller)


def _on_os_exit(ending: Ending, caller: FrameType, status: int) -> None:
    """A child that multiprocessing forked ends here, and runs no atexit handler."""
    ending.exits(status, places_from(caller), seal=_in_multiprocessing(caller))


def _on_print_exc(ending: Ending, caller: FrameType, *_: object, **__: object) -> None:
    """multiprocessing catches what a child raises, and prints it."""
    error = sys.exc_info()[1]
    if error and _in_multiprocessing(caller) and caller.f_code.co_name == "_bootstrap":
        ending.raised(error)


def _install_hooks() -> None:
    global _hooked
    if not _hooked:
        _hooked = True
        _precede(sys, "excepthook", _on_uncaught)
        _precede(sys, "exit", _on_sys_exit)
        _precede(os, "_exit", _on_os_exit)
        _precede(traceback, "print_exc", _on_print_exc)


# Registered on import, so that it runs after the job's own handlers, which may make calls.
atexit.register(_tell, Ending.interpreter_exits)
os.register_at_fork(after_in_child=_watched.clear)
