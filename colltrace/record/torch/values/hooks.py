"""Switching the value checks on, and the places in torch at which they hear of a step."""

import os
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.nn.parallel import DistributedDataParallel
from torch.optim import optimizer as optimizers

from colltrace.record.imports import after_import
from colltrace.record.meeting import first_proposal
from colltrace.record.torch.patching import hide_from_dynamo
from colltrace.record.torch.scopes import patch_with_scope
from colltrace.record.torch.session import Session, live
from colltrace.record.torch.values import modules, scalers
from colltrace.record.torch.values.inspector import Inspector
from colltrace.record.warning import warn_once

_DEFAULT_EVERY = 16
_SECRET_KEY = "colltrace/values"
_NO_SECRET = "whether replicas agree: the job's store gave the ranks no common key for digests"
_SHARDED_SCALER = "torch.distributed.fsdp.sharded_grad_scaler"


def start(session: Session, store: Any) -> None:
    """Check values from the initialization that has just ended, which has this store."""
    own = os.urandom(16).hex()
    secret = first_proposal(store, _SECRET_KEY, own)
    if secret is None:
        session.recording.add_limit(_NO_SECRET)
    inspector = Inspector(session, (secret or own).encode(), _every())
    session.recording.tasks.append(inspector.ledger.reader.deliver)
    session.recording.before_close.append(inspector.ledger.reader.deliver)
    session.recording.note_value_checks()
    _install()
    session.values = inspector
    session.kernels.forget()


def _every() -> int:
    """Of how many steps one has its replicas compared in full."""
    value = os.environ.get("COLLTRACE_VALUES_EVERY") or str(_DEFAULT_EVERY)
    if value.isdecimal() and len(value) < 10 and int(value) > 0:
        return int(value)
    warn_once(
        f"COLLTRACE_VALUES_EVERY is {value!r}, not a number from 1 up; using {_DEFAULT_EVERY}"
    )
    return _DEFAULT_EVERY


@cache
def _install() -> None:
    """Patch torch, once."""
    hide_from_dynamo()
    modules.install()
    _precede(DistributedDataParallel, "_post_forward", _after_forward)
    _precede(DistributedDataParallel, "_sync_final_model", Inspector.after_join)
    optimizers.register_optimizer_step_pre_hook(_before_step)
    optimizers.register_optimizer_step_post_hook(_after_step)
    _patch_scaler(torch.amp.GradScaler)
    after_import(
        _SHARDED_SCALER, lambda: _patch_scaler(sys.modules[_SHARDED_SCALER].ShardedGradScaler)
    )


def _precede(owner: type, name: str, action: Callable[..., None], arguments: int = 1) -> None:
    """Before a method, call an action with the inspector and so many of the first arguments."""

    def act(session: Session, args: tuple[Any, ...]) -> None:
        if isinstance(inspector := session.values, Inspector):
            inspector.guarded(action, inspector, *args[:arguments])

    if name in vars(owner):
        patch_with_scope(owner, name, act)


def _after_forward(inspector: Inspector, model: Any) -> None:
    """Note a DDP model's forward pass, if a backward pass may follow."""
    if torch.is_grad_enabled():
        inspector.after_forward(model)


def _patch_scaler(scaler: type) -> None:
    """Patch a class of GradScaler."""
    _precede(scaler, "scale", _before_scale, arguments=2)
    _precede(scaler, "update", _before_update)


def _before_scale(inspector: Inspector, scaler: Any, loss: Any = None) -> None:
    """Note a loss that is about to be scaled."""
    if scaler._enabled:
        scalers.before_scale(inspector.ledger, loss)


def _before_update(inspector: Inspector, scaler: Any) -> None:
    """Note the end of a scaler's step."""
    if scaler._enabled:
        scalers.before_update(inspector.ledger, scaler)


def _before_step(optimizer: Any, args: Any, kwargs: Any) -> None:
    """The hook before every optimizer's step."""
    if not is_dynamo_compiling() and (inspector := _inspector()):
        inspector.guarded(inspector.before_step, optimizer)


def _after_step(optimizer: Any, args: Any, kwargs: Any) -> None:
    """The hook after every optimizer's step."""
    if not is_dynamo_compiling() and (inspector := _inspector()):
        inspector.guarded(inspector.after_step, optimizer)


def _inspector() -> Inspector | None:
    """The inspector of the present session, if it has one."""
    values = live.session.values if live.session else None
    return values if isinstance(values, Inspector) else None
