"""What a monitor does with each kind of slot.

The tables list the exceptions. A kind that is in none of them is taken to show a fault in the call
that it names: the checks run before anything is dropped, and it stays, with that call.
"""

import numpy as np

from colltrace.format.journal import Kind
from colltrace.format.segment import Mask

# These go on coming while a process makes no call.
_REPEATING = (Kind.HEARTBEAT, Kind.PENDING, Kind.POLL, Kind.MEMORY, Kind.PAUSE)
_MARKS = (Kind.STEP, Kind.FORWARD, Kind.BACKWARD)
_OF_NO_CALL = (
    *_MARKS,
    *(Kind.HEARTBEAT, Kind.MEMORY, Kind.PAUSE, Kind.CLOSE, Kind.TEXT, Kind.HEALTH),
)
# Healthy jobs write these, and a fault in them shows as a dispute or a stall.
_USUAL = (
    *_REPEATING,
    *_MARKS,
    *(Kind.CALL, Kind.SIZES, Kind.WAIT, Kind.DONE, Kind.RELEASE, Kind.REQUEST),
    *(Kind.CLAIM, Kind.DEVICE_START, Kind.CLOSE, Kind.TEXT),
)
# Healthy jobs write these too, but only the checks can compare them.
_TO_COMPARE = (Kind.DIGEST,)


def _any_of(kinds: tuple[Kind, ...]) -> Mask:
    """A table that says for each value of a byte whether it is one of these kinds."""
    return np.isin(np.arange(256), kinds)


IS_REPEATING, IS_MARK = _any_of(_REPEATING), _any_of(_MARKS)
IS_OF_A_CALL = ~_any_of(_OF_NO_CALL)
IS_SIGN_OF_FAULT = ~_any_of(_USUAL + _TO_COMPARE)
_USUAL_BYTES, _TO_COMPARE_BYTES = bytes([0, *_USUAL]), bytes(_TO_COMPARE)


def unusual(kinds: bytes) -> bytes:
    """Those of some slots' kinds that call for the checks."""
    return kinds.translate(None, _USUAL_BYTES)


def count_signs_of_fault(kinds: bytes) -> int:
    """How many of some slots' kinds may show a fault."""
    return len(unusual(kinds).translate(None, _TO_COMPARE_BYTES))
