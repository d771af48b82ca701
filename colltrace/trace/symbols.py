"""Turning native frames into files, lines and functions, with binutils' addr2line.

A trace may name any path. Only a regular file with the recorded build id is examined, and only
source files that it names are quoted. Julia's frames name their own, by size and time of change.
"""

import contextlib
import os
import re
import shutil
import stat
import subprocess
import threading
import weakref
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from typing import TYPE_CHECKING, BinaryIO

from colltrace.format.libraries import is_native_library
from colltrace.format.records import Frame
from colltrace.format.source import native_branches, source_line

if TYPE_CHECKING:
    from colltrace.trace.elf import Elf

_ANSWER_DEADLINE_S = 60  # the first answer waits for a large program's tables to be read
_MAX_STARTS = 3  # of addr2line, for one program
_MAX_SOURCE_BYTES = 1 << 23
_NO_ADDRESS = f"{(1 << 64) - 1:#x}"  # asked after each real one, to mark the end of its answer
_PLACE = re.compile(r"(.+):([1-9]\d{0,8})( \(discriminator \d+\))?")
_SOURCE = re.compile(r"\.(c|cc|cpp|cxx|c\+\+|cu|cuh|h|hh|hpp|hxx|[it]pp|inl|f\w{0,2}|rs|jl)$", re.I)
_FORTRAN = re.compile(r"\.f\w{0,2}$", re.I)
_JULIA = ".jl"
_STARTUP = "_start"
_MANGLED = "_Z"  # how a name of C++ begins, which only addr2line spells out
_lock = threading.Lock()


@lru_cache(maxsize=1 << 14)
def resolve_frames(frames: tuple[Frame, ...]) -> tuple[Frame, ...]:
    """Fill in what native frames lack. A call that was inlined adds a frame."""
    return tuple(chain.from_iterable(map(_resolve, frames)))


def resolve_sample(frames: tuple[Frame, ...]) -> tuple[Frame, ...]:
    """The same for a sample, in which the native code below the user's line is a library's."""
    if not frames or not frames[0].module:
        return frames
    frames = resolve_frames(frames)
    own = next((at for at, frame in enumerate(frames) if frame.file and not frame.library), 0)
    return (*(replace(frame, library=True) for frame in frames[:own]), *frames[own:])


@lru_cache(maxsize=1 << 16)
def _resolve(frame: Frame) -> tuple[Frame, ...]:
    """One native frame as the frames of source that it stands for, innermost first."""
    if frame.build_id and frame.file.endswith(_JULIA) and not frame.module:
        return (_quoted_julia(frame),)
    is_resolved = frame.file or frame.function
    if is_resolved or not frame.module:
        return (frame,)
    frame = replace(frame, library=is_native_library(frame.module))
    with _lock, contextlib.suppress(OSError, ValueError):
        module = _module(frame.module, frame.build_id, os.getpid())
        if module and 0 <= frame.offset < 1 << 63:
            return module.frames_at(frame)
    return (frame,)


def _quoted_julia(frame: Frame) -> Frame:
    """A frame of Julia's with its source, if the file has the recorded size and time of change."""
    with contextlib.suppress(OSError, ValueError):
        status = os.stat(frame.file)
        if frame.build_id == f"{status.st_size}@{int(status.st_mtime)}":
            lines = _source_lines(frame.file, status.st_mtime_ns)
            return _quoted(replace(frame, build_id=""), lines)
    return frame


def _quoted(frame: Frame, lines: tuple[str, ...]) -> Frame:
    """A frame with the text of its line, and the branches around that."""
    source, branches = source_line(lines, frame.line), native_branches(lines, frame.line)
    return replace(frame, source=source, branches=branches)


def _open_regular(path: str) -> BinaryIO:
    """Open a regular file only: a pipe would block, and opening a device may act on it."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError(f"{path} is not a regular file")
    return open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb")


@lru_cache(maxsize=16)
def _module(path: str, build_id: str, _pid: int) -> "_Module | None":
    """The program at a path, if it is that build. A forked child gets an addr2line of its own."""
    from colltrace.trace.elf import Elf  # traces of Python jobs do without pyelftools

    with contextlib.suppress(OSError, ValueError), contextlib.ExitStack() as opened:
        elf = Elf(opened.enter_context(_open_regular(path)))
        if os.path.isabs(path) and elf.build_id() == build_id:
            return _Module(elf, opened.pop_all())
    return None


class _Addr2line:
    """One addr2line that keeps running, since it reads a large program's tables for seconds."""

    def __init__(self, tool: str, program: BinaryIO) -> None:
        path = f"/dev/fd/{program.fileno()}"  # the very file whose build id was checked
        self._process = subprocess.Popen(
            [tool, "--addresses", "--functions", "--inlines", "--demangle", "-e", path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pass_fds=[program.fileno()],
            env={"LC_ALL": "C"},  # also keeps it from asking a debuginfod server
            encoding="utf-8",
            errors="replace",
        )
        weakref.finalize(self, _stop, self._process, os.getpid())

    def ask(self, address: int) -> list[tuple[str, str]]:
        """Functions and places, innermost first. Nothing if the process has ended."""
        process = self._process
        assert process.stdin
        assert process.stdout
        deadline = threading.Timer(_ANSWER_DEADLINE_S, process.kill)
        deadline.start()
        lines: list[str] = []
        try:
            with contextlib.suppress(BrokenPipeError):
                os.write(process.stdin.fileno(), f"{address:#x}\n{_NO_ADDRESS}\n".encode())
            while lines[-3:-2] != [_NO_ADDRESS]:  # its answer has two lines
                line = process.stdout.readline()
                if not line:
                    break
                lines.append(line.rstrip("\n"))
        finally:
            deadline.cancel()
        return list(zip(lines[1:-3:2], lines[2:-3:2], strict=False))


def _stop(process: "subprocess.Popen[str]", parent: int) -> None:
    """End an addr2line, unless this is only a forked child of the process that started it."""
    if os.getpid() == parent:
        process.kill()
        process.communicate()


class _Module:
    """An open program or shared library, with the addr2line that answers for it."""

    def __init__(self, elf: "Elf", opened: contextlib.ExitStack) -> None:
        weakref.finalize(self, opened.close)
        self._elf, self._built_ns = elf, os.fstat(elf.file.fileno()).st_mtime_ns
        tool = shutil.which("addr2line") or shutil.which("llvm-addr2line")
        self._readers = (_Addr2line(tool, elf.file) for _ in range(_MAX_STARTS) if tool)
        self._reader = next(self._readers, None)

    def frames_at(self, frame: Frame) -> tuple[Frame, ...]:
        """The source frames at a native frame's offset; without line tables, only its function."""
        answer = self._ask(frame.offset)
        frames = []
        for name, text in answer:
            place = _PLACE.fullmatch(text)
            if place and place[1] != "??":
                frames.append(self._at_line(frame, name, place[1], int(place[2])))
        if frames:
            return tuple(frames)
        name = self._elf.function_at(frame.offset)
        if answer and name.startswith(_MANGLED):
            name = answer[-1][0]
        if name == _STARTUP:
            frame = replace(frame, library=True)
        return (replace(frame, function=name),)

    def _ask(self, address: int) -> list[tuple[str, str]]:
        """addr2line's answer. It is started again if it has died, as when a job's children end."""
        while self._reader:
            if answer := self._reader.ask(address):
                return answer
            self._reader = next(self._readers, None)
        return []

    def _at_line(self, frame: Frame, function: str, file: str, line: int) -> Frame:
        """A frame at a line of source, which is quoted if it is the user's own."""
        file = os.path.normpath(file)
        frame = replace(frame, file=file, line=line, function=function.strip("?"))
        is_generated = function == "main" and _FORTRAN.search(file)  # it only calls the program
        if is_generated or is_native_library(file):
            return replace(frame, library=True)
        if frame.library:
            return frame
        return _quoted(frame, _source_lines(file, self._built_ns))


@lru_cache(maxsize=64)
def _source_lines(path: str, built_ns: int) -> tuple[str, ...]:
    """A source file's lines; none if it changed after the build, since they may have moved."""
    with contextlib.suppress(OSError, ValueError):
        if _SOURCE.search(os.path.realpath(path)) and os.stat(path).st_mtime_ns <= built_ns:
            with _open_regular(path) as file:
                return tuple(file.read(_MAX_SOURCE_BYTES).decode(errors="replace").split("\n"))
    return ()
