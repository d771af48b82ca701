"""The Python kernels. Each records its operator's call, and passes it on to the backend."""

import sys
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch.distributed import ProcessGroup, ReduceOp, distributed_c10d

from colltrace.record.stacks import Places, stack_key
from colltrace.record.torch import functional, work
from colltrace.record.torch.context import thread
from colltrace.record.torch.operators import position_of, schemas
from colltrace.record.torch.session import Session, attempt, give_up, live
from colltrace.record.torch.sites import describe, report_failure
from colltrace.record.torch.tickets import FROM_PYTHON, FUNCTIONAL, QUEUED, SHIFT, Site
from colltrace.record.warning import message_of
from colltrace.record.writer import PythonWriter

_MAX_SITES = _MAX_IN_BIN = 1 << 12
_KEY = torch._C.DispatchKey
_LATER_KEYS = torch._C._dispatch_keyset_full_after(_KEY.BackendSelect)
_autograd_node = torch._C._current_autograd_node
_plain_tensors = torch._C.DisableTorchFunction
_METHOD_PATCHES, _C10D, _AUTOGRAD = vars(work), vars(distributed_c10d), vars(torch.autograd.graph)
_libraries: list[Any] = []  # their kernels last as long as they do
_routes: dict[int, tuple[Any, bool]] = {}


class _Issued(threading.local):
    ticket = 0


class PythonKernels:
    writer = PythonWriter

    def __init__(self) -> None:
        self.sites: dict[Hashable, tuple[Site, Places]] = {}
        self.issued = _Issued()
        self._bins: dict[int, deque[int]] = defaultdict(lambda: deque(maxlen=_MAX_IN_BIN))

    def start(self) -> None:
        if not _libraries:
            _register()

    def stop(self) -> None:
        """The kernels look for the session themselves."""

    def forget(self) -> None:
        self.sites = {}

    def take(self) -> int:
        issued = self.issued
        ticket, issued.ticket = issued.ticket, 0
        return ticket

    def deposit(self, bin: int, ticket: int) -> None:
        self._bins[bin].append(ticket)

    def drain(self, bin: int) -> list[int]:
        held = self._bins.get(bin) or deque()
        return [held.popleft() for _ in range(len(held))]

    def set_scope(self, token: int) -> None:
        """The kernels read the scope itself."""

    def set_origin(self, token: int) -> None:
        """The kernels read the origin itself."""

    def stack_key(self) -> Hashable:
        return stack_key(sys._getframe(1))


def _register() -> None:
    c10d, waits = (torch.library.Library(name, "IMPL") for name in ("c10d", "_c10d_functional"))
    _libraries.extend((c10d, waits))
    for name, schema in schemas().items():
        c10d.impl(name, _kernel(name, schema), "BackendSelect", with_keyset=True)
    waits.impl("wait_tensor", _wait_tensor_kernel(), "BackendSelect", with_keyset=True)


def _route(keys: Any) -> tuple[Any, bool]:
    """The keys with which to redispatch, and whether the call's tensors are real."""
    return _routes.setdefault(keys.raw_repr(), (keys & _LATER_KEYS, not keys.has(_KEY.Meta)))


def _kernel(name: str, schema: Any) -> Callable[..., Any]:
    operator = getattr(torch.ops.c10d, name).default
    redispatch = operator._handle.redispatch_boxed
    readers = [_reader(str(argument.type)) for argument in schema.arguments]
    reduce_op_at = max(position_of("reduce_op", schema), 0)

    def kernel(keys: Any, *args: Any) -> Any:
        keys, real = _routes.get(keys.raw_repr()) or _route(keys)
        session = live.session
        if session is None or not real:
            return redispatch(keys, *args)
        kernels: Any = session.kernels
        try:
            frame, parameter = sys._getframe().f_back, getattr(_autograd_node(), "variable", None)
            with _plain_tensors():
                arguments = [read(arg) if read else arg for read, arg in zip(readers, args)]  # noqa: B905
            key = (
                kernel,
                id(keys),
                stack_key(frame),
                thread.scope,
                session.origin.token if thread.name is None else thread.name,
                id(parameter),
                reduce_op_at and _reduce_op(args[reduce_op_at], frame, parameter),
                *arguments,
            )
            site = (kernels.sites.get(key) or _learn(kernels, key, name, args, frame))[0]
            ticket = site.signature and _issue(session, site, args)
        except Exception as error:
            give_up(error)
            ticket = 0
        if not ticket:
            return redispatch(keys, *args)
        try:
            result = redispatch(keys, *args)
        except Exception as error:
            report_failure(ticket, message_of(error))
            raise
        for bin in site.bins:
            kernels.deposit(bin, ticket)
        if ticket & FUNCTIONAL:
            attempt(functional.note_tensors, ticket, args[0])
        return result

    return kernel


def _learn(kernels: PythonKernels, key: Hashable, *call: Any) -> tuple[Site, Places]:
    if len(kernels.sites) > _MAX_SITES:
        kernels.forget()
    sites = kernels.sites  # if it is forgotten meanwhile, so is this
    sites[key] = found = describe(*call)
    return found


def _issue(session: Session, site: Site, args: Any) -> int:
    ticket = session.writer.issue(site.signature, site.counter) << SHIFT | site.traits
    if ticket & FROM_PYTHON:
        session.kernels.issued.ticket = ticket  # type: ignore[attr-defined]
    if session.timer and ticket & QUEUED:
        session.timer.start(ticket, args)
    return ticket


def _wait_tensor_kernel() -> Callable[..., Any]:
    operator = torch.ops._c10d_functional.wait_tensor.default
    redispatch = operator._handle.redispatch_boxed

    def kernel(keys: Any, tensor: Any) -> Any:
        keys, real = _routes.get(keys.raw_repr()) or _route(keys)
        ticket = real and live.session and attempt(functional.begin_wait_for, tensor)
        if not ticket:
            return redispatch(keys, tensor)
        try:
            result = redispatch(keys, tensor)
        except Exception as error:
            functional.end_wait(ticket, message_of(error))
            raise
        functional.end_wait(ticket, None)
        return result

    return kernel


def _reduce_op(boxed: Any, frame: Any, parameter: Any) -> Hashable:
    """Asking the box costs half as much as a bare kernel, so it is the last resort."""
    if parameter is not None and (frame is None or frame.f_globals is _AUTOGRAD):
        return None  # DDP's reducer, which always treats a parameter alike
    caller = frame.f_back if frame and frame.f_globals is _METHOD_PATCHES else None
    if caller and caller.f_globals is _C10D:
        op: Hashable = caller.f_locals.get("op")
        if type(op) is ReduceOp.RedOpType:
            return op
    return str(getattr(boxed, "op", str)())  # torch 2.6 cannot say


def _tensor(tensor: Any) -> Hashable:
    return tensor.dtype, tensor.shape


def _tensors(tensors: Any) -> Hashable:
    if len(tensors) == 1:
        (tensor,) = tensors
        return tensor.dtype, tensor.shape
    return tuple(map(_tensor, tensors))


def _reader(type_name: str) -> Callable[[Any], Hashable] | None:
    """What of an argument tells one call from another. None: the argument itself."""
    readers: dict[str, Callable[[Any], Hashable] | None] = {
        "Tensor": _tensor,
        "List[Tensor]": _tensors,
        "List[List[Tensor]]": lambda lists: tuple(map(_tensors, lists)),
        "List[int]": tuple,
        "ProcessGroup": lambda boxed: id(ProcessGroup.unbox(boxed)),
        "int": None,
        "bool": None,
    }
    return readers.get(type_name.rpartition(".")[2], type)
