"""What is kept of one rank's dump: a few narrow columns, and tables of what repeats."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from colltrace.format.ops import synchronizes
from colltrace.format.ranks import Ranges
from colltrace.format.records import Frame
from colltrace.format.segment import Ints, Mask

UNKNOWN = -1
UNFINISHED = -2


class DumpWriter(Enum):
    """The part of torch that wrote a dump's entries. Each fills the same fields in its own way.

    NCCL: ProcessGroupNCCL. A watchdog retires a call once the device has completed it, and the dump
    itself asks the device about the rest. The status holds the newest call's seq, from 1.

    GLOO: ProcessGroupGloo, up to torch 2.14. It lists no sends, receives or members. A call stays
    "scheduled", and is retired whether it succeeded or failed. The status holds op ids.

    HOOK: FlightRecorderHook, which serves `nccl2` and every backend that records nothing itself. A
    call is "completed" once the backend says so; on a backend that never does, it is retired as
    soon as it is issued. The status holds op ids.
    """

    NCCL = auto()
    GLOO = auto()
    HOOK = auto()


class CallKind(NamedTuple):
    """What the calls from one line have in common."""

    group: str  # torch's name for it
    op: str
    api: str = ""  # torch's name for the operation, such as "nccl:send 0->1"
    peer: int | None = None  # a rank within the group, or ANY
    batched: bool = False
    sizes: tuple[tuple[str, Any], ...] = ()  # fields of a Signature
    frames: tuple[Frame, ...] = ()
    timeout_ns: int = 0

    @property
    def is_message(self) -> bool:
        """Whether it is a send or a receive."""
        return self.peer is not None

    @property
    def synchronizes(self) -> bool:
        """Whether no member can finish such a call before every member has begun it."""
        sizes = dict(self.sizes)
        return synchronizes(self.op, sizes.get("nbytes"), sizes.get("uneven", False))


class DumpCalls(NamedTuple):
    """A dump's calls as columns, oldest first.

    Two all_reduces from one line, of which the first was seen complete after 5 ms:

        call [7, 8]   kind [0, 0]   seq [3, 4]   finished_after_ns [5_000_000, UNFINISHED]
    """

    call: Ints  # the index; a gap marks calls that the dump lacks
    kind: Ints  # an index into the dump's kinds
    seq: Ints  # of a collective in its group, from 0; else UNKNOWN
    issued_ns: Ints
    finished_after_ns: Ints  # when torch noticed; UNKNOWN if it kept no time; or UNFINISHED
    started_after_ns: Ints  # on the device, or UNKNOWN

    @property
    def finished(self) -> Mask:
        """Which calls torch is done with."""
        finished: Mask = self.finished_after_ns != UNFINISHED
        return finished

    def select(self, rows: Mask) -> "DumpCalls":
        """Some of the calls, in new arrays."""
        return DumpCalls(*(column[rows] for column in self))

    def per_call(self, by_kind: list[Any], dtype: type = np.int64) -> NDArray[Any]:
        """A value for each call, from a value for each kind. A call of no kind gets 0."""
        return np.array([*by_kind, 0], dtype)[self.kind]

    def rows_by_group(self, kinds: list[CallKind]) -> dict[str, Ints]:
        """The rows of each group that has calls, by torch's name for it."""
        numbers: dict[str, int] = {}
        groups = self.per_call([numbers.setdefault(kind.group, len(numbers) + 1) for kind in kinds])
        found = {}
        for name, number in numbers.items():
            rows = np.flatnonzero(groups == number)
            if len(rows):
                found[name] = rows
        return found

    def synchronizing(self, kinds: list[CallKind]) -> Mask:
        """Which calls no member can finish before every member has begun them."""
        return self.per_call([kind.synchronizes for kind in kinds], bool)


class PackedCalls:
    """DumpCalls with each column in the narrowest type that holds its spread."""

    def __init__(self, calls: DumpCalls) -> None:
        self._count = len(calls.call)
        self._columns = list(map(_packed, calls))

    def unpack(self) -> DumpCalls:
        """The calls as they were given, in new arrays."""
        columns = []
        for lowest, offsets in self._columns:
            column = np.empty(self._count, np.int64)
            column[:] = offsets
            column += lowest
            columns.append(column)
        return DumpCalls(*columns)


def _packed(column: Ints) -> tuple[int, NDArray[Any]]:
    """A column's lowest value and its offsets from that. Equal values share one offset."""
    if not len(column):
        return 0, np.zeros(1, np.uint8)
    lowest, highest = int(column.min()), int(column.max())
    if lowest == highest:
        return lowest, np.zeros(1, np.uint8)
    return lowest, (column - lowest).astype(np.min_scalar_type(highest - lowest))


@dataclass
class GroupUse:
    """One group, as one dump knows it."""

    description: str = ""
    members: Ranges = ()  # empty where the dump's table does not list them
    local_id: int | None = None  # its key in `status`; None if the dump has no entry of it
    own_rank: int | None = None  # within the group, as a send or a receive gives it away
    has_messages: bool = False  # then `status` may count those, and not collectives
    op_id_lead: int = 0  # its newest entry's op id, less that entry's seq
    has_seq_gaps: bool = False  # the group's counter also counts calls that the dump never held
    lowest: int = UNKNOWN  # the seq of its oldest collective
    highest: int = UNKNOWN
    last_finished: int = UNKNOWN
    last_meeting: int = UNKNOWN  # the newest finished collective that needs every member

    @property
    def is_open(self) -> bool:
        """Whether its newest collective is unfinished."""
        return self.highest > self.last_finished

    def note_progress(self, seq: Ints, finished: Mask, meets: Mask) -> None:
        """Set how far the rank has come, from its collectives in this group."""
        self.highest = int(seq.max(initial=UNKNOWN))
        self.lowest = int(seq.min(initial=self.highest))
        self.last_finished = int(seq[finished].max(initial=UNKNOWN))
        self.last_meeting = int(seq[finished & meets].max(initial=UNKNOWN))


class GroupStatus(NamedTuple):
    """A row of `pg_status`: torch's numbers for a group's newest calls, or -1 before the first."""

    enqueued: int
    completed: int


@dataclass
class Dump:
    """One process's Flight Recorder at one moment. All its times are wall-clock times."""

    writer: DumpWriter
    backend: str  # "" if it has no entry to tell by
    versions: dict[str, str]
    groups: dict[str, GroupUse]  # by torch's name
    status: dict[int, GroupStatus]  # by local id
    kinds: list[CallKind]
    calls: PackedCalls
    unplaced_entries: int = 0
    is_filtered: bool = False  # gaps show that it holds only the entries that were unfinished
    is_whole: bool = False  # it holds every call since the process started
    lacks_completion: bool = False  # its backend retires calls as soon as they are issued
    has_unfinished: bool = False
    has_unretired: bool = False  # the device has completed calls that the watchdog has yet to see
    oldest_ns: int = 0  # 0 without entries
    newest_ns: int = 0
    taken_ns: int = 0  # when it was taken, in the rare dump that shows it
    name: str = ""  # its file's path
    modified_ns: int = 0  # its file's time

    @property
    def queued(self) -> bool:
        """Whether its calls run on a device's queue, as those of NCCL, XCCL and their like do."""
        return self.writer is DumpWriter.NCCL or "ccl" in self.backend

    @property
    def shows_success(self) -> bool:
        """Whether a finished call is known to have succeeded."""
        return self.writer is not DumpWriter.GLOO and not self.lacks_completion

    @property
    def has_stacks(self) -> bool:
        """Whether its calls have frames."""
        return any(kind.frames for kind in self.kinds)

    @property
    def has_open_collectives(self) -> bool:
        """Whether the newest collective of some group is unfinished."""
        return any(use.is_open for use in self.groups.values())

    @property
    def world_size(self) -> int | None:
        """The size of the default group, if the dump lists its members."""
        for name, use in self.groups.items():
            if use.members and is_default(name, use):
                return count_members(use.members)
        return None


Dumps = Mapping[int, Dump]  # by rank


def is_default(name: str, use: GroupUse) -> bool:
    """Whether a group is the one that init_process_group made."""
    if use.description in ("", "undefined"):
        return name == "0"
    return use.description == "default_pg"


def count_members(members: Ranges) -> int:
    """How many ranks a list holds, without expanding it."""
    return sum(len(range(*bounds)) for bounds in members)


def has_member(members: Ranges, rank: int) -> bool:
    """Whether a list holds a rank, without expanding it."""
    return any(rank in range(*bounds) for bounds in members)
