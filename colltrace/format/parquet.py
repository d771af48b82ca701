"""A segment as two Parquet files."""

import errno
import io
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow._parquet import ParquetReader  # pyarrow.parquet would also load every file system

from colltrace.errors import DamagedFileError
from colltrace.format.files import open_stored, retry_if_stale
from colltrace.format.journal import PACK_VERSION, VERSION
from colltrace.format.lines import to_line
from colltrace.format.paths import SegmentPaths
from colltrace.format.records import Process
from colltrace.format.segment import (
    CallColumns,
    Events,
    NewerFormatError,
    Segment,
    SegmentSize,
    last_process,
)
from colltrace.format.sizes import (
    CallSizes,
    narrowed,
)
from colltrace.format.tables import calls_table, events_table, lines_in, to_numpy

MAX_ROWS = 1 << 24
PROCESS_KEY = b"colltrace.process"
PACK_KEY = b"colltrace.pack"  # see packs.py
# How a mount of an object store refuses to rename, to write a file again, or to remove it.
UNSUPPORTED = (errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM, errno.EXDEV)

_MAX_UNPACKED_BYTES = 1 << 30
_MAX_SIZES = 1 << 25  # more than the largest journal holds
_VERSION_KEY = b"colltrace.format"
_DAMAGE_KEY = b"colltrace.lost"
_CALLS_KEY = b"colltrace.calls"
_SIZES_KEY = b"colltrace.sizes"  # in a calls file that has the column `sizes`
_SIZES_LEAF = "sizes.list.element"
_RISING = ("call", "issued_ns", "time_ns", "step", "seq")  # these are stored as differences


class StoredTables(NamedTuple):
    """The columns of a pair of files. `events` and `text` have rows for the records too."""

    calls: CallColumns
    events: Events
    text: Any  # an Arrow column
    sizes: CallSizes | None
    footer: dict[bytes, bytes]  # of the events


def write_segment(segment: Segment, process: Process, paths: SegmentPaths, mode: int) -> None:
    """Write a segment's two files, in place of any that are there."""
    write_files(encode(segment, process, paths), mode)


def write_files(files: dict[Path, bytes], mode: int) -> None:
    """Write files in order, so that each appears whole or not at all where a mount allows that."""
    for path, data in files.items():
        path.parent.mkdir(folder_mode(mode), exist_ok=True)
        try:
            _write_by_renaming(path, data, mode)
        except OSError as error:
            if error.errno not in UNSUPPORTED:
                raise
            _write_in_place(path, data, mode)


def encode(segment: Segment, process: Process, paths: SegmentPaths) -> dict[Path, bytes]:
    """The contents of a segment's files, in the order of writing: the calls mark it as sealed."""
    footer = {
        PROCESS_KEY: to_line(process),
        _DAMAGE_KEY: json.dumps([segment.damaged_slots, segment.truncated]).encode(),
        _CALLS_KEY: str(segment.size.calls).encode(),
    }
    call_footer = {}
    if segment.sizes is not None:
        call_footer[_SIZES_KEY] = b"1"
    return {
        paths.events: encode_table(events_table(segment), footer),
        paths.calls: encode_table(calls_table(segment, process), call_footer),
    }


def folder_mode(file_mode: int) -> int:
    """The permissions of a folder that lets in all who may read its files."""
    return file_mode | (file_mode & 0o444) >> 2


def write_synced(fd: int, data: bytes) -> None:
    """Write to a new file, wait until the data is on disk, and close it."""
    with open(fd, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(fd)


def read_segment(paths: SegmentPaths) -> Segment:
    """The segment in a pair of files. Raises DamagedFileError, or FileNotFoundError."""
    with as_damage():
        stored = read_tables(paths)
        if PACK_KEY in stored.footer:
            raise DamagedFileError("it holds several processes")
        footer, text, row_count = stored.footer, stored.text, len(stored.calls.call)
        damaged_slots, truncated = json.loads(footer[_DAMAGE_KEY])
        # A copy may hold the two files of different sealings, and then shows neither's end.
        call_count = int(footer.get(_CALLS_KEY, row_count))
        if call_count != row_count:
            truncated = True
        line_count = len(text) - text.null_count
        calls = CallColumns(*[column[:call_count] for column in stored.calls])
        events = Events(*[column[line_count:] for column in stored.events])
        lines = lines_in(text, 0, line_count)
        sizes = stored.sizes and stored.sizes.of_first(call_count)
        return Segment(calls, events, lines, int(damaged_slots), bool(truncated), sizes)


def read_tables(paths: SegmentPaths) -> StoredTables:
    """What analysis needs of a pair of files. Call it within `as_damage`."""
    calls_path, events_path = paths.calls, paths.events
    call_reader = _open(calls_path)
    calls, call_footer = _read_columns(call_reader, calls_path, CallColumns._fields)
    events, footer = _read_columns(_open(events_path), events_path, (*Events._fields, "text"))
    text = events.pop()
    sizes = None
    if _SIZES_KEY in call_footer:
        sizes = _read_sizes(call_reader)
    return StoredTables(
        CallColumns(*map(to_numpy, calls)), Events(*map(to_numpy, events)), text, sizes, footer
    )


def _read_sizes(reader: Any) -> CallSizes:
    """The numbers of the calls in a file that has the column for them."""
    index = reader.column_name_idx(_SIZES_LEAF)
    parts = map(reader.metadata.row_group, range(reader.num_row_groups))
    if sum(abs(part.column(index).num_values) for part in parts) > _MAX_SIZES:
        raise DamagedFileError(f"it claims more than {_MAX_SIZES:,} sizes")
    [column] = reader.read_all([index], use_threads=False).columns
    lists = column.combine_chunks()
    if not pa.types.is_list(lists.type):
        raise ValueError("a column has the wrong type")
    offsets = np.frombuffer(lists.buffers()[1], np.int32, len(lists) + 1)
    numbers = to_numpy(pa.chunked_array([lists.values]))[offsets[0] : offsets[-1]]
    return CallSizes(narrowed(np.diff(offsets).astype(np.int64)), narrowed(numbers))


def read_process(paths: SegmentPaths) -> Process | None:
    """The process that wrote a sealed segment, from the footer alone."""
    with as_damage():
        return last_process([read_footer(paths.events)[PROCESS_KEY]])


def read_footer(path: Path) -> dict[bytes, bytes]:
    """A file's keys and values. Call it within `as_damage`."""
    return _footer(_open(path).metadata, path)


def stored_size(paths: SegmentPaths) -> SegmentSize:
    """How many rows a segment's files claim to have."""
    return SegmentSize(_row_count(paths.calls), _row_count(paths.events))


def _row_count(path: Path) -> int:
    """The rows of a file; 0 for one that is missing, or has no readable footer."""
    try:
        return int(_open(path).metadata.num_rows)
    except (FileNotFoundError, DamagedFileError):
        return 0


@contextmanager
def as_damage() -> Iterator[None]:
    """Turn the many errors of a bad file into one. The system's own errors stay as they are."""
    try:
        yield
    except OSError as error:
        if error.errno:
            raise
        raise DamagedFileError(_first_line(error)) from None
    except (pa.ArrowException, KeyError, ValueError, TypeError, AttributeError) as error:
        raise DamagedFileError(_first_line(error)) from None


def _first_line(error: Exception) -> str:
    """An error's message, cut to fit a report."""
    return str(error).partition("\n")[0][:200] or type(error).__name__


@retry_if_stale
def _open(path: Path) -> Any:
    """A file's reader. ParquetFile wraps it, at a cost that shows over thousands of files."""
    with open_stored(path, buffering=0) as file:
        data = file.read()
    reader = ParquetReader()
    with as_damage():
        reader.open(pa.BufferReader(data), page_checksum_verification=True)
    return reader


def _read_columns(
    reader: Any, path: Path, names: Sequence[str]
) -> tuple[list[Any], dict[bytes, bytes]]:
    """Some columns of a file that is within the limits, and its footer."""
    metadata = reader.metadata
    footer = _footer(metadata, path)
    rows = unpacked_bytes = 0
    for number in range(reader.num_row_groups):
        part = metadata.row_group(number)
        rows += abs(part.num_rows)
        unpacked_bytes += abs(part.total_byte_size)
    if rows > MAX_ROWS:
        raise DamagedFileError(f"it claims more than {MAX_ROWS:,} rows")
    if unpacked_bytes > _MAX_UNPACKED_BYTES:
        raise DamagedFileError(f"it unpacks to more than {_MAX_UNPACKED_BYTES >> 30} GiB")
    table = reader.read_all(list(map(reader.column_name_idx, names)), use_threads=False)
    if not table.num_rows == metadata.num_rows == rows:
        raise DamagedFileError("it has another number of rows than it claims")
    return table.columns, footer


def _footer(metadata: Any, path: Path) -> dict[bytes, bytes]:
    """A file's keys and values, if colltrace wrote it in a format that this release reads."""
    footer: dict[bytes, bytes] = metadata.metadata or {}
    if _VERSION_KEY not in footer:
        raise DamagedFileError("colltrace did not write it")
    if int(footer[_VERSION_KEY]) > PACK_VERSION:
        raise NewerFormatError(path, int(footer[_VERSION_KEY]))
    return footer


def encode_table(table: Any, footer: dict[bytes, bytes], version: int = VERSION) -> bytes:
    """A table as the bytes of a Parquet file."""
    import pyarrow.parquet as pq

    rising = [name for name in table.column_names if name in _RISING]
    repeating = [name for name in table.column_names if name not in (*rising, "text")]
    output = io.BytesIO()
    with pq.ParquetWriter(
        output,
        table.schema,
        compression="zstd",
        use_dictionary=repeating,
        column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED"),
        write_statistics=False,
        write_page_checksum=True,
        store_schema=False,
    ) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({_VERSION_KEY: str(version).encode(), **footer})
    return output.getvalue()


def _write_by_renaming(path: Path, data: bytes, mode: int) -> None:
    """Make a file appear whole or not at all."""
    # pandas passes over names that start with a dot.
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        write_synced(_create(partial, mode), data)
        os.replace(partial, path)
    except BaseException:
        with suppress(OSError):
            partial.unlink()
        raise


def _write_in_place(path: Path, data: bytes, mode: int) -> None:
    """Write a file under its own name. Until it is whole, readers take the journal."""
    with suppress(FileNotFoundError):
        if path.read_bytes() == data:  # another sealer was first, and may have removed the journal
            return
        path.unlink()
    write_synced(_create(path, mode), data)


def _create(path: Path, mode: int) -> int:
    """Open a file that must not exist yet."""
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
