"""One rank's dump as the log that analyzers read."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from colltrace.format.journal import Done, Failure, Kind
from colltrace.format.lines import to_line
from colltrace.format.ops import ANY
from colltrace.format.ranks import Ranges, from_ranges
from colltrace.format.records import Frame, Group, Process, Signature, Stack
from colltrace.format.segment import CallColumns, Events, Ints, Mask, Segment
from colltrace.trace.importers.flight_recorder.counters import StatusFacts
from colltrace.trace.importers.flight_recorder.dump import (
    UNFINISHED,
    UNKNOWN,
    CallKind,
    Dump,
    DumpCalls,
)
from colltrace.trace.importers.flight_recorder.moment import DumpMoment
from colltrace.trace.log import RankLog
from colltrace.trace.memo import by_identity
from colltrace.trace.sources import MemorySource

_NEVER = np.iinfo(np.int64).max


class OwnGroup(NamedTuple):
    """A JobGroup without the other ranks' parts, so that a source is cheap to send to a worker."""

    id: str
    name: str
    members: Ranges
    is_listed: bool


@dataclass(frozen=True)
class DumpSource:
    """A rank's dump, with all that the other dumps of its launch tell about it."""

    process: Process
    dump: Dump
    groups: dict[str, OwnGroup]  # by torch's name
    status: StatusFacts
    moment: DumpMoment
    numbers_messages: bool  # only where every rank's dump shows all its messages and their peers

    def read(self) -> RankLog:
        """The rank's log."""
        return self.in_memory().read()

    def in_memory(self) -> MemorySource:
        """The segment that a recorder would have written of these calls."""
        calls, kinds = self._with_counted_calls()
        refs = {name: ref for ref, name in enumerate(self.groups, 1)}
        seq = calls.seq
        if self.numbers_messages:
            seq = _with_message_numbers(calls, kinds)
        columns = CallColumns(calls.call, calls.kind + 1, seq, np.zeros_like(seq), calls.issued_ns)
        lines = [to_line(self.process), *self._definitions(kinds, refs)]
        for name, own in self.groups.items():
            group = Group(refs[name], own.id, own.members, own.name, self.dump.backend)
            lines.append(to_line(group))
        return MemorySource(self.process, Segment(columns, self._events(calls, kinds), lines))

    def _definitions(self, kinds: list[CallKind], groups: dict[str, int]) -> list[bytes]:
        """The records of a signature for each kind, with refs from 1, and of their stacks."""
        stacks: dict[int, int] = {}  # by identity: equal stacks are one object
        lines = []
        for ref, kind in enumerate(kinds, 1):
            if kind.frames and id(kind.frames) not in stacks:
                stacks[id(kind.frames)] = len(stacks) + 1
                lines.append(_stack_line(kind.frames, len(stacks)))
            group, peer = groups.get(kind.group, 0), self._global_peer(kind)
            if kind.is_message and peer is None:
                group = 0
            facts = group, stacks.get(id(kind.frames), 0), peer, self.dump.queued, self.dump.backend
            lines.append(_signature_line(kind, ref, *facts))
        return lines

    def _global_peer(self, kind: CallKind) -> int | None:
        """A message's peer as a global rank; None where its group's members do not settle that."""
        own = self.groups.get(kind.group)
        if own is None or kind.peer is None:
            return None
        if kind.peer == ANY:
            return ANY
        ranks = from_ranges(own.members)
        if not own.is_listed or kind.peer >= len(ranks):
            return None
        return ranks[kind.peer]

    def _with_counted_calls(self) -> tuple[DumpCalls, list[CallKind]]:
        """The dump's calls and kinds, with those that only its status knows of.

        They go before the entries, unless they are newer than their group's.
        """
        dump, calls = self.dump, self.dump.calls.unpack()
        kinds = list(dump.kinds)
        if not self.status.calls:
            return calls, kinds
        start_ns = dump.oldest_ns or self.process.started_ns
        older, newer = [], []
        for name, seq, finished in self.status.calls:
            finished_after = UNKNOWN if finished else UNFINISHED
            if name in dump.groups and 0 <= dump.groups[name].highest < seq:
                newer.append((len(kinds), seq, dump.newest_ns, finished_after, UNKNOWN))
            else:
                older.append((len(kinds), seq, start_ns, finished_after, UNKNOWN))
            kinds.append(CallKind(name, "unknown"))
        # Indexes start at 1, which marks the log as lacking calls.
        calls = calls._replace(call=calls.call + len(older) + 1)
        last = int(calls.call.max(initial=len(older)))
        parts = [_indexed(older, 1), np.array(calls), _indexed(newer, last + 1)]
        return DumpCalls(*np.concatenate(parts, axis=1)), kinds

    def _events(self, calls: DumpCalls, kinds: list[CallKind]) -> Events:
        """What is known of each call's start and end, and of the time of the dump."""
        doubted = calls.finished & (calls.seq >= _by_group(calls, kinds, self.moment.doubted_from))
        done = (calls.finished | self._settled_by_others(calls, kinds)) & ~doubted
        is_started = calls.started_after_ns >= 0
        is_noticed = calls.finished_after_ns >= 0
        is_timed = is_started & is_noticed
        end_ns = calls.issued_ns.max(initial=0)
        done_ns = np.where(is_noticed, calls.issued_ns + calls.finished_after_ns, end_ns)
        parts = [
            _event(Kind.DEVICE_START, calls, is_started, calls.issued_ns + calls.started_after_ns),
            _event(Kind.DONE, calls, done & is_timed, done_ns, Done.DEVICE),
            _event(Kind.DONE, calls, done & ~is_timed, done_ns, Done.UPPER_BOUND),
        ]
        if self.moment.timed_out:
            timeout_ns = calls.per_call([kind.timeout_ns for kind in kinds])
            failed = ~done & (timeout_ns > 0) & (calls.issued_ns == self.moment.overdue_from_ns)
            if self.moment.doubted_timed_out:
                failed |= doubted
            failed_ns = calls.issued_ns + timeout_ns
            parts.append(_event(Kind.FAILED, calls, failed, failed_ns, Failure.TIMEOUT))
        if self.moment.alive_ns:
            parts.append(np.array([[Kind.HEARTBEAT, self.moment.alive_ns, 0, 0, 0, 0]], np.int64).T)
        return Events(*np.concatenate(parts, axis=1))

    def _settled_by_others(self, calls: DumpCalls, kinds: list[CallKind]) -> Mask:
        """The collectives that the status or the peers' dumps show to be finished."""
        by_status = _by_group(calls, kinds, self.status.completed, UNKNOWN)
        by_peers = _by_group(calls, kinds, self.moment.settled_to, UNKNOWN)
        settled: Mask = (calls.seq >= 0) & (calls.seq <= np.maximum(by_status, by_peers))
        return settled


@by_identity
def _stack_line(frames: tuple[Frame, ...], ref: int) -> bytes:
    """The record of a stack."""
    return to_line(Stack(ref, frames))


@by_identity
def _signature_line(
    kind: CallKind, ref: int, group: int, stack: int, peer: int | None, queued: bool, backend: str
) -> bytes:
    """The record of the signature for a kind of call."""
    sizes = dict(kind.sizes)
    if kind.is_message and not queued:
        sizes = {}  # tags let it overtake others, so its size would be held against theirs
    signature = Signature(
        ref,
        kind.op,
        group=group,
        stack=stack,
        api=kind.api,
        mode="managed",  # a dump does not show who waits for a call, or when
        queued=queued,
        backend=backend,
        peer=peer,
        batched=kind.batched,
        **sizes,
    )
    return to_line(signature)


def _by_group(
    calls: DumpCalls, kinds: list[CallKind], values: dict[str, int], default: int = _NEVER
) -> Ints:
    """For each call, the value of its group."""
    return calls.per_call([values.get(kind.group, default) for kind in kinds])


def _indexed(rows: list[tuple[int, int, int, int, int]], first_index: int) -> Ints:
    """The columns of DumpCalls, from rows that lack only their index."""
    whole = [(index, *row) for index, row in enumerate(rows, first_index)]
    return np.array(whole, np.int64).reshape(-1, len(DumpCalls._fields)).T


def _event(kind: Kind, calls: DumpCalls, chosen: Mask, times: Ints, detail: int = 0) -> Ints:
    """The columns of Events, with one event for each chosen call."""
    columns = np.zeros((len(Events._fields), int(chosen.sum())), np.int64)
    events = Events(*columns)
    events.kind[:], events.detail[:] = kind, detail
    events.time_ns[:], events.call[:] = times[chosen], calls.call[chosen]
    return columns


def _with_message_numbers(calls: DumpCalls, kinds: list[CallKind]) -> Ints:
    """The calls' seqs, with the sends to each peer and the receives from it counted from 0."""
    kinds_by_lane: dict[tuple[str, str, int | None], list[int]] = {}
    for number, kind in enumerate(kinds):
        if kind.is_message:
            kinds_by_lane.setdefault((kind.group, kind.op, kind.peer), []).append(number)
    seq = calls.seq.copy()
    for numbers in kinds_by_lane.values():
        rows = np.isin(calls.kind, numbers)
        seq[rows] = np.arange(rows.sum())
    return seq
