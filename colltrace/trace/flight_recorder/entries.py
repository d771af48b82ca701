"""A dump's entries as columns. Only an entry of a new kind is looked at in Python."""

import marshal
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import repeat
from operator import itemgetter
from typing import Any

import numpy as np

from colltrace.format.segment import Ints, Mask
from colltrace.trace.flight_recorder import vocabulary
from colltrace.trace.flight_recorder.dump import UNFINISHED, UNKNOWN, Calls, EntryType, GroupUse
from colltrace.trace.flight_recorder.vocabulary import natural, text

Entry = dict[str, Any]

_REPEATING = (
    *("process_group", "pg_id", "profiling_name", "timeout_ms"),
    *("input_sizes", "input_dtypes", "output_sizes", "output_dtypes"),
)
_MAX_TIMEOUT_MS = 1 << 40


@dataclass
class Entries:
    """A row for each entry, be it a call or the close of a batch."""

    calls: Calls  # `seq` is still torch's counter, less one, for messages too
    message_seq: Ints
    kinds: list[EntryType]  # `calls.kind` is UNKNOWN for an entry that has no place
    backend: str
    taken_ns: int


@dataclass
class _Kinds:
    groups: dict[str, GroupUse]
    backend: str = ""
    numbers: dict[EntryType, int] = field(default_factory=dict)
    stacks: dict[tuple[int, ...], Any] = field(default_factory=dict)

    def number(self, entry: Entry, stack: tuple[int, ...]) -> int:
        api = text(entry["profiling_name"])
        backend, op, own_rank, peer = vocabulary.operation(api)
        self.backend = self.backend or backend
        name, description = map(text, entry["process_group"])
        local_id = natural(entry.get("pg_id", 0))
        if not name and local_id:
            return UNKNOWN
        name = name or "0"
        use = self.groups.setdefault(name, GroupUse())
        if local_id < (use.local_id or 0):  # names start over with each init_process_group
            return UNKNOWN
        use.description, use.local_id = description, local_id
        if peer is not None:
            use.own_rank, use.has_messages = own_rank, True
        elif op in ("send", "recv") or (entry.get("is_p2p") and op != vocabulary.BATCH):
            return UNKNOWN
        if stack not in self.stacks:
            self.stacks[stack] = vocabulary.frames(entry.get("frames") or [])
        timeout_ns = min(natural(entry.get("timeout_ms") or 0), _MAX_TIMEOUT_MS) * 1_000_000
        sizes = vocabulary.sizes(op, entry)
        kind = EntryType(name, op, api, peer, False, sizes, self.stacks[stack], timeout_ns)
        return self.numbers.setdefault(kind, len(self.numbers))


def read_entries(entries: list[Entry], groups: dict[str, GroupUse]) -> Entries:
    """Adds to `groups` what the entries say of them."""
    kinds = _Kinds(groups)
    codes = _kind_column(entries, kinds)
    issued = _numbers(entries, "time_created_ns")
    seq = _numbers(entries, "collective_seq_id")
    noticed = _optional(entries, "time_discovered_completed_ns")
    retired = _optional(entries, "retired") > 0
    states = np.fromiter(_values(entries, "state"), object, len(entries))
    # Gloo's entries stay "scheduled". NCCL's are retired after an error too.
    finished = retired if kinds.backend == "gloo" else states == "completed"
    after = np.where(noticed > 0, np.maximum(noticed - issued, 0), UNKNOWN)
    calls = Calls(
        call=_numbers(entries, "record_id"),
        kind=codes,
        seq=seq - 1,
        issued_ns=issued,
        finished_after_ns=np.where(finished, after, UNFINISHED),
        started_after_ns=_started_after(entries, after, states == "started"),
    )
    message_seq = _optional(entries, "p2p_seq_id")
    # Gloo lists no messages, but counts them among its operations.
    counted = _optional(entries, "op_id") > seq if kinds.backend == "gloo" else message_seq > 0
    table = list(kinds.numbers)
    for code in set(codes[counted & (codes >= 0)].tolist()):
        groups[table[code].group].has_messages = True
    # The dump itself noticed those completions that the watchdog had not yet retired.
    taken_ns = int(noticed[~retired].max(initial=0))
    is_credible = retired.any() and taken_ns >= issued.max()
    return Entries(calls, message_seq, table, kinds.backend, taken_ns if is_credible else 0)


def _kind_column(entries: list[Entry], kinds: _Kinds) -> Ints:
    if not entries:
        return np.empty(0, np.int64)
    repeating = itemgetter(*(key for key in _REPEATING if key in entries[0]))
    # Version 2 writes equal values alike. A pickle holds each distinct frame once.
    facts = map(marshal.dumps, map(repeating, entries), repeat(2))
    stacks = [tuple(map(id, frames or ())) for frames in _values(entries, "frames")]
    first_rows: dict[tuple[bytes, tuple[int, ...]], int] = {}
    rows = list(map(first_rows.setdefault, zip(facts, stacks, strict=True), range(len(entries))))
    codes = np.zeros(len(entries), np.int64)
    for (_, stack), row in reversed(first_rows.items()):
        codes[row] = kinds.number(entries[row], stack)
    return codes[rows]


def _started_after(entries: list[Entry], finished_after: Ints, running: Mask) -> Ints:
    """With timing on, the device measures how long a call ran, but not when."""
    durations = list(_values(entries, "duration_ms"))
    started = np.where(running, 0, UNKNOWN)
    if any(durations):
        lasted = np.nan_to_num(np.fromiter(durations, np.float64), nan=-1).clip(-1, 1e12) * 1e6
        timed = (lasted >= 0) & (finished_after >= 0)
        started[timed] = np.maximum(finished_after - lasted.astype(np.int64), 0)[timed]
    return started


def _values(entries: list[Entry], key: str) -> Iterable[Any]:
    return map(dict.get, entries, repeat(key))


def _numbers(entries: list[Entry], key: str) -> Ints:
    return _checked(np.fromiter(map(itemgetter(key), entries), np.int64, len(entries)))


def _optional(entries: list[Entry], key: str) -> Ints:
    """0 where it is absent."""
    values = [value or 0 for value in _values(entries, key)]
    return _checked(np.fromiter(values, np.int64, len(values)))


def _checked(column: Ints) -> Ints:
    natural(int(column.min(initial=0)))
    natural(int(column.max(initial=0)))
    return column
