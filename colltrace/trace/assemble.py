"""Joining a process's segments into its log."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from colltrace.format.journal import Kind
from colltrace.format.records import Group, Note, Process, Signature, Stack
from colltrace.format.segment import Events, Issues, Segment, parse_lines
from colltrace.trace.log import RankLog

_Columns = TypeVar("_Columns", Issues, Events)


def assemble(process: Process, segments: Sequence[Segment]) -> RankLog:
    records, bad_lines = parse_lines(line for segment in segments for line in segment.lines)
    signatures = {record.ref: record for record in records if type(record) is Signature}
    issued = _in_order(_join(Issues, [segment.issues for segment in segments]))
    issues = _with_signature_positions(issued, sorted(signatures))
    log = RankLog(
        process=process,
        issues=issues,
        events=_join(Events, [segment.events for segment in segments]),
        signatures=[signatures[ref] for ref in sorted(signatures)],
        groups={record.ref: record for record in records if type(record) is Group},
        stacks={record.ref: record for record in records if type(record) is Stack},
        notes=[record for record in records if isinstance(record, Note)],
    )
    damaged = sum(segment.damaged_slots for segment in segments)
    if damaged or bad_lines or len(issues.call) < len(issued.call):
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


def _in_order(issues: Issues) -> Issues:
    """Threads may write their calls in another order than they numbered them."""
    if (issues.call[1:] > issues.call[:-1]).all() and issues.call[:1].min(initial=0) >= 0:
        return issues
    calls, order = np.unique(issues.call, return_index=True)
    return Issues(*(column[order[calls >= 0]] for column in issues))


def _with_signature_positions(issues: Issues, refs: list[int]) -> Issues:
    """Calls whose signature was lost are left out."""
    table = np.array([*refs, np.iinfo(np.int64).max], np.int64)
    positions = np.searchsorted(table, issues.signature)
    known = (table[positions] == issues.signature) & (positions < len(refs))
    issues = issues._replace(signature=positions)
    return issues if known.all() else Issues(*(column[known] for column in issues))
