"""Recording mpi4py: the library records the calls, and this adds what only Python knows."""

from __future__ import annotations

import ctypes
import itertools
import os
import re
import sys
import threading
import traceback
from pathlib import Path

from colltrace.format.journal import SLOT_SIZE, TEXT_SIZE
from colltrace.format.lines import to_line
from colltrace.format.records import Note
from colltrace.record import steps
from colltrace.record.archive import Archive
from colltrace.record.config import Config, read_config
from colltrace.record.ending import Ending
from colltrace.record.mpi import library_path
from colltrace.record.sink import Definition, slots_of
from colltrace.record.stacks import Stacks, is_library, is_own
from colltrace.record.warning import warn_once
from colltrace.record.watchdog import Watchdog, thread_name

_FIRST_STACK_REF = 1 << 30  # the library numbers native stacks from 1
_STACK_FIELD = re.compile(rb'"stack":(\d+)')


def install() -> None:
    """Must run before mpi4py.MPI is loaded, which then binds to the library's functions."""
    if config := read_config():
        _Recording(config, _find_library())


def _find_library() -> str | None:
    """None stands for a copy that is preloaded already."""
    return None if hasattr(ctypes.CDLL(None), "colltrace_attach") else str(library_path())


class _Journal:
    """The library's journal, as a Sink."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library

    def append(self, slots: bytes) -> None:
        text = b"".join(slots[at : at + TEXT_SIZE] for at in range(0, len(slots), SLOT_SIZE))
        stack = int(match[1]) if (match := _STACK_FIELD.search(text)) else 0
        self._library.colltrace_append(slots, ctypes.c_size_t(len(slots)), stack)

    def note(self, record: Note) -> None:
        self.append(slots_of(record))

    def define(self, record: Definition) -> None:
        self._library.colltrace_keep_stack(record.ref, to_line(record))


class _Recording:
    def __init__(self, config: Config, path: str | None) -> None:
        self._config = config
        self._library = library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
        library.colltrace_last_call_ns.restype = ctypes.c_uint64
        library.colltrace_name.restype = ctypes.c_char_p
        self._attach = ctypes.PyDLL(path).colltrace_attach
        self._attach.restype = ctypes.c_bool
        self._journal = _Journal(library)
        self._archive: Archive | None = None
        self._stacks = Stacks(self._journal, refs=itertools.count(_FIRST_STACK_REF))
        self._watchdog = Watchdog(
            self._journal, self._stacks, library.colltrace_last_call_ns, self._fail, [self._tend]
        )
        self._describe = self._describe_call  # the library keeps no reference of its own
        if not self._attach(ctypes.py_object(self._describe)):
            warn_once("this Python does not export its C API, so MPI calls get no Python lines")
        Ending(self._journal, self._stacks, self._finish)
        os.register_at_fork(after_in_child=self._watchdog.abandon)
        steps.sinks.append(self._journal)
        self._watchdog.start()

    def _describe_call(self) -> int:
        """The library calls this for a new stack, and passes on to the job whatever it raises."""
        try:
            name = thread_name(threading.current_thread())
            self._library.colltrace_name_thread(name.encode(errors="replace"))
            return self._stacks.of_frame(sys._getframe(1))
        except Exception as error:
            if _comes_from_job(error):
                raise
            return 0

    def _tend(self) -> None:
        if archive := self._open_archive():
            archive.tend(self._library.colltrace_finished_segments())

    def _open_archive(self) -> Archive | None:
        """The process has a name from MPI_Init on."""
        if not self._archive and self._library.colltrace_last_call_ns():
            self._archive = Archive(self._config, self._library.colltrace_name().decode())
        return self._archive

    def _fail(self, error: Exception) -> None:
        """The library records on alone, and keeps the trace under its cap itself."""
        self._attach(None)
        warn_once(f"MPI calls get no more Python lines: {type(error).__name__}: {error}")

    def _finish(self, seal: bool) -> None:
        if not seal:
            return
        self._watchdog.stop()
        self._attach(None)
        if archive := self._open_archive():
            self._library.colltrace_finish_segment()
            archive.finish(self._library.colltrace_finished_segments())


def _comes_from_job(error: Exception) -> bool:
    """A signal handler of the job can run, and raise, in the middle of the recorder's code."""
    codes = (frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(not is_own(code) and not _is_standard(code.co_filename) for code in codes)


def _is_standard(file: str) -> bool:
    return file == "<string>" or (is_library(file) and "site-packages" not in Path(file).parts)
