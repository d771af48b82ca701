"""What each c10d operator is, and what its arguments say."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch.distributed import ReduceOp

from colltrace.format.ops import ANY

Facts = dict[str, Any]  # fields of a Signature


class Operator(NamedTuple):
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
    names = (name for name in torch._C._dispatch_get_all_op_names() if name.startswith("c10d::"))
    found = {name[6:]: torch._C._get_schema(name, "") for name in names if "." not in name}
    return {name: one for name, one in found.items() if position_of("process_group", one) >= 0}


def position_of(argument: str, schema: Any) -> int:
    """-1 if the operator has no such argument."""
    return next((n for n, own in enumerate(schema.arguments) if own.name == argument), -1)


def operator_of(name: str) -> Operator:
    return OPERATORS.get(name) or Operator(name.strip("_"), None)


def tensors_in(argument: Any) -> Iterator[Any]:
    if isinstance(argument, torch.Tensor):
        yield argument
    elif isinstance(argument, list):
        for item in argument:
            yield from tensors_in(item)


def facts_of(name: str, arguments: Mapping[str, Any], members: Sequence[int]) -> Facts:
    operator, values = operator_of(name), list(arguments.values())
    facts = {"op": operator.op} | _ranks(name, arguments, members)
    for side, prefix, position in (("in", "", operator.input), ("out", "out_", operator.output)):
        tensors = [] if position is None else list(tensors_in(values[position]))
        if not tensors:
            continue
        facts |= {prefix + field: value for field, value in sizes_of(tensors).items()}
        splits = arguments.get(f"{side}put_split_sizes")
        if splits:
            row = math.prod(tensors[0].shape[1:]) * tensors[0].element_size()
            facts |= {f"{side}_splits": tuple(rows * row for rows in splits), "uneven": True}
        elif side in operator.per_member and len({tensor.shape for tensor in tensors}) > 1:
            facts |= {f"{side}_splits": tuple(map(_nbytes, tensors)), "uneven": True}
    if hasattr(arguments.get("reduce_op"), "op"):
        facts["reduce_op"] = REDUCE_OPS.get(arguments["reduce_op"].op())
    return facts


def sizes_of(tensors: Sequence[Any]) -> Facts:
    """A sparse tensor counts as its dense shape, since ranks rightly differ in what is filled."""
    dtypes = [str(tensor.dtype).removeprefix("torch.") for tensor in tensors]
    periods = (n for n in range(1, len(dtypes) + 1) if dtypes == dtypes[:n] * (len(dtypes) // n))
    return {
        "dtype": ",".join(dtypes[: next(periods)]),
        "shapes": tuple(tuple(tensor.shape) for tensor in tensors),
        "nbytes": sum(map(_nbytes, tensors)),
    }


def _nbytes(tensor: Any) -> int:
    return int(tensor.numel() * tensor.element_size())


def _ranks(name: str, arguments: Mapping[str, Any], members: Sequence[int]) -> Facts:
    facts = {"tag": arguments.get("tag"), "peer": ANY if name == "recv_any_source_" else None}
    for argument, field in (("root_rank", "root"), ("src", "peer"), ("dst", "peer")):
        if 0 <= arguments.get(argument, -1) < len(members):
            facts[field] = members[arguments[argument]]
    return facts
