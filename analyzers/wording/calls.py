"""Calls, sizes and times in words."""

import re
from collections import defaultdict
from collections.abc import Iterable

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Side
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.rank_names import compact
from colltrace.analyzers.text import plural
from colltrace.format.ops import ANY, Flow, OperationScope, is_lock_or_epoch, operation
from colltrace.format.ranks import from_ranges
from colltrace.format.records import Frame, Shapes, Signature
from colltrace.trace.log import Call
from colltrace.trace.symbols import resolve_frames

_BUILD_PATH = re.compile(r"^\[[^ \]]+:\d+\] ")
_MAX_SHAPES = 3
_NAMED_BY_API = (
    *("init", "finalize", "destroy", "split_group", "abort"),
    *("configure", "connect", "disconnect", "other"),
)


def describe(signature: Signature) -> str:
    """Such as "all_reduce float32[264], gradients of text_tower"."""
    name = call_name(signature)
    if signature.members is not None:
        return f"{name} of ranks {compact(from_ranges(signature.members))}"
    words = [name, payload(signature), _direction(signature)]
    if signature.reduce_op not in (None, "sum"):
        is_own = signature.reduce_op == "user"
        words.append(f"with {'a user-defined op' if is_own else signature.reduce_op}")
    if signature.replayed:
        words.insert(0, "replayed")
    text = " ".join(word for word in words if word)
    return f"{text}, {ownership(signature)}" if signature.owner else text


def call_name(signature: Signature) -> str:
    """The operation; or the framework's function, where people know the call only by that."""
    if signature.op in _NAMED_BY_API or operation(signature.op).scope is not OperationScope.GROUP:
        return signature.api or signature.op
    return signature.exact_op


def payload(signature: Signature) -> str:
    """Such as "float32[4,16]"; the output, where that says more."""
    dtype, shapes, nbytes = signature.dtype, signature.shapes, signature.nbytes
    if signature.op == "barrier":
        return ""
    if signature.op == "scatter" or nbytes is None:
        dtype = signature.out_dtype or dtype
        shapes, nbytes = signature.out_shapes, signature.out_nbytes
    if shapes:
        return f"{dtype or ''}{_shapes(shapes)}"
    if nbytes is None:
        return ""
    width = _element_bytes(dtype)
    if width and nbytes % width == 0:
        return f"{dtype}[{nbytes // width}]"
    return f"{plural(nbytes, 'byte')}" + (f" of {dtype}" if dtype else "")


def ownership(signature: Signature) -> str:
    """Whom a call is made for, such as "gradients of text_tower"."""
    if signature.purpose in ("gradients", "buffers", "parameters"):
        return f"{signature.purpose} of {signature.owner}"
    return f"for {signature.owner}"


def inside(call: Call) -> str:
    """Such as "in MPI_File_write_at" or "in a loop of MPI_Iprobe"."""
    loop = "a loop of " if call.signature.mode == "polling" else ""
    return f"in {loop}{describe(call.signature)}"


def located(call: Call) -> str:
    """The call, and where it is made."""
    where = site(call.frames)
    return describe(call.signature) + (f" at {where}" if where else "")


def place(evidence: Evidence, call: Call) -> str:
    """Such as "group default (ranks 0-3), call 14, step 3"."""
    parts = [evidence.names.group(call.group)] if call.group else []
    if call.seq >= 0 and call.signature.op not in ("init", "send", "recv"):
        parts.append(f"call {call.seq:,}")
    if call.step:
        parts.append(f"step {call.step:,}")
    return ", ".join(parts)


def sides_of(parties: Iterable[tuple[int, str, tuple[Frame, ...]]]) -> tuple[Side, ...]:
    """Fold ranks, each with what it did and where, into sides."""
    alike = defaultdict(list)
    for rank, what, frames in sorted(parties, key=lambda party: party[0]):
        alike[what, frames].append(rank)
    # Native frames of two builds, or two paths to one file, may still be one line.
    sides: dict[tuple[str, str], Side] = {}
    for (what, frames), ranks in alike.items():
        first = sides.get((what, site(frames)), Side((), what, resolve_frames(frames)))
        sides[what, site(frames)] = Side(tuple(sorted({*first.ranks, *ranks})), what, first.stack)
    return tuple(sides.values())


def first_line(message: str, limit: int = 240) -> str:
    """An error's first line, without the source position and the guesses that gloo adds.

    MPICH's first line is only the kind of error, so its innermost cause is added.
    """
    kind, _, stack = map(str.strip, message.partition(", error stack:\n"))
    if stack:
        cause = stack.rpartition("\n")[2].partition(": ")[2].strip() or kind
        message = cause if cause.startswith(kind) else f"{kind}: {cause}"
    line = _BUILD_PATH.sub("", message.strip().partition("\n")[0])
    line = line.partition(" This is typically caused")[0]
    return line if len(line) <= limit else line[: limit - 3] + "..."


def _shapes(shapes: Shapes) -> str:
    """Such as "[4,16]", or "[4] x8" for equal ones."""
    texts = [f"[{','.join(map(str, shape))}]" for shape in shapes]
    if len(texts) > 1 and len(set(texts)) == 1:
        return f"{texts[0]} x{len(texts)}"
    more = f"+{len(texts) - _MAX_SHAPES} more" if len(texts) > _MAX_SHAPES else ""
    return "".join(texts[:_MAX_SHAPES]) + more


def _direction(signature: Signature) -> str:
    """Such as "to rank 3 (tag 7)", for a call with a peer or a root."""
    other = signature.root if signature.peer is None else signature.peer
    if other is None:
        return ""
    if is_lock_or_epoch(signature.op):
        return "" if other == ANY else f"on rank {other}"
    is_outward = signature.op == "send" or operation(signature.op).flow is Flow.TO_ROOT
    way = "to" if is_outward else "from"
    who = "any rank" if other == ANY else f"rank {other}"
    if signature.tag in (None, 0, ANY):
        return f"{way} {who}"
    return f"{way} {who} (tag {signature.tag})"


def _element_bytes(dtype: str | None) -> int:
    """The size of one element, by the number in a dtype's name; 0 if it has none."""
    bits = (dtype or "").lstrip("abcdefghijklmnopqrstuvwxyz")
    return int(bits) // 8 if bits.isdecimal() and len(bits) < 4 else 0
