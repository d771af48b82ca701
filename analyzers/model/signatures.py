"""What the ranks of a group must agree on in each operation, as numbers that can be compared."""

import math
import zlib
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from colltrace.format.columns import location, user_frames
from colltrace.format.ops import operation
from colltrace.format.records import Frame, Signature
from colltrace.trace.log import RankLog

Codes = NDArray[np.int32]
UNKNOWN = 0  # the code that matches any other

# The names that Python gives to the threads of its pools, and to threads that it did not start.
_ANONYMOUS_THREADS = ("Pool", "Dummy", "asyncio")
_MAX_KNOWN_STACKS = 1 << 12


def _operation(signature: Signature) -> str | None:
    """The operation, unless an importer could not name it."""
    return None if signature.op == "unknown" else signature.op


def _size(signature: Signature) -> int | None:
    """The bytes of each rank's share. Uneven shares are checked pair by pair instead."""
    if signature.uneven:
        return None
    if signature.op == "scatter":
        return signature.out_nbytes
    return signature.nbytes


def _dtype(signature: Signature) -> str | None:
    """The type of the elements that every rank has, which in a scatter are its output."""
    if signature.op == "scatter":
        return signature.out_dtype or signature.dtype
    return signature.dtype


def _shape(signature: Signature) -> object:
    """The shape, where it matters: [6] may stand for [2,3], but [3,2] may not."""
    if signature.uneven or not signature.shapes:
        return None
    if len(signature.shapes) > 1:
        return list(map(math.prod, signature.shapes))
    shape = tuple(length for length in signature.shapes[0] if length != 1)
    return shape if len(shape) > 1 else None


# An aspect is something of a call on which ranks may have to agree. None is an unknown value.
ASPECTS: dict[str, Callable[[Signature], object]] = {
    "operation": _operation,
    "owner": lambda signature: signature.owner_key,
    "members": lambda signature: signature.members,
    "dtype": _dtype,
    "size": _size,
    "shape": _shape,
    "reduce op": lambda signature: signature.reduce_op,
    "root": lambda signature: signature.root,
}
_ALWAYS_COMPARED = ("operation", "owner")
SITE = len(ASPECTS)  # the column after the aspects


def code(value: object) -> int:
    """A positive number for a value, the same in every process; UNKNOWN for None."""
    if value is None:
        return UNKNOWN
    return zlib.crc32(repr(value).encode()) % 0x7FFFFFFF + 1


@lru_cache(maxsize=1 << 14)
def aspect_codes(signature: Signature, inter: bool = False) -> tuple[int, ...]:
    """A code for each aspect; UNKNOWN for those that may differ, as on an `inter`communicator."""
    compared = set(_ALWAYS_COMPARED)
    if not inter:
        compared.update(operation(signature.op).must_agree)
    codes = dict.fromkeys(ASPECTS, UNKNOWN)
    for name in compared:
        codes[name] = code(ASPECTS[name](signature))
    return tuple(codes.values())


def _conflict(one: int, other: int) -> bool:
    """Whether two codes are both known, and differ."""
    return one != other and UNKNOWN not in (one, other)


def codes_fit(one: tuple[int, ...], other: tuple[int, ...]) -> bool:
    """Whether two calls' aspect codes agree wherever both are known."""
    return not any(map(_conflict, one, other))


def differences(first: Signature, second: Signature) -> list[str]:
    """The names of the aspects in which two calls conflict."""
    pairs = zip(ASPECTS, aspect_codes(first), aspect_codes(second), strict=True)
    return [name for name, one, other in pairs if _conflict(one, other)]


def site_code(frames: tuple[Frame, ...], depth: int | None = None) -> int:
    """A code for the user's lines in a stack, or for the `depth` innermost of them."""
    if not frames:
        return UNKNOWN
    return code(list(map(_line_identity, user_frames(frames)[:depth])))


def _line_identity(frame: Frame) -> object:
    """A line's text, so that a call is the same in both arms of an `if`; else its place."""
    if frame.source:
        return frame.source.partition("#")[0].partition("/*")[0].strip()
    path = frame.file or frame.module
    return path.rpartition("/")[2], frame.line or frame.offset


def stack_code(frames: tuple[Frame, ...]) -> int:
    """A code for a whole stack: the user's lines by their place, and the libraries' functions.

    A library's lines are left out, since it may call from one for a root and another for the rest.
    """
    parts = []
    for frame in frames:
        parts.append(frame.function if frame.library else location(frame))
    return code(parts)


# Ranks share their parsed stacks, and hashing one costs more than its code. Holding the stack
# keeps its id from being reused.
_site_codes: dict[int, tuple[tuple[Frame, ...], int]] = {}


def _shared_site_code(frames: tuple[Frame, ...]) -> int:
    """`site_code`, remembered by the stack's identity."""
    known = _site_codes.get(id(frames))
    if known is None:
        if len(_site_codes) > _MAX_KNOWN_STACKS:
            _site_codes.clear()
        known = _site_codes[id(frames)] = frames, site_code(frames)
    return known[1]


def signature_codes(log: RankLog) -> Codes:
    """A row for each of a rank's signatures: its aspects, then its site."""
    rows = []
    for signature in log.signatures:
        group = log.groups.get(signature.group)
        inter = group is not None and group.inter
        site = UNKNOWN  # barriers carry no data, so it does not matter which meets which
        if signature.op != "barrier":
            site = _shared_site_code(log.frames(signature.stack)) ^ thread_code(signature)
        rows.append((*aspect_codes(signature, inter), site))
    return np.array(rows, np.int32).reshape(-1, SITE + 1)


def thread_code(signature: Signature) -> int:
    """A code for a call's thread; 0 for the main one, and for one that gets its work by chance."""
    name = signature.thread
    if not name or any(word in name for word in _ANONYMOUS_THREADS):
        return 0
    return code(name)
