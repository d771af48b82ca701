"""A segment as two Arrow tables.

Arrays are built from buffers and read as buffers, because pyarrow's converters import pandas,
which would cost a job's exit and every analysis most of a second.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colltrace.format.columns import SIGNATURE_COLUMNS, signature_row
from colltrace.format.journal import Kind
from colltrace.format.layouts import SIZE_FIELDS
from colltrace.format.records import Group, Process, Signature, Stack
from colltrace.format.segment import (
    CallColumns,
    Events,
    Ints,
    Segment,
    by_ref,
    parse_lines,
)
from colltrace.format.sizes import (
    CallSizes,
    readable_column,
    size_tables,
    variant_numbers,
)

_INT64 = pa.int64().id
_LEADING = ("run", "rank", "group", "seq", "op", "nbytes", "step", "site")


def events_table(segment: Segment) -> Any:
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


def calls_table(segment: Segment, process: Process) -> Any:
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


def with_process(table: Any, name: str) -> Any:
    """A table of events with one more column, which names their process."""
    return table.append_column("process", _spread([name], str, np.zeros(len(table), np.int64)))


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


def lines_in(text: Any, start: int, count: int) -> list[bytes]:
    """The records in some rows of the events' column `text`."""
    return [line.encode() for line in text.slice(start, count).to_pylist()]


def to_numpy(column: Any) -> Ints:
    """An Arrow column of integers as a numpy array."""
    if column.type.id != _INT64 or column.null_count:
        raise ValueError("a column has the wrong type")
    if not len(column):
        return np.empty(0, np.int64)
    array = column.chunk(0) if column.num_chunks == 1 else pa.concat_arrays(column.chunks)
    return np.frombuffer(array.buffers()[1], np.int64, len(array), array.offset * 8)
