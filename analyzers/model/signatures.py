"""What the ranks of a group must agree on in each operation, as numbers that can be compared."""

import math
import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from colltrace.format.columns import location, user_frames
from colltrace.format.ops import operation
from colltrace.format.records import NATIVE_THREAD, Frame, Signature
from colltrace.format.segment import Ints
from colltrace.format.sizes import Numbers, SizeTable
from colltrace.trace.log import RankLog
from colltrace.trace.memo import by_definitions, by_identity

_Number = TypeVar("_Number", int, Ints)
Codes = NDArray[np.int32]
UNKNOWN = 0  # the code that matches any other

# The names that Python gives to the threads of its pools, and to threads that it did not start.
_ANONYMOUS_THREADS = ("Pool", "Dummy", "asyncio", NATIVE_THREAD)
_PRIME = 0x7FFFFFFF  # codes run from 1 to this
_MULTIPLIER = 1_583_458_089  # below the prime, so that a product fits 64 bits


def _operation(signature: Signature) -> str | None:
    """The operation, unless an importer could not name it."""
    return None if signature.op == "unknown" else signature.exact_op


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
    has_two = signature.out_dtype not in (None, signature.dtype)
    if signature.op == "all_to_all" and signature.uneven and has_two:
        return None  # each pair of ranks may have its own
    return signature.dtype


def _shape(signature: Signature) -> Sequence[int] | None:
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
    return zlib.crc32(repr(value).encode()) % _PRIME + 1


def _mixed(state: _Number, number: _Number) -> _Number:
    """A hash with one more number in it. This arithmetic serves one call and a column alike."""
    return (state * _MULTIPLIER + number % _PRIME) % _PRIME


def _numbers_code(numbers: Iterable[int], seed: int) -> int:
    """A code for some numbers, which `row_codes` gives for many calls at once."""
    return reduce(_mixed, numbers, seed) + 1


def row_codes(matrix: Numbers, seed: int = 1) -> Ints:
    """The `_numbers_code` of each row of a matrix."""
    state: Ints = np.full(len(matrix), seed)
    for column in matrix.T:
        state = _mixed(state, column.astype(np.int64))
    return state + 1


def _aspect_code(name: str, signature: Signature) -> int:
    """The code of one aspect of a call."""
    value: Any = ASPECTS[name](signature)
    if value is None or name not in _SIZE_ASPECTS:
        return code(value)
    if name == "size":
        return _numbers_code([value], seed=1)
    return _numbers_code(value, seed=len(signature.shapes or ()))


def _size_codes(signature: Signature, table: SizeTable) -> Ints | None:
    """The code of `_size` for each call of a table; None if the table does not hold it."""
    nbytes = table.columns().get("out_nbytes" if signature.op == "scatter" else "nbytes")
    if nbytes is None:
        return None
    return row_codes(nbytes[:, np.newaxis])


def _shape_codes(signature: Signature, table: SizeTable) -> Ints | None:
    """The code of `_shape` for each call of a table; None if the table does not hold it."""
    shapes = table.columns().get("shapes")
    if shapes is None:
        return None
    if len(shapes) > 1:
        elements = [shape.prod(axis=1, dtype=np.int64) for shape in shapes]
        return row_codes(np.column_stack(elements), seed=len(shapes))
    state = np.ones(len(table.positions), np.int64)
    for lengths in shapes[0].T:
        state = np.where(lengths == 1, state, _mixed(state, lengths.astype(np.int64)))
    return np.where((shapes[0] != 1).sum(axis=1) > 1, state + 1, UNKNOWN)


# The aspects that may differ among the calls of a shared signature.
_SIZE_ASPECTS = {"size": _size_codes, "shape": _shape_codes}


@by_identity
def aspect_codes(signature: Signature, inter: bool = False) -> tuple[int, ...]:
    """A code for each aspect; UNKNOWN for those that may differ, as on an `inter`communicator."""
    compared = set(_ALWAYS_COMPARED)
    if not inter:
        compared.update(operation(signature.op).must_agree)
    codes = dict.fromkeys(ASPECTS, UNKNOWN)
    for name in compared:
        codes[name] = _aspect_code(name, signature)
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


_shared_site_code = by_identity(site_code)


def signature_codes(log: RankLog) -> Codes:
    """A row for each of a rank's `variants`, signatures first: its aspects, then its site."""
    codes = _shared_codes(log)
    if not log.sizes:
        return codes
    sized = [_sized_codes(log, number, codes[number]) for number in log.sizes]
    return np.concatenate([codes, *sized])


@by_definitions
def _shared_codes(log: RankLog) -> Codes:
    """A row of codes for each of a rank's signatures."""
    rows = []
    for signature in log.signatures:
        site = UNKNOWN  # barriers carry no data, so it does not matter which meets which
        if signature.op != "barrier":
            site = _shared_site_code(log.frames(signature.stack)) ^ thread_code(signature)
        rows.append((*aspect_codes(signature, _is_inter(log, signature)), site))
    codes = np.array(rows, np.int32).reshape(-1, SITE + 1)
    codes.flags.writeable = False
    return codes


def _sized_codes(log: RankLog, number: int, shared: Codes) -> Codes:
    """A row of codes for each call of a shared signature, from that signature's own row."""
    signature, table = log.signatures[number], log.sizes[number]
    codes = np.tile(shared, (len(table.positions), 1))
    if signature.uneven or _is_inter(log, signature):
        return codes
    for name in _SIZE_ASPECTS.keys() & operation(signature.op).must_agree:
        column = _SIZE_ASPECTS[name](signature, table)
        if column is not None:
            codes[:, list(ASPECTS).index(name)] = column
    return codes


def _is_inter(log: RankLog, signature: Signature) -> bool:
    """Whether a call is on an intercommunicator."""
    group = log.groups.get(signature.group)
    return group is not None and group.inter


def subject_codes(log: RankLog) -> Codes:
    """A code for the subject of each of a rank's `variants`, signatures first."""
    codes = [code(signature.subject) for signature in log.signatures]
    if not log.sizes:
        return np.array(codes, np.int32)
    sized = [np.full(len(table.positions), codes[number]) for number, table in log.sizes.items()]
    return np.concatenate([codes, *sized]).astype(np.int32)


def thread_code(signature: Signature) -> int:
    """A code for a call's thread; 0 for the main one, and for one that gets its work by chance."""
    name = signature.thread
    if not name or any(word in name for word in _ANONYMOUS_THREADS):
        return 0
    return code(name)
