"""The operations that torch and MPI calls share, and all that is known of each."""

from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from functools import lru_cache

ANY = -1  # as a peer or a tag


class Lane(IntEnum):
    """Which of a group's counters gives a call its `seq`."""

    COLLECTIVE = 0  # one counter for the group
    CREATION = 1  # one counter for the group; these calls keep no order with its collectives
    SEND = 2  # one counter for each peer
    RECV = 3  # one counter for each peer; a receive from any source has no seq
    NONE = 4


class Flow(Enum):
    """Which way an operation's data moves, and so who cannot finish without whom."""

    ALL_TO_ALL = auto()  # every member needs something of every other
    FROM_ROOT = auto()
    TO_ROOT = auto()
    OTHER = auto()


class Traffic(Enum):
    """How much of a call's buffer crosses the busiest link, as nccl-tests counts it."""

    WHOLE = auto()
    ALL_BUT_OWN_SHARE = auto()
    TWICE_ALL_BUT_OWN_SHARE = auto()


class OperationScope(Enum):
    """What an operation is about. A file and a window are groups of their own."""

    GROUP = auto()
    FILE = auto()
    WINDOW = auto()


@dataclass(frozen=True)
class Operation:
    """What holds for every call of one operation.

    `reduce`, for example, is numbered among its group's collectives; its ranks must agree on size,
    dtype, shape, reduce op and root; and as data flows to the root, the others may leave early.
    """

    lane: Lane = Lane.COLLECTIVE
    must_agree: tuple[str, ...] = ()  # the arguments that all members must share
    flow: Flow = Flow.OTHER
    traffic: Traffic | None = None
    scope: OperationScope = OperationScope.GROUP
    waits_outside: bool = False  # also for storage or another job, so that it may take minutes


_SIZE = ("size", "dtype")
_SHAPE = (*_SIZE, "shape")
_REDUCTION = (*_SHAPE, "reduce op")
_SHARES = Traffic.ALL_BUT_OWN_SHARE
_ON_FILE = Operation(scope=OperationScope.FILE, waits_outside=True)
_ON_WINDOW = Operation(scope=OperationScope.WINDOW)
_LOCK_OR_EPOCH = Operation(Lane.NONE, scope=OperationScope.WINDOW)


def _collective(must_agree: tuple[str, ...], flow: Flow, traffic: Traffic | None) -> Operation:
    return Operation(Lane.COLLECTIVE, must_agree, flow, traffic)


OPERATIONS = {
    "all_gather": _collective(_SHAPE, Flow.ALL_TO_ALL, _SHARES),
    "all_reduce": _collective(_REDUCTION, Flow.ALL_TO_ALL, Traffic.TWICE_ALL_BUT_OWN_SHARE),
    "all_to_all": _collective(_SIZE, Flow.ALL_TO_ALL, _SHARES),
    "barrier": _collective((), Flow.ALL_TO_ALL, None),
    "broadcast": _collective((*_SHAPE, "root"), Flow.FROM_ROOT, Traffic.WHOLE),
    "exscan": _collective(_REDUCTION, Flow.OTHER, None),
    "gather": _collective((*_SHAPE, "root"), Flow.TO_ROOT, _SHARES),
    "neighbor_exchange": _collective((), Flow.OTHER, None),
    "reduce": _collective((*_REDUCTION, "root"), Flow.TO_ROOT, Traffic.WHOLE),
    "reduce_scatter": _collective((*_SIZE, "reduce op"), Flow.ALL_TO_ALL, _SHARES),
    "scan": _collective(_REDUCTION, Flow.OTHER, None),
    "scatter": _collective((*_SIZE, "root"), Flow.FROM_ROOT, _SHARES),
    # Makes groups by communicating on their parent, as MPI does.
    "split_group": _collective((), Flow.OTHER, None),
    "init": Operation(Lane.CREATION),
    "new_group": Operation(Lane.CREATION, must_agree=("members",)),
    "send": Operation(Lane.SEND, traffic=Traffic.WHOLE),
    "recv": Operation(Lane.RECV, traffic=Traffic.WHOLE),
    "probe": Operation(Lane.NONE),
    "destroy": Operation(Lane.NONE),  # of one group
    "finalize": Operation(Lane.NONE),  # of all groups
    "abort": Operation(Lane.NONE),
    "configure": Operation(),  # sets hints
    "connect": Operation(waits_outside=True),  # to processes that it spawns, or to another job
    "disconnect": Operation(),
    "file_open": _ON_FILE,  # on the communicator; the others are on the file's group
    "file_read": _ON_FILE,
    "file_write": _ON_FILE,
    "file_end": _ON_FILE,  # of a read or a write that was only begun
    "file_view": _ON_FILE,
    "file_seek": _ON_FILE,
    "file_resize": _ON_FILE,
    "file_sync": _ON_FILE,
    "file_close": _ON_FILE,
    "win_create": _ON_WINDOW,  # on the communicator; the others are on the window's group
    "fence": _ON_WINDOW,
    "win_free": _ON_WINDOW,
    "win_lock": _LOCK_OR_EPOCH,
    "win_unlock": _LOCK_OR_EPOCH,
    "win_access": _LOCK_OR_EPOCH,  # a transfer or a flush that lasted
    "win_post": _LOCK_OR_EPOCH,
    "win_start": _LOCK_OR_EPOCH,
    "win_complete": _LOCK_OR_EPOCH,
    "win_wait": _LOCK_OR_EPOCH,
    "other": Operation(Lane.NONE),  # any other call that lasted; only `api` says which
}
WHEN_LASTING = ("win_access", "other")  # recorded only if they last, and so by chance
_UNLISTED = Operation()


def operation(op: str) -> Operation:
    """The facts of an operation. One that is not in the table is taken for a collective."""
    return OPERATIONS.get(op, _UNLISTED)


@lru_cache(maxsize=256)
def lane_of(op: str) -> Lane:
    """The counter that numbers an operation's calls."""
    return operation(op).lane


def is_lock_or_epoch(op: str) -> bool:
    """Whether a call waits for another rank's lock or epoch on a window, and has no number."""
    return operation(op) is _LOCK_OR_EPOCH


def synchronizes(op: str, nbytes: int | None, uneven: bool) -> bool:
    """Whether no member can finish a call before every member has begun it.

    A library may return at once from a call with nothing to move, or with an empty share.
    """
    if op == "barrier":
        return True
    if nbytes == 0 or uneven:
        return False
    return operation(op).flow is Flow.ALL_TO_ALL
