"""Which DistributedDataParallel model a call is made for."""

import functools
import re
import sys
import weakref
from collections import Counter
from typing import Any, NamedTuple

import torch
from torch.distributed import distributed_c10d as c10d
from torch.nn.parallel import DistributedDataParallel

from colltrace.format.journal import Kind
from colltrace.record.files import line_of
from colltrace.record.packages import is_library
from colltrace.record.stacks import frames_from, is_own
from colltrace.record.torch.context import Scope
from colltrace.record.torch.patching import Observation, observe
from colltrace.record.torch.scopes import patch_with_scope, within
from colltrace.record.torch.session import Session

# `name = DDP(...)`, and not an argument's `name=...` or a list of models.
_ASSIGNMENT = re.compile(r"\s*(?:else:\s*)?(?:self\.)?([A-Za-z_][\w.]*)\s*(?::[^=]+)?=\s*[\w.]+\(")
_FORWARD = int(Kind.FORWARD)
_UNKNOWN = Scope(purpose="gradients")
_scope = functools.lru_cache(Scope)  # cheaper than making one in every step


class _Model(NamedTuple):
    """A DDP model: its name for people, its key among ranks, and its parameters' ids."""

    name: str
    key: str | None
    parameters: frozenset[int] = frozenset()

    def scope(self, purpose: str, awaited: bool = True) -> Scope:
        """The scope of the model's calls for some purpose."""
        return _scope(self.name, self.key, purpose, awaited)


_models: "weakref.WeakKeyDictionary[Any, _Model]" = weakref.WeakKeyDictionary()
_made_on: "weakref.WeakKeyDictionary[Any, int]" = weakref.WeakKeyDictionary()  # counts, by group
_names: Counter[str] = Counter()


def install() -> None:
    """Patch DistributedDataParallel."""
    observe(DistributedDataParallel, "__init__", _construct)
    observe(DistributedDataParallel, "__setstate__", _copy)
    patch_with_scope(DistributedDataParallel, "_pre_forward", _begin_forward)
    patch_with_scope(DistributedDataParallel, "_sync_buffers", _buffers_scope)


def name_of(model: Any) -> str:
    """A model's name for people."""
    known = _models.get(model)
    return known.name if known else type(model.module).__name__


def reducing(op: str, from_python: bool) -> Scope | None:
    """The model whose gradients this thread reduces, if it does."""
    if torch._C._current_graph_task_id() == -1:
        return None
    node = torch._C._current_autograd_node()
    if node is None:  # a static graph's first step reduces all buckets in a final callback
        if from_python or op != "all_reduce":
            return None
        return _UNKNOWN if any(model.static_graph for model in list(_models)) else None
    parameter = id(getattr(node, "variable", None))
    owners = [model for model in list(_models.values()) if parameter in model.parameters]
    if len(owners) == 1:
        return owners[0].scope("gradients", awaited=False)
    return _UNKNOWN if owners else None


def _construct(session: Session, model: Any, module: Any, *args: Any, **kwargs: Any) -> Observation:
    """Observe the making of a model, whose key is its number among the models of its group."""
    pg = _group_among(*args, kwargs.get("process_group"))
    if pg is None or not isinstance(module, torch.nn.Module):
        return
    if kwargs.get("device_mesh") is not None:
        pg = kwargs["device_mesh"]
    ordinal = _made_on[pg] = _made_on.get(pg, -1) + 1
    known = _Model(_name(module), str(ordinal))
    yield from within(session, known.scope("setup"))
    _remember(session, model, known)


def _group_among(*arguments: Any) -> Any:
    """The process group among some arguments, else the default one, if there is one."""
    for argument in arguments:
        if isinstance(argument, c10d.ProcessGroup):
            return argument
    return c10d._world.default_pg


def _copy(session: Session, model: Any, state: Any) -> Observation:
    """Observe the copying of a model. One rank alone may do that, so a copy has no key."""
    if (yield).error is None:
        _remember(session, model, _Model(f"copy of {type(model.module).__name__}", None))


def _remember(session: Session, model: Any, known: _Model) -> None:
    """Note a model and its parameters, unless its construction failed."""
    if hasattr(model, "static_graph"):
        _models[model] = known._replace(parameters=frozenset(map(id, model.module.parameters())))
        session.kernels.forget()


def _name(module: Any) -> str:
    """A new model's name: its variable's or else its class's, numbered if it is taken."""
    name = _assigned_variable() or type(module).__name__
    _names[name] += 1
    return name if _names[name] == 1 else f"{name}#{_names[name]}"


def _assigned_variable() -> str | None:
    """The variable that the calling line assigns to, if that line is the user's."""
    for frame in frames_from(sys._getframe()):
        if is_own(frame.f_code):
            continue
        if is_library(frame.f_code.co_filename):
            return None
        assignment = _ASSIGNMENT.match(line_of(frame.f_code.co_filename, frame.f_lineno))
        return assignment[1] if assignment else None
    return None


def _begin_forward(session: Session, args: tuple[Any, ...]) -> Scope | None:
    """Mark the start of a forward pass, and give the scope in which DDP may rebuild its buckets."""
    known = _models.get(args[0])
    if torch.is_grad_enabled():
        session.mark(_FORWARD)
    return known.scope("setup") if known else None


def _buffers_scope(session: Session, args: tuple[Any, ...]) -> Scope | None:
    """The scope of the broadcast of a model's buffers."""
    known = _models.get(args[0])
    return known.scope("buffers") if known else None
