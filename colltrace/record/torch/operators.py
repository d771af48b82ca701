"""What each c10d operator is, and what its arguments say."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch.distributed import ReduceOp

from colltrace.format.ops import ANY

_CPU = torch.device("cpu")

Facts = dict[str, Any]  # fields of a Signature


class Operator(NamedTuple):
    """The operation that a c10d operator makes, and where its tensors are.

    `allgather_(outputs, inputs, ...)`, with one output for each member, is
    `Operator("all_gather", input=1, output=0, per_member="out")`.
    """

    op: str
    input: int | None = 0  # the positions of its tensor arguments
    output: int | None = None
    per_member: str = ""  # "in", "out" or both: which of them lists a tensor for each member


OPERATORS = {
    "allreduce_": Operator("all_reduce"),
    "allreduce_coalesced_": Operator("all_reduce"),
    "broadcast_": Operator("broadcast"),
    "reduce_": Operator("reduce"),
    "allgather_": Operator("all_gather", 1, 0, "out"),
    "_allgather_base_": Operator("all_gather", 1, 0),
    "allgather_coalesced_": Operator("all_gather", 1, 0),
    "allgather_into_tensor_coalesced_": Operator("all_gather", 1, 0),
    "gather_": Operator("gather", 1, 0, "out"),
    "gather_into_tensor_": Operator("gather", 1, 0),
    "scatter_": Operator("scatter", 1, 0, "in"),
    "reduce_scatter_": Operator("reduce_scatter", 1, 0, "in"),
    "_reduce_scatter_base_": Operator("reduce_scatter", 1, 0),
    "reduce_scatter_tensor_coalesced_": Operator("reduce_scatter", 1, 0),
    "alltoall_": Operator("all_to_all", 1, 0, "in out"),
    "alltoall_base_": Operator("all_to_all", 1, 0),
    "barrier": Operator("barrier", None),
    "monitored_barrier_": Operator("barrier", None),
    "send": Operator("send"),
    "recv_": Operator("recv"),
    "recv_any_source_": Operator("recv"),
}
REDUCE_OPS = {int(op): name.lower() for name, op in ReduceOp.RedOpType.__members__.items()}


@cache
def schemas() -> dict[str, Any]:
    """The schema of every operator that takes a group, also those that later versions add."""
    found = {}
    for full_name in torch._C._dispatch_get_all_op_names():
        namespace, _, name = full_name.partition("::")
        if namespace != "c10d" or "." in name:
            continue
        schema = torch._C._get_schema(full_name, "")
        if position_of("process_group", schema) >= 0:
            found[name] = schema
    return found


def position_of(argument: str, schema: Any) -> int:
    """The position of an operator's argument, or -1 if it has none of that name."""
    names = [own.name for own in schema.arguments]
    return names.index(argument) if argument in names else -1


@cache
def _argument_names(name: str) -> list[str]:
    """The names of an operator's arguments, in order."""
    return [argument.name for argument in schemas()[name].arguments]


def by_name(name: str, args: Sequence[Any]) -> dict[str, Any]:
    """An operator's arguments, by their names."""
    return dict(zip(_argument_names(name), args, strict=False))


def operator_of(name: str) -> Operator:
    """A known operator, or one of which only the name is known."""
    return OPERATORS.get(name) or Operator(name.strip("_"), None)


def tensors_in(argument: Any) -> Iterator[Any]:
    """The tensors of an argument, which may be nested lists."""
    if isinstance(argument, torch.Tensor):
        yield argument
    elif isinstance(argument, list):
        for item in argument:
            yield from tensors_in(item)


def device_in(arguments: Sequence[Any]) -> Any:
    """The device of a call's first tensor."""
    for argument in arguments:
        for tensor in tensors_in(argument):
            return tensor.device
    return _CPU


def facts_of(name: str, arguments: Mapping[str, Any], members: Sequence[int]) -> Facts:
    """The fields of a signature that follow from an operator's arguments."""
    operator = operator_of(name)
    facts = {"op": operator.op} | _ranks(name, arguments, members)
    facts |= size_facts(operator, arguments)
    if hasattr(arguments.get("reduce_op"), "op"):
        facts["reduce_op"] = REDUCE_OPS.get(arguments["reduce_op"].op())
    return facts


def size_facts(operator: Operator, arguments: Mapping[str, Any]) -> Facts:
    """The dtypes, sizes and splits of both sides of a call. csrc/sizes.h finds the same sizes."""
    return _side("in", operator, arguments) | _side("out", operator, arguments)


def sizes_of(tensors: Sequence[Any], prefix: str = "") -> Facts:
    """The dtype, shapes and size of tensors.

    A sparse tensor counts as its dense shape, since ranks rightly differ in what is filled.
    """
    dtypes = [str(tensor.dtype).removeprefix("torch.") for tensor in tensors]
    return {
        f"{prefix}dtype": ",".join(_shortest_repeat(dtypes)),
        f"{prefix}shapes": tuple(tuple(tensor.shape) for tensor in tensors),
        f"{prefix}nbytes": sum(map(_nbytes, tensors)),
    }


def _side(side: str, operator: Operator, arguments: Mapping[str, Any]) -> Facts:
    """The sizes and splits of a call's "in" or "out" side."""
    position, prefix = (operator.input, "") if side == "in" else (operator.output, "out_")
    if position is None:
        return {}
    tensors = list(tensors_in(list(arguments.values())[position]))
    if not tensors:
        return {}
    facts = sizes_of(tensors, prefix)
    splits = arguments.get(f"{side}put_split_sizes")
    if splits:
        row = math.prod(tensors[0].shape[1:]) * tensors[0].element_size()
        facts |= {f"{side}_splits": tuple(rows * row for rows in splits), "uneven": True}
    elif side in operator.per_member and len(set(facts[f"{prefix}shapes"])) > 1:
        facts |= {f"{side}_splits": tuple(map(_nbytes, tensors)), "uneven": True}
    return facts


def _shortest_repeat(items: list[str]) -> list[str]:
    """The shortest list that gives this one when it is repeated."""
    for length in range(1, len(items)):
        if items == items[:length] * (len(items) // length):
            return items[:length]
    return items


def _nbytes(tensor: Any) -> int:
    """A tensor's size as if it were dense."""
    return int(tensor.numel() * tensor.element_size())


def _ranks(name: str, arguments: Mapping[str, Any], members: Sequence[int]) -> Facts:
    """A call's tag, and its root or peer as a global rank."""
    facts = {"tag": arguments.get("tag"), "peer": ANY if name == "recv_any_source_" else None}
    for argument, field in (("root_rank", "root"), ("src", "peer"), ("dst", "peer")):
        if 0 <= arguments.get(argument, -1) < len(members):
            facts[field] = members[arguments[argument]]
    return facts
