"""Finding dumps by their content, in folders, archives and compressed files."""

import bz2
import gzip
import lzma
import os
import re
import stat
import tarfile
import time
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from colltrace.errors import DamagedFileError
from colltrace.trace.flight_recorder.others import GaveUpError, Others

MAX_DUMP_BYTES = 256 << 20
MAX_ARCHIVE_BYTES = 256 << 30
MAX_EXPANSION = 400  # dumps shrink far less than this, and runs of one byte more

_MAX_DEPTH = 8
_MAX_NESTING = 4
_MAX_FOREIGN_BYTES = 128 << 20  # unpacked from the archives in a folder, before any dump
_HEAD_BYTES, _MARKED_WITHIN = 512, 1 << 16
_START = re.compile(rb"\x80[\x02-\x05]|(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]*\{")
_MARK = re.compile(rb"pg_config|pg_status|profiling_name|collective_seq_id|nccl_comm_state")
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7z": lzma.open,
}
_DAMAGE = (
    *(DamagedFileError, OSError, EOFError, ValueError, OverflowError, RuntimeError),
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
)


class DumpFile(NamedTuple):
    name: str  # relative to the path that was searched, with "/" between folders
    data: bytes
    modified_ns: int


class _TooLargeError(Exception):
    """Ends the reading of a whole file, from any depth of nesting."""


class _Stream:
    """A stream whose head has been looked at, and whose further bytes are counted."""

    def __init__(self, source: Any, count: Callable[[int], None]) -> None:
        self._source, self._count = source, count
        self.head: bytes = source.read(_HEAD_BYTES)
        self._unread = self.head

    def read(self, size: int) -> bytes:
        parts = [self._unread[:size]]
        self._unread = self._unread[size:]
        size -= len(parts[0])
        while size > 0 and (part := self._source.read(min(size, 1 << 22))):
            self._count(len(part))
            parts.append(part)
            size -= len(part)
        return b"".join(parts)


class Search:
    def __init__(self, path: Path) -> None:
        self.problems: list[str] = []
        self.others = Others()
        self._path = path
        self._found = self._unpacked = self._allowed = self._foreign = 0
        self._archives: list[tuple[str, Path]] | None = None  # those put off, while any are

    def dumps(self) -> Iterator[DumpFile]:
        try:
            if self._path.is_dir():
                yield from self._in_folder()
            elif self._path.is_file():
                yield from self._in_file(self._path.name, self._path)
        except GaveUpError:
            self.problems.append(
                "the search for dumps ended among too many other files; name the dumps' own folder"
            )

    def _in_folder(self) -> Iterator[DumpFile]:
        """Archives are opened only where no dump lies loose: they may be large, or mere copies."""
        archives = self._archives = []
        for name, path in self._walk():
            yield from self._in_file(name, path)
        self._archives = None
        for name, path in [] if self._found else archives:
            yield from self._in_file(name, path)

    def _walk(self) -> Iterator[tuple[str, Path]]:
        folders, seen = deque([("", self._path)]), {os.path.realpath(self._path)}
        while folders:
            prefix, folder = folders.popleft()
            self.others.spend()
            try:
                entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
            except OSError as error:
                self.problems.append(f"{prefix or folder} cannot be listed ({error.strerror})")
                continue
            for entry in entries:
                if not (os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()):
                    if not self.others.rules_out(prefix + entry.name):
                        yield prefix + entry.name, Path(entry)
                elif entry.name[0] != "." and prefix.count("/") < _MAX_DEPTH:
                    if (real := os.path.realpath(entry)) not in seen:
                        folders.append((f"{prefix}{entry.name}/", Path(entry)))
                    seen.add(real)

    def _in_file(self, name: str, path: Path) -> Iterator[DumpFile]:
        try:
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):  # such as the pipe that asks torch for a dump
                return
            self._unpacked = 0
            self._allowed = 2 * MAX_DUMP_BYTES + MAX_EXPANSION * status.st_size
            with open(path, "rb") as file:
                if file.peek(4).startswith(b"PK\x03\x04"):
                    yield from self._in_zip(name, file)
                else:
                    yield from self._in_stream(name, file, status.st_mtime_ns, 0)
        except (_TooLargeError, *_DAMAGE) as error:
            self._skip(name, error)

    def _in_stream(self, name: str, source: Any, modified: int, depth: int) -> Iterator[DumpFile]:
        if depth > _MAX_NESTING:
            raise DamagedFileError("it is packed too many times over")
        stream = _Stream(source, self._count)
        if decompress := _DECOMPRESSORS.get(stream.head[:3]):
            yield from self._in_stream(name, decompress(stream), modified, depth + 1)
        elif stream.head[257:262] == b"ustar":
            yield from self._in_tar(name, stream, depth)
        elif _START.match(stream.head) and (data := _dump_bytes(stream)):
            self._found += 1
            self.others.found_dump(name)
            yield DumpFile(name, data, modified)
        else:
            self.others.add(name)

    def _in_tar(self, name: str, stream: Any, depth: int) -> Iterator[DumpFile]:
        if self._put_off(name):
            return
        with tarfile.open(fileobj=stream, mode="r|") as archive:
            while member := archive.next():
                self._check_size(member.offset_data + member.size)
                if not member.isfile():
                    self.others.spend()
                    continue
                source, modified = archive.extractfile(member), int(member.mtime * 1e9)
                yield from self._in_member(name, member.name, source, modified, depth)

    def _in_zip(self, name: str, file: Any) -> Iterator[DumpFile]:
        if self._put_off(name):
            return
        with zipfile.ZipFile(file) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            self._check_size(sum(member.file_size for member in members))
            # zipfile unpacks the other methods without any bound.
            if any(member.compress_type > zipfile.ZIP_DEFLATED for member in members):
                raise DamagedFileError("it is not compressed with deflate; unpack it first")
            for member in members:
                modified = int(time.mktime((*member.date_time, 0, 0, -1)) * 1e9)
                with archive.open(member) as source:
                    yield from self._in_member(name, member.filename, source, modified, 0)

    def _in_member(
        self, archive: str, member: str, source: Any, modified: int, depth: int
    ) -> Iterator[DumpFile]:
        name = member.replace("\\", "/").removeprefix("./")
        if self._path.is_dir() or depth > 1:
            name = f"{archive}/{name}"
        try:
            if not self.others.rules_out(name):
                yield from self._in_stream(name, source, modified, depth + 1)
        except _DAMAGE as error:
            self._skip(name, error)

    def _put_off(self, name: str) -> bool:
        if self._archives is not None:
            self._archives.append((name, self._path / name))
        return self._archives is not None

    def _count(self, size: int) -> None:
        self._unpacked += size
        self._check_size(self._unpacked)
        if not self._found and self._archives is None and self._path.is_dir():
            self._foreign += size
            if self._foreign > _MAX_FOREIGN_BYTES:
                raise GaveUpError

    def _check_size(self, size: int) -> None:
        if size > MAX_ARCHIVE_BYTES:
            raise _TooLargeError(f"it unpacks to more than {MAX_ARCHIVE_BYTES >> 30} GiB")
        if size > self._allowed:
            raise _TooLargeError(f"it unpacks to more than {MAX_EXPANSION} times its size")

    def _skip(self, name: str, error: Exception) -> None:
        self.problems.append(skipped(name, getattr(error, "strerror", None) or error))


def skipped(name: str, reason: object) -> str:
    return f"{name} was skipped ({reason})".encode(errors="replace").decode()


def _dump_bytes(stream: _Stream) -> bytes | None:
    """None for some other pickle or JSON."""
    start = stream.read(_MARKED_WITHIN)
    if not _MARK.search(start) and not _MARK.search(start.replace(b"\0", b"")):
        return None
    rest = stream.read(MAX_DUMP_BYTES + 1 - len(start))
    if len(start) + len(rest) > MAX_DUMP_BYTES:
        raise DamagedFileError(f"it is larger than {MAX_DUMP_BYTES >> 20} MiB")
    return start + rest
