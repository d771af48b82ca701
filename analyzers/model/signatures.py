"""What the ranks of a group must agree on in each operation, as numbers that can be compared."""

import math
import zlib
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from colltrace.format.columns import user_frames
from colltrace.format.ops import operation
from colltrace.format.records import Frame, Signature
from colltrace.trace.log import RankLog

Codes = NDArray[np.int32]
UNKNOWN = 0  # matches anything


def _operation(signature: Signature) -> object:
    return None if signature.op == "unknown" else signature.op


def _size(signature: Signature) -> int | None:
    """Uneven shares are checked pair by pair instead."""
    if signature.uneven:
        return None
    return signature.out_nbytes if signature.op == "scatter" else signature.nbytes


def _dtype(signature: Signature) -> str | None:
    if signature.op == "scatter":
        return signature.out_dtype or signature.dtype
    return signature.dtype


def _shape(signature: Signature) -> object:
    """A flat buffer may stand for any shape of its size; [2,3] may not stand for [3,2]."""
    shapes = [tuple(n for n in shape if n != 1) for shape in signature.shapes or ()]
    if signature.uneven or not shapes:
        return None
    if len(shapes) > 1:
        return [math.prod(shape) for shape in shapes]
    return shapes[0] if len(shapes[0]) > 1 else None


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
_ALWAYS = ("operation", "owner")
SITE = len(ASPECTS)  # the column after the aspects


def code(value: object) -> int:
    """Positive, and the same in every process."""
    return UNKNOWN if value is None else zlib.crc32(repr(value).encode()) % 0x7FFFFFFF + 1


@lru_cache(maxsize=1 << 14)
def aspect_codes(signature: Signature, inter: bool = False) -> tuple[int, ...]:
    compared = (*_ALWAYS, *(() if inter else operation(signature.op).must_agree))
    return tuple(code(of(signature) if name in compared else None) for name, of in ASPECTS.items())


def differences(first: Signature, second: Signature) -> list[str]:
    pairs = zip(ASPECTS, aspect_codes(first), aspect_codes(second), strict=True)
    return [name for name, one, other in pairs if one != other and UNKNOWN not in (one, other)]


def site_code(frames: tuple[Frame, ...], depth: int | None = None) -> int:
    """By the lines' text, so that a call is the same call in both arms of an `if`."""
    return code([_identity(frame) for frame in user_frames(frames)[:depth]] or None)


def _identity(frame: Frame) -> object:
    if frame.source:
        return frame.source.partition("#")[0].partition("/*")[0].strip()
    return (frame.file or frame.module).rpartition("/")[2], frame.line or frame.offset


# Ranks share their parsed stacks, and hashing one costs more than its code. Holding the stack
# keeps its id from being reused.
_site_codes: dict[int, tuple[tuple[Frame, ...], int]] = {}


def _shared_site_code(frames: tuple[Frame, ...]) -> int:
    known = _site_codes.get(id(frames))
    if known is None:
        if len(_site_codes) > 1 << 12:
            _site_codes.clear()
        known = _site_codes[id(frames)] = frames, site_code(frames)
    return known[1]


def signature_codes(log: RankLog) -> Codes:
    """A row for each signature: its aspects, then its site."""
    rows = []
    for signature in log.signatures:
        group = log.groups.get(signature.group)
        site = _shared_site_code(log.frames(signature.stack)) ^ thread_code(signature)
        # Barriers carry no data, so it does not matter which meets which.
        site = UNKNOWN if signature.op == "barrier" else site
        rows.append((*aspect_codes(signature, bool(group and group.inter)), site))
    return np.array(rows, np.int32).reshape(-1, SITE + 1)


def thread_code(signature: Signature) -> int:
    """A pool's threads take their work by chance, so their names say nothing."""
    name = signature.thread
    return code(name) if name and not any(w in name for w in ("Pool", "Dummy", "asyncio")) else 0
