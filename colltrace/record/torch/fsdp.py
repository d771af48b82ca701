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
from colltrace.record.torch.ddp import within
from colltrace.record.torch.patching import Observation, observe
from colltrace.record.torch.session import Session

_PACKAGE = "torch.distributed.fsdp"
_ROOT = "root"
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
    gathering = functools.partial(_layer, "parameters")
    reducing = functools.partial(_layer, "gradients")
    patches = (
        ("_fully_shard._fsdp_param_group", "FSDPParamGroup", "__init__", _construct_group),
        ("_flat_param", "FlatParamHandle", "__init__", _construct_handle),
        ("_fully_shard._fsdp_state", "FSDPState", "_root_pre_forward", _state_forward),
        ("_fully_shard._fsdp_param_group", "FSDPParamGroup", "unshard", gathering),
        ("_fully_shard._fsdp_param_group", "FSDPParamGroup", "post_backward", reducing),
        ("_runtime_utils", "", "_root_pre_forward", _wrapper_forward),
        ("_flat_param", "FlatParamHandle", "unshard", gathering),
        ("_runtime_utils", "", "_reduce_grad", _reduce_handle),
        ("_runtime_utils", "", "_reduce_grad_no_shard", _reduce_handle),
    )
    for module_name, class_name, name, observer in patches:
        owner = sys.modules.get(f"{_PACKAGE}.{module_name}")
        if class_name:
            owner = getattr(owner, class_name, None)
        if owner is not None and name in vars(owner):
            observe(owner, name, observer)


def _layer(purpose: str, session: Session, holder: Any, /, *_: Any, **__: Any) -> Observation:
    """Observe a function that communicates for the layer of a parameter group or a handle."""
    name = getattr(holder, "_module_fqn", None)
    if name is None:
        name = _handle_names.get(holder)
    if name:
        yield from within(session, Scope(name, name, purpose))
    elif name is not None:
        root = _root_names.get(holder, Scope(_ROOT))
        yield from within(session, root._replace(purpose=purpose))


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


def _reduce_handle(session: Session, state: Any, handle: Any) -> Observation:
    """Observe FSDP1's reduction of a layer's gradients."""
    return _layer("gradients", session, handle)


def _state_forward(session: Session, state: Any, *_: Any) -> Observation:
    """Observe the start of a layer's forward pass in FSDP2. The first of a pass is the root."""
    is_first = getattr(state._state_ctx, "iter_forward_root", state) is None
    in_backward = torch._C._current_graph_task_id() != -1
    if is_first and torch.is_grad_enabled() and not in_backward:
        session.mark(Kind.FORWARD)
    yield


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
