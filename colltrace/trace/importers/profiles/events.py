"""The few events of a profile that tell of communication, out of the millions that do not."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from colltrace.errors import DamagedFileError
from colltrace.format.ops import OPERATIONS
from colltrace.trace.importers.search import FoundFile, Search
from colltrace.trace.importers.vocabulary import natural, sizes, split_name, text

MAX_EVENTS = 2_000_000  # of communication, in one profile
BATCH = "batch_op_issue"  # as an op: sends and receives that torch 2.16 records only as a whole

WANTED = re.compile(rb"c10d::|record_param_comms|gloo:|ProfilerStep#|ccl")  # in an event's text

_COUNTED_AFTER_PART = 20  # once this part of the limit is reached, the rest is counted beforehand
_BLOCK_BYTES = 1 << 22
_NAMED = re.compile(rb'"name": ?"(?:c10d::|record_param_comms|nccl\w*Kernel)')
_CALLS = {*OPERATIONS, BATCH} - {"init"}
_STEP = re.compile(r"ProfilerStep#(\d{1,18})")
_KERNEL = re.compile(r"(void )?[nr]ccl")
_PREFIXES = ("c10d::", "record_param_comms", "gloo:", "ProfilerStep#")
_HOST_CATEGORIES = ("cpu_op", "user_annotation")  # annotations are repeated on the device's rows
# The calls that pass the same number of elements on every rank: these, and the forms of the
# others that take a single tensor.
_EVEN_OPS = ("all_reduce", "broadcast", "reduce", "send", "recv")
_SINGLE_TENSOR = re.compile(r"_base$|_tensor_coalesced$|[Ss]ingle")
# The operators whose input is the same on every rank, with its place among their arguments.
_INPUT_AT = {
    "allreduce_": 0,
    "broadcast_": 0,
    "reduce_": 0,
    "send": 0,
    "recv_": 0,
    "allgather_": 1,
    "_allgather_base_": 1,
}
_PEER_AT = 2
_QUOTED = 80  # characters of an event's name
_SCALAR_TYPES = {
    "unsigned char": "Byte",
    "signed char": "Char",
    "short int": "Short",
    "long int": "Long",
    "c10::Half": "Half",
    "c10::BFloat16": "BFloat16",
}

Shape = tuple[int, ...]


class Arguments(NamedTuple):
    """What an event says of a call."""

    op: str
    group: str | None = None  # torch's name for it
    peer: int | None = None  # within the group
    shape: Shape | None = None  # of its input
    dtype: str | None = None  # as c10 names it
    is_async: bool = True

    @property
    def sizes(self) -> dict[str, Any]:
        """The fields of a Signature that its input settles."""
        if self.op == "all_to_all":
            return {"uneven": True}
        if self.shape is None or self.dtype is None:
            return {}
        return dict(sizes(self.op, {"input_sizes": [self.shape], "input_dtypes": [self.dtype]}))


class Span(NamedTuple):
    """One event on the host."""

    thread: str
    start_ns: int
    end_ns: int
    link: int  # the "External id" that the kernels which it launched carry
    arguments: Arguments
    number: int | None = None  # torch's count of the group's calls, from 1


class ProfileEvents:
    """The events of one profile that tell of communication, by what made them."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._count = path, 0
        self.spans: list[Span] = []  # c10d's operators, and NCCL's records within them
        self.gloo_work: list[Span] = []  # gloo's threads carrying a call out
        self.kernels: dict[int, tuple[int, int]] = {}  # NCCL's: start and end, by link
        self.steps: list[tuple[int, int]] = []  # start and number

    def add(self, event: dict[str, Any]) -> None:
        """Keep an event if it is one of these."""
        name, category = event.get("name"), event.get("cat")
        if not isinstance(name, str) or event.get("ph") != "X":
            return
        if category == "kernel" and _KERNEL.match(name):
            self._add_kernel(event)
        elif category in _HOST_CATEGORIES and name.startswith(_PREFIXES):
            self._add_on_host(name, event)
        else:
            return
        self._count += 1
        _check_count(self._count)
        if self._count == MAX_EVENTS // _COUNTED_AFTER_PART and self._path:
            _check_count(sum(Search(self._path, _count_in_text).results()))

    def _add_kernel(self, event: dict[str, Any]) -> None:
        """Note when a kernel ran. Those of one call count as one."""
        link, (start_ns, end_ns) = _link(event), _times(event)
        first_ns, last_ns = self.kernels.get(link, (start_ns, end_ns))
        self.kernels[link] = min(first_ns, start_ns), max(last_ns, end_ns)

    def _add_on_host(self, name: str, event: dict[str, Any]) -> None:
        """Note a step, an operator, NCCL's record of a call, or gloo's work."""
        fields, (start_ns, end_ns) = event.get("args", {}), _times(event)
        if step := _STEP.fullmatch(name):
            self.steps.append((start_ns, int(step[1])))
            return
        kept, number = self.spans, None
        if name.startswith("gloo:"):
            kept, arguments = self.gloo_work, _gloo_arguments(name, fields)
        elif name.startswith("c10d::"):
            arguments = _operator_arguments(name.removeprefix("c10d::"), fields)
        else:
            arguments, number = _nccl_arguments(fields), _optional(fields.get("Seq"))
        if arguments.op in _CALLS:
            thread = str(event.get("tid"))
            kept.append(Span(thread, start_ns, end_ns, _link(event), _shared(arguments), number))


def _check_count(count: int) -> None:
    """Raise if a profile has too many events."""
    if count > MAX_EVENTS:
        raise DamagedFileError(f"it has more than {MAX_EVENTS:,} events of communication")


def _count_in_text(file: FoundFile) -> int:
    """How many such events a file has at least, up to the limit. Far quicker than parsing."""
    count = 0
    while count <= MAX_EVENTS and (block := file.stream.read(_BLOCK_BYTES)):
        count += len(_NAMED.findall(block))
    return count


@lru_cache(4096)
def _shared(arguments: Arguments) -> Arguments:
    """An equal object that was seen earlier, so that a loop's calls take little memory."""
    return arguments


def _times(event: dict[str, Any]) -> tuple[int, int]:
    """An event's start and end, from microseconds to nanoseconds."""
    try:
        start_ns = natural(round(float(event["ts"]) * 1000))
        length_ns = natural(max(round(float(event["dur"]) * 1000), 0))
    except (KeyError, TypeError, ValueError, OverflowError):
        name = event["name"][:_QUOTED]
        raise DamagedFileError(f'an event {name} has no valid "ts" or "dur"') from None
    return start_ns, start_ns + length_ns


def _link(event: dict[str, Any]) -> int:
    """The number that ties a kernel to the event on the host that launched it; 0 for none."""
    return _optional(event.get("args", {}).get("External id")) or 0


def whole(value: Any) -> int:
    """A whole number from 0, however a tool that rewrote the JSON has spelt it."""
    return natural(float(value))


def _optional(value: Any) -> int | None:
    """A whole number that torch may leave out, give as -1, or write as text."""
    if value in (None, ""):
        return None
    if float(value) < 0:
        return None
    return whole(value)


def _nccl_arguments(fields: dict[str, Any]) -> Arguments:
    """The arguments in a `record_param_comms` event."""
    name = text(fields.get("Collective name", ""))
    arguments = Arguments(
        op=split_name(name).op,
        group=text(str(fields.get("Process Group Name", ""))),
        peer=_optional(fields.get("Dst Rank", fields.get("Src Rank"))),
        is_async=bool(fields.get("Is asynchronized op", True)),
    )
    if arguments.op not in _EVEN_OPS and not _SINGLE_TENSOR.search(name):
        return arguments
    shape = (whole(fields["In msg nelems"]),)
    return arguments._replace(shape=shape, dtype=text(fields["dtype"]))


def _operator_arguments(name: str, fields: dict[str, Any]) -> Arguments:
    """The arguments of one of c10d's operators, which only `record_shapes=True` records."""
    arguments = Arguments("recv" if name.startswith("recv") else split_name(name).op)
    dims, values = fields.get("Input Dims"), fields.get("Concrete Inputs")
    if dims and name in _INPUT_AT:
        arguments = arguments._replace(shape=_first_shape(dims[_INPUT_AT[name]]))
    if values and name in ("send", "recv_"):
        arguments = arguments._replace(peer=_optional(values[_PEER_AT]))
    return arguments


def _gloo_arguments(name: str, fields: dict[str, Any]) -> Arguments:
    """The arguments of gloo's work, whose inputs are the call's tensors."""
    op = "recv" if name.startswith("gloo:recv") else split_name(name).op
    dims, types = fields.get("Input Dims"), fields.get("Input type")
    if not dims or not types:
        return Arguments(op)
    dtype = _SCALAR_TYPES.get(text(types[0]), types[0].removeprefix("c10::").capitalize())
    return Arguments(op, shape=_first_shape(dims[0]), dtype=dtype)


def _first_shape(dims: list[Any]) -> Shape:
    """The shape of a tensor, or of the first in a list of them."""
    if dims and isinstance(dims[0], list):
        dims = dims[0]
    return tuple(map(whole, dims))
