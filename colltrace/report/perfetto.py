"""A trace as trace-event JSON, which Perfetto and chrome://tracing open."""

import json
from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Report
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.model.timing.clocks import corrected_clocks
from colltrace.analyzers.queries.timeline import Spans, timeline
from colltrace.analyzers.wording.calls import describe
from colltrace.format.records import Signature
from colltrace.report.overlaps import levels
from colltrace.report.places import position_of_finding
from colltrace.trace.log import ABSENT, RankLog

Event = dict[str, Any]

_RANKS_AT_ONCE = 256
_ALL_CALLS = 1 << 40
_encode = json.JSONEncoder(separators=(",", ":")).encode


def render(evidence: Evidence, report: Report) -> Iterator[str]:
    """In pieces, so that a large trace need not fit in memory."""
    yield '{"displayTimeUnit":"ms","traceEvents":['
    for number, event in enumerate(_events(evidence, report)):
        yield (",\n" if number else "\n") + _encode(event)
    yield "\n]}\n"


def _events(evidence: Evidence, report: Report) -> Iterator[Event]:
    trace = evidence.trace
    threads = count(trace.world_size + 1)  # Perfetto wants ids that no other track has
    for first in range(0, len(trace.ranks), _RANKS_AT_ONCE):
        ranks = trace.ranks[first : first + _RANKS_AT_ONCE]
        for rank, spans in timeline(evidence, ranks, max_calls=_ALL_CALLS).items():
            log = trace.log(rank)
            pid = rank + 1  # to Perfetto, process 0 is the idle task
            stacked = levels(_rounded(spans.start_ns), _rounded(spans.end_ns))
            tids = [pid, *(next(threads) for _ in range(max(stacked, default=0)))]
            yield from _names(log, pid, tids)
            yield from _slices(log, spans, pid, [tids[level] for level in stacked])
            yield from _marks(evidence, report, log, pid)


def _names(log: RankLog, pid: int, tids: list[int]) -> Iterator[Event]:
    host = f" on {log.process.host}" if log.process.host else ""
    about = {"ph": "M", "pid": pid}
    yield about | {"name": "process_name", "args": {"name": f"rank {log.rank}{host}"}}
    yield about | {"name": "process_sort_index", "args": {"sort_index": log.rank}}
    for level, tid in enumerate(tids):
        name = "overlapping calls" if level else "calls"
        yield about | {"name": "thread_name", "tid": tid, "args": {"name": name}}


def _slices(log: RankLog, spans: Spans, pid: int, tids: list[int]) -> Iterator[Event]:
    described = [_described(log, signature) for signature in log.signatures]
    columns = (log.calls.signature, log.seq, log.calls.step)
    rows = zip(
        *(column[spans.position].tolist() for column in columns),
        *map(_rounded, (spans.start_ns, spans.ready_ns, spans.end_ns)),
        spans.finished.tolist(),
        tids,
        strict=True,
    )
    for signature, seq, step, start, ready, end, finished, tid in rows:
        op = log.signatures[signature].op
        place = {"ph": "X", "pid": pid, "tid": tid, "ts": start / 1e3}
        yield place | {
            "name": op if finished else f"{op} (unfinished)",
            "cat": "call",
            "dur": (end - start) / 1e3,
            "args": described[signature] | {"seq": None if seq == ABSENT else seq, "step": step},
        }
        if ready > start:
            yield place | {"name": "waiting", "cat": "waiting", "dur": (ready - start) / 1e3}


def _marks(evidence: Evidence, report: Report, log: RankLog, pid: int) -> Iterator[Event]:
    """An arrowhead at the call where each finding begins."""
    for finding in report.findings:
        position = position_of_finding(finding, log)
        if position is not None:
            time_ns = evidence.derive(corrected_clocks).shared(
                log.rank, log.calls.issued_ns[position]
            )
            yield {
                "ph": "i",
                "s": "p",
                "pid": pid,
                "tid": pid,
                "ts": round(float(time_ns)) / 1e3,
                "name": finding.kind,
                "cat": "finding",
                "args": {"summary": finding.summary, "hint": finding.hint},
            }


def _described(log: RankLog, signature: Signature) -> Event:
    group = log.groups.get(signature.group)
    return {
        "call": describe(signature),
        "group": group.id if group else None,
        "nbytes": signature.nbytes,
        "site": site(log.frames(signature.stack)),
    }


def _rounded(times_ns: Any) -> list[int]:
    rounded: list[int] = np.rint(times_ns).astype(np.int64).tolist()
    return rounded
