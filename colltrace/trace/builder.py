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
from colltrace.trace.sources import MemorySource


class SegmentBuilder:
    """Takes what a recorder would write, in the same order. Definitions give back their refs."""

    def __init__(self, process: Process) -> None:
        self.process = process
        self.step = process.step
        self._lines = [to_line(process)]
        self._calls: list[tuple[int, ...]] = []
        self._events: list[tuple[int, ...]] = []
        self._refs: dict[tuple[Any, ...], int] = {}
        self._lanes: dict[int, tuple[int, Lane, int | None] | None] = {}
        self._counts: Counter[tuple[int, Lane, int | None]] = Counter()

    def group(self, id: str, ranks: Iterable[int], **fields: Any) -> int:
        if (Group, id) not in self._refs:
            self._define((Group, id), Group(self._next_ref, id, to_ranges(ranks), **fields))
        return self._refs[Group, id]

    def stack(self, frames: tuple[Frame, ...]) -> int:
        if frames and (Stack, frames) not in self._refs:
            self._define((Stack, frames), Stack(self._next_ref, frames))
        return self._refs.get((Stack, frames), 0)

    def signature(self, op: str, **fields: Any) -> int:
        key = (Signature, op, *fields.items())
        if key not in self._refs:
            signature = Signature(self._next_ref, op, **fields)
            self._define(key, signature)
            lane, peer = lane_of(op), signature.peer
            numbered = lane is not Lane.NONE and peer != ANY
            self._lanes[signature.ref] = (signature.group, lane, peer) if numbered else None
        return self._refs[key]

    def call(
        self, signature: int, time_ns: int, *, seq: int | None = None, index: int | None = None
    ) -> int:
        """Gives the call's index. It and `seq` count on from the last, unless they are given."""
        lane = self._lanes[signature]
        if seq is None:
            seq = self._counts[lane] if lane else -1
        if lane:
            self._counts[lane] = seq + 1
        if index is None:
            index = self._calls[-1][0] + 1 if self._calls else 0
        self._calls.append((index, signature, seq, self.step, time_ns))
        return index

    def event(
        self, kind: Kind, time_ns: int, call: int = 0, value: int = 0, ref: int = 0, detail: int = 0
    ) -> None:
        if kind == Kind.STEP:
            self.step = value
        self._events.append((kind, time_ns, call, value, ref, detail))

    def note(self, note: Note) -> None:
        self._lines.append(to_line(note))

    def source(self) -> MemorySource:
        calls = CallColumns(*_transposed(self._calls, len(CallColumns._fields)))
        events = Events(*_transposed(self._events, len(Events._fields)))
        return MemorySource(self.process, Segment(calls, events, list(self._lines)))

    @property
    def _next_ref(self) -> int:
        return len(self._refs) + 1

    def _define(self, key: tuple[Any, ...], record: Group | Stack | Signature) -> None:
        self._refs[key] = record.ref
        self._lines.append(to_line(record))


def _transposed(rows: list[tuple[int, ...]], width: int) -> Ints:
    return np.ascontiguousarray(np.array(rows, np.int64).reshape(-1, width).T)
