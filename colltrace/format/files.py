"""Opening a trace's files where they lie: on a network file system, or compressed in place.

Decompressors are imported on use: jobs import this module, and many a Python lacks bz2 or lzma.
"""

import errno
import gzip
import io
import os
import time
import zlib
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, BinaryIO, ParamSpec, TypeVar

from colltrace.errors import DamagedFileError
from colltrace.format.paths import COMPRESSED_SUFFIXES

MAX_FILE_BYTES = 1 << 28  # sixteen times the largest journal that a recorder writes
DECOMPRESSION_ERRORS = (OSError, EOFError, zlib.error, ValueError)

_STALE_PAUSES_S = (0, 0.02, 0.2)  # before each further try

_P = ParamSpec("_P")
_T = TypeVar("_T")


def retry_if_stale(read: Callable[_P, _T]) -> Callable[_P, _T]:
    """Make a function that opens and reads a file start again when it meets ESTALE.

    NFS gives that error when another host has replaced or removed the file. Opening it anew gives
    the new file, or FileNotFoundError.
    """

    @wraps(read)
    def retrying(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        for pause_s in _STALE_PAUSES_S:
            try:
                return read(*args, **kwargs)
            except OSError as error:
                if error.errno != errno.ESTALE:
                    raise
            time.sleep(pause_s)
        return read(*args, **kwargs)

    return retrying


@retry_if_stale
def list_folder(folder: Path) -> list[str]:
    """The names in a folder; none if there is no such folder."""
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def open_stored(path: Path, buffering: int = -1) -> BinaryIO:
    """Open a file of a trace, or the compressed file that `gzip -r` or the like left for it."""
    try:
        return open(path, "rb", buffering)
    except FileNotFoundError:
        for suffix in COMPRESSED_SUFFIXES:
            if os.path.isfile(f"{path}{suffix}"):
                return io.BytesIO(_decompressed(f"{path}{suffix}"))
        raise


def decompressor(head: bytes) -> Callable[[Any], Any] | None:
    """The function that opens a compressed stream with these first bytes; None if it is plain."""
    if head.startswith(b"\x1f\x8b\x08"):
        return gzip.open
    if head.startswith(b"BZh"):
        return _open_bzip2
    if head.startswith(b"\xfd7zXZ"):
        return _XzReader
    if head.startswith((b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")):  # pzstd writes the second
        return _open_zstd
    return None


def _open_bzip2(stream: Any) -> Any:
    """A reader of a bzip2 stream."""
    import bz2

    return bz2.open(stream)


class _XzReader:
    """A reader of an xz stream, which raises OSError for damage as the other readers do."""

    def __init__(self, stream: Any) -> None:
        import lzma

        self._file = lzma.LZMAFile(stream)  # noqa: SIM115 (it holds no descriptor of its own)
        self._error = lzma.LZMAError

    def read(self, size: int) -> bytes:
        """The next `size` bytes, or fewer at the end."""
        try:
            return self._file.read(size)
        except self._error as error:
            raise OSError(str(error)) from None


def _open_zstd(stream: Any) -> Any:
    """A reader of a zstd stream. Python has its own only from 3.14 on."""
    import pyarrow as pa

    return pa.CompressedInputStream(pa.PythonFile(stream, mode="r"), "zstd")


def _decompressed(path: str) -> bytes:
    """All that a compressed file holds."""
    with open(path, "rb") as file:
        decompress = decompressor(file.peek())
        if decompress is None:
            raise DamagedFileError("it is named as a compressed file, and is none")
        packed = io.BytesIO(file.read(MAX_FILE_BYTES))
    unpacked = bytearray()
    try:
        stream = decompress(packed)
        while part := stream.read(1 << 20):
            unpacked += part
            if len(unpacked) > MAX_FILE_BYTES:
                raise DamagedFileError(f"it unpacks to more than {MAX_FILE_BYTES >> 20} MiB")
    except DECOMPRESSION_ERRORS as error:
        raise DamagedFileError(f"it does not unpack: {error}") from None
    return bytes(unpacked)
