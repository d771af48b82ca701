"""Python stacks, each described once and then known by a number."""

from __future__ import annotations

import itertools
import linecache
import os
import sys
import sysconfig
import threading
from collections.abc import Hashable, Iterator
from functools import lru_cache
from types import CodeType, FrameType, TracebackType

from colltrace.format.records import Frame, Stack
from colltrace.format.source import enclosing_branch, source_line
from colltrace.record.sink import Sink

Places = tuple[tuple[CodeType, int], ...]  # code and line, innermost first

_OWN_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_GENERATED = ("<frozen ", "<eval_with_key", "<template")
_INSTALLED = ("/site-packages/", "/dist-packages/", "/torchinductor_")
_library_folders = [sysconfig.get_path("stdlib") + os.sep]
_MAX_USER_FRAMES, _MAX_LIBRARY_FRAMES = 24, 8
_MAX_KNOWN = 1 << 12


def add_library(folder: str) -> None:
    """Count a folder as not the user's, wherever it is installed."""
    _library_folders.append(folder + os.sep)


def is_own(code: CodeType) -> bool:
    return code.co_filename.startswith(_OWN_FOLDER)


def is_library(file: str) -> bool:
    return file.startswith((*_GENERATED, *_library_folders)) or any(
        part in file for part in _INSTALLED
    )


def frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def places_from(frame: FrameType | None) -> Places:
    return tuple((frame.f_code, frame.f_lineno or 0) for frame in frames_from(frame))


def places_of(traceback: TracebackType | None) -> Places:
    places = []
    while traceback:
        places.append((traceback.tb_frame.f_code, traceback.tb_lineno or 0))
        traceback = traceback.tb_next
    return tuple(reversed(places))


def stack_key(frame: FrameType | None) -> tuple[int, ...]:
    """Tells stacks apart cheaply, for as long as their code objects are kept alive."""
    key: list[int] = []
    while frame:
        key += id(frame.f_code), frame.f_lasti
        frame = frame.f_back
    return tuple(key)


class Stacks:
    def __init__(
        self, sink: Sink, lock: threading.RLock | None = None, refs: Iterator[int] | None = None
    ) -> None:
        self._sink, self._lock = sink, lock or threading.RLock()
        self._refs = refs or itertools.count(1)
        self._by_key: dict[Hashable, tuple[int, Places]] = {}
        self._by_frames: dict[tuple[Frame, ...], int] = {}

    def here(self) -> int:
        """The ref of the caller's stack."""
        return self.of_frame(sys._getframe(1))

    def of_frame(self, frame: FrameType, key: Hashable = None) -> int:
        return self.recall(frame, key)[0]

    def recall(self, frame: FrameType, key: Hashable = None) -> tuple[int, Places]:
        """A stack's ref and places. `key` may be a faster stand-in for `stack_key`."""
        key = key or stack_key(frame)
        known = self._by_key.get(key)
        if known is None:
            places = places_from(frame)
            with self._lock:
                known = self.of_places(places), places
                self._by_key[key] = known
        return known

    def of_places(self, places: Places) -> int:
        """0 for a stack with no frame to show."""
        frames = _frames(places)
        with self._lock:
            if len(self._by_key) + len(self._by_frames) > 2 * _MAX_KNOWN:
                self.forget()
            ref = self._by_frames.get(frames, 0)
            if frames and not ref:
                ref = next(self._refs)
                self._sink.define(Stack(ref, frames))
                self._by_frames[frames] = ref
        return ref

    def forget(self) -> None:
        self._by_key, self._by_frames = {}, {}


def _frames(places: Places) -> tuple[Frame, ...]:
    """The user's frames and the innermost others, however many of those lie between."""
    frames = [_frame(code.co_filename, line, code.co_name) for code, line in places]
    shown = [frame for frame in frames if frame]
    has_user = not all(frame.library for frame in shown)
    room = {False: _MAX_USER_FRAMES, True: _MAX_LIBRARY_FRAMES if has_user else _MAX_USER_FRAMES}
    kept = []
    for frame in shown:
        room[frame.library] -= 1
        if room[frame.library] >= 0:
            kept.append(frame)
    return tuple(kept)


@lru_cache(maxsize=_MAX_KNOWN)
def _frame(file: str, line: int, function: str) -> Frame | None:
    if file.startswith(_OWN_FOLDER):
        return None
    if is_library(file):
        return Frame(file, line, function, library=True)
    # `python -c` keeps its command line as source, and a command line may hold a secret.
    lines = [] if file == "<string>" else linecache.getlines(file)
    launched = file == "<string>" and "--multiprocessing-fork" in sys.orig_argv
    source, branch = source_line(lines, line), enclosing_branch(lines, line)
    return Frame(file, line, function, source, launched, branch)
