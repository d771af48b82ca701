"""A segment as two Parquet files.

Arrays are built from buffers and read as buffers, because pyarrow's converters import pandas,
which would cost a job's exit and every analysis most of a second.
"""

import errno
import io
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from colltrace.errors import DamagedFileError
from colltrace.format.columns import SIGNATURE_COLUMNS, signature_row
from colltrace.format.files import open_stored, retry_if_stale
from colltrace.format.journal import VERSION, Kind
from colltrace.format.layouts import SIZE_FIELDS
from colltrace.format.lines import to_line
from colltrace.format.paths import SegmentPaths
from colltrace.format.records import Group, Process, Signature, Stack
from colltrace.format.segment import (
    CallColumns,
    Events,
    Ints,
    NewerFormatError,
    Segment,
    SegmentSize,
    by_ref,
    last_process,
    parse_lines,
)
from colltrace.format.sizes import (
    CallSizes,
    narrowed,
    readable_column,
    size_tables,
    variant_numbers,
)

MAX_ROWS = 1 << 24
# How a mount of an object store refuses to rename, to write a file again, or to remove it.
UNSUPPORTED = (errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM, errno.EXDEV)

_MAX_UNPACKED_BYTES = 1 << 30
_MAX_SIZES = 1 << 25  # more than the largest journal holds
_VERSION_KEY = b"colltrace.format"
_PROCESS_KEY = b"colltrace.process"
_DAMAGE_KEY = b"colltrace.lost"
_CALLS_KEY = b"colltrace.calls"
_SIZES_KEY = b"colltrace.sizes"  # in a calls file that has the column `sizes`
_SIZES_LEAF = "sizes.list.element"
_RISING = ("call", "issued_ns", "time_ns", "step", "seq")  # these are stored as differences
_LEADING = ("run", "rank", "group", "seq", "op", "nbytes", "step", "site")


def write_segment(segment: Segment, process: Process, paths: SegmentPaths, mode: int) -> None:
    """Write a segment's two files, in place of any that are there."""
    for path, data in encode(segment, process, paths).items():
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
        _PROCESS_KEY: to_line(process),
        _DAMAGE_KEY: json.dumps([segment.damaged_slots, segment.truncated]).encode(),
        _CALLS_KEY: str(segment.size.calls).encode(),
    }
    call_footer = {}
    if segment.sizes is not None:
        call_footer[_SIZES_KEY] = b"1"
    return {
        paths.events: _encode_table(_events_table(segment), footer),
        paths.calls: _encode_table(_calls_table(segment, process), call_footer),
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
    with _as_damage():
        call_reader = _open(paths.calls)
        call_table, call_footer = _read(call_reader, paths.calls, CallColumns._fields)
        event_table, footer = _read(_open(paths.events), paths.events, (*Events._fields, "text"))
        damaged_slots, truncated = json.loads(footer[_DAMAGE_KEY])
        # A copy may hold the two files of different sealings, and then shows neither's end.
        call_count = int(footer.get(_CALLS_KEY, call_table.num_rows))
        if call_count != call_table.num_rows:
            truncated = True
        text = event_table["text"]
        line_count = len(text) - text.null_count
        calls = [_to_numpy(call_table[name])[:call_count] for name in CallColumns._fields]
        events = [_to_numpy(event_table[name])[line_count:] for name in Events._fields]
        lines = [line.encode() for line in text.slice(0, line_count).to_pylist()]
        sizes = None
        if _SIZES_KEY in call_footer:
            sizes = _read_sizes(call_reader, call_count)
        return Segment(
            CallColumns(*calls), Events(*events), lines, int(damaged_slots), bool(truncated), sizes
        )


def _read_sizes(reader: Any, call_count: int) -> CallSizes:
    """The numbers of the first calls of a file that has the column for them."""
    index = reader.column_name_idx(_SIZES_LEAF)
    parts = map(reader.metadata.row_group, range(reader.num_row_groups))
    if sum(abs(part.column(index).num_values) for part in parts) > _MAX_SIZES:
        raise DamagedFileError(f"it claims more than {_MAX_SIZES:,} sizes")
    [column] = reader.read_all([index], use_threads=False).columns
    lists = column.combine_chunks()
    if not pa.types.is_list(lists.type):
        raise ValueError("a column has the wrong type")
    offsets = np.frombuffer(lists.buffers()[1], np.int32, len(lists) + 1)[: call_count + 1]
    numbers = _to_numpy(pa.chunked_array([lists.values]))[offsets[0] : offsets[-1]]
    return CallSizes(narrowed(np.diff(offsets).astype(np.int64)), narrowed(numbers))


def read_process(paths: SegmentPaths) -> Process | None:
    """The process that wrote a sealed segment, from the footer alone."""
    with _as_damage():
        footer = _footer(_open(paths.events).metadata, paths.events)
        return last_process([footer[_PROCESS_KEY]])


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
def _as_damage() -> Iterator[None]:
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
    reader = pq.ParquetReader()
    with _as_damage():
        reader.open(pa.BufferReader(data), page_checksum_verification=True)
    return reader


def _read(reader: Any, path: Path, names: Sequence[str]) -> tuple[Any, dict[bytes, bytes]]:
    """Some columns of a file that is within the limits, and its footer."""
    footer = _footer(reader.metadata, path)
    rows = unpacked_bytes = 0
    for number in range(reader.num_row_groups):
        part = reader.metadata.row_group(number)
        rows += abs(part.num_rows)
        unpacked_bytes += abs(part.total_byte_size)
    if rows > MAX_ROWS:
        raise DamagedFileError(f"it claims more than {MAX_ROWS:,} rows")
    if unpacked_bytes > _MAX_UNPACKED_BYTES:
        raise DamagedFileError(f"it unpacks to more than {_MAX_UNPACKED_BYTES >> 30} GiB")
    table = reader.read_all(list(map(reader.column_name_idx, names)), use_threads=False)
    if not table.num_rows == reader.metadata.num_rows == rows:
        raise DamagedFileError("it has another number of rows than it claims")
    return table, footer


def _footer(metadata: Any, path: Path) -> dict[bytes, bytes]:
    """A file's keys and values, if colltrace wrote it in a format that this release reads."""
    footer: dict[bytes, bytes] = metadata.metadata or {}
    if _VERSION_KEY not in footer:
        raise DamagedFileError("colltrace did not write it")
    if int(footer[_VERSION_KEY]) > VERSION:
        raise NewerFormatError(path, int(footer[_VERSION_KEY]))
    return footer


def _encode_table(table: Any, footer: dict[bytes, bytes]) -> bytes:
    """A table as the bytes of a Parquet file."""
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
        writer.add_key_value_metadata({_VERSION_KEY: str(VERSION).encode(), **footer})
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


def _events_table(segment: Segment) -> Any:
    """The table of events. The records come first, as rows of kind TEXT."""
    count = len(segment.lines)
    columns = {}
    for name, values in zip(Events._fields, segment.events, strict=True):
        filler = np.zeros(count, np.int64)
        if name == "kind":
            filler[:] = Kind.TEXT
        columns[name] = _from_numpy(np.concatenate((filler, values)))
    text = _strings([line.decode(errors="replace") for line in segment.lines])
    columns["text"] = pa.chunked_array([text, pa.nulls(len(segment.events.kind), pa.string())])
    return _table(columns, required=Events._fields)


def _calls_table(segment: Segment, process: Process) -> Any:
    """The table of calls, with each call's signature spelt out in readable columns."""
    records, _ = parse_lines(segment.lines)
    groups, stacks = by_ref(records, Group), by_ref(records, Stack)
    signatures = by_ref(records, Signature)
    refs, positions = np.unique(segment.calls.signature, return_inverse=True)
    rows = []
    for ref in refs.tolist():
        signature = signatures.get(ref, Signature(ref, "unknown"))
        rows.append(signature_row(signature, groups, stacks))
    first = np.zeros(len(positions), np.int64)
    columns = {
        "run": _spread([process.run], str, first),
        "process": _spread([process.name], str, first),
        "meeting": _spread([process.meeting or None], str, first),
        "rank": _spread([process.rank], int, first),
    }
    tables = size_tables(segment.sizes, segment.calls.signature, signatures)
    variants = variant_numbers(positions, len(rows), list(tables.values()))
    for name, kind in SIGNATURE_COLUMNS.items():
        stored = [row[name] for row in rows]
        if name not in SIZE_FIELDS:
            columns[name] = _spread(stored, kind, positions)
            continue
        for ref, table in tables.items():
            stored += readable_column(table, name, stored[refs.searchsorted(ref)])
        columns[name] = _spread(stored, kind, variants)
    for name, values in segment.calls._asdict().items():
        columns[name] = _from_numpy(values)
    if segment.sizes is not None:
        columns["sizes"] = _lists(segment.sizes)
    return _table(dict.fromkeys(_LEADING) | columns, required=CallColumns._fields)


def _lists(sizes: CallSizes) -> Any:
    """The column with each call's list of numbers."""
    offsets = np.append(0, sizes.counts.cumsum(dtype=np.int64)).astype(np.int32)
    buffers, numbers = [None, pa.py_buffer(offsets)], _from_numpy(sizes.numbers)
    return pa.Array.from_buffers(
        pa.list_(pa.int64()), len(sizes.counts), buffers, children=[numbers]
    )


def _table(columns: dict[str, Any], required: Sequence[str]) -> Any:
    """Columns as a table, in which those that are not `required` may hold nulls."""
    fields = [pa.field(name, array.type, name not in required) for name, array in columns.items()]
    return pa.Table.from_arrays(list(columns.values()), schema=pa.schema(fields))


def _spread(values: list[Any], kind: type, positions: NDArray[Any]) -> Any:
    """The column `values[positions]`, with None as null."""
    present = np.array([value is not None for value in values], bool)[positions]
    validity = pa.py_buffer(np.packbits(present, bitorder="little"))
    if kind is str:
        return _spread_text(values, positions, validity)
    data = np.array([value or 0 for value in values], np.int64)[positions]
    if kind is bool:
        bits = pa.py_buffer(np.packbits(data, bitorder="little"))
        return pa.Array.from_buffers(pa.bool_(), len(data), [validity, bits])
    return pa.Array.from_buffers(pa.int64(), len(data), [validity, pa.py_buffer(data)])


def _spread_text(values: list[str | None], positions: NDArray[Any], validity: Any) -> Any:
    """The column `values[positions]`, with each text stored once."""
    distinct: dict[str, int] = {}
    numbers = [distinct.setdefault(value or "", len(distinct)) for value in values]
    codes = np.array(numbers, np.int32)[positions]
    indices = pa.Array.from_buffers(pa.int32(), len(codes), [validity, pa.py_buffer(codes)])
    return pa.DictionaryArray.from_arrays(indices, _strings(list(distinct)))


def _strings(texts: list[str]) -> Any:
    """Texts as an Arrow array."""
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(texts), buffers)


def _from_numpy(values: NDArray[Any]) -> Any:
    """Integers as an Arrow array."""
    data = pa.py_buffer(np.ascontiguousarray(values, np.int64))
    return pa.Array.from_buffers(pa.int64(), len(values), [None, data])


def _to_numpy(column: Any) -> Ints:
    """An Arrow column of integers as a numpy array."""
    if column.type != pa.int64() or column.null_count:
        raise ValueError("a column has the wrong type")
    parts = []
    for chunk in filter(len, column.chunks):
        parts.append(np.frombuffer(chunk.buffers()[1], np.int64, len(chunk), chunk.offset * 8))
    if len(parts) == 1:
        return parts[0]
    return np.concatenate([np.empty(0, np.int64), *parts])
