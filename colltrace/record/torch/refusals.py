"""Calls that torch rejects before they reach a kernel."""

import functools
import inspect
import sys
from typing import Any

import torch
from torch.distributed import ProcessGroup, c10d_logger
from torch.distributed import distributed_c10d as c10d

from colltrace.format.journal import Failure
from colltrace.record.guard import ignoring
from colltrace.record.stacks import is_own, places_of
from colltrace.record.torch.context import thread
from colltrace.record.torch.failures import is_about_the_call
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
    """The operation that a function or method of this name makes, if any."""
    letters = api.replace("_", "")
    for op in _OPS:
        if op.replace("_", "") in letters:
            return op
    return None


METHODS = frozenset(name for name in vars(ProcessGroup) if op_of(name) and name[:2] != "__")


def install() -> None:
    """Patch the places that an error of a collective passes."""
    # torch calls the first for every error of a collective, so a healthy call costs nothing more.
    observe(c10d_logger, "_get_msg_dict", _logged)
    observe(c10d, "_warn_not_in_group", _not_a_member)
    for name in _UNLOGGED:
        observe(c10d, name, functools.partial(_unlogged, name))


def method_raised(session: Session, api: str, pg: Any, error: BaseException) -> None:
    """Record a call that a method of ProcessGroup rejected."""
    if is_about_the_call(error):
        _refused(session, api, pg, message_of(error))


def _refused(session: Session, api: str, pg: Any, message: str, **facts: Any) -> None:
    """Record a call and its refusal."""
    op = op_of(api)
    if op is None:
        return
    group = session.groups.find(pg) if isinstance(pg, ProcessGroup) else None
    has_seq = op not in ("send", "recv")  # whose peer is not known here
    # The exception being handled is torch's own refusal.
    call_id = session.issue(op, group, has_seq, api=api, in_handler=False, **facts)
    session.failed(call_id, Failure.REFUSED, message)


def _logged(session: Session, api: str, /, *args: Any, **kwargs: Any) -> Observation:
    """Observe torch's logging of the error that a function of torch.distributed raised."""
    error = sys.exc_info()[1]
    if error is not None:
        _raised(session, api, error, args, kwargs)
    yield


def _unlogged(api: str, session: Session, /, *args: Any, **kwargs: Any) -> Observation:
    """Observe a function whose errors torch does not log."""
    _, error = yield
    if error is not None:
        _raised(session, api, error, args, kwargs)


def _not_a_member(session: Session, api: str) -> Observation:
    """Observe torch's warning that it skips a call."""
    message = "this rank does not belong to the group, so torch skipped the call"
    _refused(session, api, None, message)
    thread.failure = None
    yield


def _raised(session: Session, api: str, error: BaseException, args: Any, kwargs: Any) -> None:
    """Record an error as a refusal, if it is one and no inner patch has recorded it."""
    recorded, thread.failure = thread.failure, None
    if not is_about_the_call(error) or _comes_from_further_in(error):
        return
    if recorded and message_of(error).startswith(recorded):  # a native patch leaves no frame
        return
    arguments = _arguments(api, args, kwargs)
    pg = arguments.get("group") or c10d._world.default_pg
    _refused(session, api, pg, message_of(error), **_sizes(arguments.get("tensor")))
    thread.failure = None


def _comes_from_further_in(error: BaseException) -> bool:
    """Whether an error has passed an inner patch, or came after the communication."""
    if error.__traceback__ is None:
        return True
    for code, _ in places_of(error.__traceback__.tb_next):
        if is_own(code) or code.co_filename == c10d_logger.__file__:
            return True
        if code.co_name == _UNPICKLING:
            return True
    return False


def _arguments(api: str, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a function of torch.distributed by name, as far as they fit it."""
    with ignoring(TypeError, AttributeError):
        return inspect.signature(getattr(c10d, api)).bind_partial(*args, **kwargs).arguments
    return kwargs


def _sizes(tensor: Any) -> Facts:
    """The sizes of an argument that should be a tensor."""
    with torch._C.DisableTorchFunction():
        return sizes_of([tensor]) if isinstance(tensor, torch.Tensor) else {}
