"""The records that a segment holds as lines of JSON. See docs/format.md.

A `ref` is a positive number that a process gives to one definition and never to another of its
type. A segment defines every ref that it uses. None means unknown, or not applicable.
No record can hold a credential: each masks its own text as it is made, by the rules of secrets.py.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from colltrace.format.ranks import MAX_RANKS, Ranges, check_ranges, from_ranges
from colltrace.format.secrets import mask_message, mask_source, stored_subject, stored_value

Shapes = tuple[tuple[int, ...], ...]
# The `thread` of calls that a library reports from threads of its own, in no order across groups.
NATIVE_THREAD = "native thread"


def _mask(record: object, name: str, mask: Callable[[str], str]) -> None:
    """Mask one text field of a frozen record that is being made."""
    if text := getattr(record, name):
        object.__setattr__(record, name, mask(text))


@dataclass(frozen=True)
class Capabilities:
    """What a source of calls can show. Analyzers ask this, and never what the source is.

    The defaults are a recorder's. A Flight Recorder dump lacks `ending` and `waits`, so a rank
    whose dump just stops has not died, and one with an open call may be blocked or running on.
    """

    heartbeats: bool = True  # it watched the process live, so that silence means a stop
    waits: bool = True  # which calls a thread is blocked in
    ending: bool = True  # how the process ended, so that a log without an end means a kill
    exact_times: bool = True  # False: a call's times are moments at which somebody looked
    history: bool = True  # False: only the calls that failed, and the number of the last other
    numbered: bool = True  # False: a rank's calls may be counted from the start of its window
    noun: str = "trace"  # what people call one rank's file
    timing_remedy: str = "on GPUs, record with COLLTRACE_DEVICE_TIMING=1"  # for missing times


DUMP_CAPABILITIES = Capabilities(
    heartbeats=False,
    waits=False,
    ending=False,
    exact_times=False,
    noun="dump",
    timing_remedy="on NCCL, run the job with TORCH_NCCL_ENABLE_TIMING=1",
)
WRITER_CAPABILITIES = Capabilities(heartbeats=False, numbered=False)
_RECORDER_CAPABILITIES = Capabilities()
# For stored traces that name only their `framework`.
_IMPLIED_CAPABILITIES = {
    "flight_recorder": DUMP_CAPABILITIES,
    "imported": WRITER_CAPABILITIES,
    "nccl": Capabilities(timing_remedy="NCCL's plugin takes no times on the device"),
}


@dataclass(frozen=True)
class Process:
    """Who wrote a segment. A later record replaces it, as when MPI_Init reveals the rank."""

    name: str  # the stem of its files
    framework: str  # "torch", "mpi", "nccl", or an importer's name
    run: str  # its own guess at its run: `job`, and how many times this rank has started there
    job: str  # COLLTRACE_RUN, else the launcher's job id and restart count, else the rendezvous
    started_wall_ns: int
    started_ns: int  # the same moment on the monotonic clock
    rank: int | None = None
    world_size: int | None = None
    host: str = ""
    pid: int = 0
    clock: str = ""  # the boot id: processes with the same one share a monotonic clock
    capture: str = ""  # "python", "native", "pmpi", "plugin", or an importer's name
    capture_reason: str = ""  # why torch's calls take that path
    checks_values: bool = False  # COLLTRACE_VALUES is on
    step: int = 0  # the step in which this segment begins
    versions: dict[str, str] = field(default_factory=dict)
    libraries: tuple[str, ...] = ()  # the file names of the communication libraries it has loaded
    unrecorded: tuple[str, ...] = ()  # the names of those in unrecorded.py that it uses
    settings: dict[str, str] = field(default_factory=dict)
    limits: tuple[str, ...] = ()  # checks that this source cannot support, for `unchecked`
    capabilities: Capabilities | None = None  # None: implied by `framework`; read it as `shows`
    may_be_moving: bool = False  # a snapshot with no date, and no sign that the job stood still
    scheduler_host: str = ""  # the host's name for Slurm, as `sbatch --exclude` takes it
    scheduler_job: str = ""  # Slurm's id and count of requeues: "4711" or "4711-requeue2"
    pid_namespace: int = 0  # the inode of /proc/self/ns/pid
    memory_limit: int | None = None  # bytes: its control group's limit, else its host's memory
    # What tells runs apart; trace/runs.py says how.
    lineage: tuple[str, ...] = ()  # "PID.START" of itself, of its parent, and so on upwards
    born_wall_ns: int | None = None  # when the process began, which is before its recording did
    meeting: str = ""  # the same on the processes that met in one initialization, and no others
    port: str = ""  # where it meant to meet the others: a port, or a digest of a file's name
    launch: str = ""  # the launcher's attempt that started it; the same on the ranks of one `node`
    node: str = ""  # its launcher's place among the job's launchers
    local_rank: int | None = None
    initialized: bool = True  # False: it ended before it tried to initialize
    has_places: bool = False  # some of its groups may have a `place`

    def __post_init__(self) -> None:
        rank, size = self.rank or 0, self.world_size or 0
        if not (0 <= rank < MAX_RANKS and 0 <= size <= MAX_RANKS):
            raise ValueError(f"rank {self.rank} of {self.world_size}: at most {MAX_RANKS} ranks")
        kept = {name: stored_value(name, value) for name, value in self.settings.items()}
        object.__setattr__(self, "settings", kept)

    @property
    def shows(self) -> Capabilities:
        """What the source of this process's calls can show."""
        if self.capabilities is not None:
            return self.capabilities
        return _IMPLIED_CAPABILITIES.get(self.framework, _RECORDER_CAPABILITIES)


@dataclass(frozen=True)
class Group:
    """A process group or communicator."""

    ref: int
    id: str  # the same on all its ranks, and never reused in a run
    members: Ranges  # global ranks, in the group's order
    name: str = ""  # for people: "default", "world", a mesh dimension, or torch's group name
    backend: str = ""
    inter: bool = False  # an intercommunicator, whose two halves rightly pass other arguments
    # This process's place in a group whose members its recorder does not know. Then `members`, and
    # its calls' roots and peers, are places too, until trace/places.py makes ranks of them.
    place: int | None = None

    def __post_init__(self) -> None:
        check_ranges(self.members)

    @property
    def ranks(self) -> tuple[int, ...]:
        """The members, one by one."""
        return from_ranges(self.members)


@dataclass(frozen=True)
class Branch:
    """An arm of an `if`, `match` or `try` that holds a line of source.

    10  if rank == 0:
    11      save()      # Branch(statement=10, arm=10, jump=12, condition="rank == 0")
    12      continue
    13  wait()          # Branch(statement=10, arm=13, condition="not rank == 0")
    """

    statement: int  # the line of the `if` or `match`
    arm: int  # the line at which this arm begins
    # The line of a jump that ends the arm: no later line runs in the same pass as the arm.
    # It is 0 in an exception handler, which may stand in for any other line.
    jump: int | None = None
    condition: str = ""  # what holds in this arm of a Python `if`

    def __post_init__(self) -> None:
        _mask(self, "condition", mask_source)


@dataclass(frozen=True)
class Frame:
    """A Python frame, or a native one whose file and line are filled in when they are found."""

    file: str = ""
    line: int = 0
    function: str = ""
    source: str = ""
    library: bool = False  # not the user's own code
    branch: tuple[int, ...] = ()  # in older traces: the numbers of the innermost `Branch` alone
    module: str = ""
    build_id: str = ""
    offset: int = 0
    branches: tuple[Branch, ...] = ()  # those around the line, innermost first
    replays: bool = False  # it replays a graph, and the user's frames within it are the capture's

    def __post_init__(self) -> None:
        _mask(self, "source", mask_source)


@dataclass(frozen=True)
class Stack:
    """Where a thread was."""

    ref: int
    frames: tuple[Frame, ...]  # innermost first


@dataclass(frozen=True)
class SizeLayout:
    """Which sizes the calls of a signature store as numbers of their own. See layouts.py."""

    dims: tuple[int, ...] | None = None  # how many each input has; None: the call has no input
    out_dims: tuple[int, ...] | None = None
    in_splits: int = 0  # how many
    out_splits: int = 0

    def __post_init__(self) -> None:
        counts = [*(self.dims or ()), *(self.out_dims or ()), self.in_splits, self.out_splits]
        if min(counts) < 0:
            raise ValueError("a count of sizes is negative")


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
    # "polling": it stands for a loop of such calls, for as long as that goes on.
    mode: str = "blocking"
    queued: bool = False  # runs on a device's queue, so that a return does not mean completion
    unwatched: bool = False  # queued, and the lack of a completion says nothing; a PENDING does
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
    in_dtypes: tuple[str, ...] | None = None  # in place of `dtype`, one for each member, or ""
    out_dtypes: tuple[str, ...] | None = None
    layout: SizeLayout | None = None  # if each call has sizes of its own, in place of those above
    in_place: bool = False  # the sizes above are still those in effect
    reduce_op: str | None = None  # "sum", "max", ...
    root: int | None = None
    peer: int | None = None
    tag: int | None = None
    at_most: bool = False  # a receive that may be larger than its message
    claims: bool = False  # a probe that takes the message which it finds, for a later receive
    send_mode: str | None = None  # MPI's "standard", "buffered", "synchronous" or "ready"
    batched: bool = False  # issued as one with its neighbours, which it does not wait behind
    members: Ranges | None = None  # of the group that `new_group` makes
    owner: str | None = None  # the model or layer for which it is made, for people
    owner_key: str | None = None  # the same, as all ranks of the group must name it
    purpose: str | None = None  # "gradients", "buffers", "parameters", "setup" or "object"
    in_handler: bool = False  # made while its thread handled an exception; see Handling
    subject: str | None = None  # the name by which the program knows the data, such as "loss"
    # Run by the replay of a CUDA graph. What the device says of a replay's last call in a lane
    # holds for the whole replay. Its "blocking" calls run one after the other.
    replayed: bool = False
    algorithm: str | None = None  # where the caller names one, and all members must name the same

    def __post_init__(self) -> None:
        _mask(self, "subject", stored_subject)
        check_ranges(self.members or ())

    @property
    def exact_op(self) -> str:
        """The operation as all members must name it, such as "one_shot_all_reduce"."""
        return self.algorithm or self.op


@dataclass(frozen=True)
class ParameterNames:
    """The parameters of a model, a layer or a bucket. They have the refs from `ref` on."""

    ref: int
    owner: str
    names: tuple[str, ...]


@dataclass(frozen=True)
class Sample:
    """Where a thread is, from this time until its next sample or the process's next call."""

    time_ns: int
    thread: str
    stack: int  # 0: the thread has ended


@dataclass(frozen=True)
class WindowLock:
    """A lock that a rank holds, or has asked for, on a member's part of a window."""

    target: int  # -1: on every member's
    exclusive: bool = False
    stack: int = 0  # where it was asked for


@dataclass(frozen=True)
class Epochs:
    """How many epochs on a window a rank has had with one peer. Each start needs a peer's post."""

    peer: int
    started: int = 0
    completed: int = 0
    posted: int = 0


@dataclass(frozen=True)
class WindowSync:
    """A rank's locks and epochs on one MPI window, until its next such record."""

    time_ns: int
    group: int  # the window's own
    locks: tuple[WindowLock, ...] = ()
    epochs: tuple[Epochs, ...] = ()


@dataclass(frozen=True)
class Error:
    """The message that goes with a FAILED event, or with the DONE of a truncated receive."""

    time_ns: int
    call: int
    message: str
    truncated: bool = False

    def __post_init__(self) -> None:
        _mask(self, "message", mask_message)


@dataclass(frozen=True)
class Handling:
    """The exception that a thread was handling, in `except`, `finally` or `__exit__`, at a call.

    It is written before the first such call, and holds for the thread's later calls whose
    signatures are `in_handler`, until the thread's next record of this type.
    """

    time_ns: int
    thread: str
    name: str  # of the exception's type
    message: str = ""
    stack: int = 0  # where it was raised

    def __post_init__(self) -> None:
        _mask(self, "message", mask_message)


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
class MpiError:
    """MPI has found an error, and is about to run the handler that by default ends the job."""

    time_ns: int
    api: str
    # "invalid": the caller's own. Else "truncated", "before_init", "after_finalize" or "other".
    fault: str
    message: str = ""  # MPI's
    stack: int = 0
    call: int | None = None  # if it is in a call that is recorded, and not in a wait for one

    def __post_init__(self) -> None:
        _mask(self, "message", mask_message)


@dataclass(frozen=True)
class Resumed:
    """The handler of the last MpiError has returned."""

    time_ns: int


@dataclass(frozen=True)
class End:
    """How the process ended. The first one counts; a process that was killed has none."""

    time_ns: int
    how: str  # "exit", "exception", "signal" or "abort"
    name: str = ""  # of the exception's type or the signal
    message: str = ""
    code: int | None = None
    stack: int = 0
    finalized: bool | None = None  # whether MPI_Finalize had returned; only the MPI library knows

    def __post_init__(self) -> None:
        _mask(self, "message", mask_message)


@dataclass(frozen=True)
class Signalled:
    """The process received a signal that asks a job to stop, and has a handler for it."""

    time_ns: int
    name: str  # such as "SIGUSR1"


@dataclass(frozen=True)
class Reaped:
    """How a rank's launcher saw it end, other than with status 0. The launcher writes this."""

    time_ns: int  # when the launcher noticed; it shares the rank's clock
    signal: str = ""  # such as "SIGKILL"; "" if the rank exited
    code: int | None = None  # its exit status
    by_launcher: bool = False  # it was still alive when the launcher began to stop its ranks
    oom_kills: int = 0  # processes that the host killed for want of memory since the launch


@dataclass(frozen=True)
class Cut:
    """Recording stopped here, and the job went on."""

    time_ns: int
    reason: str

    def __post_init__(self) -> None:
        _mask(self, "reason", mask_message)


Note = (
    Sample
    | WindowSync
    | Error
    | Handling
    | BadRequest
    | MpiError
    | Resumed
    | End
    | Signalled
    | Reaped
    | Cut
)
Record = Process | Group | Stack | Signature | ParameterNames | Note
