"""Searching a path for files by their content, through folders, archives and compression."""

import os
import shutil
import stat
import tarfile
import tempfile
import time
import zipfile
from collections import deque
from collections.abc import Callable, Iterator
from io import BufferedReader
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from colltrace.errors import DamagedFileError
from colltrace.format.files import DECOMPRESSION_ERRORS, decompressor
from colltrace.trace.importers.search_budget import SEARCH_ENDED, BudgetSpentError, SearchBudget
from colltrace.trace.unpacking import UnpackedTrace

MAX_ARCHIVE_BYTES = 256 << 30
MAX_EXPANSION = 400  # dumps and journals shrink far less than this, and runs of one byte more

_ALWAYS_ALLOWED_BYTES = 512 << 20  # what an archive of any size may unpack to
_MEASURED_AFTER_BYTES = 8 << 20  # unpacked; less says little of how the rest will unpack
_MAX_DEPTH = 8  # of folders
_MAX_NESTING = 5  # of archives and compression within each other
_MAX_FOREIGN_BYTES = 128 << 20  # unpacked from the archives in a folder, before anything is found
_HEAD_BYTES = 512  # a tar header
_READ_BYTES = 1 << 22
_ZIP_MAGIC = b"PK\x03\x04"
_DAMAGE = (
    *DECOMPRESSION_ERRORS,
    *(DamagedFileError, ValueError, OverflowError, RuntimeError),
    *(tarfile.TarError, zipfile.BadZipFile),
)

T = TypeVar("T")


class PeekedStream:
    """A stream whose first bytes are known as `head`, and whose further bytes are counted."""

    closed = False  # pyarrow asks

    def __init__(self, source: Any, count: Callable[[int], None]) -> None:
        self._source, self._count = source, count
        self.head: bytes = source.read(_HEAD_BYTES)
        self._unread = self.head

    def close(self) -> None:
        """Leave the source open: it belongs to whoever opened it."""

    def peek(self, size: int) -> bytes:
        """The next `size` bytes, which are left to be read."""
        data = self.read(size)
        self._unread = data + self._unread
        return data

    def read(self, size: int) -> bytes:
        """The next `size` bytes, or fewer at the end."""
        parts = [self._unread[:size]]
        self._unread = self._unread[size:]
        size -= len(parts[0])
        while size > 0:
            part = self._source.read(min(size, _READ_BYTES))
            if not part:
                break
            self._count(len(part))
            parts.append(part)
            size -= len(part)
        return b"".join(parts)


class FoundFile(NamedTuple):
    """A file that is neither compressed nor an archive, open at its start."""

    name: str  # relative to the path that is searched, with "/" between folders
    stream: PeekedStream
    modified_ns: int
    path: Path | None = None  # by which it can be searched again; None in an archive


class _Origin(NamedTuple):
    """Where a stream comes from."""

    name: str
    modified_ns: int
    layers: int = 0  # how many archives and compressions lie around it
    in_archive: bool = False

    def decompressed(self) -> "_Origin":
        """The origin of this file's decompressed content, which lies one layer deeper."""
        return self._replace(layers=self.layers + 1)


class _TooLargeError(Exception):
    """Ends the reading of a whole file, from any depth of nesting."""


class Search(Generic[T]):
    """One search of a file or a folder. Nothing is written into it.

    `read` makes a result of a file, or gives None for a file of another kind. The files of a trace
    that lie in an archive go to `trace` instead, if there is one. `is_wanted` picks the files for
    `read` by a peek at their start, for files so large that reading one would end the search.
    """

    def __init__(
        self,
        path: Path,
        read: Callable[[FoundFile], T | None],
        trace: UnpackedTrace | None = None,
        is_wanted: Callable[[FoundFile], bool] | None = None,
    ) -> None:
        self.problems: list[str] = []
        self.budget = SearchBudget()
        self._path, self._read, self._trace = path, read, trace
        self._is_wanted = is_wanted
        self._is_folder = path.is_dir()
        self._has_found = False
        self._unpacked = self._allowed = 0  # bytes, of the file that is being read
        self._unmeasured: BufferedReader | None = None  # that file, until it has been measured
        self._measures = read is not _drain
        self._foreign = 0
        self._put_off: list[str] | None = None  # archives, while loose files are searched

    def results(self) -> Iterator[T]:
        """What `read` makes of the files, as they are found."""
        try:
            if self._is_folder:
                yield from self._in_folder()
            else:
                yield from self._in_file(self._path.name, self._path)
        except BudgetSpentError:
            self.problems.append(SEARCH_ENDED)

    def _in_folder(self) -> Iterator[T]:
        """Search loose files, and archives only if those gave nothing: they may be mere copies."""
        archives: list[str] = []
        self._put_off = archives
        for name in self._walk():
            yield from self._in_file(name, self._path / name)
        self._put_off = None
        if not self._has_found:
            for name in archives:
                yield from self._in_file(name, self._path / name)

    def _walk(self) -> Iterator[str]:
        """The files under the folder that are worth opening, nearest first."""
        prefixes = deque([""])
        seen = {os.path.realpath(self._path)}
        while prefixes:
            prefix = prefixes.popleft()
            for entry in self._entries(prefix):
                name = prefix + entry.name
                if not _is_folder(entry):
                    if not self.budget.rules_out(name):
                        yield name
                    continue
                if entry.name.startswith(".") or prefix.count("/") >= _MAX_DEPTH:
                    continue
                real = os.path.realpath(entry)
                if real not in seen:
                    seen.add(real)
                    prefixes.append(f"{name}/")

    def _entries(self, prefix: str) -> list[os.DirEntry[str]]:
        """What one folder holds, by name."""
        self.budget.spend_on_opening()
        try:
            return sorted(os.scandir(self._path / prefix), key=lambda entry: entry.name)
        except OSError as error:
            self.problems.append(f"{prefix or self._path} cannot be listed ({error.strerror})")
            return []

    def _in_file(self, name: str, path: Path) -> Iterator[T]:
        """Search one file on disk."""
        try:
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):  # such as the pipe that asks torch for a dump
                return
            self._unpacked = 0
            self._allowed = _ALWAYS_ALLOWED_BYTES + MAX_EXPANSION * status.st_size
            origin = _Origin(name, status.st_mtime_ns)
            with open(path, "rb") as file:
                self._unmeasured = file if self._measures else None
                if file.peek().startswith(_ZIP_MAGIC):
                    yield from self._in_zip(origin, file)
                else:
                    yield from self._in_stream(origin, file)
        except (_TooLargeError, *_DAMAGE) as error:
            self._skip(name, error)

    def _in_stream(self, origin: _Origin, source: Any) -> Iterator[T]:
        """Search a stream, whatever its first bytes say that it is."""
        if origin.layers > _MAX_NESTING:
            raise DamagedFileError("it is packed too many times over")
        stream = PeekedStream(source, self._count)
        decompress = decompressor(stream.head)
        if decompress:
            yield from self._in_stream(origin.decompressed(), decompress(stream))
        elif stream.head[257:262] == b"ustar":
            yield from self._in_tar(origin, stream)
        elif _is_zip(origin.name, stream):
            yield from self._in_streamed_zip(origin, stream)
        else:
            yield from self._in_plain_file(origin, stream)

    def _in_plain_file(self, origin: _Origin, stream: PeekedStream) -> Iterator[T]:
        """Hand a file to the trace or to `read`, and note whether it was of use."""
        if self._trace and self._trace.take(origin.name, stream, is_packed=origin.in_archive):
            if self._trace.has_segments:
                self._note_found(origin.name)
            return
        path = self._path / origin.name if self._is_folder else self._path
        file = FoundFile(
            origin.name, stream, origin.modified_ns, None if origin.in_archive else path
        )
        result = self._result_of(file)
        if result is None:
            self.budget.add_foreign(origin.name)
            return
        self._note_found(origin.name)
        yield result

    def _result_of(self, file: FoundFile) -> T | None:
        """What `read` makes of a file; None for one of another kind."""
        if self._is_wanted is not None:
            if not self._is_wanted(file):
                return None
            self._note_found(file.name)
        return self._read(file)

    def _in_tar(self, origin: _Origin, stream: Any) -> Iterator[T]:
        """Search a tar archive, in one pass."""
        if self._is_put_off(origin):
            return
        with tarfile.open(fileobj=stream, mode="r|") as archive:
            while member := archive.next():
                self._check_size(member.offset_data + member.size)
                if not member.isfile():
                    self.budget.spend_on_opening()
                    continue
                inner = self._member(origin, member.name, int(member.mtime * 1e9))
                yield from self._in_member(inner, archive.extractfile(member))

    def _in_streamed_zip(self, origin: _Origin, stream: Any) -> Iterator[T]:
        """Search a zip inside another archive, through a copy: its index lies at its end."""
        if self._is_put_off(origin):
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(stream, copy)
            yield from self._in_zip(origin, copy)

    def _in_zip(self, origin: _Origin, file: Any) -> Iterator[T]:
        """Search a zip archive."""
        if self._is_put_off(origin):
            return
        with zipfile.ZipFile(file) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            self._check_size(sum(member.file_size for member in members))
            # zipfile unpacks the other methods without any bound.
            if any(member.compress_type > zipfile.ZIP_DEFLATED for member in members):
                raise DamagedFileError("it is not compressed with deflate; unpack it first")
            for member in members:
                modified_ns = int(time.mktime((*member.date_time, 0, 0, -1)) * 1e9)
                inner = self._member(origin, member.filename, modified_ns)
                with archive.open(member) as source:
                    yield from self._in_member(inner, source)

    def _member(self, archive: _Origin, member: str, modified_ns: int) -> _Origin:
        """A member's origin. Its name leaves out the archive if that is all that is searched."""
        name = member.replace("\\", "/").removeprefix("./")
        if self._is_folder or archive.in_archive:
            name = f"{archive.name}/{name}"
        return _Origin(name, modified_ns, archive.layers + 1, in_archive=True)

    def _in_member(self, origin: _Origin, source: Any) -> Iterator[T]:
        """Search one member of an archive. Damage to it does not end the search of the others."""
        try:
            if not self.budget.rules_out(origin.name):
                yield from self._in_stream(origin, source)
        except _DAMAGE as error:
            self._skip(origin.name, error)

    def _is_put_off(self, archive: _Origin) -> bool:
        """Keep an archive for later, if loose files are still being searched."""
        if self._put_off is None:
            return False
        self._put_off.append(archive.name)
        return True

    def _note_found(self, name: str) -> None:
        """Note a file that is of use, which shows that the search is in the right place."""
        self._has_found = True
        self.budget.add_found(name)

    def _count(self, size: int) -> None:
        """Count unpacked bytes against the limits."""
        self._unpacked += size
        self._check_size(self._unpacked)
        if self._unmeasured and self._unpacked > _MEASURED_AFTER_BYTES:
            self._measure_if_suspect(self._unmeasured)
        in_archive_of_folder = self._is_folder and self._put_off is None
        if in_archive_of_folder and not self._has_found:
            self._foreign += size
            if self._foreign > _MAX_FOREIGN_BYTES:
                raise BudgetSpentError

    def _measure_if_suspect(self, file: BufferedReader) -> None:
        """Find the whole size of a file that unpacks too well. That is far quicker than parsing."""
        if self._unpacked <= MAX_EXPANSION * file.tell():
            return
        self._unmeasured = None
        search = Search(Path(file.name), _drain)
        deque(search.results(), maxlen=0)
        self._check_size(search._unpacked)

    def _check_size(self, size: int) -> None:
        """Raise if the file that is being read may not unpack to so many bytes."""
        if size > MAX_ARCHIVE_BYTES:
            raise _TooLargeError(f"it unpacks to more than {MAX_ARCHIVE_BYTES >> 30} GiB")
        if size > self._allowed:
            raise _TooLargeError(f"it unpacks to more than {MAX_EXPANSION} times its size")

    def _skip(self, name: str, error: Exception) -> None:
        """Note a file that cannot be read."""
        self.problems.append(skipped(name, getattr(error, "strerror", None) or error))


def _drain(file: FoundFile) -> bool:
    """Read a file to its end, only so that its bytes are counted."""
    while file.stream.read(_READ_BYTES):
        pass
    return True


def skipped(name: str, reason: object) -> str:
    """A printable line that says why a file was left out."""
    return f"{name} was skipped ({reason})".encode(errors="replace").decode()


def _is_folder(entry: os.DirEntry[str]) -> bool:
    """Whether an entry is a folder or a link to one. A broken link is neither."""
    if entry.is_symlink():
        return os.path.isdir(entry)
    return entry.is_dir()


def _is_zip(name: str, stream: PeekedStream) -> bool:
    """Whether a stream is a zip archive, by name too: torch's checkpoints are zips as well."""
    return stream.head.startswith(_ZIP_MAGIC) and ".zip" in name.rpartition("/")[2].lower()
