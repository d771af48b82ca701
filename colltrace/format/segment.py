"""One segment in memory, and how it is read from a journal."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from colltrace.errors import ColltraceError, DamagedFileError
from colltrace.format import journal
from colltrace.format.files import MAX_FILE_BYTES, open_stored, retry_if_stale
from colltrace.format.journal import Kind
from colltrace.format.lines import from_line
from colltrace.format.pieces import later_bytes
from colltrace.format.records import Group, ParameterNames, Process, Record, Signature, Stack
from colltrace.format.sizes import CallSizes, narrowed

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
_Definition = TypeVar("_Definition", Group, Stack, Signature, ParameterNames)

_MAX_CACHED_LINE = 1 << 15  # bytes: more than a trainer's deep stack, and the cache stays small
SLOT = np.dtype(
    [
        ("time_ns", "<i8"),
        ("call", "<i8"),
        ("value", "<i8"),
        ("ref", "<u4"),
        ("detail", "u1"),
        ("kind", "u1"),
        ("check", "<u2"),
    ]
)
# numpy compares with a plain number several times as fast as with a member of an enum.
_CALL, _STEP, _SIZES, _TEXT = map(int, (Kind.CALL, Kind.STEP, Kind.SIZES, Kind.TEXT))
_DAMAGED = 0  # in place of a kind; no writer uses it
_IS_EVENT = ~np.isin(np.arange(256), (_DAMAGED, _CALL, _SIZES, _TEXT))


class CallColumns(NamedTuple):
    """The CALL events, a column each."""

    call: Ints
    signature: Ints  # refs
    seq: Ints  # -1 for none
    step: Ints
    issued_ns: Ints

    def select(self, rows: Ints | Mask) -> "CallColumns":
        """Only these calls."""
        return CallColumns(*(column[rows] for column in self))


class Events(NamedTuple):
    """All other events, in the order of the journal."""

    kind: Ints
    time_ns: Ints
    call: Ints
    value: Ints
    ref: Ints
    detail: Ints


class SegmentSize(NamedTuple):
    """How much of a segment a file holds. A journal only grows, so more means later."""

    calls: int
    others: int  # events and records

    def covers(self, other: "SegmentSize") -> bool:
        """Whether this is at least as much of each."""
        return self.calls >= other.calls and self.others >= other.others


@dataclass(frozen=True)
class Segment:
    """A stretch of one process's recording, which defines all that it refers to."""

    calls: CallColumns
    events: Events
    lines: list[bytes]  # records, as JSON
    damaged_slots: int = 0
    truncated: bool = False  # the file ends before the recording did
    sizes: CallSizes | None = None  # None if no call has a shared signature

    @property
    def size(self) -> SegmentSize:
        """The numbers of rows that its two Parquet files have."""
        return SegmentSize(len(self.calls.call), len(self.events.kind) + len(self.lines))

    @property
    def closed(self) -> bool:
        """Whether its writer has said that nothing more will be written to it."""
        return bool((self.events.kind == Kind.CLOSE).any())


class NewerFormatError(ColltraceError):
    """A file was written by a later release, in a format that this one cannot read."""

    def __init__(self, path: Path, version: int) -> None:
        super().__init__(path, version)

    def __str__(self) -> str:
        return (
            f"{self.args[0]} has format version {self.args[1]}, which is newer than this "
            "colltrace. Upgrade colltrace."
        )


def parse_lines(lines: Iterable[bytes]) -> tuple[list[Record], int]:
    """The records, and how many lines were not readable."""
    records, bad = [], 0
    for line in lines:
        try:
            record = parse_line(line)
        except ValueError:
            bad += 1
            continue
        if record is not None:
            records.append(record)
    return records, bad


def parse_line(line: bytes) -> Record | None:
    """One record, or None for one of an unknown type. Raises ValueError for a bad line."""
    if len(line) < _MAX_CACHED_LINE:
        return _parse_shared(line)
    return from_line(line)


# Ranks define mostly the same things in the same order, so most lines are parsed once in all.
_parse_shared = lru_cache(maxsize=1 << 13)(from_line)


def by_ref(records: Iterable[Record], cls: type[_Definition]) -> dict[int, _Definition]:
    """The definitions of one type among some records."""
    return {record.ref: record for record in records if type(record) is cls}


def last_process(lines: Sequence[bytes]) -> Process | None:
    """The process record that counts among these lines."""
    records, _ = parse_lines(line for line in lines if b'"process"' in line)
    for record in reversed(records):
        if isinstance(record, Process):
            return record
    return None


def process_identity(process: Process) -> tuple[str, int, int]:
    """What all of a process's records share, and another's with the same name does not."""
    return process.name, process.started_wall_ns, process.pid


def is_same_process(process: Process, other: Process | None) -> bool:
    """Whether two records describe one process."""
    return other is not None and process_identity(process) == process_identity(other)


@retry_if_stale
def read_slots(path: Path, start: int = 0, limit: int = MAX_FILE_BYTES) -> bytes:
    """A journal's slots, from byte `start` after its header, with any that lie in pieces."""
    with open_stored(path) as file:
        head = file.read(journal.HEADER.size)
        if len(head) < journal.HEADER.size or not head.startswith(journal.MAGIC):
            raise DamagedFileError("it has no journal header")
        version = journal.HEADER.unpack(head)[1]
        if version > journal.VERSION:
            raise NewerFormatError(path, version)
        size = file.seek(0, os.SEEK_END)
        if size > MAX_FILE_BYTES:
            raise DamagedFileError(f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
        file.seek(journal.HEADER.size + start)
        data = file.read(min(limit, size))
    if len(data) >= limit:
        return data
    later = later_bytes(path, journal.HEADER.size + start + len(data))
    if later:
        open_stored(path).close()  # a sealer removes the journal before any of its pieces
    return data + later


def read_journal(path: Path) -> Segment:
    """The segment that a journal holds at this moment."""
    return decode(read_slots(path))


def decode(data: bytes) -> Segment:
    """The segment in a journal's slots, from every slot that is whole."""
    count = len(data) // journal.SLOT_SIZE
    slots = _up_to_last_written(np.frombuffer(data, SLOT, count))
    kinds = np.where(_whole(slots), slots["kind"], _DAMAGED)
    present = kinds.tobytes()
    damaged = present.count(_DAMAGED, 0, -1)  # a kill may tear the last, before its call was made
    # Writers keep zeros ahead of them until they close, so a full, open journal has lost its end.
    truncated = len(slots) == count and Kind.CLOSE not in present
    lines = _lines(slots.compress(kinds == _TEXT)) if _TEXT in present else []
    others = slots.compress(_IS_EVENT.take(kinds))
    events = Events(*[others[name].astype(np.int64) for name in Events._fields])
    [at] = (kinds == _CALL).nonzero()
    calls = _calls(slots.take(at), _steps(slots, kinds, at, lines))
    sizes = _sizes(slots.compress(kinds == _SIZES), calls.call) if _SIZES in present else None
    return Segment(calls, events, lines, damaged, truncated, sizes)


def _up_to_last_written(slots: NDArray[Any]) -> NDArray[Any]:
    """The slots without the zeros that follow them."""
    [written] = slots["check"].nonzero()
    return slots[: written.item(-1) + 1 if len(written) else 0]


def _whole(slots: NDArray[Any]) -> Mask:
    """Which slots pass their check."""
    words, checks = slots.view("<u2").reshape(-1, journal.SLOT_SIZE // 2), slots["check"]
    sums = np.einsum("ij->i", words, dtype=np.uint32) - checks  # `sum` is slow on short rows
    whole: Mask = sums % journal.CHECK_MODULUS + 1 == checks
    return whole


def _lines(slots: NDArray[Any]) -> list[bytes]:
    """The complete lines in TEXT slots."""
    text = slots.view(np.uint8).reshape(-1, journal.SLOT_SIZE)[:, : journal.TEXT_SIZE].tobytes()
    return [line for line in text.split(b"\n")[:-1] if line]


def _steps(slots: NDArray[Any], kinds: NDArray[np.uint8], at: Ints, lines: list[bytes]) -> Ints:
    """The step in which each of the slots at these positions was written."""
    [starts] = (kinds == _STEP).nonzero()
    numbers = slots["value"].take(starts)
    first = 0
    if len(numbers):
        first = max(numbers[0] - 1, 0)
    elif lines and (process := last_process(lines)):
        first = process.step
    steps: Ints = np.concatenate(([first], numbers)).take(starts.searchsorted(at))
    return steps


def _sizes(slots: NDArray[Any], calls: Ints) -> CallSizes | None:
    """The numbers in SIZES slots, in the order of the calls with these indices."""
    if not len(slots) or not len(calls):
        return None
    low_bits = calls.astype(np.uint32)
    by_index = np.argsort(low_bits, kind="stable")
    rows = by_index.take(low_bits[by_index].searchsorted(slots["ref"]), mode="clip")
    made = np.flatnonzero(low_bits[rows] == slots["ref"])  # a kill may come before the CALL
    order = made[np.argsort(rows[made], kind="stable")]
    fields = slots.view("<i8").reshape(len(slots), -1)[order, : journal.SIZES_PER_SLOT]
    used = np.arange(journal.SIZES_PER_SLOT) < slots["detail"][order, np.newaxis]
    counts = np.bincount(rows[order], used.sum(axis=1), len(calls)).astype(np.int64)
    return CallSizes(narrowed(counts), narrowed(fields[used]))


def _calls(slots: NDArray[Any], steps: Ints) -> CallColumns:
    """CALL slots as columns."""
    return CallColumns(
        call=slots["call"].astype(np.int64),
        signature=slots["ref"].astype(np.int64),
        seq=slots["value"] - 1,
        step=steps,
        issued_ns=slots["time_ns"].astype(np.int64),
    )
