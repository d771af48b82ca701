"""From the bytes of a pickle or of JSON to a Dump. Nothing in them is ever run."""

import io
import json
import pickle
from functools import lru_cache
from typing import Any

import numpy as np

from colltrace.errors import DamagedFileError
from colltrace.format.ranks import MAX_RANKS, Ranges, to_ranges
from colltrace.trace.flight_recorder.batches import fold_batches
from colltrace.trace.flight_recorder.dump import (
    UNFINISHED,
    UNKNOWN,
    Calls,
    Dump,
    EntryType,
    GroupUse,
    PackedCalls,
    Status,
)
from colltrace.trace.flight_recorder.entries import read_entries
from colltrace.trace.flight_recorder.vocabulary import natural, text

_VERSION_KEYS = {"version": "flight_recorder", "nccl_version": "nccl", "comm_lib_version": "nccl"}
_RECURRING = 3  # start-up alone makes one or two long pauses


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        raise DamagedFileError(
            f"it refers to {module[:80]}.{name[:80]}, and a dump holds only plain data"
        )


def parse(data: bytes) -> Dump | None:
    """None for data that is sound, but no dump. Call it only under limits: see sandbox.py."""
    is_pickle = data.startswith(b"\x80")
    try:
        top = _unpickle(data) if is_pickle else json.loads(data)
    except (DamagedFileError, MemoryError):
        raise
    except Exception as error:  # a broken pickle can raise nearly anything
        form = "pickle" if is_pickle else "JSON"
        raise DamagedFileError(f"its {form} is cut short or damaged: {str(error)[:120]}") from None
    if not isinstance(top, dict) or not top.keys() & {"entries", "pg_config", "pg_status"}:
        return None
    try:
        return _dump(top)
    except KeyError as error:
        raise DamagedFileError(f"it lacks the field {error}") from None
    except (TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise DamagedFileError(f"a field is damaged: {str(error)[:120]}") from None


def _unpickle(data: bytes) -> Any:
    # Where it cannot peek, the unpickler calls `read` for every opcode, at three times the cost.
    return _DataUnpickler(io.BufferedReader(io.BytesIO(data), 1 << 17)).load()


def _dump(top: dict[str, Any]) -> Dump:
    groups = {text(name): _group(fields) for name, fields in (top.get("pg_config") or {}).items()}
    entries = read_entries(list(top.get("entries") or ()), groups)
    ids, status = entries.calls.call, dict(map(_status, (top.get("pg_status") or {}).items()))
    if (np.diff(ids) <= 0).any():
        raise ValueError("its entries are out of order")
    is_whole = int(ids[-1]) == len(ids) - 1 if len(ids) else not status
    unplaced = int((entries.calls.kind == UNKNOWN).sum())
    calls = fold_batches(entries, is_whole and not unplaced)
    _note_progress(calls, entries.kinds, groups)
    pauses = np.sort(np.diff(calls.issued_ns))
    return Dump(
        backend=entries.backend or ("gloo" if "" in groups else ""),
        versions={name: text(top[key]) for key, name in _VERSION_KEYS.items() if top.get(key)},
        groups=groups,
        status=status,
        kinds=entries.kinds,
        calls=PackedCalls(calls),
        unplaced_entries=unplaced,
        is_filtered=bool((np.diff(ids) > 1).any()),
        is_whole=is_whole and not unplaced,
        oldest_ns=int(calls.issued_ns.min()) if len(calls.call) else 0,
        newest_ns=int(calls.issued_ns.max(initial=0)),
        pace_ns=int(pauses[-_RECURRING]) if len(pauses) >= _RECURRING else 0,
        taken_ns=entries.taken_ns,
    )


def _group(fields: dict[str, Any]) -> GroupUse:
    ranks = fields.get("ranks", "[]")
    members = _members(ranks if isinstance(ranks, str) else json.dumps(ranks))
    return GroupUse(text(fields.get("desc") or ""), members)


@lru_cache(maxsize=256)
def _members(listed: str) -> Ranges:
    try:
        ranks = list(map(natural, json.loads(listed)))
    except (ValueError, TypeError):
        raise ValueError("a group's ranks are not a list of ranks") from None
    if max(ranks, default=0) >= MAX_RANKS or len(set(ranks)) < len(ranks):
        raise ValueError(f"a group's ranks must differ, and lie below {MAX_RANKS:,}")
    return to_ranges(ranks)


def _status(item: tuple[Any, dict[str, Any]]) -> tuple[int, Status]:
    """JSON has these numbers as text. They count from 1, and are -1 before the first call."""
    key, fields = item
    counts = (int(fields[f"last_{what}_collective"]) for what in Status._fields)
    return int(key), Status(*(natural(max(count, 0)) - 1 for count in counts))


def _note_progress(calls: Calls, kinds: list[EntryType], groups: dict[str, GroupUse]) -> None:
    numbers = {name: number for number, name in enumerate(groups)}
    group_of = np.array([numbers[kind.group] for kind in kinds], np.int64)[calls.kind]
    meets = np.array([kind.synchronizes for kind in kinds], bool)[calls.kind]
    finished = calls.finished_after_ns != UNFINISHED
    for name in {kind.group for kind in kinds}:
        rows = (group_of == numbers[name]) & (calls.seq >= 0)
        if rows.any():
            use = groups[name]
            use.lowest, use.highest = int(calls.seq[rows].min()), int(calls.seq[rows].max())
            use.last_finished = int(calls.seq[rows & finished].max(initial=UNKNOWN))
            use.last_meeting = int(calls.seq[rows & finished & meets].max(initial=UNKNOWN))
