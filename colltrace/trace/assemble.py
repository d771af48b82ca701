"""Joining a process's segments into its log."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import TypeVar

import numpy as np

from colltrace.format.journal import Kind
from colltrace.format.records import Group, Note, ParameterNames, Process, Signature, Stack
from colltrace.format.segment import CallColumns, Events, Ints, Segment, by_ref, parse_lines
from colltrace.format.sizes import SizeTable, size_tables
from colltrace.trace.log import ABSENT, RankLog

_Columns = TypeVar("_Columns", CallColumns, Events)


def assemble(process: Process, segments: Sequence[Segment]) -> RankLog:
    """The log of these segments, oldest first, with any damage noted in it."""
    records, bad_lines = parse_lines(chain.from_iterable(segment.lines for segment in segments))
    signatures = by_ref(records, Signature)
    refs = sorted(signatures)
    issued = _in_order(_join(CallColumns, [segment.calls for segment in segments]))
    log = RankLog(
        process=process,
        calls=_with_signature_positions(issued, refs),
        events=_join(Events, [segment.events for segment in segments]),
        signatures=[signatures[ref] for ref in refs],
        groups=by_ref(records, Group),
        stacks=by_ref(records, Stack),
        notes=[record for record in records if isinstance(record, Note)],
        parameter_names=by_ref(records, ParameterNames),
    )
    _add_sizes(log, segments, signatures)
    _note_damage(log, segments, skipped=bad_lines + len(issued.call) - len(log))
    return log


def _add_sizes(log: RankLog, segments: Sequence[Segment], signatures: dict[int, Signature]) -> None:
    """Give a log one table of sizes for each shared signature, from those of its segments."""
    parts = defaultdict(list)
    for segment in segments:
        for ref, table in size_tables(segment.sizes, segment.calls.signature, signatures).items():
            positions = log.positions_of(segment.calls.call[table.positions])
            parts[ref].append(table._replace(positions=positions))
    if not parts:
        return
    for number, signature in enumerate(log.signatures):
        if signature.ref in parts:
            log.sizes[number] = _joined_table(log, number, parts.pop(signature.ref))


def _joined_table(log: RankLog, signature: int, parts: list[SizeTable]) -> SizeTable:
    """One signature's tables as one, in the log's order and without calls that the log lacks."""
    positions = np.concatenate([part.positions for part in parts])
    numbers = np.concatenate([part.numbers for part in parts])
    positions, rows = np.unique(positions, return_index=True)
    kept = (positions != ABSENT) & (log.calls.signature[positions] == signature)
    return SizeTable(parts[0].layout, positions[kept], numbers[rows[kept]])


def _note_damage(log: RankLog, segments: Sequence[Segment], skipped: int) -> None:
    """Say in a log what its segments have lost, beside the records that were `skipped`."""
    damaged = sum(segment.damaged_slots for segment in segments)
    if damaged + skipped:
        log.problems.append("some records are damaged and were skipped")
    if any(segment.truncated for segment in segments):
        log.problems.append("the journal is truncated")
        log.lost_end = segments[-1].truncated
    if damaged and not log.has_events(Kind.CLOSE):
        log.lost_end = True


def _join(cls: type[_Columns], parts: list[_Columns]) -> _Columns:
    """Several segments' columns, end to end."""
    if len(parts) == 1:
        return parts[0]
    empty = np.empty(0, np.int64)
    columns = zip([empty] * len(cls._fields), *parts, strict=True)
    return cls(*map(np.concatenate, columns))


def _in_order(calls: CallColumns) -> CallColumns:
    """The calls by their index. Threads may write them in another order than they number them."""
    if not len(calls.call):
        return calls
    if calls.call[0] >= 0 and (calls.call[1:] > calls.call[:-1]).all():
        return calls
    indices, order = np.unique(calls.call, return_index=True)
    return calls.select(order[indices >= 0])


def _with_signature_positions(calls: CallColumns, refs: list[int]) -> CallColumns:
    """The calls with positions in `refs` in place of refs, without those whose ref is lost."""
    positions = _positions_among(refs, calls.signature)
    calls = CallColumns(calls.call, positions, calls.seq, calls.step, calls.issued_ns)
    if positions.min(initial=0) != ABSENT:
        return calls
    return calls.select(positions != ABSENT)


def _positions_among(refs: list[int], wanted: Ints) -> Ints:
    """Where each wanted ref is in a sorted list; ABSENT if it is not."""
    if not refs:
        return np.full(len(wanted), ABSENT)
    if refs[0] > 0 and refs[-1] <= len(wanted):  # the usual case, in which a table beats a search
        table = np.full(refs[-1] + 2, ABSENT)
        table[refs] = np.arange(len(refs))
        return table.take(wanted, mode="clip")
    known = np.array(refs, np.int64)
    positions = known.searchsorted(wanted)
    return np.where(known.take(positions, mode="clip") == wanted, positions, ABSENT)
