"""Moving a running job from the Python kernels to the native ones.

torch's table of kernels must not change while a thread is making a call. So a thread of the job's
makes the move, as it enters one of the patches, and only if no other call is under way.
"""

import functools
from types import FrameType
from typing import Any

import torch

from colltrace.record.stacks import Places, is_own, places_from
from colltrace.record.threads import HiddenThread
from colltrace.record.torch import native
from colltrace.record.torch.context import Scope, thread
from colltrace.record.torch.device.runtime import Runtime
from colltrace.record.torch.session import Session, attempt, live
from colltrace.record.watchdog import places_of_threads

_DEADLINE_S = 10  # for a millisecond's work


def offer(session: Session, module: Any, runtime: Runtime | None) -> None:
    """Have the next patch that the job enters try to make the move."""
    session.takeover = functools.partial(_try_to_move, session, module, runtime)


def _try_to_move(
    session: Session, module: Any, runtime: Runtime | None, caller: FrameType | None
) -> None:
    """Make the move if this is a safe moment. If not, it is offered again."""
    session.takeover = None
    if native.registered:
        return  # it was offered once more while it was being made
    if _is_between_calls(caller) and not _others_make_calls():
        # On a thread that takes no signals, so that no handler leaves the move half made.
        move = functools.partial(attempt, _move, session, module, runtime)
        HiddenThread(move).join(_DEADLINE_S)


def _is_between_calls(caller: FrameType | None) -> bool:
    """Whether this thread is the job's own, and the patch that it enters is its only one."""
    if thread.name is None or thread.scope != Scope():
        return False
    return not any(is_own(code) for code, _ in places_from(caller))


def _others_make_calls() -> bool:
    """Whether another of the job's threads is in a call or a backward pass."""
    return any(map(_may_be_in_call, places_of_threads().values()))


def _may_be_in_call(places: Places) -> bool:
    """Whether a stack is within a patch, or ends in an operator that no patch precedes."""
    if any(is_own(code) for code, _ in places):
        return True
    innermost, _ = places[0]
    return innermost.co_filename == str(torch._ops.__file__)


def _move(session: Session, module: Any, runtime: Runtime | None) -> None:
    """Give the session native kernels, which go on where the Python ones are."""
    kernels = native.kernels_of(module, runtime)
    with session.journal.lock:
        if live.session is not session:
            return
        session.replace_kernels(kernels)
        kernels.start()
        native.register(module)
        session.recording.set_capture("native", "a build was made while the job ran")
