"""The ends of backward passes and of optimizer steps."""

import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.optim.optimizer import register_optimizer_step_post_hook

from colltrace.format.journal import Kind
from colltrace.record import steps
from colltrace.record.torch.context import Origin, thread
from colltrace.record.torch.patching import replace
from colltrace.record.torch.scopes import end_awaited, fail_awaited
from colltrace.record.torch.session import Session, attempt, attempt_shallow, live

_BACKWARD = int(Kind.BACKWARD)
_graph_task = torch._C._current_graph_task_id


def install() -> None:
    """Patch the start of the autograd engine, and hook every optimizer."""
    graph = torch.autograd.graph
    replace(graph, "_engine_run_backward", _watching_backward(graph._engine_run_backward))
    register_optimizer_step_post_hook(_stepped)


def _watching_backward(original: Callable[..., Any]) -> Callable[..., Any]:
    """The patch of a backward pass, which is the origin of the calls of torch's threads in it."""

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return original(*args, **kwargs)
        session = live.session
        is_nested = thread.name is None or _graph_task() != -1  # as under activation checkpointing
        if session is None or is_nested:
            return original(*args, **kwargs)
        origin = attempt_shallow(session.origin_here) or Origin()
        try:
            session.backwards.append(origin)
            if session.origin is not origin:
                session.set_origin(origin)
            result = original(*args, **kwargs)
        except BaseException as error:
            attempt(fail_awaited, session, "gradients", error)
            raise
        finally:
            _leave_backward(session, origin)
        attempt_shallow(_conclude_backward, session, kwargs.get("accumulate_grad", False))
        return result

    return wrapper


def _leave_backward(session: Session, origin: Origin) -> None:
    """Take a pass from those under way, and have torch's threads work for another, if any."""
    if origin in session.backwards:
        session.backwards.remove(origin)
    for other in session.backwards[-1:]:
        session.set_origin(other)


def _conclude_backward(session: Session, accumulates: bool) -> None:
    """Record that a backward pass has ended well."""
    end_awaited(session, "gradients")
    if accumulates:  # autograd.grad reduces no gradients
        session.mark(_BACKWARD)


def _stepped(optimizer: Any, args: Any, kwargs: Any) -> None:
    """The hook that torch's wrapper of `step` calls after each step."""
    if not is_dynamo_compiling() and live.session:
        attempt_shallow(_mark_outermost_step, sys._getframe().f_back)


def _mark_outermost_step(wrapper: FrameType) -> None:
    """Mark a step, unless it lies within another: an optimizer may call its parent class's."""
    code, frame = wrapper.f_code, wrapper.f_back
    while frame:
        if frame.f_code is code:
            return
        frame = frame.f_back
    steps.mark_by_optimizer()
