"""A dump's entries as columns. Only an entry of a new kind is looked at in Python."""

import marshal
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import repeat
from operator import itemgetter
from typing import Any

import numpy as np

from colltrace.format.records import Frame
from colltrace.format.segment import Ints, Mask
from colltrace.trace.importers import vocabulary
from colltrace.trace.importers.flight_recorder.dump import (
    UNFINISHED,
    UNKNOWN,
    CallKind,
    DumpCalls,
    DumpWriter,
    GroupUse,
)
from colltrace.trace.importers.vocabulary import natural, text

Entry = dict[str, Any]
_StackKey = tuple[int, ...]  # the identities of its frames: a pickle holds each distinct one once

_FIELDS_OF_A_KIND = (
    *("process_group", "pg_id", "profiling_name", "timeout_ms"),
    *("input_sizes", "input_dtypes", "output_sizes", "output_dtypes"),
)
_NS_PER_MS = 1_000_000
_MAX_MS = 1 << 40  # 35 years, which still fit a column as nanoseconds


@dataclass
class DumpEntries:
    """A row for each entry, be it a call or the close of a batch."""

    calls: DumpCalls  # `seq` is still torch's count of collectives, less one, for messages too
    message_seq: Ints  # torch's count of the group's sends and receives
    kinds: list[CallKind]  # `calls.kind` is UNKNOWN for an entry that has no place
    lacks_completion: bool  # these three as in a Dump
    has_unretired: bool
    taken_ns: int


@dataclass
class _KindTable:
    """Numbers the kinds of a dump's entries, and notes in `groups` what they say of those."""

    groups: dict[str, GroupUse]
    numbers: dict[CallKind, int] = field(default_factory=dict)
    stacks: dict[_StackKey, tuple[Frame, ...]] = field(default_factory=dict)

    def number(self, entry: Entry) -> int:
        """The number of an entry's kind, or UNKNOWN if its group or its peer cannot be told."""
        api = text(entry["profiling_name"])
        name = vocabulary.split_name(api)
        group = self._note_group(entry)
        if group is None:
            return UNKNOWN
        if name.peer is not None:
            self.groups[group].own_rank = name.own_rank
            self.groups[group].has_messages = True
        elif _is_message(name.op, entry):
            return UNKNOWN
        stack = _stack_key(entry.get("frames"))
        if stack not in self.stacks:
            self.stacks[stack] = vocabulary.frames(entry.get("frames") or [])
        timeout_ms = min(natural(entry.get("timeout_ms") or 0), _MAX_MS)
        kind = CallKind(
            group,
            name.op,
            api,
            name.peer,
            sizes=vocabulary.sizes(name.op, entry),
            frames=self.stacks[stack],
            timeout_ns=timeout_ms * _NS_PER_MS,
        )
        return self.numbers.setdefault(kind, len(self.numbers))

    def _note_group(self, entry: Entry) -> str | None:
        """The name of an entry's group; None if it has none, or a newer group has taken it."""
        name, description = map(text, entry["process_group"])
        local_id = natural(entry.get("pg_id", 0))
        if not name:
            if local_id:
                return None
            name = "0"
        use = self.groups.setdefault(name, GroupUse())
        # Names start over with each init_process_group, and local ids count on.
        if use.local_id is not None and local_id < use.local_id:
            return None
        use.description, use.local_id = description, local_id
        return name


def _is_message(op: str, entry: Entry) -> bool:
    """Whether an entry is a send or a receive, whatever its name says of a peer."""
    if op == vocabulary.BATCH:
        return False
    return op in ("send", "recv") or bool(entry.get("is_p2p"))


def read_entries(
    entries: list[Entry], groups: dict[str, GroupUse], writer: DumpWriter
) -> DumpEntries:
    """The entries as columns. What they say of their groups is added to `groups`."""
    table = _KindTable(groups)
    kind_column = _kind_column(entries, table)
    issued_ns = _required_column(entries, "time_created_ns")
    noticed_ns = _optional_column(entries, "time_discovered_completed_ns")
    noticed_after = np.where(noticed_ns > 0, np.maximum(noticed_ns - issued_ns, 0), UNKNOWN)
    states = np.fromiter(_values(entries, "state"), object, len(entries))
    completed = states == "completed"
    retired = _optional_column(entries, "retired") > 0
    # NCCL retires an entry after an error too. The others may have no better sign than retiring.
    finished = completed if writer is DumpWriter.NCCL else completed | retired
    calls = DumpCalls(
        call=_required_column(entries, "record_id"),
        kind=kind_column,
        seq=_required_column(entries, "collective_seq_id") - 1,
        issued_ns=issued_ns,
        finished_after_ns=np.where(finished, noticed_after, UNFINISHED),
        started_after_ns=_started_after(entries, noticed_after, states == "started"),
    )
    started_ns = _optional_column(entries, "time_discovered_started_ns")
    result = DumpEntries(
        calls,
        message_seq=_optional_column(entries, "p2p_seq_id"),
        kinds=list(table.numbers),
        lacks_completion=writer is DumpWriter.HOOK and bool((retired & ~completed).any()),
        has_unretired=bool((completed & ~retired).any()),
        taken_ns=_time_taken(issued_ns, np.maximum(started_ns, noticed_ns), retired),
    )
    _note_counters(result, _optional_column(entries, "op_id"), groups, writer)
    return result


def _kind_column(entries: list[Entry], table: _KindTable) -> Ints:
    """The number of each entry's kind. The table sees one entry of each, the newest kind first."""
    if not entries:
        return np.empty(0, np.int64)
    first_row_of = _first_rows_alike(entries)
    numbers = np.zeros(len(entries), np.int64)
    for row in sorted(set(first_row_of), reverse=True):
        numbers[row] = table.number(entries[row])
    return numbers[first_row_of]


def _first_rows_alike(entries: list[Entry]) -> list[int]:
    """For each entry, the row of the first with the same stack and fields of a kind.

    Those hold lists, which are cheap to compare and dear to make a key of. A job repeats itself, so
    only an entry that is unlike the one that last came after its predecessor's kind gets a key.
    """
    fields_of = itemgetter(*filter(entries[0].__contains__, _FIELDS_OF_A_KIND))
    facts = list(zip(map(fields_of, entries), _values(entries, "frames"), strict=True))
    by_key = {_kind_key(*facts[0]): 0}
    follower = [0] * len(entries)  # by the first row of a kind
    firsts, first = [], 0
    for row, fact in enumerate(facts):
        if fact != facts[follower[first]]:
            follower[first] = by_key.setdefault(_kind_key(*fact), row)
        first = follower[first]
        firsts.append(first)
    return firsts


def _kind_key(fields: Any, frames: Any) -> tuple[bytes, _StackKey]:
    """A key that the entries of one kind share."""
    return marshal.dumps(fields, 2), _stack_key(frames)  # version 2 writes equals alike


def _stack_key(frames: Any) -> _StackKey:
    """A key that the entries with one stack share."""
    return tuple(map(id, frames or ()))


def _note_counters(
    entries: DumpEntries, op_ids: Ints, groups: dict[str, GroupUse], writer: DumpWriter
) -> None:
    """Note for each group whether torch has counted messages, and how op ids relate to seqs."""
    calls = entries.calls
    after_messages = entries.message_seq > 0
    if writer is DumpWriter.GLOO:  # it lists no messages, but gives them op ids
        after_messages = op_ids > calls.seq + 1
    for name, rows in calls.rows_by_group(entries.kinds).items():
        groups[name].has_messages |= bool(after_messages[rows].any())
        groups[name].op_id_lead = int(op_ids[rows[-1]] - calls.seq[rows[-1]])


def _time_taken(issued_ns: Ints, noticed_ns: Ints, retired: Mask) -> int:
    """When the dump was taken, if it was the first to notice that a call began or ended; else 0.

    A watchdog writes these times into an entry only as it retires it.
    """
    if not retired.any():  # then no watchdog runs, or these fields mean something else
        return 0
    taken_ns = int(noticed_ns[~retired].max(initial=0))
    if taken_ns < issued_ns.max():
        return 0
    return taken_ns


def _started_after(entries: list[Entry], finished_after: Ints, running: Mask) -> Ints:
    """How long after its issue the device began each call, as far as a timed dump shows it.

    The device measures how long a call ran, but not when, so that is counted back from its end.
    """
    started = np.where(running, 0, UNKNOWN)
    durations = list(_values(entries, "duration_ms"))
    if any(durations):
        lasted_ms = np.nan_to_num(np.fromiter(durations, np.float64), nan=-1).clip(-1, _MAX_MS)
        lasted_ns = (lasted_ms * _NS_PER_MS).astype(np.int64)
        timed = (lasted_ns >= 0) & (finished_after >= 0)
        started[timed] = np.maximum(finished_after - lasted_ns, 0)[timed]
    return started


def _values(entries: list[Entry], key: str) -> Iterable[Any]:
    """One field of each entry, or None where it is absent."""
    return map(dict.get, entries, repeat(key))


def _required_column(entries: list[Entry], key: str) -> Ints:
    """A whole number that every entry must have."""
    return _checked(np.fromiter(map(itemgetter(key), entries), np.int64, len(entries)))


def _optional_column(entries: list[Entry], key: str) -> Ints:
    """A whole number of each entry, or 0 where it is absent."""
    values = [value or 0 for value in _values(entries, key)]
    return _checked(np.fromiter(values, np.int64, len(values)))


def _checked(column: Ints) -> Ints:
    """The column, unless a value in it is negative or huge."""
    natural(int(column.min(initial=0)))
    natural(int(column.max(initial=0)))
    return column
