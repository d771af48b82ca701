"""Folding coalesced entries into calls.

NCCL lists a batch's operations, whose state never changes, and then one closing entry that has
the state of them all. They all bear the same numbers.
"""

from collections.abc import Iterator

import numpy as np

from colltrace.format.segment import Ints, Mask
from colltrace.trace.flight_recorder.dump import UNFINISHED, UNKNOWN, Calls, EntryType
from colltrace.trace.flight_recorder.entries import Entries
from colltrace.trace.flight_recorder.vocabulary import BATCH


def fold_batches(entries: Entries, is_whole: bool) -> Calls:
    """A batch of collectives becomes one call; a batch of messages, a call for each."""
    calls, kinds = entries.calls, entries.kinds
    numbers = {kind: number for number, kind in enumerate(kinds)}
    placed = calls.kind != UNKNOWN
    keep = placed.copy()
    groups = _per_call(entries, [hash(kind.group) for kind in kinds])
    for rows in _batches(entries, groups) if entries.backend != "gloo" else ():
        _fold(calls, [row for row in rows if keep[row]], kinds, numbers, keep)
    keep &= _per_call(entries, [kind.op != BATCH for kind in kinds]) > 0
    is_message = _per_call(entries, [kind.is_message for kind in kinds]) > 0
    _discount_messages(entries, groups, is_message, is_whole)
    calls.seq[is_message] = UNKNOWN
    renumbered = calls._replace(call=calls.call - np.cumsum(~keep & placed))
    return Calls(*(column[keep] for column in renumbered))


def _per_call(entries: Entries, values: list[int]) -> Ints:
    return np.array([*values, 0], np.int64)[entries.calls.kind]


def _batches(entries: Entries, groups: Ints) -> Iterator[list[int]]:
    order = np.argsort(groups, kind="stable")
    keys = np.stack([groups, entries.calls.seq, entries.message_seq])[:, order]
    repeats = (keys[:, 1:] == keys[:, :-1]).all(axis=0)
    edges = np.flatnonzero(np.diff(repeats, prepend=False, append=False)).tolist()
    for start, stop in zip(edges[::2], edges[1::2], strict=True):
        yield order[start : stop + 1].tolist()


def _fold(
    calls: Calls, rows: list[int], kinds: list[EntryType], numbers: dict[EntryType, int], keep: Mask
) -> None:
    def assign(row: int, kind: EntryType) -> None:
        calls.kind[row] = numbers.setdefault(kind, len(kinds))
        if calls.kind[row] == len(kinds):
            kinds.append(kind)

    of_row = {row: kinds[calls.kind[row]] for row in rows}
    messages = [row for row in rows if of_row[row].is_message]
    collectives = [row for row in rows if row not in messages and of_row[row].op != BATCH]
    if len(rows) < 2 or not (messages or collectives):
        return
    last = rows[-1]
    finished, started = calls.finished_after_ns[last], calls.started_after_ns[last]
    is_closed = of_row[last].api.endswith(BATCH)
    # A dump of only unfinished entries keeps a finished batch's operations, but not its close.
    if not is_closed and (calls.call[last + 1 : last + 2] > calls.call[last] + 1).any():
        finished = UNKNOWN
    if is_closed or finished != UNFINISHED:
        calls.finished_after_ns[rows], calls.started_after_ns[rows] = finished, started
    for row in messages:
        assign(row, of_row[row]._replace(batched=True))
    if collectives:
        keep[collectives[:-1]] = False
        assign(collectives[-1], _merged([of_row[row] for row in collectives]))


def _merged(parts: list[EntryType]) -> EntryType:
    """Sizes are left unknown: a ring may have cut the batch, and its parts may rightly differ."""
    last = parts[-1]
    named = last.api.endswith(BATCH) or all(part.op == last.op for part in parts)
    return last._replace(op=last.op if named else "unknown", sizes=())


def _discount_messages(entries: Entries, groups: Ints, is_message: Mask, is_whole: bool) -> None:
    """Older releases count a batch of messages as a collective, on only the ranks in it."""
    seq = entries.calls.seq
    for group in np.unique(groups[is_message]).tolist():
        rows = np.flatnonzero(groups == group)
        before = (-1, 0) if is_whole else (seq[rows[0]], -1)
        counted = is_message[rows] & (np.diff(seq[rows], prepend=before[0]) > 0)
        counted &= np.diff(entries.message_seq[rows], prepend=before[1]) == 0
        if counted.any():
            seq[rows] = seq[rows] - np.cumsum(counted) if is_whole else UNKNOWN
