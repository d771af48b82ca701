"""What only Python knows of a process whose calls a library in C records."""

from __future__ import annotations

import ctypes
import itertools
import os
import sys
import threading
from time import monotonic_ns
from types import FrameType

from colltrace.format.journal import Kind, event
from colltrace.format.lines import to_line
from colltrace.format.records import Note
from colltrace.record import steps
from colltrace.record.archive import Archive
from colltrace.record.config import Config
from colltrace.record.ending import Ending
from colltrace.record.guard import is_the_jobs, with_headroom
from colltrace.record.handling import HandledExceptions, is_handling
from colltrace.record.sink import Definition, slots_of
from colltrace.record.stacks import Stacks
from colltrace.record.threads import thread_name
from colltrace.record.warning import warn_once
from colltrace.record.watchdog import Watchdog

# Both are in src/stacks.h too. The library numbers native stacks from 1.
FIRST_PYTHON_STACK = 1 << 29
IN_HANDLER = 1 << 30  # added to a stack's ref for a call whose thread is handling an exception


class _Journal:
    """The library's journal, as a Sink."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library

    def append(self, slots: bytes, stack: int = 0) -> None:
        """Write whole slots, after the definition of the stack that they use."""
        self._library.colltrace_append(slots, ctypes.c_size_t(len(slots)), stack)

    def mark_step(self, number: int) -> None:
        """Write that a step begins."""
        self.append(event(Kind.STEP, monotonic_ns(), value=number))

    def note(self, record: Note) -> None:
        """Write a record that is no definition."""
        self.append(slots_of(record), getattr(record, "stack", 0))

    def define(self, record: Definition) -> None:
        """Hand a stack to the library, which writes it into each segment that uses it."""
        self._library.colltrace_keep_stack(record.ref, to_line(record))


class PythonFrames:
    """Tells a library from which Python lines its calls come. `noun` names those calls."""

    def __init__(self, library: ctypes.CDLL, noun: str) -> None:
        self.library, self.noun = library, noun
        self.journal = _Journal(library)
        self.stacks = Stacks(self.journal, refs=itertools.count(FIRST_PYTHON_STACK))
        self._handled = HandledExceptions(self.journal, self.stacks)
        self._attach = ctypes.PyDLL(library._name).colltrace_attach  # which keeps the GIL
        self._attach.restype = ctypes.c_bool
        self._callback = self._stack_of_call  # the library keeps no reference of its own
        if not self._attach(ctypes.py_object(self._callback)):
            warn_once(f"this Python does not export its C API, so {noun} calls get no Python lines")

    def detach(self) -> None:
        """Have the library call Python no more."""
        self._attach(None)

    def _stack_of_call(self) -> int:
        """The ref of the stack from which a call comes, or 0.

        The library calls this for a stack that it does not know, and passes on to the job whatever
        it raises, but for a RecursionError.
        """
        in_handler = is_handling()
        try:
            return with_headroom(self._describe, sys._getframe(1), in_handler)
        except Exception as error:
            if is_the_jobs(error):
                raise
            return 0

    def _describe(self, caller: FrameType, in_handler: bool) -> int:
        """Tell the library this thread's name and exception, and return the caller's stack."""
        name = thread_name(threading.current_thread())
        self.library.colltrace_name_thread(name.encode(errors="replace"))
        stack = self.stacks.of_frame(caller)
        if not in_handler:
            return stack
        self._handled.note(name)
        return stack | IN_HANDLER


class NativeRecording:
    """What Python adds to a library's own journal: samples, steps, its end, and sealing."""

    def __init__(self, config: Config, frames: PythonFrames) -> None:
        self._config, self._frames = config, frames
        self._library = library = frames.library
        library.colltrace_last_call_ns.restype = ctypes.c_uint64
        library.colltrace_name.restype = ctypes.c_char_p
        self._archive: Archive | None = None
        self._watchdog = Watchdog(
            frames.journal,
            frames.stacks,
            library.colltrace_last_call_ns,
            self._fail,
            [self._maintain_archive],
        )
        Ending(frames.journal, frames.stacks, self._finish)
        os.register_at_fork(after_in_child=self._watchdog.abandon)
        steps.listeners.append(frames.journal.mark_step)
        self._watchdog.start()

    def _maintain_archive(self) -> None:
        """Seal and trim the segments that the library has finished."""
        archive = self._open_archive()
        if archive:
            archive.maintain(self._library.colltrace_finished_segments())

    def _open_archive(self) -> Archive | None:
        """The process's archive; None until the library has given the process a name."""
        if not self._archive and (name := self._library.colltrace_name()):
            self._archive = Archive(self._config, name.decode())
        return self._archive

    def _fail(self, error: Exception) -> None:
        """Leave the library to record on alone, and to keep the trace under its cap itself."""
        self._frames.detach()
        reason = f"{type(error).__name__}: {error}"
        warn_once(f"{self._frames.noun} calls get no more Python lines: {reason}")

    def _finish(self, seal: bool) -> None:
        """Put all that is recorded on file as Python ends, and seal it if there is time."""
        if not seal:
            self._library.colltrace_save()
            return
        self._watchdog.stop()
        self._frames.detach()
        archive = self._open_archive()
        if archive:
            self._library.colltrace_finish_segment()
            archive.finish(self._library.colltrace_finished_segments())
