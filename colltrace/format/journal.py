"""The layout of a journal segment: a header, then 32-byte slots. See docs/format.md."""

import struct
from collections.abc import Sequence
from enum import IntEnum

VERSION = 1
PACK_VERSION = 2  # of Parquet files that hold several processes; see packs.py
MAGIC = b"colltrace journal\n"
SLOT_SIZE = 32
HEADER = struct.Struct("<28sI")  # MAGIC padded with zeros, VERSION
SLOT = struct.Struct("<QQQIBBH")  # time_ns, call, value, ref, detail, kind, check
TEXT_SIZE = 29  # a TEXT slot holds this much text in place of the fields before `kind`
CHECK_MODULUS = 0xFFFF
SIZES_PER_SLOT = 3  # in the fields time_ns, call and value
# The low bits of a DIGEST's value. Those above are a tag: only digests of one tag are comparable.
DIGEST_BITS = 31


class Kind(IntEnum):
    """What a slot says. Fields that a kind does not name are zero."""

    CALL = 1  # about to be made. call: index; ref: signature; value: seq + 1, or 0 for none
    WAIT = 2  # a thread starts to wait for `call`. ref: stack, or 0; detail: WaitFor
    DONE = 3  # detail: Done. For a wildcard receive, value: source + 1; ref: tag
    FAILED = 4  # detail: Failure. An Error record holds the message
    POLL = 5  # `value` more polls found `call` unfinished. ref: stack, or 0
    RELEASE = 6  # the caller no longer has to wait for `call`, or no longer can. detail: Release
    REQUEST = 7  # `call` gave a request. value: its variable's address; ref: the handle's low bits
    DEVICE_START = 8  # the device reached `call` at this time. detail: Reached
    STEP = 9  # step number `value` begins
    FORWARD = 10  # a distributed model begins a forward pass that records gradients
    BACKWARD = 11  # a backward pass ended
    PAUSE = 12  # garbage collection ended, after `value` nanoseconds
    HEARTBEAT = 13  # the process is alive, and had nothing else to say
    CLOSE = 14  # nothing more will be written to this segment
    PENDING = 15  # the device was asked at this time, and had not finished `call`. detail: Pending
    MEMORY = 16  # the process has `value` bytes in memory. Written when that changes
    SIZES = 17  # `detail` numbers of a later CALL. ref: the low 32 bits of its index
    BUFFER = 24  # something is wrong with the memory of `call`. detail: BufferFault
    CLAIM = 25  # the message that the probe `call` claimed is taken by the call with index `value`
    # `call` had such an input. detail: NotFinite; ref: its bucket's ParameterNames, or 0;
    # value: the GradScaler's update that comes next, from 1, or 0 where none has been used
    NOT_FINITE = 26
    DIGEST = 27  # taken at `call`. detail: Digested; ref: the parameter; value: see DIGEST_BITS
    HEALTH = 28  # what was seen after `call`. detail: Health; value: as for NOT_FINITE
    TEXT = 255  # a piece of a line of JSON


class WaitFor(IntEnum):
    """What ends a wait."""

    THIS = 0  # this call's completion
    ANY = 1  # the completion of any of the calls that are awaited so


class Done(IntEnum):
    """What the time of a DONE event means."""

    OBSERVED = 0  # a wait or a blocking call returned, and the call was complete
    UPPER_BOUND = 1  # the call completed at this time or earlier
    ENQUEUED = 2  # the host went on; the device may not even have begun
    DEVICE = 3  # the device finished the call at this time


class Reached(IntEnum):
    """What a DEVICE_START event says that a stream reached."""

    CALL = 0
    WAIT = 1  # the caller's wait for the call


class Pending(IntEnum):
    """How far the device had come with a call that it had not finished."""

    UNFINISHED = 0  # nothing more is known
    UNREACHED = 1  # its stream was still busy with earlier work
    REACHED = 2  # all earlier work on its stream was done


class Failure(IntEnum):
    """Why a call ended in an error."""

    BROKEN = 0  # a lost peer, or anything else
    TIMEOUT = 1
    REFUSED = 2  # rejected before any communication. The next call takes the same seq
    WITHDRAWN = 3  # never made, since a signal handler raised first. Its seq is free; no fault


class Release(IntEnum):
    """What became of a handle that was not waited for."""

    DROPPED = 0  # its last reference was lost
    HANDED_OVER = 1  # a future or the framework completes it
    FREED = 2
    CANCELLED = 3


class BufferFault(IntEnum):
    """What a BUFFER event says of a call's memory."""

    OVERLAPS = 0  # it receives into bytes of the pending receive that has index `value`
    CHANGED = 1  # the data that it sends changed before its wait


class NotFinite(IntEnum):
    """What an input held."""

    INFINITY = 0  # and no NaN
    NAN = 1


class Digested(IntEnum):
    """What a digest is of."""

    RESULT = 0  # the call's, which is an all-reduce
    PARAMETER = 1  # one of which all members of the call's group hold a copy
    RATES = 2  # the learning rates with which an optimizer then updates such parameters


class Health(IntEnum):
    """What a look at the model has found."""

    FINITE_PARAMETERS = 0  # after the optimizer step that followed a NOT_FINITE
    BROKEN_PARAMETERS = 1  # the same, and some are not finite
    BROKEN_LOSS = 2  # the loss that a GradScaler was given is not finite
    SKIPPED = 3  # a GradScaler's update: it had found an overflow, and skipped the step
    STEPPED = 4  # a GradScaler's update: it had found none
    LOCAL_STEP = 5  # the first step of the ParameterNames `ref` without a reduction of gradients
    AVERAGED = 6  # after such a step, the call averages them


def header() -> bytes:
    """The bytes that begin a segment."""
    return HEADER.pack(MAGIC, VERSION)


def event(
    kind: int, time_ns: int, call: int = 0, value: int = 0, ref: int = 0, detail: int = 0
) -> bytes:
    """One slot. Its check is never zero, so it marks the slot as both written and whole."""
    # 2**16 is 1 under this modulus, so adding the fields equals adding the slot's 16-bit words.
    check = (time_ns + call + value + ref + detail + (kind << 8)) % CHECK_MODULUS + 1
    return SLOT.pack(time_ns, call, value, ref, detail, kind, check)


def sizes(call: int, numbers: Sequence[int]) -> bytes:
    """The slots for the numbers of a call with a shared signature, to be written before it."""
    slots = []
    for start in range(0, len(numbers), SIZES_PER_SLOT):
        own = numbers[start : start + SIZES_PER_SLOT]
        first, second, third, *_ = *own, 0, 0
        slots.append(event(Kind.SIZES, first, second, third, call & 0xFFFFFFFF, len(own)))
    return b"".join(slots)


def text(line: bytes) -> bytes:
    """The slots for one line of JSON, to be written together."""
    # The leading newline parts this line from an earlier one that was torn.
    line = b"\n" + line + b"\n"
    slots = []
    for start in range(0, len(line), TEXT_SIZE):
        body = line[start : start + TEXT_SIZE].ljust(TEXT_SIZE, b"\n") + bytes([Kind.TEXT])
        check = int.from_bytes(body, "little") % CHECK_MODULUS + 1
        slots.append(body + check.to_bytes(2, "little"))
    return b"".join(slots)
