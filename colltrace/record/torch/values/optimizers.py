"""Which of an optimizer's parameters are replicated without DDP, and on which ranks.

There are three kinds of proof: a DTensor's placements, FSDP1's strategy, and that the job itself
all-reduces the parameter's `.grad`. Any other parameter may be a shard, and is left alone.
"""

import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

from colltrace.record.torch.values import modules
from colltrace.record.torch.values.ddp_models import DdpModel
from colltrace.record.torch.values.ledger import Ledger, Names
from colltrace.record.torch.values.replicas import Replicas, Selection

Members = frozenset[int]
MembersOf = Callable[[Any], Members]  # of a process group


@dataclass
class _Set:
    """Replicas, and the calls of which the newest anchors their next round."""

    replicas: Replicas
    calls: Hashable  # the members of a group, for any of its collectives; or a signature's ref


def parameters_of(optimizer: Any) -> list[Any]:
    """An optimizer's present parameters."""
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


class WatchedOptimizer:
    """An optimizer. This keeps neither it nor its parameters alive."""

    def __init__(self, optimizer: Any, members_of: MembersOf, every: int) -> None:
        parameters = parameters_of(optimizer)
        self.ids = set(map(id, parameters))
        self.flags_seen = 0  # how many inputs had not been finite when its parameters were read
        self._optimizer, self._every = weakref.ref(optimizer), every
        self._sets: list[_Set] = []
        self._of_ddp: list[Replicas] = []
        # Between its first and second steps, the all-reduces are searched for its gradients.
        self._sizes: set[int] = set()
        self._reduced: dict[Members, dict[int, Hashable]] = defaultdict(dict)  # by parameter's id
        self._steps = 0
        for members, ids in _declared_replicas(parameters, members_of).items():
            self._add_set(optimizer, members, ids, members)

    def adopt(self, model: DdpModel) -> None:
        """Take note of a DDP model, if it has some of the optimizer's parameters."""
        if model.replicas and not self.ids.isdisjoint(model.names):
            self._of_ddp.append(model.replicas)

    def replicas(self) -> list[Replicas]:
        """The sets of replicated parameters that it updates."""
        return self._of_ddp + [one.replicas for one in self._sets if one.replicas.rounds]

    def look_for_gradient(self, tensor: Any, members: Members, site: Hashable) -> None:
        """Note an all-reduce of the job's own, if its tensor is the gradient of a parameter."""
        size, optimizer = tensor.numel(), self._optimizer()
        if size not in self._sizes or optimizer is None:
            return
        for parameter in parameters_of(optimizer):
            if parameter.numel() == size and _is_gradient(tensor, parameter):
                self._reduced[members][id(parameter)] = site

    def before_step(
        self, ledger: Ledger, optimizer: Any, newest_calls: dict[Hashable, int]
    ) -> None:
        """Begin a round for each set whose ranks have communicated since the last step."""
        self._steps += 1
        if self._steps == 1:
            self._sizes = {parameter.numel() for parameter in parameters_of(optimizer)}
        elif self._steps == 2:
            self._sizes = set()
            for members, sites in self._reduced.items():
                self._add_set(optimizer, members, set(sites), next(iter(sites.values())))
        for one in self._sets:
            anchor = newest_calls.get(one.calls)
            if anchor is not None and anchor != one.replicas.anchor:
                one.replicas.begin_round(ledger, anchor)

    def _add_set(self, optimizer: Any, members: Members, ids: set[int], calls: Hashable) -> None:
        """Begin to compare the parameters with these ids."""
        if len(members) < 2:
            return
        known, owner, named = modules.parameter_names(), "the model", {}
        for number, parameter in enumerate(parameters_of(optimizer)):
            if id(parameter) in ids and parameter.requires_grad:
                owner, name = known.get(id(parameter), (owner, ""))
                if not name or name in named:
                    name = f"{name or 'parameter'} #{number}"
                named[name] = parameter
        if named:
            key = f"{len(self.ids)} {len(named)}"
            chosen = Selection(optimizer, parameters_of, list(named.values()))
            replicas = Replicas(key, Names(owner, tuple(named)), chosen, self._every)
            self._sets.append(_Set(replicas, calls))


def _is_gradient(tensor: Any, parameter: Any) -> bool:
    """Whether a tensor of a parameter's size lies where its gradient does."""
    gradient: Any = parameter.grad if parameter.is_leaf else None
    if type(gradient) is not type(tensor) or gradient.layout is not tensor.layout:
        return False
    return bool(gradient.data_ptr() == tensor.data_ptr())


def _declared_replicas(parameters: list[Any], members_of: MembersOf) -> dict[Members, set[int]]:
    """The ids of the parameters that torch knows to be replicated, by the ranks that hold them."""
    found: dict[Members, set[int]] = defaultdict(set)
    members: dict[int, Members] = {}  # by the id of their group
    for pg, parameter in (*_replicated_dtensors(parameters), *_replicated_in_fsdp1()):
        if id(pg) not in members:
            members[id(pg)] = members_of(pg)
        found[members[id(pg)]].add(id(parameter))
    return found


def _replicated_dtensors(parameters: list[Any]) -> Iterator[tuple[Any, Any]]:
    """Each DTensor with each group of its mesh that replicates it, as in HSDP."""
    for parameter in parameters:
        for dim, placement in enumerate(getattr(parameter, "placements", ())):
            if placement.is_replicate() and parameter.device_mesh.get_coordinate() is not None:
                yield parameter.device_mesh.get_group(dim), parameter


def _replicated_in_fsdp1() -> Iterator[tuple[Any, Any]]:
    """The parameters of FSDP1's hybrid and unsharded layers, each with the group of its copies."""
    for layer in modules.known_modules():
        handle = vars(layer).get("_handle")
        if not hasattr(handle, "flat_param"):
            continue
        pg = vars(layer).get("_inter_node_pg")
        if pg is None and not handle.uses_sharded_strategy:
            pg = handle.process_group
        if pg is not None:
            for parameter in handle.flat_param._params or [handle.flat_param]:
                yield pg, parameter
