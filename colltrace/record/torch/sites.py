"""What a call means. Either kind of kernel asks here, the first time that it meets a call."""

import itertools
from collections.abc import Sequence
from functools import cache
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch.distributed import ProcessGroup, c10d_logger
from torch.distributed import distributed_c10d as c10d

from colltrace.format.ops import ANY, Lane, lane_of
from colltrace.format.records import Signature
from colltrace.record.stacks import Places, frames_from, is_library, is_own
from colltrace.record.torch import ddp, tickets
from colltrace.record.torch.context import Scope, thread
from colltrace.record.torch.failures import failure_to_issue
from colltrace.record.torch.groups import counter_of
from colltrace.record.torch.operators import Facts, facts_of, schemas, tensors_in
from colltrace.record.torch.patching import without_dynamo
from colltrace.record.torch.session import Session, attempt, live
from colltrace.record.torch.tickets import Site
from colltrace.record.torch.work import is_method_patch

_C10D_FILES = (c10d.__file__, c10d_logger.__file__)
_ALWAYS_BLOCKING = {"send", "recv", "monitored_barrier"}
_MODE_TRAITS = {"blocking": tickets.BLOCKING, "handle": tickets.HANDLE, "managed": 0}


class _Caller(NamedTuple):
    from_python: bool
    functions: tuple[str, ...] = ()  # of torch.distributed's own, innermost first
    is_async: bool = True
    in_library: bool = True  # the code that called those


@without_dynamo
def describe(
    name: str, args: Sequence[Any], frame: FrameType | None, in_method: bool = False
) -> tuple[Site, Places]:
    """The places keep alive the code objects by whose addresses the kernel knows the call."""
    session = live.session
    with torch._C.DisableTorchFunction():
        found = session and attempt(_describe, session, name, args, frame, in_method)
    return found or (Site(), ())


def report_failure(ticket: int, message: str) -> None:
    if session := live.session:
        attempt(session.failed, ticket, failure_to_issue(message), message)


def _describe(
    session: Session, name: str, args: Sequence[Any], frame: FrameType | None, in_method: bool
) -> tuple[Site, Places]:
    arguments = dict(zip(_argument_names(name), args, strict=False))
    pg = ProcessGroup.unbox(arguments["process_group"])
    group = session.groups.find(pg)
    device = next((tensor.device for tensor in tensors_in(list(args))), torch.device("cpu"))
    thread_name, places = session.whereabouts(frame)
    if group is None or device.type == "meta":
        return Site(traits=tickets.BORROWED * (thread.name is None)), places
    caller = _caller(frame, in_method)
    facts = facts_of(name, arguments, group.ranks)
    facts |= _manner(caller, name, facts)
    facts["queued"] = session.groups.is_queued(pg, device.type)
    if facts["queued"]:
        facts["tag"] = None  # NCCL matches sends and receives by their order alone
    signature = Signature(0, thread=thread_name, **facts)
    traits, bins = _follow_up(session, signature, caller)
    if signature.queued:
        bins += (session.progress.bin(group, pg, device),)
    counter = counter_of(group, signature.op, signature.peer)
    return Site(session.intern(signature, group, places), counter, traits, bins), places


@cache
def _argument_names(name: str) -> list[str]:
    return [argument.name for argument in schemas()[name].arguments]


def _caller(frame: FrameType | None, in_native_patch: bool) -> _Caller:
    if not (in_native_patch or (frame and is_method_patch(frame.f_code))):
        return _Caller(from_python=False)
    foreign = [outer for outer in frames_from(frame) if not is_own(outer.f_code)]
    inner = list(itertools.takewhile(lambda f: f.f_code.co_filename in _C10D_FILES, foreign))
    functions = tuple(f.f_code.co_name for f in inner if f.f_code.co_filename == c10d.__file__)
    is_async = inner[0].f_locals.get("async_op", True) if inner else True
    outer = foreign[len(inner) :]
    return _Caller(
        True,
        functions,
        bool(is_async) and _ALWAYS_BLOCKING.isdisjoint(functions),
        not outer or is_library(outer[0].f_code.co_filename),
    )


def _manner(caller: _Caller, name: str, facts: Facts) -> Facts:
    """How the call is made, and for whom."""
    scope = thread.scope
    owner = scope if scope.owner else ddp.reducing(facts["op"], caller.from_python) or Scope()
    of_objects = any("object" in function for function in caller.functions)
    if scope.coalescing or (caller.is_async and caller.in_library):
        mode = "managed"
    else:
        mode = "handle" if caller.is_async else "blocking"
    return {
        "api": caller.functions[-1] if caller.functions else name.strip("_"),
        "mode": mode,
        "batched": scope.coalescing
        or not {"batch_isend_irecv", "_coalescing_manager"}.isdisjoint(caller.functions),
        "reduce_op": facts.get("reduce_op") or ("reduce" in name and scope.reduce_op) or None,
        "owner": owner.owner,
        "owner_key": owner.owner_key,
        "purpose": "object" if of_objects else owner.purpose,
    }


def _follow_up(session: Session, call: Signature, caller: _Caller) -> tuple[int, tuple[int, ...]]:
    """A call's traits, and the bin in which it waits for C++ to be done with it."""
    of_ddp = call.purpose == "gradients" and not thread.scope.owner
    bins: tuple[int, ...] = ()
    if not caller.from_python and (of_ddp or thread.scope.awaited):
        bins = (session.bin("gradients" if of_ddp else "scope"),)
    holds = {
        tickets.FROM_PYTHON: caller.from_python,
        tickets.FUNCTIONAL: not (caller.from_python or bins),
        tickets.BORROWED: thread.name is None,
        tickets.QUEUED: call.queued,
        tickets.GRADIENTS: of_ddp,
        tickets.ANY_SOURCE: call.peer == ANY,
        tickets.PLAIN: lane_of(call.op) == Lane.COLLECTIVE and not call.batched,
        tickets.BARRIER: call.op == "barrier",
    }
    return tickets.RECORDED | _MODE_TRAITS[call.mode] | sum(filter(holds.get, holds)), bins
