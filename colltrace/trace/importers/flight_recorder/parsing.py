"""From the bytes of a pickle or of JSON to a Dump. Nothing in them is ever run."""

import io
import json
import pickle
from functools import lru_cache
from typing import Any

import numpy as np

from colltrace.errors import DamagedFileError
from colltrace.format.ranks import MAX_RANKS, Ranges, to_ranges
from colltrace.trace.importers.flight_recorder.batches import to_calls
from colltrace.trace.importers.flight_recorder.dump import (
    UNKNOWN,
    Dump,
    DumpCalls,
    DumpWriter,
    GroupStatus,
    GroupUse,
    PackedCalls,
)
from colltrace.trace.importers.flight_recorder.entries import Entry, read_entries
from colltrace.trace.importers.vocabulary import natural, split_name, text

_VERSION_KEYS = {"version": "flight_recorder", "nccl_version": "nccl", "comm_lib_version": "nccl"}
_SECTIONS = {"entries", "pg_config", "pg_status"}
_PICKLE_START = b"\x80"
_BUFFER_BYTES = 1 << 17


class _DataUnpickler(pickle.Unpickler):
    """An unpickler that builds only Python's plain containers, text and numbers."""

    def find_class(self, module: str, name: str) -> Any:
        """Refuse every global."""
        raise DamagedFileError(
            f"it refers to {module[:80]}.{name[:80]}, and a dump holds only plain data"
        )


def parse(data: bytes) -> Dump | None:
    """The dump in a file's bytes; None for other sound data. Call it only under sandbox's caps."""
    top = _decode(data)
    if not isinstance(top, dict) or _SECTIONS.isdisjoint(top):
        return None
    try:
        return _dump(top)
    except KeyError as error:
        raise DamagedFileError(f"it lacks the field {error}") from None
    except (TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise DamagedFileError(f"a field is damaged: {str(error)[:120]}") from None


def _decode(data: bytes) -> Any:
    """The plain data in a pickle or in JSON."""
    form = "pickle" if data.startswith(_PICKLE_START) else "JSON"
    try:
        if form == "JSON":
            return json.loads(data)
        # Where it cannot peek, the unpickler calls `read` for every opcode, at thrice the cost.
        return _DataUnpickler(io.BufferedReader(io.BytesIO(data), _BUFFER_BYTES)).load()
    except (DamagedFileError, MemoryError):
        raise
    except Exception as error:  # a broken pickle can raise nearly anything
        raise DamagedFileError(f"its {form} is cut short or damaged: {str(error)[:120]}") from None


def _dump(top: dict[str, Any]) -> Dump:
    """A Dump from torch's own dictionary."""
    groups = {text(name): _group(row) for name, row in (top.get("pg_config") or {}).items()}
    status = {int(key): _status(row) for key, row in (top.get("pg_status") or {}).items()}
    listed = list(top.get("entries") or ())
    versions = {name: text(top[key]) for key, name in _VERSION_KEYS.items() if top.get(key)}
    backend = _backend(listed, groups)
    writer = _writer(backend, top, groups)
    entries = read_entries(listed, groups, writer)
    ids = entries.calls.call
    if (np.diff(ids) <= 0).any():
        raise ValueError("its entries are out of order")
    unplaced = int((entries.calls.kind == UNKNOWN).sum())
    is_whole = not unplaced and _starts_at_first_entry(entries.calls, status)
    calls = to_calls(entries, writer, _status_by_name(status, groups), is_whole)
    newest_ns = int(calls.issued_ns.max(initial=0))
    dump = Dump(
        writer=writer,
        backend=backend,
        versions=versions,
        groups=groups,
        status=status,
        kinds=entries.kinds,
        calls=PackedCalls(calls),
        unplaced_entries=unplaced,
        is_filtered=bool((np.diff(ids) > 1).any()),
        is_whole=is_whole,
        lacks_completion=entries.lacks_completion,
        has_unfinished=not calls.finished.all(),
        has_unretired=entries.has_unretired,
        oldest_ns=int(calls.issued_ns.min(initial=newest_ns)),
        newest_ns=newest_ns,
        taken_ns=entries.taken_ns,
    )
    _note_progress(dump, calls)
    return dump


def _backend(entries: list[Entry], groups: dict[str, GroupUse]) -> str:
    """The backend whose calls a dump holds, or "" if nothing tells."""
    if entries:
        return split_name(text(entries[-1]["profiling_name"])).backend
    if "" in groups:
        return "gloo"
    return ""


def _writer(backend: str, top: dict[str, Any], groups: dict[str, GroupUse]) -> DumpWriter:
    """The part of torch that wrote a dump."""
    if backend == "nccl":
        return DumpWriter.NCCL
    if backend == "gloo" and "" in groups:  # only gloo's own table has a nameless row
        return DumpWriter.GLOO
    if top.get("comm_lib_version") == "":  # the hook knows no library's version
        return DumpWriter.HOOK
    if not backend or backend.endswith("ccl"):  # ports of ProcessGroupNCCL, such as xccl
        return DumpWriter.NCCL
    return DumpWriter.HOOK


def _starts_at_first_entry(entries: DumpCalls, status: dict[int, GroupStatus]) -> bool:
    """Whether no entry that the process ever recorded is missing."""
    if not len(entries.call):
        return not status
    return int(entries.call[-1]) == len(entries.call) - 1


def _group(row: dict[str, Any]) -> GroupUse:
    """A row of `pg_config`."""
    ranks = row.get("ranks", "[]")
    if not isinstance(ranks, str):  # torch writes the list as text, and other tools may not
        ranks = json.dumps(ranks)
    return GroupUse(text(row.get("desc") or ""), _members(ranks))


@lru_cache(maxsize=256)
def _members(listed: str) -> Ranges:
    """A group's ranks, from text such as "[0, 1, 2]"."""
    try:
        ranks = list(map(natural, json.loads(listed)))
    except (ValueError, TypeError):
        raise ValueError("a group's ranks are not a list of ranks") from None
    if max(ranks, default=0) >= MAX_RANKS or len(set(ranks)) < len(ranks):
        raise ValueError(f"a group's ranks must differ, and lie below {MAX_RANKS:,}")
    return to_ranges(ranks)


def _status(row: dict[str, Any]) -> GroupStatus:
    """A row of `pg_status`, whose numbers JSON has as text."""
    numbers = []
    for state in GroupStatus._fields:
        number = max(int(row[f"last_{state}_collective"]), -1)
        numbers.append(natural(number + 1) - 1)
    return GroupStatus(*numbers)


def _status_by_name(
    status: dict[int, GroupStatus], groups: dict[str, GroupUse]
) -> dict[str, GroupStatus]:
    """The status of the groups that have entries."""
    return {name: status[use.local_id] for name, use in groups.items() if use.local_id in status}


def _note_progress(dump: Dump, calls: DumpCalls) -> None:
    """Note how far the rank has come in each group, and whether its seqs there have gaps."""
    finished, meets = calls.finished, calls.synchronizing(dump.kinds)
    for name, in_group in calls.rows_by_group(dump.kinds).items():
        use = dump.groups[name]
        rows = in_group[calls.seq[in_group] >= 0]
        use.note_progress(calls.seq[rows], finished[rows], meets[rows])
        if dump.writer is DumpWriter.HOOK and not dump.is_filtered:
            first = 0 if dump.is_whole else max(use.lowest, 0)
            use.has_seq_gaps = len(rows) < use.highest - first + 1
