"""What a monitor asks of a host about its processes, and what it is told."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from colltrace.format.journal import SLOT_SIZE, TEXT_SIZE, Kind
from colltrace.format.records import Frame, Process, Reaped
from colltrace.trace.liveness import Probe
from colltrace.trace.sources import Source

_CLOSE = int(Kind.CLOSE)


class Cursor(NamedTuple):
    """How far a process's recording has been read. The counts find the place again in Parquet."""

    segment: int = 0
    offset: int = 0  # bytes of the journal's slots
    calls: int = 0
    events: int = 0
    lines: int = 0


class Vitals(NamedTuple):
    """What a process's host knows of it, apart from its journal."""

    probe: Probe
    sigterm: tuple[Frame, ...] | None = None  # its stack when SIGTERM came
    reaped: Reaped | None = None


class News(NamedTuple):
    """The slots that one segment has gained since a cursor."""

    key: str  # the process's name among all that the feed has
    segment: int
    slots: bytes
    vitals: Vitals | None  # None: it is at work, and nobody asked
    read_wall_ns: int  # by the clock of the process's host
    sealed: bool = False  # the slots were made from Parquet, and are the segment's last
    problem: str = ""  # why the segment could not be read
    is_cut: bool = False  # at the limit, so that more may have been written

    @property
    def ends_segment(self) -> bool:
        """Whether nothing more can be read of the segment."""
        return self.sealed or bool(self.problem) or _CLOSE in self.slots[TEXT_SIZE::SLOT_SIZE]


@dataclass
class Roster:
    """The processes that a feed has found so far. `version` changes when they do."""

    processes: dict[str, Process] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    version: int = 0


class Feed(Protocol):
    """Where a monitor gets its records: a folder, or the hosts that serve theirs."""

    def roster(self) -> Roster:
        """The processes that have left a file."""

    def news(self, cursors: Mapping[str, Cursor], limit: int) -> Iterator[News]:
        """What these processes have recorded since; at least one item for each that was reached.

        A journal gives at most `limit` bytes, and no segment follows a sealed one beyond that.
        """

    def whole(self, key: str) -> Source:
        """A process's whole log, to be read on demand."""

    def silences(self) -> dict[str, float]:
        """For each host that is asked, the seconds for which it has not answered; 0 if it does."""

    def end_workers(self, keys: list[str]) -> int:
        """End these processes, and give the number that were signalled."""
