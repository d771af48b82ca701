"""Which layer of a fully sharded model a call is made for. FSDP is patched if it is imported."""

import functools
import sys
import weakref
from collections import Counter
from typing import Any

import torch

from colltrace.format.journal import Kind
from colltrace.record.imports import after_import
from colltrace.record.torch.context import Scope
from colltrace.record.torch.patching import Observation, observe
from colltrace.record.torch.scopes import patch_with_scope
from colltrace.record.torch.session import Session

_PACKAGE = "torch.distributed.fsdp"
_ROOT = "root"
_scope = functools.lru_cache(maxsize=1 << 12)(Scope)  # cheaper than making one
_handle_names: "weakref.WeakKeyDictionary[Any, str]" = weakref.WeakKeyDictionary()
# Layers that are sharded without a sharded parent are all roots. The order in which they were made
# on their process group tells them apart, whichever of them a rank runs.
_root_names: "weakref.WeakKeyDictionary[Any, Scope]" = weakref.WeakKeyDictionary()
_made_on: "weakref.WeakKeyDictionary[Any, Counter[Any]]" = weakref.WeakKeyDictionary()


def install() -> None:
    """Patch FSDP as soon as it is imported."""
    after_import(_PACKAGE, _patch)


def _patch() -> None:
    """Patch both generations of FSDP. Where a function is missing, calls only lack their owner."""
    group, handle = "_fully_shard._fsdp_param_group:FSDPParamGroup", "_flat_param:FlatParamHandle"
    patches: tuple[tuple[Any, str, str, Any], ...] = (
        (observe, group, "__init__", _construct_group),
        (patch_with_scope, "_fully_shard._fsdp_state:FSDPState", "_root_pre_forward", _mark_root),
        (patch_with_scope, group, "unshard", _gathering),
        (patch_with_scope, group, "post_backward", _reducing),
        (observe, handle, "__init__", _construct_handle),
        (observe, "_runtime_utils", "_root_pre_forward", _wrapper_forward),
        (patch_with_scope, handle, "unshard", _gathering),
        (patch_with_scope, "_runtime_utils", "_reduce_grad", _reducing),
        (patch_with_scope, "_runtime_utils", "_reduce_grad_no_shard", _reducing),
    )
    for patch, place, name, function in patches:
        module_name, _, class_name = place.partition(":")
        owner = sys.modules.get(f"{_PACKAGE}.{module_name}")
        if class_name:
            owner = getattr(owner, class_name, None)
        if owner is not None and name in vars(owner):
            patch(owner, name, function)


def _gathering(session: Session, args: tuple[Any, ...]) -> Scope | None:
    """The scope of a method that gathers the parameters of a parameter group or a handle."""
    return _layer_scope(args[0], "parameters")


def _reducing(session: Session, args: tuple[Any, ...]) -> Scope | None:
    """The scope of FSDP2's `post_backward(group, ...)`, or of FSDP1's `_reduce_grad(_, handle)`."""
    is_group = hasattr(args[0], "_module_fqn")
    return _layer_scope(args[0] if is_group else args[-1], "gradients")


def _layer_scope(holder: Any, purpose: str) -> Scope | None:
    """The scope of the calls for the layer of a parameter group or a handle, if that has a name."""
    name = getattr(holder, "_module_fqn", None)
    if name is None:
        name = _handle_names.get(holder)
    if name is None:
        return None
    if name:
        return _scope(name, name, purpose)
    root = _root_names.get(holder) or Scope(_ROOT)
    return _scope(root.owner, root.owner_key, purpose)


def _construct_group(session: Session, group: Any, *_: Any, **__: Any) -> Observation:
    """Observe the making of a parameter group in FSDP2."""
    yield
    mesh_info = getattr(group, "mesh_info", None)
    pg = getattr(mesh_info, "shard_process_group", None)
    if mesh_info is not None and pg is not None and getattr(group, "modules", None):
        _number(group, group.modules[0], pg, mesh_info.mesh.ndim)


def _construct_handle(session: Session, handle: Any, *_: Any, **__: Any) -> Observation:
    """Observe the making of a handle in FSDP1."""
    yield
    module = getattr(handle, "_fully_sharded_module", None)
    pg = getattr(handle, "process_group", None)
    if module is not None and pg is not None:
        _number(handle, module, pg, getattr(handle, "_sharding_strategy", None))


def _number(holder: Any, module: Any, pg: Any, layout: Any) -> None:
    """Name a layer for the case that it is a root: for people, after its class."""
    made, name = _made_on.setdefault(pg, Counter()), type(module).__name__
    made.update([layout, (layout, name)])
    number = made[layout, name]
    if number > 1:
        name = f"{name}#{number}"
    _root_names[holder] = Scope(name, f"{_ROOT} {made[layout]}")


def _mark_root(session: Session, args: tuple[Any, ...]) -> None:
    """Mark the start of a layer's forward pass in FSDP2, if it is the first of a pass: the root."""
    state = args[0]
    if getattr(state._state_ctx, "iter_forward_root", state) is not None:
        return
    in_backward = torch._C._current_graph_task_id() != -1
    if torch.is_grad_enabled() and not in_backward:
        session.mark(Kind.FORWARD)


def _wrapper_forward(session: Session, state: Any, module: Any, *_: Any) -> Observation:
    """Observe the start of a layer's forward pass in FSDP1, which learns there if it is root."""
    is_new = state._is_root is None
    yield
    if not state._is_root:
        return
    if torch.is_grad_enabled():
        session.mark(Kind.FORWARD)
    if is_new or not _handle_names:
        _name_handles(module)


def _name_handles(root: Any) -> None:
    """Name each of FSDP1's handles after its layer."""
    for name, layer in root.named_modules():
        handle = vars(layer).get("_handle")
        if handle is not None:
            parts = [part for part in name.split(".") if not part.endswith("_wrapped_module")]
            _handle_names[handle] = ".".join(parts)
