"""Python stacks, each described once and then known by a number."""

from __future__ import annotations

import itertools
import os
import sys
import threading
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import lru_cache
from types import CodeType, FrameType, TracebackType

from colltrace.format.columns import user_frames
from colltrace.format.records import Frame, Stack
from colltrace.format.source import PythonBranches, source_line
from colltrace.record.files import source_lines, syntax_tree
from colltrace.record.guard import ignoring
from colltrace.record.packages import is_library
from colltrace.record.sink import Sink

Places = tuple[tuple[CodeType, int], ...]  # code and line, innermost first

_OWN_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
# How many of a stack's innermost and outermost frames are kept. The innermost say what the call
# is; ranks' stacks part at the outermost, and a trainer is some 40 frames deep at its step.
_KEPT_USER_FRAMES = (24, 8)
_KEPT_LIBRARY_FRAMES = (8, 48)
_MAX_KNOWN = 1 << 12  # stacks, so that memory stays bounded where they never repeat
_MAX_PARSED_FILES = 256


def is_own(code: CodeType) -> bool:
    """Whether this code is colltrace's."""
    return code.co_filename.startswith(_OWN_FOLDER)


def frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    """A frame and its callers."""
    while frame:
        yield frame
        frame = frame.f_back


def places_from(frame: FrameType | None) -> Places:
    """The places of a frame and its callers."""
    return tuple((frame.f_code, frame.f_lineno or 0) for frame in frames_from(frame))


def places_of(traceback: TracebackType | None) -> Places:
    """The places that an exception has passed."""
    places = []
    while traceback:
        places.append((traceback.tb_frame.f_code, traceback.tb_lineno or 0))
        traceback = traceback.tb_next
    return tuple(reversed(places))


def stack_key(frame: FrameType | None) -> tuple[int, ...]:
    """A cheap key for a stack, valid for as long as its code objects are kept alive."""
    key: list[int] = []
    while frame:
        key.append(id(frame.f_code))
        key.append(frame.f_lasti)
        frame = frame.f_back
    return tuple(key)


class Stacks:
    """The stacks that a recording has defined, by their refs."""

    def __init__(
        self, sink: Sink, lock: threading.RLock | None = None, refs: Iterator[int] | None = None
    ) -> None:
        self._sink, self._lock = sink, lock or threading.RLock()
        self._refs = refs or itertools.count(1)
        self._by_key: dict[Hashable, tuple[int, Places]] = {}
        self._by_frames: dict[tuple[Frame, ...], int] = {}

    def of_frame(self, frame: FrameType, key: Hashable = None) -> int:
        """The ref of the stack that ends in a frame."""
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

    def of_places(self, places: Places, replay: Places = ()) -> int:
        """The ref of a stack, which is defined if it is new; 0 if it has no frame to show.

        For a call in a graph, `places` are those of its capture, and `replay` those further out.
        """
        frames = _frames(places)
        if replay:
            frames += _replay_frames(replay)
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
        """Have every stack defined anew, under a new ref."""
        self._by_key, self._by_frames = {}, {}


def _frames(places: Places) -> tuple[Frame, ...]:
    """The frames to store: both ends of the user's and of the libraries', without colltrace's."""
    frames = [_frame(code.co_filename, line, code.co_name) for code, line in places]
    depths: dict[bool, list[int]] = {False: [], True: []}
    for depth, frame in enumerate(frames):
        if frame is not None:
            depths[frame.library].append(depth)
    kept = _ends(depths[False], *_KEPT_USER_FRAMES) | _ends(depths[True], *_KEPT_LIBRARY_FRAMES)
    return tuple(filter(None, (frames[depth] for depth in sorted(kept))))


def _replay_frames(places: Places) -> tuple[Frame, ...]:
    """The frames to store of a graph's replay, with the user's innermost marked as its line."""
    frames = list(_frames(places))
    if frames:
        depth = frames.index(user_frames(tuple(frames))[0])
        frames[depth] = replace(frames[depth], replays=True)
    return tuple(frames)


def _ends(items: list[int], first: int, last: int) -> set[int]:
    return {*items[:first], *items[-last:]}


@lru_cache(maxsize=_MAX_KNOWN)
def _frame(file: str, line: int, function: str) -> Frame | None:
    """A place as it is stored; None for one in colltrace."""
    if file.startswith(_OWN_FOLDER):
        return None
    if is_library(_installed_file(file, function)):
        return Frame(file, line, function, library=True)
    if file == "<string>":
        # `python -c` keeps its command line as source, and a command line may hold a secret.
        return Frame(file, line, function, library="--multiprocessing-fork" in sys.orig_argv)
    source = source_line(source_lines(file), line)
    branches = _branches_in(file)
    return Frame(file, line, function, source, branches=branches.around(line) if branches else ())


def _installed_file(file: str, function: str) -> str:
    """A frame's file; for Cython, which names one of the build's, that of its package."""
    if not file.endswith((".pyx", ".pxi")):
        return file
    package = sys.modules.get(function.partition(".")[0])
    return getattr(package, "__file__", None) or file


@lru_cache(maxsize=_MAX_PARSED_FILES)
def _branches_in(file: str) -> PythonBranches | None:
    """A file's branches; None if it does not parse, or a condition cannot be put into words."""
    if tree := syntax_tree(file):
        with ignoring(ValueError, RecursionError):
            return PythonBranches(tree)
    return None
