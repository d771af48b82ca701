"""What a kernel knows of a call. csrc/state.h has the same numbers.

A ticket is a call's index and its traits in one number, `index << SHIFT | traits`. It is never 0.
"""

from typing import NamedTuple

SHIFT = 16
RECORDED = 1
FROM_PYTHON = 2  # made through a method of ProcessGroup, whose patch takes the ticket
FUNCTIONAL = 4  # wait_tensor may wait for it
BORROWED = 8  # made on a thread of torch's own, for a call that the user made elsewhere
BLOCKING = 16
HANDLE = 32
QUEUED = 64
GRADIENTS = 128
ANY_SOURCE = 256
PLAIN = 512  # a collective by itself, which a backend counts as one
BARRIER = 1024


class Site(NamedTuple):
    """All that a kernel needs to record a call that it has seen before."""

    signature: int = 0
    counter: int = 0
    traits: int = 0
    bins: tuple[int, ...] = ()  # where to leave its ticket, for whoever learns that it is done
