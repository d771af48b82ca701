"""A journal's slots as plain bytes, which cost little for the few that one look brings."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

from colltrace.format import journal
from colltrace.format.journal import CHECK_MODULUS, SLOT_SIZE, TEXT_SIZE, Kind
from colltrace.format.segment import SLOT, Segment, read_slots
from colltrace.live.news import Cursor

_FIRST_READ_BYTES = 1 << 13  # seconds of a usual job; a journal has far more zeros ahead of it
_GROWTH = 16  # of each further read
_SIZES = bytes([Kind.SIZES])
_WORDS = SLOT_SIZE // 2


def kinds_of(slots: bytes) -> bytes:
    """The kind of each slot, a byte each; 0 for one that is not written."""
    return slots[TEXT_SIZE::SLOT_SIZE]


def read_written(path: Path, offset: int, limit: int) -> tuple[bytes, bool]:
    """A growing journal's whole slots from an offset, and whether the limit has cut them."""
    slots = _whole_slots(path, offset, limit)
    # Sizes are left until their call has come, since a cursor does not count them.
    size = len(kinds_of(slots).rstrip(_SIZES)) * SLOT_SIZE
    is_cut = len(slots) + SLOT_SIZE >= limit
    if is_cut and not size:
        return read_written(path, offset, 2 * limit)
    return slots[:size], is_cut


def _whole_slots(path: Path, offset: int, limit: int) -> bytes:
    """A journal's slots from an offset, without a last one that is being written."""
    slots = _up_to_zeros(path, offset, limit)
    if _are_whole(slots):
        return slots
    # A writer that overtakes the reader leaves what looks like damage. What stays so is damage.
    again = _up_to_zeros(path, offset, limit + SLOT_SIZE)
    if len(again) > len(slots) or _are_whole(again[-SLOT_SIZE:]):
        return again[: len(slots)]
    return again[:-SLOT_SIZE]


def _up_to_zeros(path: Path, offset: int, limit: int) -> bytes:
    """A journal's slots from an offset, without the empty ones that follow them."""
    wanted = _FIRST_READ_BYTES
    while True:
        data = _read(path, offset, min(wanted, limit))
        size = len(kinds_of(data[: len(data) - len(data) % SLOT_SIZE]).rstrip(b"\0")) * SLOT_SIZE
        if size < wanted:
            return data[:size]
        wanted *= _GROWTH


def _read(path: Path, offset: int, limit: int) -> bytes:
    """`read_slots`, in four system calls where a plain file's header has been read before."""
    if offset:
        with suppress(OSError):
            file = os.open(path, os.O_RDONLY)
            try:
                if sys.platform == "linux":  # reading ahead would fetch the zeros that follow
                    os.posix_fadvise(file, 0, 0, os.POSIX_FADV_RANDOM)
                data = os.pread(file, limit, journal.HEADER.size + offset)
            finally:
                os.close(file)
            if len(data) == limit:
                return data
    return read_slots(path, offset, limit)


def _are_whole(slots: bytes) -> bool:
    """Whether the slots pass their checks, taken together."""
    # A slot's words add up to twice its check, less one, under the modulus.
    words = np.frombuffer(slots, "<u2")
    checks = words[_WORDS - 1 :: _WORDS]
    total, checked = int(np.add.reduce(words)), int(np.add.reduce(checks))
    return (total - 2 * checked + len(checks)) % CHECK_MODULUS == 0


def after(segment: Segment, cursor: Cursor) -> bytes:
    """Slots for what a sealed segment holds beyond a cursor: its lines, then the rest by time."""
    text = b"".join(map(journal.text, segment.lines[cursor.lines :]))
    calls = np.zeros(len(segment.calls.call), SLOT)
    calls["kind"], calls["time_ns"] = Kind.CALL, segment.calls.issued_ns
    calls["call"], calls["ref"] = segment.calls.call, segment.calls.signature
    calls["value"] = segment.calls.seq + 1
    events = np.zeros(len(segment.events.kind), SLOT)
    for name, column in segment.events._asdict().items():
        events[name] = column
    calls, events = calls[cursor.calls :], events[cursor.events :]
    # A device's events are dated before they are written, and must keep their order.
    written_ns = np.concatenate((np.maximum.accumulate(events["time_ns"]), calls["time_ns"]))
    is_step = np.concatenate((events["kind"] == Kind.STEP, np.zeros(len(calls), bool)))
    is_call = np.arange(len(written_ns)) >= len(events)
    rows = np.concatenate((events, calls))[np.lexsort((~is_call, ~is_step, written_ns))]
    words = rows.view("<u2").reshape(-1, _WORDS)
    rows["check"] = words.sum(axis=1, dtype=np.uint32) % CHECK_MODULUS + 1
    return text + _sizes_after(segment, cursor.calls) + rows.tobytes()


def _sizes_after(segment: Segment, first: int) -> bytes:
    """The SIZES slots of a segment's calls from this row on."""
    if segment.sizes is None:
        return b""
    counts, numbers = segment.sizes
    ends = counts.cumsum(dtype=np.int64).tolist()
    slots = []
    for row in (np.flatnonzero(counts[first:]) + first).tolist():
        own = numbers[ends[row] - int(counts[row]) : ends[row]].tolist()
        slots.append(journal.sizes(int(segment.calls.call[row]), own))
    return b"".join(slots)
