"""Where a rank may wait for its peers without the trace showing it."""

import re
from collections.abc import Iterable

from colltrace.analyzers.model.rank_state import RankState
from colltrace.format.columns import user_frames
from colltrace.format.records import Frame, Process
from colltrace.format.unrecorded import NCCL, NVSHMEM, UnrecordedLibrary, library_named

_PLUGIN = "nccl_plugin"  # among a process's versions, once NCCL has loaded it
_RENDEZVOUS = "symmetric memory's rendezvous"
_SYMMETRIC_MEMORY = "/torch/distributed/_symmetric_memory/"
_STANDARD_LIBRARY = re.compile(r"/lib(64)?/python\d[^/]*/(?!(site|dist)-packages/)|^<frozen ")
_HOST_WORK = re.compile(r"\b(sleep|open|read|write|acquire|input)\(")
_TIMED_OUT = re.compile(r"time(d? )?out", re.IGNORECASE)
_TRAPPED = "unspecified launch failure"  # CUDA's words for a kernel that gives up waiting


def unrecorded_libraries(process: Process) -> list[UnrecordedLibrary]:
    """The libraries that a process uses, and whose calls its trace lacks."""
    libraries = [*map(library_named, process.unrecorded), *_linked(process)]
    if _PLUGIN in process.versions:
        return [library for library in libraries if not library.through_nccl]
    return libraries


def named(libraries: Iterable[UnrecordedLibrary]) -> str:
    """Such as "DeepEP or NVSHMEM"."""
    *others, last = [library.name for library in libraries] or [""]
    return f"{', '.join(others)} or {last}" if others else last


def awaited_libraries(state: RankState, stack: tuple[Frame, ...]) -> str:
    """The libraries in which a rank that stays at a stack may be waiting, or ""."""
    if inside := library_around(state.process, stack):
        return inside
    if state.is_moving or not _may_wait_for_device(stack):
        return ""
    return named(unrecorded_libraries(state.process))


def libraries_that_gave_up(state: RankState) -> str:
    """The libraries whose timeout may be the error with which a rank ended, or ""."""
    message = state.end.message if state.end else ""
    if _TIMED_OUT.search(message):
        return library_around(state.process, state.end_stack)
    if _TRAPPED in message:
        return named(each for each in unrecorded_libraries(state.process) if not each.through_nccl)
    return ""


def _linked(process: Process) -> list[UnrecordedLibrary]:
    """Those that a compiled program has loaded. Python's packages load many that go unused."""
    if "python" in process.versions:
        return []
    stems = {name.partition(".")[0].partition("_")[0] for name in process.libraries}
    linked = []
    if stems & {"libnccl", "librccl"} and "libucc" not in stems:  # MPI may load it through UCC
        linked.append(NCCL)
    if "libnvshmem" in stems:
        linked.append(NVSHMEM)
    return linked


def library_around(process: Process, stack: tuple[Frame, ...]) -> str:
    """The name of the unrecorded library that a stack is inside, or ""."""
    for frame in stack:
        if _SYMMETRIC_MEMORY in frame.file and frame.function.endswith(("rendezvous", "workspace")):
            return _RENDEZVOUS
        for library in unrecorded_libraries(process):
            if not library.in_use and _is_in(frame, library.modules):
                return library.name
        if not frame.library:
            break  # further out, a library only runs the user's code
    return ""


def _may_wait_for_device(stack: tuple[Frame, ...]) -> bool:
    """Whether a thread that stays at a line may wait for its device, as any use of a tensor can."""
    if not stack:
        return True
    if _STANDARD_LIBRARY.search(stack[0].file):
        return False
    return not any(_HOST_WORK.search(frame.source) for frame in (stack[0], *user_frames(stack)[:1]))


def _is_in(frame: Frame, modules: Iterable[str]) -> bool:
    """Whether a frame's file is one of these modules, or in one of these packages."""
    dotted = "." + frame.file.replace("/", ".")
    return any(f".{module}." in dotted for module in modules)
