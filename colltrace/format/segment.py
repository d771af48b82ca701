"""One segment in memory, and how it is read from a journal."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from colltrace.errors import ColltraceError, DamagedFileError
from colltrace.format import journal
from colltrace.format.journal import Kind
from colltrace.format.lines import from_line
from colltrace.format.records import Process, Record

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

MAX_SEGMENT_BYTES = 1 << 28
_MAX_CACHED_LINE = 1 << 13
_SLOT = np.dtype(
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


class CallColumns(NamedTuple):
    """The CALL events, a column each."""

    call: Ints
    signature: Ints  # refs
    seq: Ints  # -1 for none
    step: Ints
    issued_ns: Ints


class Events(NamedTuple):
    """All other events, in the order of the journal."""

    kind: Ints
    time_ns: Ints
    call: Ints
    value: Ints
    ref: Ints
    detail: Ints


@dataclass(frozen=True)
class Segment:
    calls: CallColumns
    events: Events
    lines: list[bytes]  # records, as JSON
    damaged_slots: int = 0
    truncated: bool = False

    @property
    def closed(self) -> bool:
        return bool((self.events.kind == Kind.CLOSE).any())


class NewerFormatError(ColltraceError):
    def __init__(self, path: Path, version: int) -> None:
        super().__init__(path, version)

    def __str__(self) -> str:
        return (
            f"{self.args[0]} has format version {self.args[1]}, and this colltrace reads up to "
            f"{journal.VERSION}. Upgrade colltrace."
        )


def parse_lines(lines: Iterable[bytes]) -> tuple[list[Record], int]:
    """The records, and how many lines were not readable."""
    records, bad = [], 0
    for line in lines:
        try:
            record = (_parse_shared if len(line) < _MAX_CACHED_LINE else from_line)(line)
        except ValueError:
            bad += 1
            continue
        if record is not None:
            records.append(record)
    return records, bad


# Ranks define mostly the same things in the same order, so most lines are parsed once in all.
_parse_shared = lru_cache(maxsize=1 << 13)(from_line)


def last_process(lines: Iterable[bytes]) -> Process | None:
    records, _ = parse_lines(line for line in lines if line.startswith(b'{"type":"process"'))
    return next((record for record in reversed(records) if isinstance(record, Process)), None)


def read_slots(path: Path, start: int = 0, limit: int = MAX_SEGMENT_BYTES) -> bytes:
    """A journal's slots, from byte `start` after its header."""
    with open(path, "rb") as file:
        head = file.read(journal.HEADER.size)
        if len(head) < journal.HEADER.size or not head.startswith(journal.MAGIC):
            raise DamagedFileError("it has no journal header")
        version = journal.HEADER.unpack(head)[1]
        if version > journal.VERSION:
            raise NewerFormatError(path, version)
        size = file.seek(0, 2)
        if size > MAX_SEGMENT_BYTES:
            raise DamagedFileError(f"it is larger than {MAX_SEGMENT_BYTES >> 20} MiB")
        file.seek(journal.HEADER.size + start)
        return file.read(min(limit, size))


def read_journal(path: Path) -> Segment:
    return decode(read_slots(path))


def decode(data: bytes) -> Segment:
    """Keep every slot that is whole."""
    count = len(data) // journal.SLOT_SIZE
    slots = np.frombuffer(data, _SLOT, count)
    written = np.flatnonzero(slots["check"])
    slots = slots[: written[-1] + 1 if len(written) else 0]
    whole = _whole(slots)
    damaged = int((~whole[:-1]).sum())  # a kill may tear the last one, before its call was made
    # Writers keep zeros ahead of them until they close, so a full, open journal has lost its end.
    truncated = len(slots) == count and not (slots["kind"][whole] == Kind.CLOSE).any()
    is_text, is_call = (whole & (slots["kind"] == kind) for kind in (Kind.TEXT, Kind.CALL))
    lines = _lines(slots[is_text])
    others = slots[whole & ~is_text & ~is_call]
    events = Events(*(others[name].astype(np.int64) for name in Events._fields))
    process = last_process(lines)
    steps = _steps(slots, whole, process.step if process else 0)[is_call]
    return Segment(_calls(slots[is_call], steps), events, lines, damaged, truncated)


def _whole(slots: NDArray[Any]) -> Mask:
    words = slots.view("<u2").reshape(-1, journal.SLOT_SIZE // 2)[:, :-1]
    whole: Mask = words.sum(axis=1, dtype=np.uint32) % journal.CHECK_MODULUS + 1 == slots["check"]
    return whole


def _lines(slots: NDArray[Any]) -> list[bytes]:
    text = slots.view(np.uint8).reshape(-1, journal.SLOT_SIZE)[:, : journal.TEXT_SIZE].tobytes()
    return [line for line in text.split(b"\n")[:-1] if line]


def _steps(slots: NDArray[Any], whole: Mask, first: int) -> Ints:
    is_step = whole & (slots["kind"] == Kind.STEP)
    numbers = slots["value"][is_step]
    before = max(numbers[0] - 1, 0) if len(numbers) else first
    steps: Ints = np.concatenate(([before], numbers))[np.cumsum(is_step)]
    return steps


def _calls(slots: NDArray[Any], steps: Ints) -> CallColumns:
    call, ref, time_ns = (slots[name].astype(np.int64) for name in ("call", "ref", "time_ns"))
    return CallColumns(call, ref, slots["value"] - 1, steps, time_ns)
