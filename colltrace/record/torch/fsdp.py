"""Which layer of a fully sharded model a call is made for. FSDP is patched if it is imported."""

import functools
import sys
import weakref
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


def install() -> None:
    after_import(_PACKAGE, _patch)


def _patch() -> None:
    gathering, reducing = (functools.partial(_layer, use) for use in ("parameters", "gradients"))
    patches = (
        ("_fully_shard._fsdp_state", "FSDPState", "_root_pre_forward", _state_forward),
        ("_fully_shard._fsdp_param_group", "FSDPParamGroup", "unshard", gathering),
        ("_fully_shard._fsdp_param_group", "FSDPParamGroup", "post_backward", reducing),
        ("_runtime_utils", "", "_root_pre_forward", _wrapper_forward),
        ("_flat_param", "FlatParamHandle", "unshard", gathering),
        ("_runtime_utils", "", "_reduce_grad", _reduce_handle),
        ("_runtime_utils", "", "_reduce_grad_no_shard", _reduce_handle),
    )
    for module_name, class_name, name, observer in patches:
        module = sys.modules.get(f"{_PACKAGE}.{module_name}")
        owner = getattr(module, class_name, None) if class_name else module
        if owner is not None and name in vars(owner):  # without it, calls only lack their owner
            observe(owner, name, observer)


def _layer(purpose: str, session: Session, holder: Any, /, *_: Any, **__: Any) -> Observation:
    name = getattr(holder, "_module_fqn", None)
    name = _handle_names.get(holder) if name is None else name
    if name is not None:
        yield from within(session, Scope(name or _ROOT, name or _ROOT, purpose))


def _reduce_handle(session: Session, state: Any, handle: Any) -> Observation:
    return _layer("gradients", session, handle)


def _state_forward(session: Session, state: Any, *_: Any) -> Observation:
    """Every layer comes here, and the first of a pass is the root."""
    is_first = getattr(state._state_ctx, "iter_forward_root", state) is None
    if is_first and torch.is_grad_enabled() and torch._C._current_graph_task_id() == -1:
        session.mark(Kind.FORWARD)
    yield


def _wrapper_forward(session: Session, state: Any, module: Any, *_: Any) -> Observation:
    is_new = state._is_root is None
    yield
    if state._is_root and torch.is_grad_enabled():
        session.mark(Kind.FORWARD)
    if state._is_root and (is_new or not _handle_names):
        for name, layer in module.named_modules():
            if (handle := vars(layer).get("_handle")) is not None:
                parts = (part for part in name.split(".") if not part.endswith("_wrapped_module"))
                _handle_names[handle] = ".".join(parts)
