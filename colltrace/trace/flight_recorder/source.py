"""One rank's dump as the log that analyzers read."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from colltrace.format.journal import Done, Failure, Kind
from colltrace.format.lines import to_line
from colltrace.format.ranks import Ranges, from_ranges
from colltrace.format.records import Group, Process
from colltrace.format.segment import CallColumns, Events, Ints, Mask, Segment
from colltrace.trace.builder import SegmentBuilder
from colltrace.trace.flight_recorder.dump import UNFINISHED, UNKNOWN, Calls, Dump, EntryType
from colltrace.trace.flight_recorder.moment import Moment
from colltrace.trace.flight_recorder.status import Counted
from colltrace.trace.log import RankLog
from colltrace.trace.sources import MemorySource

_MAX_NOTED = 8
_NEVER = np.iinfo(np.int64).max


class OwnGroup(NamedTuple):
    id: str
    name: str
    members: Ranges
    is_listed: bool


@dataclass(frozen=True)
class DumpSource:
    process: Process
    dump: Dump
    groups: dict[str, OwnGroup]  # by torch's name
    counted: Counted
    moment: Moment
    numbers_messages: bool  # only where every rank's dump goes back to its first message

    def read(self) -> RankLog:
        return self.in_memory().read()

    def noting(self, problems: list[str]) -> "DumpSource":
        """With the files that were skipped among its limits, for a trace that travels alone."""
        limits = (*self.process.limits, *problems[:_MAX_NOTED])
        return replace(self, process=replace(self.process, limits=limits))

    def in_memory(self) -> MemorySource:
        calls, kinds = self._with_stand_ins()
        builder = SegmentBuilder(self.process)
        groups = {name: ref for ref, name in enumerate(self.groups, 1)}
        refs = np.array([self._signature(builder, kind, groups) for kind in kinds], np.int64)
        seq = _with_message_numbers(calls, kinds) if self.numbers_messages else calls.seq
        columns = CallColumns(
            calls.call, refs[calls.kind], seq, np.zeros_like(seq), calls.issued_ns
        )
        lines = builder.source().segment.lines + [
            to_line(Group(groups[name], own.id, own.members, own.name, self.dump.backend))
            for name, own in self.groups.items()
        ]
        return MemorySource(self.process, Segment(columns, self._events(calls, kinds), lines))

    def _signature(self, builder: SegmentBuilder, kind: EntryType, groups: dict[str, int]) -> int:
        group, peer = groups.get(kind.group, 0), None
        if group and kind.peer is not None:
            own = self.groups[kind.group]
            ranks = from_ranges(own.members) if own.is_listed else ()
            group, peer = (group, ranks[kind.peer]) if kind.peer < len(ranks) else (0, None)
        return builder.signature(
            kind.op,
            group=group,
            stack=builder.stack(kind.frames),
            api=kind.api,
            mode="managed",  # a dump does not show who waits for a call, or when
            queued=self.dump.queued,
            peer=peer,
            batched=kind.batched,
            **dict(kind.sizes),
        )

    def _with_stand_ins(self) -> tuple[Calls, list[EntryType]]:
        """They go before the entries, unless they are newer than their group's."""
        dump, calls = self.dump, self.dump.calls.unpack()
        kinds = list(dump.kinds)
        before: list[tuple[int, ...]] = []
        after: list[tuple[int, ...]] = []
        for name, seq, finished in self.counted.stand_ins:
            is_newer = name in dump.groups and 0 <= dump.groups[name].highest < seq
            time_ns = dump.newest_ns if is_newer else dump.oldest_ns or self.process.started_ns
            row = (len(kinds), seq, time_ns, UNKNOWN if finished else UNFINISHED, UNKNOWN)
            (after if is_newer else before).append(row)
            kinds.append(EntryType(name, "unknown"))
        if not before and not after:
            return calls, kinds
        calls = calls._replace(call=calls.call + len(before) + 1)
        last = int(calls.call.max(initial=len(before)))
        head = [(index, *row) for index, row in enumerate(before, 1)]
        tail = [(index, *row) for index, row in enumerate(after, last + 1)]
        ends = [np.array(rows, np.int64).reshape(-1, len(Calls._fields)).T for rows in (head, tail)]
        return Calls(*np.concatenate([ends[0], np.array(calls), ends[1]], axis=1)), kinds

    def _events(self, calls: Calls, kinds: list[EntryType]) -> Events:
        def limit(by_group: dict[str, int], default: int) -> Ints:
            return np.array([by_group.get(k.group, default) for k in kinds], np.int64)[calls.kind]

        moment, after = self.moment, calls.finished_after_ns
        known = np.maximum(limit(self.counted.completed, -1), limit(moment.settled_to, -1))
        failed = (after != UNFINISHED) & (calls.seq >= limit(moment.failed_from, _NEVER))
        done = ((after != UNFINISHED) | ((calls.seq >= 0) & (calls.seq <= known))) & ~failed
        started = calls.started_after_ns >= 0
        end_ns = int(calls.issued_ns.max(initial=0))
        done_ns = np.where(after >= 0, calls.issued_ns + after, end_ns)
        timeout_ns = np.array([kind.timeout_ns for kind in kinds], np.int64)[calls.kind]
        parts = [
            _rows(Kind.DEVICE_START, calls, started, calls.issued_ns + calls.started_after_ns),
            _rows(Kind.DONE, calls, done & started & (after >= 0), done_ns, Done.DEVICE),
            _rows(Kind.DONE, calls, done & ~(started & (after >= 0)), done_ns, Done.UPPER_BOUND),
        ]
        if moment.timed_out:
            failed_ns = calls.issued_ns + timeout_ns
            parts.append(_rows(Kind.FAILED, calls, failed, failed_ns, Failure.TIMEOUT))
        if moment.alive_ns:
            parts.append(np.array([[Kind.HEARTBEAT, moment.alive_ns, 0, 0, 0, 0]], np.int64).T)
        return Events(*np.concatenate(parts, axis=1))


def _rows(kind: Kind, calls: Calls, chosen: Mask, times: Ints, detail: int = 0) -> Ints:
    """A row for each column of Events."""
    columns = np.zeros((len(Events._fields), int(chosen.sum())), np.int64)
    events = Events(*columns)
    events.kind[:], events.detail[:] = kind, detail
    events.time_ns[:], events.call[:] = times[chosen], calls.call[chosen]
    return columns


def _with_message_numbers(calls: Calls, kinds: list[EntryType]) -> Ints:
    lanes = [(kind.group, kind.op, kind.peer) if kind.is_message else None for kind in kinds]
    seq = calls.seq.copy()
    for lane in set(lanes) - {None}:
        rows = np.array([other == lane for other in lanes])[calls.kind]
        seq[rows] = np.arange(rows.sum())
    return seq
