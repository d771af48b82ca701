"""What a DistributedDataParallel model replicates, and which parameters are in which bucket."""

from operator import attrgetter
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from colltrace.record.torch.values.ledger import Ledger, Names
from colltrace.record.torch.values.replicas import Replicas, Selection


class DdpModel:
    """A DDP model, which this does not keep alive. `members` are the ranks of its group."""

    def __init__(self, model: Any, owner: str, members: frozenset[int], every: int) -> None:
        reduced = {id(parameter) for parameter in model._module_parameters}
        named = {
            name: parameter
            for name, parameter in model.module.named_parameters()
            if id(parameter) in reduced and parameter.requires_grad
        }
        self.names = {id(parameter): name for name, parameter in named.items()}
        self.replicas = None
        if named:
            chosen = Selection(model, attrgetter("_module_parameters"), list(named.values()))
            self.replicas = Replicas("ddp", Names(owner, tuple(named)), chosen, every)
        self._owner, self._members = owner, members
        self._buckets: list[tuple[int, Names | None]] = []  # their elements, and what they hold
        self._layout: tuple[int, bool] | None = None  # what the buckets were read from
        self._next_bucket = 0
        self.awaits_round = False

    def after_forward(self, model: Any) -> None:
        """Prepare for a backward pass. In one, the reducer is locked and cannot be asked."""
        self._next_bucket, self.awaits_round = 0, True
        layout = id(model.reducer), model._has_rebuilt_buckets
        if layout == self._layout:
            return
        self._layout, self._buckets = layout, []
        for bucket in buckets_of(model):
            parameters = bucket.parameters()
            names = tuple(self.names[id(one)] for one in parameters if id(one) in self.names)
            elements = sum(parameter.numel() for parameter in parameters)
            self._buckets.append((elements, Names(self._owner, names) if names else None))

    def reduces(
        self, ledger: Ledger, call: int, members: frozenset[int], elements: int
    ) -> Names | None:
        """Note an all-reduce of gradients, and give the parameters of its bucket if it is one."""
        # On another group it is a hook's, for tensor parallelism or local SGD, and proves nothing.
        if self.awaits_round and self.replicas and members == self._members:
            self.awaits_round = False
            self.replicas.begin_round(ledger, call)
        return self.take_bucket(elements)

    def take_bucket(self, elements: int) -> Names | None:
        """Go past the pass's next bucket of this size, and give its parameters."""
        for at in range(self._next_bucket, len(self._buckets)):
            size, names = self._buckets[at]
            if size == elements:
                self._next_bucket = at + 1
                return names
        return None


def buckets_of(model: Any) -> Any:
    """A model's buckets. The reducer lists them by making a second set, which gets no memory."""
    keys, set_excluded = torch._C.DispatchKey, torch._C._SetExcludeDispatchKeyGuard
    with set_excluded(keys.Python, False), set_excluded(keys.PythonTLSSnapshot, False), _OnMeta():
        return model.reducer._get_zeros_like_grad_buckets()


class _OnMeta(TorchDispatchMode):  # type: ignore[misc]
    """Has `zeros_like` make tensors that have a shape and no elements."""

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        if operator is torch.ops.aten.zeros_like.default:
            return torch.empty(args[0].shape, dtype=args[0].dtype, device="meta")
        return operator(*args, **(kwargs or {}))
