"""What a thread is doing for whom, which a call's arguments do not say."""

import threading
from typing import NamedTuple

from colltrace.record.stacks import Places
from colltrace.record.threads import python_threads


class Scope(NamedTuple):
    """What holds for all calls that a thread makes within some function of torch's.

    Within the `_sync_buffers` of a DDP model named `net`, the first on its group, it is
    `Scope(owner="net", owner_key="0", purpose="buffers", awaited=True)`.
    """

    owner: str | None = None
    owner_key: str | None = None
    purpose: str | None = None
    awaited: bool = False  # C++ waits for its calls before the scope ends
    coalescing: bool = False
    # Older operators do not say whether a call is asynchronous, nor can their ReduceOp be read.
    # The first is never read: as part of the scope, it keeps such calls' sites apart.
    async_op: bool | None = None
    reduce_op: str | None = None


class Origin(NamedTuple):
    """The backward() or call for which torch's own threads now work."""

    token: int = 0
    places: Places = ()
    thread: str | None = None


class ThreadState(threading.local):
    """What the patches know of the current thread."""

    def __init__(self) -> None:
        self.name = python_threads().get(threading.get_ident())  # None on torch's own threads
        self.scope = Scope()
        self.failure: str | None = None  # how the message of the last recorded failure begins
        self.batch: list[int] | None = None  # the ids of the calls being coalesced
        self.is_shrinking = False  # within shrink_group, which destroys groups by itself


thread = ThreadState()
