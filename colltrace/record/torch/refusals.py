"""Calls that torch rejects before they reach a kernel."""

import contextlib
import functools
import inspect
import sys
from types import TracebackType
from typing import Any

import torch
from torch.distributed import ProcessGroup, c10d_logger
from torch.distributed import distributed_c10d as c10d

from colltrace.format.journal import Failure
from colltrace.record.stacks import is_own, places_of
from colltrace.record.torch.context import thread
from colltrace.record.torch.operators import Facts, sizes_of
from colltrace.record.torch.patching import Observation, observe
from colltrace.record.torch.session import Session
from colltrace.record.warning import message_of

# A function or method is the first operation here whose word, without underscores, is in its name.
_OPS = (
    *("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast", "barrier"),
    *("gather", "scatter", "reduce", "send", "recv"),
)
_UNLOGGED = ("isend", "irecv", "batch_isend_irecv", "monitored_barrier")
_UNPICKLING = "_tensor_to_object"


def op_of(api: str) -> str | None:
    return next((op for op in _OPS if op.replace("_", "") in api.replace("_", "")), None)


METHODS = frozenset(name for name in vars(ProcessGroup) if op_of(name) and name[:2] != "__")


def install() -> None:
    # torch calls the first for every error of a collective, so a healthy call costs nothing more.
    observe(c10d_logger, "_get_msg_dict", _logged)
    observe(c10d, "_warn_not_in_group", _not_a_member)
    for name in _UNLOGGED:
        observe(c10d, name, functools.partial(_unlogged, name))


def refused(session: Session, api: str, pg: Any, message: str, **facts: Any) -> None:
    if op := op_of(api):
        group = session.groups.find(pg) if isinstance(pg, ProcessGroup) else None
        ticket = session.issue(op, group, counted=op not in ("send", "recv"), api=api, **facts)
        session.failed(ticket, Failure.REFUSED, message)


def _logged(session: Session, api: str, /, *args: Any, **kwargs: Any) -> Observation:
    error = sys.exc_info()[1]
    if error and error.__traceback__:
        _raised(session, api, error, error.__traceback__.tb_next, args, kwargs)
    yield


def _unlogged(api: str, session: Session, /, *args: Any, **kwargs: Any) -> Observation:
    _, error = yield
    if isinstance(error, Exception) and error.__traceback__:
        _raised(session, api, error, error.__traceback__.tb_next, args, kwargs)


def _not_a_member(session: Session, api: str) -> Observation:
    refused(session, api, None, "this rank does not belong to the group, so torch skipped the call")
    thread.failure = None
    yield


def _raised(
    session: Session, api: str, error: BaseException, inner: TracebackType | None, *call: Any
) -> None:
    """Unless an inner patch has seen the error, or it came after the communication."""
    codes = [code for code, _ in places_of(inner)]
    failure, thread.failure = thread.failure, None
    if any(
        is_own(code) or code.co_filename == c10d_logger.__file__ or code.co_name == _UNPICKLING
        for code in codes
    ):
        return
    if not (failure and message_of(error).startswith(failure)):  # a native patch leaves no frame
        arguments = _arguments(api, *call)
        pg = arguments.get("group") or c10d._world.default_pg
        refused(session, api, pg, message_of(error), **_sizes(arguments.get("tensor")))
        thread.failure = None


def _arguments(api: str, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    with contextlib.suppress(TypeError, AttributeError):
        return inspect.signature(getattr(c10d, api)).bind_partial(*args, **kwargs).arguments
    return kwargs


def _sizes(tensor: Any) -> Facts:
    with torch._C.DisableTorchFunction():
        return sizes_of([tensor]) if isinstance(tensor, torch.Tensor) else {}
