"""The records that a segment holds as lines of JSON. See docs/format.md.

A `ref` is a positive number that a process gives to one definition and never to another of its
type. A segment defines every ref that it uses. None means unknown, or not applicable.
"""

from dataclasses import dataclass, field

from colltrace.format.ranks import MAX_RANKS, Ranges, check_ranges, from_ranges

Shapes = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Process:
    """Opens every segment. A later one replaces it, as when MPI_Init reveals the rank."""

    name: str  # the stem of its files
    framework: str  # "torch", "mpi", or an importer's name
    run: str  # its own guess at its run: `job`, and how many times this rank has started there
    job: str  # COLLTRACE_RUN, else the launcher's job id and restart count, else the rendezvous
    started_wall_ns: int
    started_ns: int  # the same moment on the monotonic clock
    rank: int | None = None
    world_size: int | None = None
    host: str = ""
    pid: int = 0
    clock: str = ""  # the boot id: processes with the same one share a monotonic clock
    capture: str = ""  # "python", "native", "pmpi", or an importer's name
    step: int = 0  # the step in which this segment begins
    versions: dict[str, str] = field(default_factory=dict)
    libraries: tuple[str, ...] = ()  # the file names of the communication libraries it has loaded
    settings: dict[str, str] = field(default_factory=dict)
    limits: tuple[str, ...] = ()  # checks that this source cannot support, for `unchecked`
    may_be_moving: bool = False  # a snapshot with no date, and no sign that the job stood still

    def __post_init__(self) -> None:
        if not (0 <= (self.rank or 0) < MAX_RANKS and 0 <= (self.world_size or 0) <= MAX_RANKS):
            raise ValueError(f"rank {self.rank} of {self.world_size}: at most {MAX_RANKS} ranks")


@dataclass(frozen=True)
class Group:
    """A process group or communicator."""

    ref: int
    id: str  # the same on all its ranks, and never reused in a run
    members: Ranges  # global ranks, in the group's order
    name: str = ""  # for people: "default", "world", a mesh dimension, or torch's group name
    backend: str = ""
    inter: bool = False  # an intercommunicator, whose two halves rightly pass other arguments

    def __post_init__(self) -> None:
        check_ranges(self.members)

    @property
    def ranks(self) -> tuple[int, ...]:
        return from_ranges(self.members)


@dataclass(frozen=True)
class Frame:
    """A Python frame, or a native one whose file and line are filled in when they are found."""

    file: str = ""
    line: int = 0
    function: str = ""
    source: str = ""
    library: bool = False  # not the user's own code
    branch: tuple[int, ...] = ()  # see source.enclosing_branch
    module: str = ""
    build_id: str = ""
    offset: int = 0


@dataclass(frozen=True)
class Stack:
    ref: int
    frames: tuple[Frame, ...]  # innermost first


@dataclass(frozen=True)
class Signature:
    """All that repeats of a call: what, on which group, from where."""

    ref: int
    op: str  # from colltrace.format.ops
    group: int = 0  # a ref; 0 for a call on no valid group
    stack: int = 0
    api: str = ""  # the framework's own name for it
    thread: str = ""  # "" is the main thread
    # Who waits. "blocking": the call itself. "handle": the caller must. "managed": the framework.
    mode: str = "blocking"
    queued: bool = False  # runs on a device's queue, so that a return does not mean completion
    backend: str = ""  # the one that carries it, such as "nccl" or "gloo"; a group may have several
    device: str = ""  # such as "cuda:0"; "" for the host
    stream: int | None = None  # the device's stream that the caller was on
    dtype: str | None = None  # for mixed elements, their shortest repeating list, joined by ","
    shapes: Shapes | None = None
    nbytes: int | None = None  # this rank's input; the buffer of a broadcast or a receive
    out_dtype: str | None = None
    out_shapes: Shapes | None = None
    out_nbytes: int | None = None  # all of its output, where that is not its input
    uneven: bool = False  # a form in which the ranks' shares may differ
    in_splits: tuple[int, ...] | None = None  # bytes for each member, in the group's order
    out_splits: tuple[int, ...] | None = None  # bytes from each member
    in_place: bool = False  # the sizes above are still those in effect
    reduce_op: str | None = None  # "sum", "max", ...
    root: int | None = None
    peer: int | None = None
    tag: int | None = None
    at_most: bool = False  # a receive that may be larger than its message
    send_mode: str | None = None  # MPI's "standard", "buffered", "synchronous" or "ready"
    batched: bool = False  # issued as one with its neighbours, which it does not wait behind
    members: Ranges | None = None  # of the group that `new_group` makes
    owner: str | None = None  # the model or layer for which it is made, for people
    owner_key: str | None = None  # the same, as all ranks of the group must name it
    purpose: str | None = None  # "gradients", "buffers", "parameters", "setup" or "object"

    def __post_init__(self) -> None:
        check_ranges(self.members or ())


@dataclass(frozen=True)
class Sample:
    """Where a thread is, from this time until its next sample or the process's next call."""

    time_ns: int
    thread: str
    stack: int  # 0: the thread has ended


@dataclass(frozen=True)
class Error:
    """The message that goes with a FAILED event."""

    time_ns: int
    call: int
    message: str


@dataclass(frozen=True)
class BadRequest:
    """A wait, test, start or free is about to be given a handle that names no live request."""

    time_ns: int
    api: str
    state: str  # "unknown", "completed" or "freed"
    handle: int
    address: int
    stack: int = 0
    call: int | None = None  # the call that the handle last named


@dataclass(frozen=True)
class End:
    """How the process ended. The first one counts; a process that was killed has none."""

    time_ns: int
    how: str  # "exit", "exception", "signal" or "abort"
    name: str = ""  # of the exception's type or the signal
    message: str = ""
    code: int | None = None
    stack: int = 0


@dataclass(frozen=True)
class Cut:
    """Recording stopped here, and the job went on."""

    time_ns: int
    reason: str


Note = Sample | Error | BadRequest | End | Cut
Record = Process | Group | Stack | Signature | Note
