"""The ends of backward passes and of optimizer steps."""

import sys
from types import FrameType
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from colltrace.format.journal import Kind
from colltrace.record import steps
from colltrace.record.stacks import frames_from
from colltrace.record.torch.context import thread
from colltrace.record.torch.ddp import conclude_awaited
from colltrace.record.torch.patching import Observation, observe
from colltrace.record.torch.session import Session, attempt, live


def install() -> None:
    """Patch the start of the autograd engine, and hook every optimizer."""
    observe(torch.autograd.graph, "_engine_run_backward", _backward)
    register_optimizer_step_post_hook(_stepped)


def _backward(session: Session, *_: Any, accumulate_grad: bool = False, **__: Any) -> Observation:
    """Observe a backward pass, which is the origin of the calls that torch's threads make in it."""
    if thread.name is None or torch._C._current_graph_task_id() != -1:
        return  # within another pass, as under activation checkpointing
    origin = session.origin_here()
    session.backwards.append(origin)
    try:
        session.set_origin(origin)
        _, error = yield
    finally:
        session.backwards.remove(origin)
    if session.backwards:
        session.set_origin(session.backwards[-1])
    conclude_awaited(session, "gradients", error)
    if error is None and accumulate_grad:  # autograd.grad reduces no gradients
        session.mark(Kind.BACKWARD)


def _stepped(optimizer: Any, args: Any, kwargs: Any) -> None:
    """The hook that torch's wrapper of `step` calls after each step."""
    if not torch.compiler.is_dynamo_compiling() and live.session:
        attempt(_mark_outermost_step, sys._getframe().f_back)


def _mark_outermost_step(wrapper: FrameType) -> None:
    """Mark a step, unless it lies within another: an optimizer may call its parent class's."""
    if not any(frame.f_code is wrapper.f_code for frame in frames_from(wrapper.f_back)):
        steps.mark_by_optimizer()
