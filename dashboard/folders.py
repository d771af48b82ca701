"""The traces under the dashboard's path, which may be missing at first, and fill up later."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from colltrace.errors import ColltraceError
from colltrace.format.paths import PARTS
from colltrace.live.hosts import Hosts
from colltrace.trace.catalog import find_segments
from colltrace.trace.loading import load

_MAX_WATCHED_FILES = 200_000  # a trace has fewer, so these are someone's data
_MIN_PAUSE_S = 1.0
_PAUSE_PER_LOOK = 10  # so that looking takes a tenth of one core at most, on a slow disk too


class FileWatch:
    """Tells whether the files at a path have changed, in name, size or date."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._state: int | None = None
        self._next_look = 0.0

    def remember(self) -> None:
        """Take the files as they are now for unchanged."""
        self._state = self._look()

    def differs(self) -> bool:
        """Whether the files differ from those that were remembered."""
        return self._look() != self._state

    def has_changed(self) -> bool:
        """`differs`, for asking again and again: it is False until it is time to look."""
        return time.monotonic() >= self._next_look and self.differs()

    def _look(self) -> int:
        """A hash of the files' names, sizes and dates."""
        began, files = time.monotonic(), set()
        for name in islice(_files_at(self._path), _MAX_WATCHED_FILES):
            with suppress(OSError):
                status = os.stat(name)
                files.add((name, status.st_size, status.st_mtime_ns))
        now = time.monotonic()
        self._next_look = now + max(_MIN_PAUSE_S, _PAUSE_PER_LOOK * (now - began))
        return hash(frozenset(files))


class TraceFolder:
    """The traces at a path by name: those in its subfolders, or else the path itself."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._files = FileWatch(path)
        self._lock = threading.Lock()  # held while listing
        self._next_listing = 0.0  # listing may have to read traces
        self._listed: dict[str, Path] = {}
        self._ever_listed: dict[str, Path] = {}  # a page may still show a trace that has gone
        self._list()

    @property
    def names(self) -> list[str]:
        """The traces' names. There is at least one."""
        return list(self._listed)

    def is_empty(self) -> bool:
        """Whether the path is missing or holds no file, so that a trace may be yet to come."""
        return not any(_files_at(self._path))

    def resolve(self, name: str) -> str:
        """The name of the trace that a request means. No name means the first."""
        first, path = next(iter(self._listed.items()))
        if not name:
            return first
        if name not in self._ever_listed:
            raise ColltraceError(f"there is no trace named {name} here.")
        if path == self._path:  # what seemed a trace was one node's part, and others have come
            return first
        return name

    def path_of(self, name: str) -> Path:
        """Where the trace with a resolved name lies."""
        return self._ever_listed[name]

    def refresh(self) -> None:
        """List the traces again if files have changed, unless another thread is doing so."""
        if _has_parts(self._path) or not self._lock.acquire(blocking=False):
            return
        try:
            began = time.monotonic()
            if began >= self._next_listing and self._files.has_changed():
                self._list()
                self._next_listing = began + _PAUSE_PER_LOOK * (time.monotonic() - began)
        finally:
            self._lock.release()

    def _list(self) -> None:
        """Find the traces."""
        if not _has_parts(self._path):
            self._files.remember()
        listed = find_traces(self._path, set(self._listed.values()))
        self._ever_listed |= listed
        self._listed = listed


class HostWatch:
    """A FileWatch for hosts, whose files can be seen only by asking for their news."""

    def remember(self) -> None:
        """Nothing: the monitor knows how far it has read."""

    def differs(self) -> bool:
        """False, since a monitor that has been asking has missed nothing."""
        return False

    def has_changed(self) -> bool:
        """True, so that the monitor goes on asking."""
        return True


class ServedTrace:
    """A TraceFolder for hosts, which serve one trace."""

    def __init__(self, hosts: Hosts) -> None:
        self._hosts = hosts
        self.names = [str(hosts)]

    def is_empty(self) -> bool:
        """False: the hosts must serve a trace when the dashboard starts."""
        return False

    def resolve(self, name: str) -> str:
        """The name of the trace, which is all that a request can mean."""
        if name and name not in self.names:
            raise ColltraceError(f"there is no trace named {name} here.")
        return self.names[0]

    def path_of(self, name: str) -> Hosts:
        """The hosts."""
        return self._hosts

    def refresh(self) -> None:
        """Nothing: no other trace can come."""


def find_traces(path: Path, known: set[Path]) -> dict[str, Path]:
    """The traces in a folder of traces by name, or else the path itself.

    Subfolders that are `known` to be traces are not read again.
    """
    whole = {Path(os.path.abspath(path)).name or str(path): path}
    if not path.is_dir() or _has_parts(path):
        return whole
    traces = {}
    for child in sorted(path.iterdir()):
        if child in known or _is_trace_folder(child):
            traces[child.name] = child
    if not traces or _is_folder_per_node(path, next(iter(traces.values()))):
        return whole
    return traces


def _files_at(path: Path) -> Iterator[str]:
    """The file at a path, or those under it but for hidden ones."""
    if path.is_file():
        yield str(path)
    for folder, subfolders, names in os.walk(path):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        for name in names:
            if not name.startswith("."):
                yield os.path.join(folder, name)
        if folder == str(path):  # traces are often linked into one folder
            for link in filter(os.path.islink, (path / name for name in subfolders)):
                yield from _files_below(link)


def _files_below(folder: Path) -> Iterator[str]:
    """All files under a folder, without following further links."""
    for parent, _, names in os.walk(folder):
        for name in names:
            yield os.path.join(parent, name)


def _has_parts(path: Path) -> bool:
    """Whether a folder has a trace's own subfolders."""
    return any((path / part).is_dir() for part in PARTS)


def _is_trace_folder(path: Path) -> bool:
    """Whether a path is a folder, not hidden, that holds a trace or dumps."""
    if path.name.startswith(".") or not path.is_dir():
        return False
    try:
        if not find_segments(path):
            load(path)
    except (ColltraceError, OSError):
        return False
    return True


def _is_folder_per_node(path: Path, first_folder: Path) -> bool:
    """Whether the ranks that the first folder lacks are in the others under `path`."""
    try:
        part = load(first_folder)
        if len(part.ranks) == part.world_size:
            return False
        return len(load(path, run=part.run).ranks) > len(part.ranks)
    except (ColltraceError, OSError):
        return False
