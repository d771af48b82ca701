"""What a log says of each rank, before it is put in the form of a trace."""

from dataclasses import dataclass, field
from typing import NamedTuple

from colltrace.format.journal import Failure
from colltrace.format.records import Frame, Reaped

DEFAULT_GROUP = "0"  # torch's name for the group of all ranks


@dataclass
class FailedCall:
    """A call that timed out or broke. A log gives only some of these fields."""

    failure: Failure
    message: str
    op: str = "unknown"
    group: str | None = None  # torch's name for it, which all its members share
    number: int | None = None  # torch's SeqNum, which counts from 1
    elements: int | None = None
    waited_ms: int = 0
    frames: tuple[Frame, ...] = ()  # innermost first
    on_device: bool = False  # a watchdog reported it, and no exception


class Raised(NamedTuple):
    """An exception of the program's own."""

    name: str
    message: str
    frames: tuple[Frame, ...]


class Counts(NamedTuple):
    """The numbers of the last calls that a rank enqueued and completed in a group; 0 for none."""

    enqueued: int
    completed: int


@dataclass
class RankReport:
    """All that a log says of one rank."""

    calls: list[FailedCall] = field(default_factory=list)
    counts: dict[str, Counts] = field(default_factory=dict)  # by group
    places: dict[str, int] = field(default_factory=dict)  # its rank within each group
    raised: Raised | None = None
    was_told_to_stop: bool = False  # so that its later exceptions are only consequences
    reaped: Reaped | None = None
    host: str = ""
    pid: int = 0

    @property
    def has_failed(self) -> bool:
        """Whether anything went wrong on it. To be stopped by its launcher does not count."""
        if self.calls or self.raised:
            return True
        return self.reaped is not None and not self.reaped.by_launcher


@dataclass
class LogFile:
    """All that one file says of a job."""

    name: str
    modified_ns: int
    ranks: dict[int, RankReport] = field(default_factory=dict)
    world_size: int = 0  # the largest group whose size is given
    # From NCCL's lines: for each size of communicator, the host and pid of each of its ranks.
    members: dict[int, dict[int, tuple[str, int]]] = field(default_factory=dict)
    unranked_error: str = ""  # the first error of communication that names no rank
    unranked_exception: str = ""  # the last before any rank was heard of
    has_restarts: bool = False
    is_deduplicated: bool = False  # Ray has left out lines that resemble another rank's

    @property
    def is_empty(self) -> bool:
        """Whether it says nothing of any job."""
        return not (self.ranks or self.world_size or self.unranked_error)

    def rank(self, rank: int) -> RankReport:
        """The report of a rank, which is begun if there is none."""
        return self.ranks.setdefault(rank, RankReport())
