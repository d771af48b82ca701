"""What is kept of one rank's dump: a few narrow columns, and tables of what repeats."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from colltrace.format.ops import synchronizes
from colltrace.format.ranks import Ranges
from colltrace.format.records import Frame
from colltrace.format.segment import Ints

UNKNOWN = -1
UNFINISHED = -2


class EntryType(NamedTuple):
    """What calls from one line have in common."""

    group: str  # its name
    op: str
    api: str = ""
    peer: int | None = None  # a rank within the group
    batched: bool = False
    sizes: tuple[tuple[str, Any], ...] = ()  # fields of a Signature
    frames: tuple[Frame, ...] = ()
    timeout_ns: int = 0

    @property
    def is_message(self) -> bool:
        return self.peer is not None

    @property
    def synchronizes(self) -> bool:
        """Whether no member can finish such a call before every member has begun it."""
        sizes = dict(self.sizes)
        return synchronizes(self.op, sizes.get("nbytes"), sizes.get("uneven", False))


class Calls(NamedTuple):
    """A column each, oldest call first."""

    call: Ints  # the index; a gap marks calls that the dump lacks
    kind: Ints
    seq: Ints  # of a collective in its group, from 0; else UNKNOWN
    issued_ns: Ints
    finished_after_ns: Ints  # when torch noticed; UNKNOWN if it kept no time; or UNFINISHED
    started_after_ns: Ints  # on the device, or UNKNOWN


class PackedCalls:
    """Each column in the narrowest type that holds its spread."""

    def __init__(self, calls: Calls) -> None:
        self._count = len(calls.call)
        self._columns: list[tuple[int, NDArray[Any]]] = []
        for column in calls:
            low, high = (int(column.min()), int(column.max())) if self._count else (0, 0)
            offsets = column - low if high > low else np.zeros(1)
            self._columns.append((low, offsets.astype(np.min_scalar_type(high - low))))

    def unpack(self) -> Calls:
        zeros = np.zeros(self._count, np.int64)
        return Calls(*(zeros + offsets.astype(np.int64) + low for low, offsets in self._columns))


@dataclass
class GroupUse:
    """One group, as one dump knows it."""

    description: str = ""
    members: Ranges = ()  # empty where the dump's table does not list them
    local_id: int | None = None  # its key in `status`; None if the dump has no entry of it
    own_rank: int | None = None  # within the group, as a send or a receive gives it away
    has_messages: bool = False  # then `status` may count those, and not collectives
    lowest: int = UNKNOWN  # the seq of its oldest collective
    highest: int = UNKNOWN
    last_finished: int = UNKNOWN
    last_meeting: int = UNKNOWN  # the newest finished collective that needs every member

    @property
    def is_open(self) -> bool:
        return self.highest > self.last_finished


class Status(NamedTuple):
    """The seq of a group's newest enqueued and newest completed call."""

    enqueued: int
    completed: int


@dataclass
class Dump:
    backend: str  # "" if it has no entry to tell by
    versions: dict[str, str]
    groups: dict[str, GroupUse]  # by name
    status: dict[int, Status]
    kinds: list[EntryType]
    calls: PackedCalls
    unplaced_entries: int = 0
    is_filtered: bool = False  # gaps show that it holds only the entries that were unfinished
    is_whole: bool = False  # it holds every call since the process started
    oldest_ns: int = 0  # 0 without entries
    newest_ns: int = 0
    pace_ns: int = 0  # the longest pause between calls that recurs
    taken_ns: int = 0  # when it was taken, in the rare dump that shows it
    name: str = ""
    modified_ns: int = 0

    @property
    def queued(self) -> bool:
        return self.backend != "gloo"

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
        for name, use in self.groups.items():
            if use.members and is_default(name, use):
                return sum(len(range(*bounds)) for bounds in use.members)
        return None


Dumps = Mapping[int, Dump]  # by rank


def is_default(name: str, use: GroupUse) -> bool:
    return use.description == "default_pg" or (name == "0" and use.description in ("", "undefined"))


def count_members(members: Ranges) -> int:
    """How many ranks a list holds, without expanding it."""
    return sum(len(range(*bounds)) for bounds in members)


def has_member(members: Ranges, rank: int) -> bool:
    return any(rank in range(*bounds) for bounds in members)
