"""All that one rank recorded, as columns with a row for each call."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import NamedTuple, TypeVar

import numpy as np

from colltrace.format.journal import Done, Failure, Kind, Reached
from colltrace.format.layouts import split_sizes, with_sizes
from colltrace.format.ops import Lane, lane_of
from colltrace.format.records import (
    End,
    Error,
    Frame,
    Group,
    Handling,
    Note,
    ParameterNames,
    Process,
    Reaped,
    Signature,
    Stack,
)
from colltrace.format.segment import CallColumns, Events, Ints, Mask
from colltrace.format.sizes import SizeTable, variant_numbers
from colltrace.trace.liveness import Liveness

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
    """All that one rank recorded: its calls as columns, its other events, and its records.

    A call has three numbers. Its *position* is its row in every column, 0 for the oldest call that
    is kept. Its *index* counts all calls that the process made. Its *seq* counts the calls of its
    lane, and is the same on every rank that takes part. ABSENT fills a row that has no value.

    Take a rank whose first 100 calls were dropped, and which hangs in its second all_reduce since:

        position   calls.call   op           seq   calls.issued_ns   done_ns
        0          100          all_reduce   80    5_000             5_400
        1          101          send         20    6_000             6_100
        2          102          all_reduce   81    7_000             ABSENT

    `lanes` maps the group's collectives to positions [0, 2], and the sends to that peer to [1].
    `call(2)` gives the last row as a `Call`, with its arguments and stack. `complete` is False.

    Calls whose sizes never repeat share a signature that has none. So take sizes from `call`,
    `signature_at`, `nbytes` or `sizes`, and never from `signatures` alone.
    """

    process: Process
    calls: CallColumns  # its `signature` holds positions in `signatures`, not refs
    events: Events
    signatures: list[Signature]
    groups: dict[int, Group]
    stacks: dict[int, Stack]
    notes: list[Note]
    sizes: dict[int, SizeTable] = field(default_factory=dict)  # by position in `signatures`
    parameter_names: dict[int, ParameterNames] = field(default_factory=dict)
    running: bool = False  # its program has not ended, and it is not known or presumed to be gone
    liveness: Liveness = Liveness.GONE  # of the process, which may outlive its program
    surely_alive: bool = False  # it holds its lock; a fresh heartbeat may have been its last
    silent_ns: int = 0  # from its last sign of life until it was read, unless it is GONE
    sigterm: End | None = None  # from the dump that the signal left
    problems: list[str] = field(default_factory=list)  # damage, in words
    lost_end: bool = False  # the newest events may be missing
    lost_start: bool = False  # it made calls before the one that has index 0
    # What a monitor has seen and dropped: how many calls, and the longest time between two.
    dropped_calls: int = 0
    dropped_pause_ns: int = 0

    def __len__(self) -> int:
        return len(self.calls.call)

    @property
    def rank(self) -> int:
        """The process's global rank."""
        return self.process.rank or 0

    @property
    def complete(self) -> bool:
        """Whether every call from the process's first on is here."""
        return self._positions_are_indices and not self.lost_start

    @property
    def end(self) -> End | None:
        """How the program ended; None if it runs, or was killed without a word."""
        for end in self.notes_of(End):
            return end
        if self.running:
            return None
        return self.sigterm

    @cached_property
    def last_ns(self) -> int:
        """The time of the last sign of life."""
        times = [note.time_ns for note in self.notes if not isinstance(note, Reaped)]
        times += [self.calls.issued_ns.max(initial=0), self.events.time_ns.max(initial=0)]
        return int(max(*times, self.process.started_ns))

    @property
    def reaped(self) -> Reaped | None:
        """How its launcher saw the process end, if that was not with status 0."""
        return next(iter(self.notes_of(Reaped)), None)

    def add_reaped(self, reaped: Reaped) -> None:
        """Add the launcher's word, which proves that the process is gone."""
        self.notes.append(reaped)
        self.running = self.surely_alive = False
        self.liveness, self.silent_ns = Liveness.GONE, 0

    @property
    def memory(self) -> Events:
        """The process's resident memory over time, in bytes, as `value`."""
        return self.events_of(Kind.MEMORY)

    @property
    def ended_ns(self) -> int:
        """When the program stopped. The process may linger, to seal or to clean up."""
        if self.end is None:
            return self.last_ns
        return self.end.time_ns

    def notes_of(self, cls: type[_N]) -> list[_N]:
        """The records of one type, in the order of writing."""
        return [note for note in self.notes if isinstance(note, cls)]

    def frames(self, stack: int) -> tuple[Frame, ...]:
        """The frames of a stack ref, innermost first; none for an unknown ref."""
        if stack not in self.stacks:
            return ()
        return self.stacks[stack].frames

    def per_call(self, values: list[bool]) -> Mask:
        """Spread a truth about each signature over the calls."""
        if not any(values):
            return np.zeros(len(self), bool)
        if all(values):
            return ~np.zeros(len(self), bool)
        return np.array(values, bool).take(self.calls.signature)

    def has_events(self, kind: Kind) -> bool:
        """Whether there is any event of a kind."""
        return kind in self._kinds

    def signature_at(self, position: int) -> Signature:
        """A call's whole signature, with its own sizes."""
        number = self.calls.signature.item(position)
        signature: Signature = self.signatures[number]
        if number not in self.sizes:
            return signature
        numbers = self.sizes[number].row_at(position)
        if numbers is None:
            return signature
        return with_sizes(signature, numbers)

    @cached_property
    def variants(self) -> Ints:
        """Each call's row in a table of `signatures` that goes on with the rows of all `sizes`."""
        tables = list(self.sizes.values())
        return variant_numbers(self.calls.signature, len(self.signatures), tables)

    @cached_property
    def nbytes(self) -> Ints:
        """The bytes of the call's input."""
        return self.size_column("nbytes")

    def size_column(self, name: str) -> Ints:
        """The `nbytes` or the `out_nbytes` of each call."""
        shared = [getattr(signature, name) for signature in self.signatures]
        known = [ABSENT if nbytes is None else nbytes for nbytes in shared]
        column = np.array(known, np.int64)[self.calls.signature]
        for table in self.sizes.values():
            own = table.columns().get(name)
            if own is not None:
                column[table.positions] = own
        return column

    def calls_like(self, signature: Signature) -> Mask:
        """Which calls have this whole signature, under whatever ref."""
        whole = replace(signature, ref=0)
        alike = self.per_call([replace(other, ref=0) == whole for other in self.signatures])
        shared, numbers = split_sizes(whole)
        for number, table in self.sizes.items():
            if replace(self.signatures[number], ref=0) == shared:
                alike[table.positions] = (table.numbers == np.array(numbers)).all(axis=1)
        return alike

    def spelt_out(self) -> "RankLog":
        """This log with every size in `signatures`, for code that visits each call anyway."""
        if not self.sizes:
            return self
        signatures = list(self.signatures)
        for number, table in self.sizes.items():
            shared = self.signatures[number]
            signatures += [with_sizes(shared, row) for row in table.numbers.tolist()]
        calls = self.calls._replace(signature=self.variants)
        return replace(self, calls=calls, signatures=signatures, sizes={})

    def events_of(self, kind: Kind) -> Events:
        """The events of one kind."""
        if kind not in self._kinds:
            return _NO_EVENTS
        if kind not in self._events_by_kind:
            self._events_by_kind[kind] = _rows_of(self.events, self.events.kind == int(kind))
        return self._events_by_kind[kind]

    def positions_of(self, calls: Ints) -> Ints:
        """Where these call indices are; ABSENT for those that are not kept."""
        if self._positions_are_indices:
            kept = calls.astype(np.uint64) < len(self)  # a negative index becomes a huge one
            return np.where(kept, calls, ABSENT)
        found = self.calls.call.searchsorted(calls)
        return np.where(self.calls.call.take(found, mode="clip") == calls, found, ABSENT)

    def column(self, events: Events, values: Ints, chosen: Mask | None = None) -> Ints:
        """For each call, the value at the first of these events that concerns it."""
        calls = events.call
        if chosen is not None:
            calls, values = calls[chosen], values[chosen]
        result = np.empty(len(self) + 1, np.int64)  # the spare row takes ABSENT positions
        result.fill(ABSENT)
        if self._are_next_rows(calls):
            result[calls[0] : calls[-1] + 1] = values
        elif len(calls):
            result[self.positions_of(calls)[::-1]] = values[::-1]
        return result[:-1]

    @cached_property
    def wait_ns(self) -> Ints:
        """When a thread began to wait for the call. A blocking call waits from its issue."""
        waits = self.events_of(Kind.WAIT)
        waited_ns = self.column(waits, waits.time_ns)
        blocking = [signature.mode == "blocking" for signature in self.signatures]
        if any(blocking):
            np.copyto(waited_ns, self.calls.issued_ns, where=self.per_call(blocking))
        return waited_ns

    @cached_property
    def returned_ns(self) -> Ints:
        """When the host went on, be the call complete or only enqueued."""
        dones = self.events_of(Kind.DONE)
        return self.column(dones, dones.time_ns)

    @cached_property
    def device_start_ns(self) -> Ints:
        """When the device reached the call, where that was timed."""
        starts = self.events_of(Kind.DEVICE_START)
        return self.column(starts, starts.time_ns, starts.detail == Reached.CALL)

    @property
    def done_ns(self) -> Ints:
        """When the call completed, as `done_how` qualifies it. Never a time of mere enqueueing."""
        return self._completion[0]

    @property
    def done_how(self) -> Ints:
        """What each `done_ns` means, as a value of `Done`."""
        return self._completion[1]

    @cached_property
    def failed_ns(self) -> Ints:
        """When the call failed; ABSENT too where a later wait for it succeeded."""
        failures = self.events_of(Kind.FAILED)
        times = self.column(failures, failures.time_ns)
        if not len(failures.call):
            return times
        return np.where(self.done_ns > times, ABSENT, times)

    @cached_property
    def failure(self) -> Ints:
        """Why the call failed, as a value of `Failure`."""
        failures = self.events_of(Kind.FAILED)
        return np.where(self.failed_ns == ABSENT, ABSENT, self.column(failures, failures.detail))

    @cached_property
    def never_made(self) -> Mask:
        """Whether the call was refused or withdrawn before any communication."""
        if Kind.FAILED not in self._kinds:
            return np.zeros(len(self), bool)
        return np.isin(self.failure, (Failure.REFUSED, Failure.WITHDRAWN))

    @cached_property
    def seq(self) -> Ints:
        """The call's number in its lane; ABSENT if it has none, or was never made."""
        if Kind.FAILED not in self._kinds:
            return self.calls.seq
        return np.where(self.never_made, ABSENT, self.calls.seq)

    @cached_property
    def broke_ns(self) -> int | None:
        """When communication first failed. What the rank did afterwards is only a consequence."""
        if Kind.FAILED not in self._kinds:
            return None
        broken = (self.failure != ABSENT) & ~self.never_made
        # MPICH fails a Finalize that finds unread messages, but the rank had chosen to leave.
        broken &= self.per_call([signature.op != "finalize" for signature in self.signatures])
        times = self.failed_ns[broken]
        if not len(times):
            return None
        return int(times.min())

    @cached_property
    def calls_before_failure(self) -> int:
        """How many calls were made before `broke_ns`."""
        if self.broke_ns is None:
            return len(self)
        return int(np.flatnonzero(self.calls.issued_ns <= self.broke_ns).max(initial=-1)) + 1

    @cached_property
    def lanes(self) -> dict[LaneKey, Ints]:
        """The positions of each lane's calls, without those never made or after `broke_ns`."""
        numbers: dict[LaneKey | None, int] = {None: 0}
        table = [numbers.setdefault(key, len(numbers)) for key in self._lane_keys]
        if set(table) == {1} and len(self) and Kind.FAILED not in self._kinds:
            return dict.fromkeys(filter(None, numbers), np.arange(len(self)))
        codes = np.array(table, np.min_scalar_type(len(numbers))).take(self.calls.signature)
        if Kind.FAILED in self._kinds:
            codes[self.never_made] = 0
            codes[self.calls_before_failure :] = 0
        order = codes.argsort(kind="stable")
        ends = np.bincount(codes, minlength=len(numbers)).cumsum().tolist()
        lanes = {}
        for key, number in numbers.items():
            if key is not None and ends[number] > ends[number - 1]:
                lanes[key] = order[ends[number - 1] : ends[number]]
        return lanes

    def lane_key(self, signature: Signature) -> LaneKey | None:
        """The lane in which a signature's calls are numbered, if any."""
        group = self.groups.get(signature.group)
        if group is None:
            return None
        return _lane_key(group.id, signature.op, signature.peer)

    @cached_property
    def _lane_keys(self) -> list[LaneKey | None]:
        """The lane of each signature."""
        ids = {ref: group.id for ref, group in self.groups.items()}
        return [_lane_key(ids.get(one.group), one.op, one.peer) for one in self.signatures]

    @cached_property
    def groups_by_id(self) -> dict[str, Group]:
        """The rank's groups, by the id that all their members use."""
        return {group.id: group for group in self.groups.values()}

    def position_of(self, key: LaneKey, seq: int) -> int | None:
        """The position of a lane's call number `seq`, if it is kept."""
        positions = self.lanes.get(key, _NO_EVENTS.call)
        found = positions[self.seq[positions] == seq]
        if not len(found):
            return None
        return int(found[0])

    def handled(self, position: int) -> Handling | None:
        """The exception that a call's thread was handling when it made the call, if any."""
        signature = self.signatures[self.calls.signature[position]]
        if not signature.in_handler:
            return None
        issued_ns = self.calls.issued_ns[position]
        for handling in reversed(self.notes_of(Handling)):
            if handling.thread == signature.thread and handling.time_ns <= issued_ns:
                return handling
        return None

    def call_by_index(self, index: int) -> Call | None:
        """The call with this index, if it is kept."""
        position = int(self.positions_of(np.array([index]))[0])
        if position == ABSENT:
            return None
        return self.call(position)

    def call(self, position: int) -> Call:
        """The call at this position."""
        index = self.calls.call.item(position)
        signature = self.signature_at(position)
        call = Call(
            rank=self.rank,
            index=index,
            signature=signature,
            group=self.groups.get(signature.group),
            seq=self.seq.item(position),
            step=self.calls.step.item(position),
            frames=self.frames(signature.stack),
            issued_ns=self.calls.issued_ns.item(position),
            done_ns=self.done_ns.item(position),
        )
        if Kind.FAILED not in self._kinds or self.failure[position] == ABSENT:
            return call
        return replace(
            call,
            failed_ns=int(self.failed_ns[position]),
            failure=_FAILURES.get(int(self.failure[position]), Failure.BROKEN),
            error=self._errors.get(index, ""),
        )

    @property
    def _positions_are_indices(self) -> bool:
        """Whether no index is left out, so that a call's row needs no search."""
        indices = self.calls.call
        return not len(indices) or indices.item(-1) == len(indices) - 1

    def _are_next_rows(self, calls: Ints) -> bool:
        """Whether these indices are positions that follow each other, as a plain loop gives."""
        if not len(calls) or not self._positions_are_indices:
            return False
        first = calls.item(0)
        return (
            first >= 0 and calls.tobytes() == self.calls.call[first : first + len(calls)].tobytes()
        )

    @cached_property
    def _errors(self) -> dict[int, str]:
        """The first error message of each failed call, by its index."""
        return {error.call: error.message for error in reversed(self.notes_of(Error))}

    @cached_property
    def _kinds(self) -> frozenset[int]:
        """The kinds of event that occur."""
        kinds = self.events.kind.astype(np.uint8).tobytes()
        return frozenset(kind for kind in _KINDS if kind in kinds)

    @cached_property
    def _events_by_kind(self) -> dict[Kind, Events]:
        """The events of the kinds that have been asked for."""
        return {}

    @cached_property
    def _completion(self) -> tuple[Ints, Ints]:
        """The columns `done_ns` and `done_how`. The device's own time counts before any other."""
        dones = self.events_of(Kind.DONE)
        if dones.detail.max(initial=0) < int(Done.ENQUEUED):
            times, how = self.returned_ns.copy(), self.column(dones, dones.detail)
        else:
            real = dones.detail != int(Done.ENQUEUED)
            rows, is_timed = np.arange(len(real)), dones.detail == int(Done.DEVICE)
            first = self.column(dones, rows, real)
            if np.count_nonzero(is_timed):
                timed = self.column(dones, rows, is_timed)
                first = np.where(timed == ABSENT, first, timed)
            times = np.where(first == ABSENT, ABSENT, dones.time_ns.take(first))
            how = np.where(first == ABSENT, ABSENT, dones.detail.take(first))
        self._complete_earlier_in_queue(times, how)
        return times, how

    def _complete_earlier_in_queue(self, times: Ints, how: Ints) -> None:
        """Give queued calls the next completion in their lane, which a device runs in order."""
        lacking = times == ABSENT
        if not np.count_nonzero(lacking[:-1] > lacking[1:]):
            return  # no call without a completion comes before one that has it
        queues = defaultdict(list)
        for number, key in enumerate(self._lane_keys):
            if key and self.signatures[number].queued:
                queues[key].append(number)
        for numbers in queues.values():
            in_queue = np.zeros(len(self.signatures), bool)
            in_queue[numbers] = True
            queue = np.flatnonzero(in_queue[self.calls.signature])
            known = queue[times[queue] != ABSENT]
            if len(known):
                unknown = queue[(times[queue] == ABSENT) & (queue < known[-1])]
                times[unknown] = times[known[np.searchsorted(known, unknown)]]
                how[unknown] = Done.UPPER_BOUND


def _rows_of(events: Events, chosen: Mask) -> Events:
    """Some of the events. Those that lie together are not copied."""
    [rows] = chosen.nonzero()
    if len(rows) and rows[-1] - rows[0] < len(rows):
        together = slice(rows[0], rows[-1] + 1)
        return Events(*[column[together] for column in events])
    return Events(*[column.take(rows) for column in events])


@lru_cache(maxsize=1 << 12)
def _lane_key(group: str | None, op: str, peer: int | None) -> LaneKey | None:
    """The lane in which such calls on a group are numbered, if any."""
    lane = lane_of(op)
    if group is None or lane is Lane.NONE:
        return None
    if lane >= Lane.SEND:
        return LaneKey(group, lane, peer)
    return LaneKey(group, lane)


_KINDS = list(map(int, Kind))
_NO_EVENTS = Events(*(np.empty(0, np.int64) for _ in Events._fields))
_FAILURES = {int(failure): failure for failure in Failure}
