"""A trace as trace-event JSON, which Perfetto and chrome://tracing open."""

import json
from collections.abc import Iterator
from itertools import count, islice
from typing import Any

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Report
from colltrace.analyzers.queries.calls import position_of_finding
from colltrace.analyzers.queries.shared_time import issued_ns
from colltrace.analyzers.queries.stacks import site
from colltrace.analyzers.queries.timeline import Spans, timeline
from colltrace.analyzers.wording.calls import describe
from colltrace.format.records import Signature
from colltrace.report.overlaps import levels
from colltrace.report.text import plain
from colltrace.trace.log import ABSENT, RankLog

_Event = dict[str, Any]

_RANKS_AT_ONCE = 256  # bounds the memory that a large trace takes
_ALL_CALLS = 1 << 40
_encode = json.JSONEncoder(separators=(",", ":")).encode


def render(evidence: Evidence, report: Report) -> Iterator[str]:
    """The file's text, in pieces, so that a large trace need not fit in memory."""
    yield '{"displayTimeUnit":"ms","traceEvents":['
    separator = "\n"
    for event in _events(evidence, report):
        yield separator + _encode(event)
        separator = ",\n"
    yield "\n]}\n"


def _events(evidence: Evidence, report: Report) -> Iterator[_Event]:
    """All events. A rank is a process, with a further thread for each level of overlap."""
    trace = evidence.trace
    unused_tids = count(trace.world_size + 1)  # Perfetto wants ids that no other track has
    for first in range(0, len(trace.ranks), _RANKS_AT_ONCE):
        ranks = trace.ranks[first : first + _RANKS_AT_ONCE]
        for rank, spans in timeline(evidence, ranks, max_calls=_ALL_CALLS).items():
            log = trace.log(rank).spelt_out()
            pid = rank + 1  # to Perfetto, process 0 is the idle task
            call_levels = levels(_rounded(spans.start_ns), _rounded(spans.end_ns))
            tids = [pid, *islice(unused_tids, max(call_levels, default=0))]
            yield from _track_names(log, pid, tids)
            yield from _slices(log, spans, pid, [tids[level] for level in call_levels])
            yield from _finding_marks(evidence, report, log, pid)


def _track_names(log: RankLog, pid: int, tids: list[int]) -> Iterator[_Event]:
    """The events that name and order a rank's tracks."""
    title = f"rank {log.rank}"
    if log.process.host:
        title += f" on {plain(log.process.host)}"
    about = {"ph": "M", "pid": pid}
    yield about | {"name": "process_name", "args": {"name": title}}
    yield about | {"name": "process_sort_index", "args": {"sort_index": log.rank}}
    yield about | {"name": "thread_name", "tid": tids[0], "args": {"name": "calls"}}
    for tid in tids[1:]:
        yield about | {"name": "thread_name", "tid": tid, "args": {"name": "overlapping calls"}}


def _slices(log: RankLog, spans: Spans, pid: int, tids: list[int]) -> Iterator[_Event]:
    """A slice for each call, on its track of `tids`, with one inside it for the time it waited."""
    ops = [plain(signature.op) for signature in log.signatures]
    arguments = [_arguments(log, signature) for signature in log.signatures]
    rows = zip(
        log.calls.signature[spans.position].tolist(),
        log.seq[spans.position].tolist(),
        log.calls.step[spans.position].tolist(),
        *map(_rounded, (spans.start_ns, spans.ready_ns, spans.end_ns)),
        spans.finished.tolist(),
        tids,
        strict=True,
    )
    for signature, seq, step, start, ready, end, finished, tid in rows:
        name = ops[signature]
        if not finished:
            name += " (unfinished)"
        begin = {"ph": "X", "pid": pid, "tid": tid, "ts": start / 1e3}
        yield begin | {
            "name": name,
            "cat": "call",
            "dur": (end - start) / 1e3,
            "args": arguments[signature] | {"seq": None if seq == ABSENT else seq, "step": step},
        }
        if ready > start:
            yield begin | {"name": "waiting", "cat": "waiting", "dur": (ready - start) / 1e3}


def _finding_marks(evidence: Evidence, report: Report, log: RankLog, pid: int) -> Iterator[_Event]:
    """An instant event at the rank's call where each finding begins."""
    for finding in report.findings:
        position = position_of_finding(finding, log)
        if position is None:
            continue
        yield {
            "ph": "i",
            "s": "p",
            "pid": pid,
            "tid": pid,
            "ts": round(issued_ns(evidence, log, position)) / 1e3,
            "name": finding.kind,
            "cat": "finding",
            "args": {"summary": plain(finding.summary), "hint": plain(finding.hint)},
        }


def _arguments(log: RankLog, signature: Signature) -> _Event:
    """What the viewer lists for every slice of one signature."""
    group = log.groups.get(signature.group)
    return {
        "call": plain(describe(signature)),
        "group": plain(group.id) if group else None,
        "nbytes": signature.nbytes,
        "site": plain(site(log.frames(signature.stack))),
    }


def _rounded(times_ns: Any) -> list[int]:
    """An array of times as whole nanoseconds."""
    rounded: list[int] = np.rint(times_ns).astype(np.int64).tolist()
    return rounded
