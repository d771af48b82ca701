"""Noticing that the job communicates through a library whose calls are not recorded."""

import ctypes
import functools
import re
import sys
from collections.abc import Callable
from time import monotonic
from typing import Any

from colltrace.format.unrecorded import LIBRARIES, NCCL, NVSHMEM, UnrecordedLibrary
from colltrace.record.environment import kernel_text

_NCCL_FUNCTION = re.compile(r"nccl(CommInit|All|Reduce|Broadcast|Send|Recv)")
# torch loads NVSHMEM in every job. NVSHMEM loads one of these only when it is initialized.
_NVSHMEM_PLUGIN = "/nvshmem_bootstrap_"
_LONGEST_PAUSE_S = 20  # between two readings of the memory map, which takes milliseconds

_in_use: set[str] = set()  # the names of the libraries that were noticed in this process


def notice(library: UnrecordedLibrary) -> None:
    """Take note that the job uses a library."""
    _in_use.add(library.name)


def watch_ctypes() -> None:
    """Notice a job that looks up NCCL's functions by name, as pynccl and its many copies do."""
    original = ctypes.CDLL.__getitem__

    @functools.wraps(original)
    def look_up(library: ctypes.CDLL, name: Any) -> Any:
        function = original(library, name)
        if isinstance(name, str) and _NCCL_FUNCTION.match(name):
            notice(NCCL)
        return function

    ctypes.CDLL.__getitem__ = look_up  # type: ignore[method-assign]


class Lookout:
    """Tells one recording the names of the libraries in use, whenever there are more."""

    def __init__(self, report: Callable[[tuple[str, ...]], None]) -> None:
        self._report = report
        self._reported = 0
        self._began_s = self._map_due_s = monotonic()

    def look(self, is_last: bool = False) -> None:
        """Look at the imported modules, and ever more rarely at the memory map."""
        for library in filter(_is_imported, LIBRARIES):
            notice(library)
        now = monotonic()
        if is_last or now >= self._map_due_s:
            self._map_due_s = now + min(now - self._began_s, _LONGEST_PAUSE_S)
            if _NVSHMEM_PLUGIN in kernel_text("/proc/self/maps"):
                notice(NVSHMEM)
        names = tuple(sorted(_in_use))
        if len(names) > self._reported:
            self._reported = len(names)
            self._report(names)


def _is_imported(library: UnrecordedLibrary) -> bool:
    """Whether the job has imported one of a library's modules, and put it to use if that shows."""
    for name in library.modules:
        found = sys.modules.get(name)
        if found is not None and library.in_use:
            for attribute in library.in_use.split("."):
                found = getattr(found, "__dict__", {}).get(attribute)  # runs none of its code
        if found is not None:
            return True
    return False
