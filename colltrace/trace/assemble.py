"""Joining a process's segments into its log."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from colltrace.format.journal import Kind
from colltrace.format.records import Group, Note, Process, Signature, Stack
from colltrace.format.segment import CallColumns, Events, Segment, parse_lines
from colltrace.trace.log import RankLog

_Columns = TypeVar("_Columns", CallColumns, Events)


def assemble(process: Process, segments: Sequence[Segment]) -> RankLog:
    records, bad_lines = parse_lines(line for segment in segments for line in segment.lines)
    signatures = {record.ref: record for record in records if type(record) is Signature}
    issued = _in_order(_join(CallColumns, [segment.calls for segment in segments]))
    calls = _with_signature_positions(issued, sorted(signatures))
    log = RankLog(
        process=process,
        calls=calls,
        events=_join(Events, [segment.events for segment in segments]),
        signatures=[signatures[ref] for ref in sorted(signatures)],
        groups={record.ref: record for record in records if type(record) is Group},
        stacks={record.ref: record for record in records if type(record) is Stack},
        notes=[record for record in records if isinstance(record, Note)],
    )
    damaged = sum(segment.damaged_slots for segment in segments)
    if damaged or bad_lines or len(calls.call) < len(issued.call):
        log.problems.append("some records are damaged and were skipped")
    if any(segment.truncated for segment in segments):
        log.problems.append("the journal is truncated")
        log.lost_end = segments[-1].truncated
    if damaged and not len(log.events_of(Kind.CLOSE).kind):
        log.lost_end = True
    return log


def _join(cls: type[_Columns], parts: list[_Columns]) -> _Columns:
    if len(parts) == 1:
        return parts[0]
    empty = np.empty(0, np.int64)
    columns = zip([empty] * len(cls._fields), *parts, strict=True)
    return cls(*map(np.concatenate, columns))


def _in_order(calls: CallColumns) -> CallColumns:
    """Threads may write their calls in another order than they numbered them."""
    if (calls.call[1:] > calls.call[:-1]).all() and calls.call[:1].min(initial=0) >= 0:
        return calls
    indices, order = np.unique(calls.call, return_index=True)
    return CallColumns(*(column[order[indices >= 0]] for column in calls))


def _with_signature_positions(calls: CallColumns, refs: list[int]) -> CallColumns:
    """Calls whose signature was lost are left out."""
    table = np.array([*refs, np.iinfo(np.int64).max], np.int64)
    positions = np.searchsorted(table, calls.signature)
    known = (table[positions] == calls.signature) & (positions < len(refs))
    calls = calls._replace(signature=positions)
    return calls if known.all() else CallColumns(*(column[known] for column in calls))
