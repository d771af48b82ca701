"""Which DistributedDataParallel model a call is made for."""

import linecache
import re
import sys
import weakref
from collections import Counter
from typing import Any, NamedTuple

import torch
from torch.distributed import distributed_c10d as c10d
from torch.nn.parallel import DistributedDataParallel

from colltrace.format.journal import Kind
from colltrace.record.stacks import frames_from, is_library, is_own
from colltrace.record.torch.context import Scope
from colltrace.record.torch.failures import communication_failure
from colltrace.record.torch.patching import Observation, observe
from colltrace.record.torch.session import Session
from colltrace.record.warning import message_of

# `name = DDP(...)`, and not an argument's `name=...` or a list of models.
_ASSIGNMENT = re.compile(r"\s*(?:self\.)?([A-Za-z_][\w.]*)\s*(?::[^=]+)?=\s*[\w.]+\(")
_UNKNOWN = Scope(purpose="gradients")


class _Model(NamedTuple):
    name: str
    key: str | None
    parameters: frozenset[int] = frozenset()

    def scope(self, purpose: str, awaited: bool = True) -> Scope:
        return Scope(self.name, self.key, purpose, awaited)


_models: "weakref.WeakKeyDictionary[Any, _Model]" = weakref.WeakKeyDictionary()
_made_on: "weakref.WeakKeyDictionary[Any, int]" = weakref.WeakKeyDictionary()  # counts, by group
_names: Counter[str] = Counter()


def install() -> None:
    observe(DistributedDataParallel, "__init__", _construct)
    observe(DistributedDataParallel, "__setstate__", _copy)
    observe(DistributedDataParallel, "_pre_forward", _pre_forward)
    observe(DistributedDataParallel, "_sync_buffers", _sync_buffers)


def reducing(op: str, from_python: bool) -> Scope | None:
    """The model whose gradients this thread reduces, if it does."""
    if torch._C._current_graph_task_id() == -1:
        return None
    node = torch._C._current_autograd_node()
    if node is None:  # a static graph's first step reduces all buckets in a final callback
        is_static = any(model.static_graph for model in list(_models))
        return _UNKNOWN if is_static and op == "all_reduce" and not from_python else None
    parameter = id(getattr(node, "variable", None))
    owners = [model for model in list(_models.values()) if parameter in model.parameters]
    if len(owners) == 1:
        return owners[0].scope("gradients", awaited=False)
    return _UNKNOWN if owners else None


def within(session: Session, scope: Scope) -> Observation:
    """Put down the calls that the observed function makes to a scope."""
    outer = session.set_scope(scope)
    _, error = yield
    session.set_scope(outer)
    tickets = session.kernels.drain(session.bin("scope")) if scope.awaited else []
    failure = None if error is None else communication_failure(message_of(error))
    if error is None:
        session.settled(tickets)
    elif failure is not None:
        for ticket in tickets:
            session.failed(ticket, failure, message_of(error))


def _construct(session: Session, model: Any, module: Any, *args: Any, **kwargs: Any) -> Observation:
    pg = kwargs.get("process_group") or next(
        (arg for arg in args if isinstance(arg, c10d.ProcessGroup)), c10d._world.default_pg
    )
    if not (isinstance(pg, c10d.ProcessGroup) and isinstance(module, torch.nn.Module)):
        return
    if kwargs.get("device_mesh") is not None:
        pg = kwargs["device_mesh"]
    ordinal = _made_on[pg] = _made_on.get(pg, -1) + 1
    known = _Model(_name(module), str(ordinal))
    yield from within(session, known.scope("setup"))
    _remember(session, model, known)


def _copy(session: Session, model: Any, state: Any) -> Observation:
    """One rank alone may make a copy, so it has no key and takes none from later models."""
    if (yield).error is None:
        _remember(session, model, _Model(f"copy of {type(model.module).__name__}", None))


def _remember(session: Session, model: Any, known: _Model) -> None:
    if hasattr(model, "static_graph"):  # or its construction failed
        _models[model] = known._replace(parameters=frozenset(map(id, model.module.parameters())))
        session.kernels.forget()


def _name(module: Any) -> str:
    callers = (frame for frame in frames_from(sys._getframe()) if not is_own(frame.f_code))
    caller, assignment = next(callers, None), None
    if caller and not is_library(caller.f_code.co_filename):
        line = linecache.getline(caller.f_code.co_filename, caller.f_lineno)
        assignment = _ASSIGNMENT.match(line)
    name = assignment[1] if assignment else type(module).__name__
    _names[name] += 1
    return name if _names[name] == 1 else f"{name}#{_names[name]}"


def _pre_forward(session: Session, model: Any, /, *_: Any, **__: Any) -> Observation:
    if torch.is_grad_enabled():
        session.mark(Kind.FORWARD)
    if known := _models.get(model):
        yield from within(session, known.scope("setup"))


def _sync_buffers(session: Session, model: Any) -> Observation:
    if known := _models.get(model):
        yield from within(session, known.scope("buffers"))
