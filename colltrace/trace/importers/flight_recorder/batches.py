"""From entries to calls, where operations were issued as one batch.

ProcessGroupNCCL lists a batch's operations, whose state never changes, and then one closing entry
that has the state of them all. They all bear the same numbers:

    send 0->1   p2p_seq_id 4   scheduled
    recv 0<-2   p2p_seq_id 4   scheduled
    coalesced   p2p_seq_id 4   completed

The hook gives each operation its own number and state, and marks no batch.
"""

from collections.abc import Iterator

import numpy as np

from colltrace.format.segment import Ints, Mask
from colltrace.trace.importers.flight_recorder.dump import (
    UNFINISHED,
    UNKNOWN,
    CallKind,
    DumpCalls,
    DumpWriter,
    GroupStatus,
)
from colltrace.trace.importers.flight_recorder.entries import DumpEntries
from colltrace.trace.importers.vocabulary import BATCH, NO_CALLS

_BATCHING_FUNCTION = "batch_isend_irecv"
_COLLECTIVE_PART = "_oop"  # ends the name of a part of an uneven all_gather or reduce_scatter


def to_calls(
    entries: DumpEntries, writer: DumpWriter, status: dict[str, GroupStatus], is_whole: bool
) -> DumpCalls:
    """A call for each message and each collective. A batch of collectives becomes one.

    The kinds that this takes are added to those of the entries. `status` is by group name.
    """
    calls = entries.calls
    groups = calls.per_call([hash(kind.group) for kind in entries.kinds])
    is_message = calls.per_call([kind.is_message for kind in entries.kinds], bool)
    placed = calls.kind != UNKNOWN
    keep = placed.copy()
    if writer is DumpWriter.NCCL:
        _finish_by_status(entries, status)
        folder = _BatchFolder(calls, entries.kinds, keep)
        lone_closes = calls.per_call([kind.op == BATCH for kind in entries.kinds], bool)
        for rows in _batches(entries, groups):
            folder.fold(rows)
            lone_closes[rows] = False
        if not is_whole:  # the first entry may close messages that the ring has dropped
            lone_closes[:1] &= entries.message_seq[:1] == 0
        for row in np.flatnonzero(lone_closes).tolist():
            folder.keep_as_call(row)
        _discount_messages(entries, groups, is_message, is_whole)
    elif writer is DumpWriter.HOOK:
        _mark_batched_messages(entries, groups, is_message)
    keep &= calls.per_call([kind.op not in NO_CALLS for kind in entries.kinds], bool)
    calls.seq[is_message] = UNKNOWN
    renumbered = calls._replace(call=calls.call - np.cumsum(~keep & placed))
    return renumbered.select(keep)


def _batches(entries: DumpEntries, groups: Ints) -> Iterator[list[int]]:
    """The rows of each run of two or more entries of one group that bear the same numbers."""
    order = np.argsort(groups, kind="stable")
    keys = np.stack([groups, entries.calls.seq, entries.message_seq])[:, order]
    repeats = (keys[:, 1:] == keys[:, :-1]).all(axis=0)
    edges = np.flatnonzero(np.diff(repeats, prepend=False, append=False)).tolist()
    for start, stop in zip(edges[::2], edges[1::2], strict=True):
        yield order[start : stop + 1].tolist()


class _BatchFolder:
    """Rewrites the rows of ProcessGroupNCCL's batches in place, and clears `keep` for some."""

    def __init__(self, calls: DumpCalls, kinds: list[CallKind], keep: Mask) -> None:
        self._calls, self._kinds, self._keep = calls, kinds, keep
        self._numbers = {kind: number for number, kind in enumerate(kinds)}

    def fold(self, batch: list[int]) -> None:
        """Give a batch's operations the state of its close, and merge its collectives."""
        rows = [row for row in batch if self._keep[row]]
        if len(rows) < 2:
            return
        self._share_state(rows)
        collectives = []
        for row in rows:
            kind = self._kind(row)
            if kind.is_message:
                self._set_kind(row, kind._replace(batched=True))
            elif kind.op != BATCH:
                collectives.append(row)
        if collectives:
            self._keep[collectives[:-1]] = False
            self._set_kind(collectives[-1], _merged(list(map(self._kind, collectives))))

    def keep_as_call(self, close: int) -> None:
        """Make a call of a close without operations, as `_coalescing_manager`'s batches leave."""
        self._set_kind(close, self._kind(close)._replace(op="unknown", sizes=()))

    def _share_state(self, rows: list[int]) -> None:
        """Give all rows of a batch the state of the last, if that says anything of them."""
        calls, last = self._calls, rows[-1]
        finished_after = calls.finished_after_ns[last]
        if not self._kind(last).api.endswith(BATCH):
            if self._is_followed_by_gap(last):  # its close was left out as finished
                finished_after = UNKNOWN
            if finished_after == UNFINISHED:
                return
        calls.finished_after_ns[rows] = finished_after
        calls.started_after_ns[rows] = calls.started_after_ns[last]

    def _is_followed_by_gap(self, row: int) -> bool:
        """Whether the dump lacks the entry after this one, and holds a later one."""
        return bool((np.diff(self._calls.call[row : row + 2]) > 1).any())

    def _kind(self, row: int) -> CallKind:
        """The kind of a row."""
        return self._kinds[int(self._calls.kind[row])]

    def _set_kind(self, row: int, kind: CallKind) -> None:
        """Give a row another kind, which may be new to the table."""
        if kind not in self._numbers:
            self._numbers[kind] = len(self._kinds)
            self._kinds.append(kind)
        self._calls.kind[row] = self._numbers[kind]


def _merged(parts: list[CallKind]) -> CallKind:
    """One kind for a batch of collectives. It has no sizes: the parts may be cut, or uneven."""
    last = parts[-1]
    op = last.op
    is_named_by_close = last.api.endswith(BATCH)
    if not is_named_by_close and any(part.op != op for part in parts):
        op = "unknown"
    return last._replace(op=op, sizes=())


def _finish_by_status(entries: DumpEntries, status: dict[str, GroupStatus]) -> None:
    """In a dump of only unfinished entries, mark the operations of finished batches as such.

    Such a dump keeps them, since their state never changes, and leaves out their close.
    """
    calls, kinds = entries.calls, entries.kinds
    if calls.finished.any():
        return
    is_message = calls.per_call([kind.is_message for kind in kinds], bool)
    is_part = calls.per_call([kind.api.endswith(_COLLECTIVE_PART) for kind in kinds], bool)
    is_close = calls.per_call([kind.api.endswith(BATCH) for kind in kinds], bool)
    for name, rows in calls.rows_by_group(kinds).items():
        if name not in status:
            continue
        enqueued, completed = status[name]
        collectives, messages = calls.seq[rows] + 1, entries.message_seq[rows]
        own_count = np.where(is_message[rows], messages, collectives)
        other_count = np.where(is_message[rows], collectives, messages)
        finished = _lacks_its_close(collectives, messages, is_close[rows])
        if enqueued == completed:
            finished[:] = True
        elif completed > collectives.max(initial=0):  # so the status counts messages
            finished |= is_message[rows] & (messages <= completed)
        # A call that NCCL has yet to accept has no close either, and the status is still behind it.
        is_next = (own_count == enqueued + 1) | (other_count == enqueued)
        finished &= ~is_next | (own_count == enqueued)
        calls.finished_after_ns[rows[finished & (is_message | is_part)[rows]]] = UNKNOWN


def _lacks_its_close(collectives: Ints, messages: Ints, is_close: Mask) -> Mask:
    """Which of a group's entries share their two counts with others, none of which is a close."""
    counts = np.stack([collectives, messages])
    _, batch, sizes = np.unique(counts, axis=1, return_inverse=True, return_counts=True)
    batch = batch.ravel()
    unclosed: Mask = (sizes[batch] > 1) & ~np.isin(batch, batch[is_close])
    return unclosed


def _discount_messages(
    entries: DumpEntries, groups: Ints, is_message: Mask, is_whole: bool
) -> None:
    """Take batches of messages out of `seq`, where an older release counted them as collectives.

    Only the ranks in a batch counted it. Without the dump's start, the true seqs are unknown.
    """
    seq = entries.calls.seq
    for group in np.unique(groups[is_message]).tolist():
        rows = np.flatnonzero(groups == group)
        seq_before, messages_before = (-1, 0) if is_whole else (seq[rows[0]], -1)
        raised_seq = np.diff(seq[rows], prepend=seq_before) > 0
        kept_message_seq = np.diff(entries.message_seq[rows], prepend=messages_before) == 0
        counted = is_message[rows] & raised_seq & kept_message_seq
        if not counted.any():
            continue
        if is_whole:
            seq[rows] -= np.cumsum(counted)
        else:
            seq[rows] = UNKNOWN


def _mark_batched_messages(entries: DumpEntries, groups: Ints, is_message: Mask) -> None:
    """Mark the kinds of the hook's messages that do not wait behind their neighbours.

    A stack shows a batch. Without stacks, a send and a receive that have gone through side by side
    are taken for one: whether they are or not, their order has been seen to hold nobody up.
    """
    calls, kinds = entries.calls, entries.kinds
    is_send = calls.per_call([kind.op == "send" for kind in kinds], bool)
    went_through = is_message & calls.finished
    pairs = went_through[:-1] & went_through[1:]
    pairs &= (groups[:-1] == groups[1:]) & (is_send[:-1] != is_send[1:])
    paired = {*calls.kind[:-1][pairs].tolist(), *calls.kind[1:][pairs].tolist()}
    for number, kind in enumerate(kinds):
        is_batched = number in paired
        if kind.frames:
            is_batched = any(frame.function == _BATCHING_FUNCTION for frame in kind.frames)
        if is_batched:
            kinds[number] = kind._replace(batched=True)
