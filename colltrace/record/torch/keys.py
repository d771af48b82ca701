"""The keys by which the Python kernels know a call again. csrc/kernels.cpp has digests for that."""

from collections.abc import Callable, Hashable
from itertools import compress
from types import FrameType
from typing import Any

import torch
from torch.distributed import ProcessGroup, ReduceOp, distributed_c10d

from colltrace.record.stacks import places_from
from colltrace.record.torch import fsdp
from colltrace.record.torch.context import thread
from colltrace.record.torch.operators import device_in, position_of
from colltrace.record.torch.session import Session
from colltrace.record.torch.work import is_method_patch
from colltrace.record.variables import Variable, reader_of

Key = tuple[Hashable, ...]

_AUTOGRAD = vars(torch.autograd.graph)
# By their ids, since a member's own hash is slow.
_REDUCE_OPS = {id(op): int(op) for op in ReduceOp.RedOpType.__members__.values()}
_autograd_node = torch._C._current_autograd_node
_plain_tensors = torch._C.DisableTorchFunction
_unbox_group = ProcessGroup.unbox


class Caller:
    """A stack that makes calls, with those of its variables that tell them apart."""

    __slots__ = ("_places", "is_autograd", "layer", "reduce_op")

    def __init__(self, frame: FrameType | None) -> None:
        self._places = places_from(frame)  # which keep the code in the stack's key alive
        self.is_autograd = frame is None or frame.f_globals is _AUTOGRAD
        self.layer = fsdp.layer_variable(frame)
        self.reduce_op = _reduce_op_variable(frame)


class KeyMaker:
    """Makes the keys of one operator's calls."""

    def __init__(self, schema: Any) -> None:
        types = [str(argument.type).rpartition(".")[2] for argument in schema.arguments]
        self._is_plain = [name in ("int", "bool") for name in types]
        self._readers = []
        for position, name in enumerate(types):
            # An argument that has its default value may not be passed.
            if name in _SIZED and not schema.arguments[position].has_default_value():
                self._readers.append((position, _SIZED[name]))
        self._group_at = position_of("process_group", schema)
        self._reduce_op_at = position_of("reduce_op", schema)

    def key(self, session: Session, route: Any, caller: Caller, args: Any, frame: Any) -> Key:
        """All that tells one site from another. The tensors and splits come last."""
        parameter = getattr(_autograd_node(), "variable", None)
        maker: Hashable = thread.name
        if maker is None:
            maker = session.origin.token
        sized: Key = ()
        stream = reduce_op = layer = None
        with _plain_tensors():
            for position, read in self._readers:
                sized += (read(args[position]),)
            if route.is_on_cuda:
                index = device_in(args).index
                stream = index, torch._C._cuda_getCurrentRawStream(index)
        # DDP's reducer always treats a parameter alike.
        is_reducer = caller.is_autograd and parameter is not None
        if self._reduce_op_at >= 0 and not is_reducer:
            reduce_op = _reduce_op(args[self._reduce_op_at], caller, frame)
        if caller.layer:
            layer = id(caller.layer.value_above(frame))
        group = id(_unbox_group(args[self._group_at]))
        plain = tuple(compress(args, self._is_plain))
        whose = thread.scope, maker, id(parameter), layer
        return self, route, caller, whose, stream, group, reduce_op, plain, sized


def _reduce_op_variable(frame: FrameType | None) -> Variable | None:
    """The argument `op` of the function of torch.distributed that makes a call, if one does."""
    if frame is None or not is_method_patch(frame.f_code):
        return None
    if frame.f_back is None or frame.f_back.f_globals is not vars(distributed_c10d):
        return None
    code = frame.f_back.f_code
    read = reader_of(code, "op")
    return Variable(1, code, "op", read) if read else None


def _reduce_op(boxed: Any, caller: Caller, frame: FrameType) -> int | None:
    """The number of a call's reduce op. Asking the box is slow, so that is the last resort."""
    if caller.reduce_op:
        number = _REDUCE_OPS.get(id(caller.reduce_op.read(frame.f_back)))  # type: ignore[arg-type]
        if number is not None:
            return number
    ask = getattr(boxed, "op", None)
    if ask is None:
        return None  # torch 2.6, where the scope has it
    return int(ask())


def _tensor(tensor: Any) -> Hashable:
    """A key for a tensor."""
    return tensor.dtype, tensor.shape


def _tensors(tensors: Any) -> Hashable:
    """A key for a list of tensors."""
    if len(tensors) == 1:
        (tensor,) = tensors
        return tensor.dtype, tensor.shape
    return tuple(map(_tensor, tensors))


# The functions that make a key of an argument with sizes, by its type.
_SIZED: dict[str, Callable[[Any], Hashable]] = {
    "Tensor": _tensor,
    "List[Tensor]": _tensors,
    "List[List[Tensor]]": lambda lists: tuple(map(_tensors, lists)),
    "List[int]": tuple,
}
