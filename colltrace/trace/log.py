"""All that one rank recorded, as columns with a row for each call."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from colltrace.format.journal import Done, Failure, Kind
from colltrace.format.ops import Lane, lane_of
from colltrace.format.records import End, Error, Frame, Group, Note, Process, Signature, Stack
from colltrace.format.segment import CallColumns, Events, Ints, Mask

ABSENT = -1
_N = TypeVar("_N", bound=Note)


class LaneKey(NamedTuple):
    """One of the sequences that `seq` numbers."""

    group: str
    lane: Lane
    peer: int | None = None


@dataclass(frozen=True)
class Call:
    """One call with all that explains it. For the few that are shown; the rest stay in columns."""

    rank: int
    index: int
    signature: Signature
    group: Group | None
    seq: int
    step: int
    frames: tuple[Frame, ...]  # native ones are not yet resolved
    issued_ns: int
    done_ns: int = ABSENT
    failed_ns: int = ABSENT
    failure: Failure | None = None
    error: str = ""


@dataclass
class RankLog:
    """Columns are indexed by position, 0 for the oldest call that is kept. ABSENT marks a gap."""

    process: Process
    calls: CallColumns  # its `signature` holds positions in `signatures`, not refs
    events: Events
    signatures: list[Signature]
    groups: dict[int, Group]
    stacks: dict[int, Stack]
    notes: list[Note]
    running: bool = False
    sigterm: End | None = None  # from the dump that the signal left
    problems: list[str] = field(default_factory=list)  # damage, in words
    lost_end: bool = False  # the newest events may be missing

    def __len__(self) -> int:
        return len(self.calls.call)

    @property
    def rank(self) -> int:
        return self.process.rank or 0

    @property
    def is_dump(self) -> bool:
        """A snapshot of the calls alone, which knows nothing of the process that made them."""
        return self.process.framework == "flight_recorder"

    @property
    def is_snapshot(self) -> bool:
        """No recorder watched the process, so the log has no heartbeats and no stack samples."""
        return self.is_dump or self.process.framework == "imported"

    @property
    def complete(self) -> bool:
        """Whether every call from the process's first on is here."""
        return not len(self) or int(self.calls.call[-1]) == len(self) - 1

    @property
    def end(self) -> End | None:
        return next(iter(self.notes_of(End)), None if self.running else self.sigterm)

    @cached_property
    def last_ns(self) -> int:
        """The last sign of life."""
        times = (self.calls.issued_ns.max(initial=0), self.events.time_ns.max(initial=0))
        return int(max(*times, self.process.started_ns, *(note.time_ns for note in self.notes)))

    @property
    def ended_ns(self) -> int:
        """When the program stopped. The process may linger, to seal or to clean up."""
        return self.end.time_ns if self.end else self.last_ns

    def notes_of(self, cls: type[_N]) -> list[_N]:
        return [note for note in self.notes if isinstance(note, cls)]

    def frames(self, stack: int) -> tuple[Frame, ...]:
        return self.stacks[stack].frames if stack in self.stacks else ()

    def per_call(self, values: list[bool]) -> Mask:
        """Spread a truth about each signature over the calls."""
        return np.array(values, bool)[self.calls.signature]

    def events_of(self, kind: Kind) -> Events:
        if kind not in self._kinds:
            return _NO_EVENTS
        chosen = np.flatnonzero(self.events.kind == int(kind))
        return Events(*(column[chosen] for column in self.events))

    def positions_of(self, calls: Ints) -> Ints:
        """Where these call indices are; ABSENT for those that are not kept."""
        if self.complete:
            return np.where((calls >= 0) & (calls < len(self)), calls, ABSENT)
        found = np.searchsorted(self.calls.call, calls).clip(max=len(self) - 1)
        return np.where(self.calls.call[found] == calls, found, ABSENT)

    def column(self, events: Events, values: Ints, chosen: Mask | None = None) -> Ints:
        """For each call, the value at the first of these events that concerns it."""
        calls = events.call
        if chosen is not None:
            calls, values = calls[chosen], values[chosen]
        result = np.full(len(self) + 1, ABSENT, np.int64)  # the spare row takes ABSENT positions
        if len(calls):
            result[self.positions_of(calls)[::-1]] = values[::-1]
        return result[:-1]

    @cached_property
    def wait_ns(self) -> Ints:
        """When a thread began to wait for the call. A blocking call waits from its issue."""
        waits = self.events_of(Kind.WAIT)
        blocking = self.per_call([signature.mode == "blocking" for signature in self.signatures])
        return np.where(blocking, self.calls.issued_ns, self.column(waits, waits.time_ns))

    @cached_property
    def returned_ns(self) -> Ints:
        """When the host went on, be the call complete or only enqueued."""
        return self.column(self._dones, self._dones.time_ns)

    @cached_property
    def device_start_ns(self) -> Ints:
        starts = self.events_of(Kind.DEVICE_START)
        return self.column(starts, starts.time_ns)

    @property
    def done_ns(self) -> Ints:
        """When the call completed, as `done_how` qualifies it. Never a time of mere enqueueing."""
        return self._completion[0]

    @property
    def done_how(self) -> Ints:
        return self._completion[1]

    @cached_property
    def failed_ns(self) -> Ints:
        """ABSENT too where a later wait succeeded."""
        failures = self.events_of(Kind.FAILED)
        times = self.column(failures, failures.time_ns)
        return np.where(self.done_ns > times, ABSENT, times) if len(failures.call) else times

    @cached_property
    def failure(self) -> Ints:
        failures = self.events_of(Kind.FAILED)
        return np.where(self.failed_ns == ABSENT, ABSENT, self.column(failures, failures.detail))

    @cached_property
    def seq(self) -> Ints:
        """ABSENT for a call that has no number, or that was refused and gave its number back."""
        if Kind.FAILED not in self._kinds:
            return self.calls.seq
        return np.where(self.failure == Failure.REFUSED, ABSENT, self.calls.seq)

    @cached_property
    def broke_ns(self) -> int | None:
        """When communication first failed. What the rank did afterwards is only a consequence."""
        if Kind.FAILED not in self._kinds:
            return None
        broken = (self.failure != ABSENT) & (self.failure != Failure.REFUSED)
        # MPICH fails a Finalize that finds unread messages, but the rank had chosen to leave.
        broken &= self.per_call([signature.op != "finalize" for signature in self.signatures])
        times = self.failed_ns[broken]
        return int(times.min()) if len(times) else None

    @cached_property
    def calls_before_failure(self) -> int:
        """How many calls were made before `broke_ns`."""
        if self.broke_ns is None:
            return len(self)
        return int(np.flatnonzero(self.calls.issued_ns <= self.broke_ns).max(initial=-1)) + 1

    @cached_property
    def lanes(self) -> dict[LaneKey, Ints]:
        """The positions of each lane's calls, without refused ones and any after `broke_ns`."""
        numbers: dict[LaneKey | None, int] = {None: 0}
        table = [numbers.setdefault(self.lane_key(s), len(numbers)) for s in self.signatures]
        codes = np.array(table, np.min_scalar_type(len(numbers)))[self.calls.signature]
        if Kind.FAILED in self._kinds:
            codes[self.failure == Failure.REFUSED] = 0
            codes[self.calls_before_failure :] = 0
        order = np.argsort(codes, kind="stable")
        ends = np.bincount(codes, minlength=len(numbers)).cumsum().tolist()
        parts = {key: order[ends[n - 1] : ends[n]] for key, n in numbers.items() if key}
        return {key: positions for key, positions in parts.items() if len(positions)}

    def lane_key(self, signature: Signature) -> LaneKey | None:
        group, lane = self.groups.get(signature.group), lane_of(signature.op)
        if group is None or lane is Lane.NONE:
            return None
        return LaneKey(group.id, lane, signature.peer if lane >= Lane.SEND else None)

    @cached_property
    def groups_by_id(self) -> dict[str, Group]:
        return {group.id: group for group in self.groups.values()}

    def position_of(self, key: LaneKey, seq: int) -> int | None:
        positions = self.lanes.get(key, _NO_EVENTS.call)
        found = positions[self.seq[positions] == seq]
        return int(found[0]) if len(found) else None

    def call_by_index(self, index: int) -> Call | None:
        position = int(self.positions_of(np.array([index]))[0])
        return None if position == ABSENT else self.call(position)

    def call(self, position: int) -> Call:
        index = int(self.calls.call[position])
        signature = self.signatures[self.calls.signature[position]]
        failure = int(self.failure[position]) if Kind.FAILED in self._kinds else ABSENT
        return Call(
            rank=self.rank,
            index=index,
            signature=signature,
            group=self.groups.get(signature.group),
            seq=int(self.seq[position]),
            step=int(self.calls.step[position]),
            frames=self.frames(signature.stack),
            issued_ns=int(self.calls.issued_ns[position]),
            done_ns=int(self.done_ns[position]),
            failed_ns=ABSENT if failure == ABSENT else int(self.failed_ns[position]),
            failure=None if failure == ABSENT else _FAILURES.get(failure, Failure.BROKEN),
            error="" if failure == ABSENT else self._errors.get(index, ""),
        )

    @cached_property
    def _errors(self) -> dict[int, str]:
        return {error.call: error.message for error in reversed(self.notes_of(Error))}

    @cached_property
    def _kinds(self) -> frozenset[int]:
        return frozenset(np.flatnonzero(np.bincount(self.events.kind & 0xFF)).tolist())

    @cached_property
    def _dones(self) -> Events:
        return self.events_of(Kind.DONE)

    @cached_property
    def _completion(self) -> tuple[Ints, Ints]:
        dones = self._dones
        if not (dones.detail >= int(Done.ENQUEUED)).any():
            times, how = self.returned_ns.copy(), self.column(dones, dones.detail)
        else:
            real = dones.detail != Done.ENQUEUED
            timed = self.column(dones, dones.time_ns, dones.detail == Done.DEVICE)
            times = np.where(timed == ABSENT, self.column(dones, dones.time_ns, real), timed)
            how = np.where(timed == ABSENT, self.column(dones, dones.detail, real), Done.DEVICE)
        if any(signature.queued for signature in self.signatures):
            self._complete_earlier_in_queue(times, how)
        return times, how

    def _complete_earlier_in_queue(self, times: Ints, how: Ints) -> None:
        """A device runs a lane's calls in order, so a completion bounds all those before it."""
        keys = [self.lane_key(s) if s.queued else None for s in self.signatures]
        for key in set(keys) - {None}:
            queue = np.flatnonzero(self.per_call([other == key for other in keys]))
            known = queue[times[queue] != ABSENT]
            if len(known):
                unknown = queue[(times[queue] == ABSENT) & (queue < known[-1])]
                times[unknown] = times[known[np.searchsorted(known, unknown)]]
                how[unknown] = Done.UPPER_BOUND


_NO_EVENTS = Events(*(np.empty(0, np.int64) for _ in Events._fields))
_FAILURES = {int(failure): failure for failure in Failure}
