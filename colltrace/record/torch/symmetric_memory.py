"""The collectives on symmetric memory, whose kernels use no backend and keep no order with one.

They are operators of their own, in `symm_mem`, and get Python kernels on both paths. Their calls
form a group beside the one that they name: "default/symm_mem" beside "default".
"""

import contextlib
import math
import sys
import threading
import weakref
from collections.abc import Callable, Hashable, Mapping
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch.distributed import distributed_c10d as c10d

from colltrace.format.records import Signature
from colltrace.format.unrecorded import SIGNALS
from colltrace.record import imports
from colltrace.record.guard import ignoring
from colltrace.record.handling import is_handling
from colltrace.record.stacks import Places
from colltrace.record.torch import compiled, flags
from colltrace.record.torch.context import thread
from colltrace.record.torch.failures import is_about_the_call
from colltrace.record.torch.graphs import captures
from colltrace.record.torch.groups import Carrier, counter_of
from colltrace.record.torch.operators import Facts, device_in, position_of, sizes_of, tensors_in
from colltrace.record.torch.patching import Observation, observe, without_dynamo
from colltrace.record.torch.session import Session, attempt, live
from colltrace.record.torch.sites import report_failure
from colltrace.record.unrecorded import notice

_MODULE = "torch.distributed._symmetric_memory"  # importing it defines the last of the operators
_BACKEND = "symm_mem"
# An operator is the first of these that its name holds, which serves for those of later versions.
_OPS = ("all_reduce", "all_gather", "all_to_all", "reduce_scatter", "broadcast", "reduce")
# These run on a stream of their own, and return before the caller's is behind them.
_ON_SIDE_STREAM = ("_low_contention_all_gather", "_low_contention_reduce_scatter")
_SIGNALLING = ("put_signal", "wait_signal", "get_signal_pad")
_MAX_SITES = 1 << 12
_KEY = torch._C.DispatchKey
_LATER_KEYS = torch._C._dispatch_keyset_full_after(_KEY.BackendSelect)
_libraries: list[Any] = []  # their kernels last as long as they do

_Arguments = Mapping[str, Any]
_origins: "weakref.WeakKeyDictionary[Any, _Arguments]" = weakref.WeakKeyDictionary()  # of handles


class _Nesting(threading.local):
    """An operator's own calls on symmetric memory are part of it, and are not recorded."""

    is_inside = False


_nesting = _Nesting()


class _Route(NamedTuple):
    """Where a call runs."""

    pg: Any
    carrier: Carrier
    device: Any
    stream: int | None


class _Site(NamedTuple):
    """All that is needed to record a call that has been seen before."""

    signature: int
    counter: int
    flags: int
    places: Places  # keeps alive the code objects by whose addresses the site is found


def install() -> None:
    """Wait for the job to import symmetric memory."""
    imports.after_import(_MODULE, _patch)


def _patch() -> None:
    """Put a kernel on every collective operator, and observe the methods of a buffer's handle."""
    library = torch.library.Library(_BACKEND, "IMPL")
    _libraries.append(library)
    for full_name in torch._C._dispatch_get_all_op_names():
        namespace, _, name = full_name.partition("::")
        if namespace == _BACKEND and "." not in name and _op_of(name):
            schema = torch._C._get_schema(full_name, "")
            if position_of("group_name", schema) >= 0:
                library.impl(name, _kernel(name, schema), "BackendSelect", with_keyset=True)
    handle = torch._C._distributed_c10d._SymmetricMemory
    observe(handle, "barrier", _barrier)
    if not _tells_its_origin(handle):
        observe(sys.modules[_MODULE], "rendezvous", _rendezvous)
    for method in vars(handle).keys() & _SIGNALLING:
        observe(handle, method, _signal)


def _tells_its_origin(handle: Any) -> bool:
    """Whether a handle, or its class, has its group and device. In torch 2.14 it does not."""
    return hasattr(handle, "group_name") and hasattr(handle, "device")


def _kernel(name: str, schema: Any) -> Callable[..., Any]:
    """The kernel of one operator."""
    redispatch = getattr(torch.ops.symm_mem, name).default._handle.redispatch_boxed
    names = [argument.name for argument in schema.arguments]

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        session, later_keys = live.session, keys & _LATER_KEYS
        if session is None or _nesting.is_inside or keys.has(_KEY.Meta):
            return redispatch(later_keys, *args, **kwargs)
        arguments = dict(zip(names, args, strict=False)) | kwargs
        call_id = attempt(_begin, session, name, arguments, sys._getframe().f_back)
        try:
            _nesting.is_inside = True
            result = redispatch(later_keys, *args, **kwargs)
        except BaseException as error:
            attempt(_end, session, name, call_id, error)
            raise
        finally:
            _nesting.is_inside = False
        attempt(_end, session, name, call_id, None)
        return result

    return kernel


def _rendezvous(session: Session, tensor: Any, group: Any) -> Observation:
    """Observe `rendezvous`, where a handle does not tell its group and device itself."""
    handle, _ = yield
    if handle is not None:
        name = getattr(group, "group_name", group)
        _origins[handle] = {"group_name": name, "device": tensor.device}


def _barrier(session: Session, handle: Any, *_: Any, **__: Any) -> Observation:
    """Observe a handle's `barrier`."""
    if _nesting.is_inside:
        return
    arguments = _origins.get(handle)
    if _tells_its_origin(handle):
        arguments = {"group_name": handle.group_name, "device": handle.device}
    if arguments is None:
        notice(SIGNALS)
        return
    call_id = _begin(session, "barrier", arguments, sys._getframe())
    _, error = yield
    _end(session, "barrier", call_id, error)


def _signal(session: Session, *_: Any, **__: Any) -> Observation:
    """Observe a method by which ranks wait for each other in ways of their own."""
    if not _nesting.is_inside:
        notice(SIGNALS)
    yield


def _begin(session: Session, name: str, arguments: _Arguments, frame: FrameType | None) -> int:
    """Write a call, and return its id; 0 if it is not recorded, or only kept with a graph."""
    with torch._C.DisableTorchFunction():
        site = _site(session, name, arguments, frame)
    if site is None:
        return 0
    if site.flags & flags.IN_HANDLER:
        session.note_handling()
    call_id = session.writer.issue(site.signature, site.counter) << flags.INDEX_SHIFT | site.flags
    if call_id & flags.USES_EVENTS:
        return session.markers.before_call(call_id, site.counter, True)
    return call_id


def _end(session: Session, name: str, call_id: int | None, error: BaseException | None) -> None:
    """Record that a call is on the device's queue, or that its checks refused it."""
    if not call_id:
        return
    if error is not None and is_about_the_call(error):
        report_failure(call_id, error)
        return
    stream: Any = contextlib.nullcontext()
    if name in _ON_SIDE_STREAM and call_id & flags.FOLLOWED:
        stream = torch.cuda.stream(sys.modules[_MODULE]._get_backend_stream())
    with stream:
        session.waited(call_id)


def _site(
    session: Session, name: str, arguments: _Arguments, frame: FrameType | None
) -> _Site | None:
    """The site of a call, which is described if it is new or a graph may be taking it."""
    device, stream = arguments.get("device") or device_in(list(arguments.values())), None
    if device.type == "cuda":
        stream = torch._C._cuda_getCurrentStream(device.index)[0]
    caller = session.kernels.stack_key(), thread.name or session.origin.token, stream
    pg = _process_group(arguments["group_name"])
    carrier = pg and session.groups.beside(pg, _BACKEND)
    if not carrier:
        return None
    key = name, caller, device, carrier.group.ref, *map(_key_of, arguments.values())
    sites = session.interned  # if it is forgotten meanwhile, so is the new site
    site: _Site | None = None if captures.current() else sites.get(key)
    if site is None:
        site = _describe(session, name, arguments, frame, _Route(pg, carrier, device, stream))
        if len(sites) > _MAX_SITES:
            sites.clear()
        if site:
            sites[key] = site
    return site


@without_dynamo
def _describe(
    session: Session, name: str, arguments: _Arguments, frame: FrameType | None, route: _Route
) -> _Site | None:
    """Define a call's signature. None for a call in a capture, which is kept with its graph."""
    pg, carrier, device, stream = route
    thread_name, places = session.thread_and_stack(frame)
    facts = _facts(name, arguments, carrier.group.ranks)
    facts |= {"queued": True, "backend": _BACKEND, "device": str(device), "stream": stream}
    signature = Signature(0, thread=thread_name, in_handler=is_handling(), **facts)
    shown = compiled.with_traced_lines(places)
    if captures.is_capturing(device):
        captures.add(session, signature, carrier, pg, device, shown)
        return None
    counter = counter_of(carrier.group, signature.op)
    site_flags = flags.RECORDED | flags.QUEUED | flags.BLOCKING
    site_flags |= (device.index or 0) << flags.DEVICE_SHIFT
    site_flags |= flags.IN_HANDLER if signature.in_handler else 0
    site_flags |= session.monitor.follow(site_flags, counter, carrier, pg, device)
    return _Site(session.intern(signature, carrier.group, shown), counter, site_flags, places)


def _process_group(name: Any) -> Any:
    """The group of this name; None if there is none, which the operator is about to report."""
    with ignoring(RuntimeError, TypeError):
        return c10d._resolve_process_group(name)
    return None


def _op_of(name: str) -> str | None:
    """The operation that an operator makes. None for one that only reads or writes memory."""
    return next((op for op in (*_OPS, "barrier") if op in name), None)


def _facts(name: str, arguments: _Arguments, members: tuple[int, ...]) -> Facts:
    """The fields of a signature that follow from an operator's name and arguments."""
    facts: Facts = {"op": _op_of(name), "api": name}
    facts["algorithm"] = name.strip("_").removesuffix("_out").removesuffix("_copy")
    facts["mode"] = "managed" if name in _ON_SIDE_STREAM else "blocking"
    facts["reduce_op"] = arguments.get("reduce_op") or arguments.get("red_op")
    if 0 <= arguments.get("root", -1) < len(members):
        facts["root"] = members[arguments["root"]]
    inputs = list(tensors_in(next(iter(arguments.values()))))
    if not inputs:
        return facts
    sizes = sizes_of(inputs)
    if "vdev" in name:  # its splits are on the device, and its input is only room for them
        return facts | {"dtype": sizes["dtype"], "uneven": True}
    if "matmul_reduce_scatter" in name:  # the product is reduced; the factors may differ by rank
        shape = (*inputs[0].shape[:-1], *arguments["B"].shape[-1:])
        sizes |= {"shapes": (shape,), "nbytes": math.prod(shape) * inputs[0].element_size()}
    return facts | sizes


def _key_of(argument: Any) -> Hashable:
    """As much of an argument as a signature can depend on."""
    if isinstance(argument, torch.Tensor):
        return argument.dtype, argument.shape
    if isinstance(argument, list):
        return tuple(map(_key_of, argument))
    return argument if isinstance(argument, str | int) else None
