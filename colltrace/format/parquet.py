"""A segment as two Parquet files.

Arrays are built from buffers and read as buffers, because pyarrow's converters import pandas,
which would cost a job's exit and every analysis most of a second.
"""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from colltrace.errors import DamagedFileError
from colltrace.format.columns import SIGNATURE_COLUMNS, signature_row
from colltrace.format.journal import VERSION, Kind
from colltrace.format.lines import to_line
from colltrace.format.paths import SegmentPaths
from colltrace.format.records import Group, Process, Signature, Stack
from colltrace.format.segment import (
    CallColumns,
    Events,
    Ints,
    NewerFormatError,
    Segment,
    last_process,
    parse_lines,
)

MAX_ROWS = 1 << 24
_MAX_UNPACKED_BYTES = 1 << 30
_VERSION_KEY, _PROCESS_KEY, _DAMAGE_KEY = (
    b"colltrace.format",
    b"colltrace.process",
    b"colltrace.lost",
)
_RISING = ("call", "issued_ns", "time_ns", "step")


def write_segment(segment: Segment, process: Process, paths: SegmentPaths, mode: int) -> None:
    """Each file appears whole or not at all, and the calls appear last."""
    footer = {
        _PROCESS_KEY: to_line(process),
        _DAMAGE_KEY: json.dumps([segment.damaged_slots, segment.truncated]).encode(),
    }
    _write(_events_table(segment), footer, paths.events, mode)
    _write(_calls_table(segment, process), {}, paths.calls, mode)


def read_segment(paths: SegmentPaths) -> Segment:
    try:
        calls, _ = _read(paths.calls, CallColumns._fields)
        events, footer = _read(paths.events, (*Events._fields, "text"))
        damaged_slots, truncated = json.loads(footer[_DAMAGE_KEY])
        text = events["text"]
        count = len(text) - text.null_count
        return Segment(
            CallColumns(*(_to_numpy(calls[name]) for name in CallColumns._fields)),
            Events(*(_to_numpy(events[name])[count:] for name in Events._fields)),
            [line.encode() for line in text.slice(0, count).to_pylist()],
            int(damaged_slots),
            bool(truncated),
        )
    except FileNotFoundError:
        raise
    except (pa.ArrowException, OSError, KeyError, ValueError, TypeError, AttributeError) as error:
        raise DamagedFileError(_first_line(error)) from None


def read_process(paths: SegmentPaths) -> Process | None:
    try:
        footer = _footer(_open(paths.events).metadata, paths.events)
        return last_process([footer[_PROCESS_KEY]])
    except FileNotFoundError:
        raise
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        raise DamagedFileError(_first_line(error)) from None


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:200] or type(error).__name__


def _open(path: Path) -> Any:
    """ParquetFile wraps this reader, at a cost that shows when there are thousands of files."""
    reader = pq.ParquetReader()
    with open(path, "rb", buffering=0) as raw:
        reader.open(pa.BufferReader(raw.read()), page_checksum_verification=True)
    return reader


def _read(path: Path, names: Sequence[str]) -> tuple[Any, dict[bytes, bytes]]:
    reader = _open(path)
    footer = _footer(reader.metadata, path)
    parts = [reader.metadata.row_group(number) for number in range(reader.num_row_groups)]
    if sum(abs(part.num_rows) for part in parts) > MAX_ROWS:
        raise DamagedFileError(f"it claims more than {MAX_ROWS:,} rows")
    if sum(abs(part.total_byte_size) for part in parts) > _MAX_UNPACKED_BYTES:
        raise DamagedFileError(f"it unpacks to more than {_MAX_UNPACKED_BYTES >> 30} GiB")
    columns = [reader.column_name_idx(name) for name in names]
    table = reader.read_all(columns, use_threads=False)
    if not table.num_rows == reader.metadata.num_rows == sum(part.num_rows for part in parts):
        raise DamagedFileError("it has another number of rows than it claims")
    return table, footer


def _footer(metadata: Any, path: Path) -> dict[bytes, bytes]:
    footer: dict[bytes, bytes] = metadata.metadata or {}
    if _VERSION_KEY not in footer:
        raise DamagedFileError("colltrace did not write it")
    if int(footer[_VERSION_KEY]) > VERSION:
        raise NewerFormatError(path, int(footer[_VERSION_KEY]))
    return footer


def _write(table: Any, footer: dict[bytes, bytes], path: Path, mode: int) -> None:
    rising = [name for name in table.column_names if name in _RISING]
    plain = [*rising, "seq", "text"]
    path.parent.mkdir(mode=mode | (mode & 0o444) >> 2, exist_ok=True)
    # pandas passes over names that start with a dot.
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            with pq.ParquetWriter(
                file,
                table.schema,
                compression="zstd",
                use_dictionary=[name for name in table.column_names if name not in plain],
                column_encoding=dict.fromkeys([*rising, "seq"], "DELTA_BINARY_PACKED"),
                write_statistics=False,
                write_page_checksum=True,
                store_schema=False,
            ) as writer:
                writer.write_table(table)
                writer.add_key_value_metadata({_VERSION_KEY: str(VERSION).encode(), **footer})
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def _events_table(segment: Segment) -> Any:
    """The records come first, as rows of kind TEXT."""
    count = len(segment.lines)
    columns = {}
    for name, values in zip(Events._fields, segment.events, strict=True):
        filler = np.full(count, Kind.TEXT if name == "kind" else 0, np.int64)
        columns[name] = _from_numpy(np.concatenate((filler, values)))
    text = _strings([line.decode(errors="replace") for line in segment.lines])
    columns["text"] = pa.chunked_array([text, pa.nulls(len(segment.events.kind), pa.string())])
    return _table(columns, required=Events._fields)


def _calls_table(segment: Segment, process: Process) -> Any:
    records, _ = parse_lines(segment.lines)
    groups = {record.ref: record for record in records if isinstance(record, Group)}
    stacks = {record.ref: record for record in records if isinstance(record, Stack)}
    signatures = {record.ref: record for record in records if isinstance(record, Signature)}
    refs, positions = np.unique(segment.calls.signature, return_inverse=True)
    rows = [
        signature_row(signatures.get(ref) or Signature(ref, "unknown"), groups, stacks)
        for ref in refs.tolist()
    ]
    first = np.zeros(len(positions), np.int64)
    columns = {
        "run": _spread([process.run], str, first),
        "process": _spread([process.name], str, first),
        "rank": _spread([process.rank], int, first),
    }
    for name, kind in SIGNATURE_COLUMNS.items():
        columns[name] = _spread([row[name] for row in rows], kind, positions)
    columns |= {name: _from_numpy(values) for name, values in segment.calls._asdict().items()}
    leading = ["run", "rank", "group", "seq", "op", "nbytes", "step", "site"]
    return _table(
        {name: columns[name] for name in (*leading, *columns)}, required=CallColumns._fields
    )


def _table(columns: dict[str, Any], required: Sequence[str]) -> Any:
    fields = [pa.field(name, array.type, name not in required) for name, array in columns.items()]
    return pa.Table.from_arrays(list(columns.values()), schema=pa.schema(fields))


def _spread(values: list[Any], kind: type, positions: NDArray[Any]) -> Any:
    """The column `values[positions]`, with None as null."""
    present = np.array([value is not None for value in values], bool)[positions]
    validity = pa.py_buffer(np.packbits(present, bitorder="little"))
    if kind is str:
        distinct = {text: n for n, text in enumerate(dict.fromkeys(v or "" for v in values))}
        codes = np.array([distinct[value or ""] for value in values], np.int32)[positions]
        indices = pa.Array.from_buffers(pa.int32(), len(codes), [validity, pa.py_buffer(codes)])
        return pa.DictionaryArray.from_arrays(indices, _strings(list(distinct)))
    data = np.array([value or 0 for value in values], np.int64)[positions]
    packed = np.packbits(data, bitorder="little") if kind is bool else data
    arrow_type = pa.bool_() if kind is bool else pa.int64()
    return pa.Array.from_buffers(arrow_type, len(data), [validity, pa.py_buffer(packed)])


def _strings(texts: list[str]) -> Any:
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(texts), buffers)


def _from_numpy(values: Ints) -> Any:
    data = pa.py_buffer(np.ascontiguousarray(values, np.int64))
    return pa.Array.from_buffers(pa.int64(), len(values), [None, data])


def _to_numpy(column: Any) -> Ints:
    if column.type != pa.int64() or column.null_count:
        raise ValueError("a column has the wrong type")
    parts = [
        np.frombuffer(chunk.buffers()[1], np.int64, len(chunk), chunk.offset * 8)
        for chunk in column.chunks
        if len(chunk)
    ]
    return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, np.int64), *parts])
