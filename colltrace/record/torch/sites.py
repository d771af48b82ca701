"""What a call means. Either kind of kernel asks here, the first time that it meets a call."""

from collections.abc import Sequence
from dataclasses import replace
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch
from torch.distributed import ProcessGroup, c10d_logger
from torch.distributed import distributed_c10d as c10d

from colltrace.format.layouts import split_sizes
from colltrace.format.ops import ANY
from colltrace.format.records import Group, Signature
from colltrace.record.handling import is_handling
from colltrace.record.packages import is_library
from colltrace.record.stacks import Places, frames_from, is_own
from colltrace.record.subjects import SubjectSignatures, subject_variables
from colltrace.record.torch import compiled, ddp, flags, fsdp, side_streams
from colltrace.record.torch.context import Scope, thread
from colltrace.record.torch.failures import failure_to_issue, is_about_the_call
from colltrace.record.torch.flags import Site
from colltrace.record.torch.graphs import captures
from colltrace.record.torch.groups import Carrier, counter_of
from colltrace.record.torch.operators import Facts, by_name, device_in, facts_of
from colltrace.record.torch.patching import without_dynamo
from colltrace.record.torch.session import Session, attempt, live
from colltrace.record.torch.work import is_method_patch
from colltrace.record.warning import message_of

_C10D_FILES = (c10d.__file__, c10d_logger.__file__)
_PLUMBING_FILES = (*_C10D_FILES, torch._ops.__file__)
_ALWAYS_BLOCKING = {"send", "recv", "monitored_barrier"}
# These combine or copy the same data of all ranks. In the others, each rank has a part of its own.
_WITH_SUBJECT = {"all_reduce", "reduce", "reduce_scatter", "all_gather", "gather", "broadcast"}
_MAX_SIGNATURES_FOR_SUBJECTS = 2048  # half of what makes a session forget all its definitions
_BATCHING = {"batch_isend_irecv", "_coalescing_manager"}


class _Caller(NamedTuple):
    """The Python code that makes a call."""

    from_python: bool
    functions: tuple[str, ...] = ()  # of torch.distributed's own, innermost first
    is_async: bool = True
    in_library: bool = True  # the code that called those


@without_dynamo
def describe(
    name: str, args: Sequence[Any], frame: FrameType | None, in_method: bool, shared: bool
) -> tuple[Site, Places]:
    """The site of a call of the named operator, and the places of its stack.

    With `shared`, its signature leaves out the sizes. The places keep alive the code objects by
    whose addresses the kernel knows the call.
    """
    session = live.session
    if session is None:
        return Site(), ()
    with torch._C.DisableTorchFunction():
        return attempt(_describe, session, name, args, frame, in_method, shared) or (Site(), ())


def report_failure(call_id: int, error: BaseException) -> None:
    """Record the error that a backend raised as a call was made."""
    session = live.session
    if session and call_id:
        attempt(_report_failure, session, call_id, error)


def _report_failure(session: Session, call_id: int, error: BaseException) -> None:
    """Record a call's error, unless it is the job's own."""
    if is_about_the_call(error):
        message = message_of(error)
        session.failed(call_id, failure_to_issue(message), message)


def _describe(
    session: Session,
    name: str,
    args: Sequence[Any],
    frame: FrameType | None,
    in_method: bool,
    shared: bool,
) -> tuple[Site, Places]:
    """Define a call's signature, and work out its site."""
    arguments = by_name(name, args)
    pg, device = ProcessGroup.unbox(arguments["process_group"]), device_in(args)
    carrier = session.groups.carrier(pg, device.type)
    thread_name, places = session.thread_and_stack(frame)
    site_flags = flags.ON_TORCH_THREAD if thread.name is None else 0
    if carrier is None or device.type == "meta":
        return Site(flags=site_flags), places
    caller = _caller(frame, in_method)
    facts = facts_of(name, arguments, carrier.group.ranks)
    scope = fsdp.layer_scope(frame) or thread.scope
    facts |= _manner(caller, scope, name, facts)
    facts |= _route(carrier, device)
    signature = Signature(0, thread=thread_name, in_handler=is_handling(), **facts)
    shown = compiled.with_traced_lines(places)
    if signature.queued and captures.is_capturing(device):
        captures.add(session, signature, carrier, pg, device, shown)
        return Site(flags=site_flags | flags.CAPTURED), places
    if shared:
        signature, _ = split_sizes(signature)
    counter = counter_of(carrier.group, signature.op, signature.peer)
    awaiter = _awaiter(session, signature, caller, scope)
    site_flags |= _flags(signature, caller, scope, arguments, awaiter)
    if signature.queued:
        site_flags |= (device.index or 0) << flags.DEVICE_SHIFT
        site_flags |= session.monitor.follow(site_flags, counter, carrier, pg, device)
        if signature.mode == "blocking" and signature.stream:  # 0 is the default stream
            awaiter = side_streams.follow(session, device.index, signature.stream)
    ref = session.intern(signature, carrier.group, shown)
    if session.values:
        site_flags |= session.values.plan(replace(signature, ref=ref), carrier.group)
    if ref not in session.subjects:
        _look_for_subject(session, replace(signature, ref=ref), carrier.group, shown, frame)
    return Site(ref, counter, site_flags, awaiter, ref in session.subjects), places


def _look_for_subject(
    session: Session, call: Signature, group: Group, places: Places, frame: FrameType | None
) -> None:
    """Add a site to the session's `subjects`, if variables on its stack name its data."""
    if call.op not in _WITH_SUBJECT or call.owner or call.purpose:
        return

    def define(subject: str) -> int:
        if session.signature_count >= _MAX_SIGNATURES_FOR_SUBJECTS:
            return 0
        return session.intern(replace(call, ref=0, subject=subject), group, places)

    if variables := subject_variables(frame, _is_plumbing):
        session.subjects[call.ref] = SubjectSignatures(variables, define)


def _is_plumbing(code: CodeType) -> bool:
    """Whether some code only passes a call on, from its maker to the kernel."""
    return is_own(code) or code.co_filename in _PLUMBING_FILES


def _caller(frame: FrameType | None, in_native_patch: bool) -> _Caller:
    """What the stack says of the code that makes a call."""
    in_python_patch = frame is not None and is_method_patch(frame.f_code)
    if not (in_native_patch or in_python_patch):
        return _Caller(from_python=False)
    inner, in_library = [], True
    for outer in frames_from(frame):
        if outer.f_code.co_filename in _C10D_FILES:
            inner.append(outer)
        elif not is_own(outer.f_code):
            in_library = is_library(outer.f_code.co_filename)
            break
    functions = tuple(f.f_code.co_name for f in inner if f.f_code.co_filename == c10d.__file__)
    is_async = _ALWAYS_BLOCKING.isdisjoint(functions)
    if inner and not inner[0].f_locals.get("async_op", True):
        is_async = False
    return _Caller(True, functions, is_async, in_library)


def _manner(caller: _Caller, scope: Scope, name: str, facts: Facts) -> Facts:
    """The fields of a signature that say how the call is made, and for whom."""
    owner = scope
    if not scope.owner:
        owner = ddp.reducing(facts["op"], caller.from_python) or Scope()
    manner = {
        "api": caller.functions[-1] if caller.functions else name.strip("_"),
        "mode": _mode(caller),
        "batched": thread.scope.coalescing or not _BATCHING.isdisjoint(caller.functions),
        "owner": owner.owner,
        "owner_key": owner.owner_key,
        "purpose": owner.purpose,
    }
    if any("object" in function for function in caller.functions):
        manner["purpose"] = "object"
    if "reduce" in name and not facts.get("reduce_op"):
        manner["reduce_op"] = thread.scope.reduce_op
    return manner


def _mode(caller: _Caller) -> str:
    """Who waits for a call: see `Signature.mode`."""
    if thread.scope.coalescing:
        return "managed"
    if not caller.is_async:
        return "blocking"
    return "managed" if caller.in_library else "handle"


def _route(carrier: Carrier, device: Any) -> Facts:
    """The fields of a signature that say where the call runs."""
    route: Facts = {"queued": carrier.is_queued, "backend": carrier.backend}
    if device.type != "cpu":
        route["device"] = str(device)
    if device.type == "cuda":
        route["stream"] = torch._C._cuda_getCurrentStream(device.index)[0]
    if carrier.is_queued:
        route["tag"] = None  # NCCL matches sends and receives by their order alone
    return route


def _is_ddp_bucket(call: Signature, scope: Scope) -> bool:
    """Whether a call reduces gradients for DDP, and not for FSDP, whose calls have a scope."""
    return call.purpose == "gradients" and not scope.owner


def _awaiter(session: Session, call: Signature, caller: _Caller, scope: Scope) -> int:
    """The key of the backward pass or scope within which C++ waits for a call, or 0."""
    if caller.from_python:
        return 0
    if _is_ddp_bucket(call, scope):
        return session.awaiter("gradients")
    return session.awaiter("scope") if scope.awaited else 0


def _flags(call: Signature, caller: _Caller, scope: Scope, arguments: Facts, awaiter: int) -> int:
    """The flags that follow from a call's signature and caller."""
    is_coalesced = thread.scope.coalescing
    holds = {
        flags.RECORDED: True,
        flags.FROM_PYTHON: caller.from_python,
        flags.FUNCTIONAL: not (caller.from_python or awaiter),
        flags.BLOCKING: call.mode == "blocking",
        flags.HANDLE: call.mode == "handle",
        flags.QUEUED: call.queued,
        flags.GRADIENTS: _is_ddp_bucket(call, scope),
        flags.ANY_SOURCE: call.peer == ANY,
        flags.BARRIER: call.op == "barrier",
        flags.COALESCED: is_coalesced and caller.from_python,
        flags.SYNCHRONOUS: not (is_coalesced or arguments.get("async_op", True)),
        flags.IN_HANDLER: call.in_handler,
    }
    return sum(flag for flag, is_set in holds.items() if is_set)
