"""Building a segment in memory, for importers and simulations."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from colltrace.format.journal import Kind
from colltrace.format.lines import to_line
from colltrace.format.ops import ANY, Lane, lane_of
from colltrace.format.ranks import to_ranges
from colltrace.format.records import Frame, Group, Note, Process, Signature, Stack
from colltrace.format.segment import CallColumns, Events, Ints, Segment
from colltrace.trace.log import ABSENT
from colltrace.trace.sources import MemorySource

_LaneRef = tuple[int, Lane, int | None]  # a group's ref, the lane, and the peer


class SegmentBuilder:
    """Takes what a recorder would write, in the same order, and gives it as a source.

    builder = SegmentBuilder(process)
    barrier = builder.signature("barrier", group=builder.group("default", range(4)))
    index = builder.call(barrier, time_ns=1_000)
    builder.event(Kind.DONE, 1_500, index)
    log = builder.source().read()
    """

    def __init__(self, process: Process) -> None:
        self.process = process
        self.step = process.step
        self._next_index = 0
        self._lines = [to_line(process)]
        self._calls: list[tuple[int, ...]] = []
        self._events: list[tuple[int, ...]] = []
        self._refs: dict[tuple[Any, ...], int] = {}
        self._lanes: dict[int, _LaneRef] = {}  # of the signatures whose calls are numbered
        self._counts: Counter[_LaneRef] = Counter()

    def group(self, id: str, ranks: Iterable[int], **fields: Any) -> int:
        """The ref of the group with this id, which is defined on first use."""
        if (Group, id) not in self._refs:
            self._define((Group, id), Group(self._next_ref, id, to_ranges(ranks), **fields))
        return self._refs[Group, id]

    def stack(self, frames: tuple[Frame, ...]) -> int:
        """The ref of a stack; 0 for one without frames."""
        if frames and (Stack, frames) not in self._refs:
            self._define((Stack, frames), Stack(self._next_ref, frames))
        return self._refs.get((Stack, frames), 0)

    def signature(self, op: str, **fields: Any) -> int:
        """The ref of a signature with these fields."""
        key = (Signature, op, *fields.items())
        if key not in self._refs:
            signature = Signature(self._next_ref, op, **fields)
            self._define(key, signature)
            lane = lane_of(op)
            if lane is not Lane.NONE and signature.peer != ANY:
                self._lanes[signature.ref] = signature.group, lane, signature.peer
        return self._refs[key]

    def call(
        self, signature: int, time_ns: int, *, seq: int | None = None, index: int | None = None
    ) -> int:
        """Add a call and give its index. That and `seq` count on, unless they are given."""
        lane = self._lanes.get(signature)
        if lane:
            if seq is None:
                seq = self._counts[lane]
            self._counts[lane] = seq + 1
        elif seq is None:
            seq = ABSENT
        if index is None:
            index = self._next_index
        self._next_index = index + 1
        self._calls.append((index, signature, seq, self.step, time_ns))
        return index

    def event(
        self, kind: Kind, time_ns: int, call: int = 0, value: int = 0, ref: int = 0, detail: int = 0
    ) -> None:
        """Add an event other than a call."""
        if kind == Kind.STEP:
            self.step = value
        self._events.append((kind, time_ns, call, value, ref, detail))

    def note(self, note: Note) -> None:
        """Add a record that is no definition."""
        self._lines.append(to_line(note))

    def source(self) -> MemorySource:
        """All that has been added so far."""
        calls = CallColumns(*_transposed(self._calls, len(CallColumns._fields)))
        events = Events(*_transposed(self._events, len(Events._fields)))
        return MemorySource(self.process, Segment(calls, events, list(self._lines)))

    @property
    def _next_ref(self) -> int:
        """The ref for the next definition."""
        return len(self._refs) + 1

    def _define(self, key: tuple[Any, ...], record: Group | Stack | Signature) -> None:
        """Add a definition, and remember its ref under `key`."""
        self._refs[key] = record.ref
        self._lines.append(to_line(record))


def _transposed(rows: list[tuple[int, ...]], width: int) -> Ints:
    """Rows as contiguous columns."""
    return np.ascontiguousarray(np.array(rows, np.int64).reshape(-1, width).T)
