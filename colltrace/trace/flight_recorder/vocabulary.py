"""Flight Recorder's names for operations, types and frames, in colltrace's words."""

import math
import re
from typing import Any, NamedTuple

from colltrace.format.records import Frame, Shapes

BATCH = "coalesced"  # as an op: the entry that closes a batch and does not say of what

_MAX_TEXT = 1000
_MAX_FRAMES, _MAX_LIBRARY_FRAMES = 32, 8
_MESSAGE = re.compile(r"(send|recv) (\d{1,7}) ?(?:->|<-) ?(\d{1,7})")
_LIBRARY = re.compile(r"(site|dist)-packages/|/lib/python\d|(^|/)torch/|^<frozen|^\?\?|^$")
# Found within a name from which underscores are taken; the first that fits counts.
_OPS = {
    "barrier": "barrier",
    "reducescatter": "reduce_scatter",
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "alltoall": "all_to_all",
    "broadcast": "broadcast",
    "reduce": "reduce",
    "gather": "gather",
    "scatter": "scatter",
}
_DTYPES = {
    "Bool": ("bool", 1),
    "Byte": ("uint8", 1),
    "Char": ("int8", 1),
    "Short": ("int16", 2),
    "Int": ("int32", 4),
    "Long": ("int64", 8),
    "UInt16": ("uint16", 2),
    "UInt32": ("uint32", 4),
    "UInt64": ("uint64", 8),
    "Half": ("float16", 2),
    "BFloat16": ("bfloat16", 2),
    "Float": ("float32", 4),
    "Double": ("float64", 8),
    "ComplexHalf": ("complex32", 4),
    "ComplexFloat": ("complex64", 8),
    "ComplexDouble": ("complex128", 16),
}


class Operation(NamedTuple):
    backend: str
    op: str
    own_rank: int | None = None
    peer: int | None = None


class _Tensors(NamedTuple):
    dtype: str | None = None
    shapes: Shapes | None = None
    nbytes: int | None = None


def text(value: Any) -> str:
    if type(value) is not str:
        raise TypeError(f"expected text, found {type(value).__name__}")
    return value[:_MAX_TEXT].encode(errors="replace").decode()


def natural(value: Any) -> int:
    if type(value) is float and value.is_integer():  # as some tools rewrite JSON
        value = int(value)
    if type(value) is not int or not 0 <= value < 1 << 62:
        raise ValueError("expected a whole number, neither negative nor huge")
    return value


def operation(profiling_name: str) -> Operation:
    """An operation that is not known keeps its name."""
    backend, _, name = profiling_name.rpartition(":")
    if message := _MESSAGE.fullmatch(name):
        return Operation(backend, message[1], int(message[2]), int(message[3]))
    squeezed = name.lower().replace("_", "")
    op = next((op for part, op in _OPS.items() if part in squeezed), name or "unknown")
    return Operation(backend, op)


def sizes(op: str, entry: dict[str, Any]) -> tuple[tuple[str, Any], ...]:
    """The fields of a Signature that an entry's tensors settle."""
    given, taken = _tensors(entry, "input"), _tensors(entry, "output")
    fields: dict[str, Any] = {} if op in ("barrier", "scatter") else given._asdict()
    if op == "scatter":  # NCCL lists a rank's share as the input, and gloo as the output
        taken = min(given, taken, key=lambda side: side.nbytes or math.inf)
    if op in ("scatter", "reduce_scatter"):
        fields |= {f"out_{name}": value for name, value in taken._asdict().items()}
    if op == "all_to_all" or op not in (*_OPS.values(), "send", "recv"):
        fields["uneven"] = True
    return tuple(fields.items())


def frames(listed: list[dict[str, Any]]) -> tuple[Frame, ...]:
    """The user's frames, and the innermost of the libraries'."""
    kept = []
    for depth, frame in enumerate(listed):
        file = text(frame["filename"])
        library = bool(_LIBRARY.search(file))
        if not library or depth < _MAX_LIBRARY_FRAMES:
            line = natural(max(frame["line"], 0))
            kept.append(Frame(file, line, text(frame["name"]), library=library))
    return tuple(kept[:_MAX_FRAMES])


def _tensors(entry: dict[str, Any], side: str) -> _Tensors:
    shapes = tuple(tuple(map(natural, shape)) for shape in entry.get(f"{side}_sizes") or ())
    dtypes = [_dtype(text(name)) for name in entry.get(f"{side}_dtypes") or ()]
    if not shapes or len(dtypes) != len(shapes):
        return _Tensors(shapes=shapes or None)
    names = ",".join(dict.fromkeys(name for name, _ in dtypes))
    if not all(width for _, width in dtypes):
        return _Tensors(names, shapes)
    nbytes = sum(math.prod(shape) * width for shape, (_, width) in zip(shapes, dtypes, strict=True))
    return _Tensors(names, shapes, natural(nbytes))


def _dtype(name: str) -> tuple[str, int]:
    """Its name in torch, and its width, or 0 if that is not known."""
    return _DTYPES.get(name) or (name.lower(), int(name.startswith("Float8")))
