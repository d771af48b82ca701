"""What a kernel knows of a call, packed into numbers. csrc/flags.h has the same values.

A *call id* is one integer, never 0: the call's index, the index of its device, and its flags.
Call 7, a blocking `all_reduce` on cuda:3, has the id

    7 << INDEX_SHIFT | 3 << DEVICE_SHIFT | RECORDED | FROM_PYTHON | BLOCKING | QUEUED | ...
"""

from typing import NamedTuple

INDEX_SHIFT = 26
DEVICE_SHIFT = 18
DEVICE_MASK = 0xFF

RECORDED = 1 << 0
FROM_PYTHON = 1 << 1  # made through a method of ProcessGroup, whose patch takes the call id
FUNCTIONAL = 1 << 2  # wait_tensor may wait for it
ON_TORCH_THREAD = 1 << 3  # made on a thread of torch's own, for a call of the user's elsewhere
BLOCKING = 1 << 4  # torch waits for it at once
HANDLE = 1 << 5  # the caller must wait for its Work
QUEUED = 1 << 6  # returns once it is on a device's queue
GRADIENTS = 1 << 7  # reduces a bucket of DDP's
ANY_SOURCE = 1 << 8
BARRIER = 1 << 9
COALESCED = 1 << 10  # launched only when its batch ends, and with the batch's Work
SYNCHRONOUS = 1 << 11  # if it gives no Work, it is on the caller's stream
USES_EVENTS = 1 << 12  # events may be recorded on the caller's stream
USES_FUTURE = 1 << 13  # its Work has a future that the backend's watchdog completes
IN_HANDLER = 1 << 14  # made while its thread handles an exception
# The last two are set for each call, by `Markers.before_call`.
FOLLOWED = 1 << 15  # the device monitor knows of it
TIMED = 1 << 16
CHECKED = 1 << 17  # of a site: values/ reads its input. Of a call, after that: its result too
# Only in a site without a signature. A graph must hear of each such call, so the site is not kept.
CAPTURED = 1 << 62

# A call's *form* is all that makes its site, but for its sizes. After so many sites of one form,
# further sizes are written as numbers beside one shared signature.
MAX_SHAPES = 16
MAX_FORMS = 1 << 16  # whose sites are counted
MAX_SIZE = 1 << 60  # of such a number, so that a slot's check cannot overflow
MAX_UNAWAITED = 1 << 12  # functional collectives' outputs


class Site(NamedTuple):
    """All that a kernel needs to record a call that it has seen before.

    Calls share a site if they have the same operator, group, arguments, stream and stack.
    """

    signature: int = 0  # a ref; 0 for a call that is not recorded
    counter: int = 0  # the counter that gives it its seq
    flags: int = 0  # the low bits of its call id
    awaiter: int = 0  # the key of the scope or backward pass by whose end C++ has waited for it
    has_subject: bool = False  # each call's own signature comes from `Session.subjects`


def index_of(call_id: int) -> int:
    """The call's index in its process."""
    return call_id >> INDEX_SHIFT


def device_of(call_id: int) -> int:
    """The index of the call's device."""
    return call_id >> DEVICE_SHIFT & DEVICE_MASK
