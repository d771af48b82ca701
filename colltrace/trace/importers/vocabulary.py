"""torch's names for operations, types and frames, in colltrace's words."""

import math
import re
from typing import Any, NamedTuple

from colltrace.format.libraries import is_library_file
from colltrace.format.ops import ANY
from colltrace.format.records import Frame, Shapes

BATCH = "coalesced"  # as an op: the entry that closes a batch and does not say of what
# Ops of entries that stand for no communication. The hook never retires the last three.
NO_CALLS = (BATCH, "split", "new_window", "reconfigure")

_MAX_TEXT = 1000
_MAX_NUMBER = 1 << 62  # so that sums of two fit a column
# A stack's innermost frames say what a call is, and ranks' stacks part at the outermost.
_INNER_FRAMES, _OUTER_FRAMES = 8, 48
_MESSAGE = re.compile(r"(?P<op>send|recv) (?P<own>\d{1,7}) ?(->|<-) ?(?P<peer>\d{1,7}|\?)")
_RECORDER = "/colltrace/record/"  # its frames lie on the stacks of a job that was also recorded
_NATIVE_FILE = re.compile(r"^$|^\?\?|\.(so|cpp|cc|cu|hpp|h|c)$")  # with TORCH_FR_CPP_STACK=1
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


class ProfilingName(NamedTuple):
    """The parts of an entry's name: "nccl:send 0->3" is ("nccl", "send", 0, 3)."""

    backend: str
    op: str
    own_rank: int | None = None  # within the group, as is the peer
    peer: int | None = None


class _Tensors(NamedTuple):
    """The inputs or the outputs of one entry, under the names of a Signature's fields."""

    dtype: str | None = None
    shapes: Shapes | None = None
    nbytes: int | None = None


def text(value: Any) -> str:
    """A field that must be text, cut to a bounded length and made fit to print."""
    if type(value) is not str:
        raise TypeError(f"expected text, found {type(value).__name__}")
    return value[:_MAX_TEXT].encode(errors="replace").decode()


def natural(value: Any) -> int:
    """A field that must be a whole number from 0."""
    if type(value) is float and value.is_integer():  # as some tools rewrite JSON
        value = int(value)
    if type(value) is not int or not 0 <= value < _MAX_NUMBER:
        raise ValueError("expected a whole number, neither negative nor huge")
    return value


def split_name(profiling_name: str) -> ProfilingName:
    """The parts of an entry's name. An operation that is not known keeps torch's word for it."""
    backend, _, name = profiling_name.rpartition(":")
    message = _MESSAGE.fullmatch(name)
    if message:
        peer = ANY if message["peer"] == "?" else int(message["peer"])
        return ProfilingName(backend, message["op"], int(message["own"]), peer)
    squeezed = name.lower().replace("_", "")
    for part, op in _OPS.items():
        if part in squeezed:
            return ProfilingName(backend, op)
    return ProfilingName(backend, name or "unknown")


def sizes(op: str, entry: dict[str, Any]) -> tuple[tuple[str, Any], ...]:
    """The fields of a Signature that an entry's tensors settle."""
    inputs, outputs = _tensors(entry, "input"), _tensors(entry, "output")
    if op == "barrier":
        return ()
    if op == "scatter":  # NCCL lists a rank's share as the input, the others as the output
        return _as_outputs(min(inputs, outputs, key=lambda side: side.nbytes or math.inf))
    if op == "recv" and not inputs.shapes:  # the hook lists the buffer only as the output
        inputs = outputs
    fields = tuple(inputs._asdict().items())
    if op == "reduce_scatter":
        fields += _as_outputs(outputs)
    if _shares_may_differ(op, inputs, outputs):
        fields += (("uneven", True),)
    return fields


def frames(listed: list[dict[str, Any]]) -> tuple[Frame, ...]:
    """An entry's stack, innermost first. A very deep one loses its middle."""
    listed = [frame for frame in listed if _RECORDER not in text(frame["filename"])]
    if len(listed) > _INNER_FRAMES + _OUTER_FRAMES:
        listed = listed[:_INNER_FRAMES] + listed[-_OUTER_FRAMES:]
    kept = []
    for frame in listed:
        file = text(frame["filename"])
        library = is_library_file(file) or bool(_NATIVE_FILE.search(file))
        line = natural(max(frame["line"], 0))
        kept.append(Frame(file, line, text(frame["name"]), library=library))
    return tuple(kept)


def _as_outputs(tensors: _Tensors) -> tuple[tuple[str, Any], ...]:
    """These tensors as a Signature's `out_` fields."""
    return tuple((f"out_{name}", value) for name, value in tensors._asdict().items())


def _shares_may_differ(op: str, inputs: _Tensors, outputs: _Tensors) -> bool:
    """Whether the ranks of one call may rightly pass tensors of different sizes."""
    if op in ("send", "recv"):
        return False
    if op == "all_gather" and len(inputs.shapes or ()) == 1:
        return len(set(outputs.shapes or ())) > 1
    if op == "reduce_scatter" and len(outputs.shapes or ()) == 1:
        return len(set(inputs.shapes or ())) > 1
    return op == "all_to_all" or op not in _OPS.values()


def _tensors(entry: dict[str, Any], side: str) -> _Tensors:
    """An entry's "input" or "output" tensors. What their types do not settle is None."""
    shapes = tuple(tuple(map(natural, shape)) for shape in entry.get(f"{side}_sizes") or ())
    dtypes = list(map(_dtype, entry.get(f"{side}_dtypes") or ()))
    if not shapes:
        return _Tensors()
    if len(dtypes) != len(shapes):
        return _Tensors(shapes=shapes)
    names, widths = zip(*dtypes, strict=True)
    dtype = ",".join(dict.fromkeys(names))
    if not all(widths):
        return _Tensors(dtype, shapes)
    nbytes = 0
    for shape, width in zip(shapes, widths, strict=True):
        nbytes += math.prod(shape) * width
    return _Tensors(dtype, shapes, natural(nbytes))


def _dtype(listed: Any) -> tuple[str, int]:
    """A scalar type's name in Python, and its width in bytes, or 0 if that is not known."""
    name = text(listed)
    if name.startswith("Float8"):
        return name.lower(), 1
    return _DTYPES.get(name, (name.lower(), 0))
