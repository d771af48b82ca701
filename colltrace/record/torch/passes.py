"""The ends of backward passes and of optimizer steps."""

import sys
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from colltrace.format.journal import Kind
from colltrace.record import steps
from colltrace.record.stacks import frames_from
from colltrace.record.torch.context import thread
from colltrace.record.torch.failures import communication_failure
from colltrace.record.torch.patching import Observation, observe
from colltrace.record.torch.session import Session, attempt, live
from colltrace.record.warning import message_of


def install() -> None:
    observe(torch.autograd.graph, "_engine_run_backward", _backward)
    register_optimizer_step_post_hook(_stepped)


def _backward(session: Session, *_: Any, accumulate_grad: bool = False, **__: Any) -> Observation:
    if thread.name is None or torch._C._current_graph_task_id() != -1:
        return  # within another pass, as under activation checkpointing
    origin = session.origin_here()
    session.backwards.append(origin)
    session.set_origin(origin)
    _, error = yield
    session.backwards.remove(origin)
    if session.backwards:
        session.set_origin(session.backwards[-1])
    buckets = session.kernels.drain(session.bin("gradients"))
    if error is None:
        session.settled(buckets)
        if accumulate_grad:  # autograd.grad reduces no gradients
            session.mark(Kind.BACKWARD)
    elif (failure := communication_failure(message_of(error))) is not None:
        for ticket in buckets:
            session.failed(ticket, failure, message_of(error))


def _stepped(optimizer: Any, args: Any, kwargs: Any) -> None:
    if not torch.compiler.is_dynamo_compiling() and live.session:
        attempt(_mark_outermost_step)


def _mark_outermost_step() -> None:
    """An optimizer may call another's step, or its parent class's."""
    step = sys._getframe(3)
    if not any(frame.f_code is step.f_code for frame in frames_from(step.f_back)):
        steps.mark_by_optimizer()
