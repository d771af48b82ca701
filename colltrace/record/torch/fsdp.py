"""Which layer of a fully sharded model a call is made for. FSDP is patched if it is imported.

The layer is read from a variable on the call's stack. A patch on the functions that hold it would
run several times for each layer in each step.
"""

import functools
import os
import sys
import weakref
from collections import Counter
from types import CodeType, FrameType
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from colltrace.format.journal import Kind
from colltrace.record.imports import after_import
from colltrace.record.stacks import frames_from
from colltrace.record.torch.context import Scope
from colltrace.record.torch.patching import Observation, observe, replace
from colltrace.record.torch.session import Session, attempt_shallow, live
from colltrace.record.variables import Variable, reader_of

_PACKAGE = "torch.distributed.fsdp"
_ROOT = "root"
_FORWARD = int(Kind.FORWARD)
# The functions that make a layer's calls, by their module in the package and their name. Each has
# the variable that holds the layer's parameter group (FSDP2) or handle (FSDP1), and a purpose.
_LAYER_FUNCTIONS = {
    ("_fsdp_param_group.py", "unshard"): ("self", "parameters"),
    ("_fsdp_param_group.py", "post_backward"): ("self", "gradients"),
    ("_flat_param.py", "unshard"): ("self", "parameters"),
    ("_runtime_utils.py", "_reduce_grad"): ("handle", "gradients"),
    ("_runtime_utils.py", "_reduce_grad_no_shard"): ("handle", "gradients"),
}
_handle_names: "weakref.WeakKeyDictionary[Any, str]" = weakref.WeakKeyDictionary()
# Layers that are sharded without a sharded parent are all roots. The order in which they were made
# on their process group tells them apart, whichever of them a rank runs.
_root_names: "weakref.WeakKeyDictionary[Any, Scope]" = weakref.WeakKeyDictionary()
_made_on: "weakref.WeakKeyDictionary[Any, Counter[Any]]" = weakref.WeakKeyDictionary()


def install() -> None:
    """Patch FSDP as soon as it is imported."""
    after_import(_PACKAGE, _patch)


def layer_variable(frame: FrameType | None) -> Variable | None:
    """The variable that holds the layer for which a frame makes a call, if it does."""
    for depth, outer in enumerate(frames_from(frame)):
        code = outer.f_code
        name, _ = _LAYER_FUNCTIONS.get(_function_of(code), (None, None))
        if name and (read := reader_of(code, name)):
            return Variable(depth, code, name, read)
    return None


def layer_scope(frame: FrameType | None) -> Scope | None:
    """The owner and purpose of the call that a frame makes, if it is for a layer with a name."""
    variable = layer_variable(frame)
    if variable is None:
        return None
    _, purpose = _LAYER_FUNCTIONS[_function_of(variable.code)]
    return _scope_of(variable.value_above(frame), purpose)


def _function_of(code: CodeType) -> tuple[str, str]:
    """The names of a function's file and of itself."""
    return os.path.basename(code.co_filename), code.co_name


def _patch() -> None:
    """Patch both generations of FSDP. Where a function is missing, calls only lack their owner."""
    state = "_fully_shard._fsdp_state:FSDPState"
    patches: tuple[tuple[Any, str, str, Any], ...] = (
        (observe, "_fully_shard._fsdp_param_group:FSDPParamGroup", "__init__", _construct_group),
        (observe, state, "_init_fqns", _name_groups),
        (_precede_root, state, "_root_pre_forward", _mark_forward),
        (observe, "_flat_param:FlatParamHandle", "__init__", _construct_handle),
        (observe, "_runtime_utils", "_root_pre_forward", _wrapper_forward),
    )
    for patch, place, name, function in patches:
        module_name, _, class_name = place.partition(":")
        owner = sys.modules.get(f"{_PACKAGE}.{module_name}")
        if class_name:
            owner = getattr(owner, class_name, None)
        if owner is not None and name in vars(owner):
            patch(owner, name, function)


def _scope_of(holder: Any, purpose: str) -> Scope | None:
    """The scope of the calls for the layer of a parameter group or a handle, if that has a name."""
    name = getattr(holder, "_module_fqn", None)
    if name is None and holder in _handle_names:
        name = _handle_names.get(holder)
    if name is None:
        return None
    if name:
        return Scope(name, name, purpose)
    root = _root_names.get(holder) or Scope(_ROOT)
    return Scope(root.owner, root.owner_key, purpose)


def _construct_group(session: Session, group: Any, *_: Any, **__: Any) -> Observation:
    """Observe the making of a parameter group in FSDP2."""
    yield
    session.kernels.forget()  # it may have the address of an earlier one
    mesh_info = getattr(group, "mesh_info", None)
    pg = getattr(mesh_info, "shard_process_group", None)
    if mesh_info is not None and pg is not None and getattr(group, "modules", None):
        _number(group, group.modules[0], pg, mesh_info.mesh.ndim)


def _construct_handle(session: Session, handle: Any, *_: Any, **__: Any) -> Observation:
    """Observe the making of a handle in FSDP1."""
    yield
    session.kernels.forget()  # it may have the address of an earlier one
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


def _name_groups(session: Session, *_: Any, **__: Any) -> Observation:
    """Observe the naming of FSDP2's parameter groups, in a model's first forward pass."""
    yield
    session.kernels.forget()


def _precede_root(owner: Any, name: str, action: Any) -> None:
    """Patch the start of each layer's forward pass in FSDP2, to act at the first: the root's."""
    original = vars(owner)[name]

    @functools.wraps(original)
    def wrapper(state: Any, /, *args: Any, **kwargs: Any) -> Any:
        context = getattr(state, "_state_ctx", None)
        is_root = getattr(context, "iter_forward_root", state) is None
        if is_root and not is_dynamo_compiling() and live.session:
            attempt_shallow(action, live.session)
        return original(state, *args, **kwargs)

    replace(owner, name, wrapper)


def _mark_forward(session: Session) -> None:
    """Mark the start of a forward pass, unless it records no gradients or is a recomputation."""
    in_backward = torch._C._current_graph_task_id() != -1
    if torch.is_grad_enabled() and not in_backward:
        session.mark(_FORWARD)


def _wrapper_forward(session: Session, state: Any, module: Any, *_: Any) -> Observation:
    """Observe the start of a layer's forward pass in FSDP1, which learns there if it is root."""
    is_new = state._is_root is None
    yield
    if not state._is_root:
        return
    if torch.is_grad_enabled():
        session.mark(_FORWARD)
    if is_new or not _handle_names:
        _name_handles(session, module)


def _name_handles(session: Session, root: Any) -> None:
    """Name each of FSDP1's handles after its layer."""
    for name, layer in root.named_modules():
        handle = vars(layer).get("_handle")
        if handle is not None:
            parts = [part for part in name.split(".") if not part.endswith("_wrapped_module")]
            _handle_names[handle] = ".".join(parts)
            session.kernels.forget()
