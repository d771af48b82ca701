"""Putting the calls that a function of torch's makes into a scope."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from torch.compiler import is_dynamo_compiling

from colltrace.record.torch.context import Scope, thread
from colltrace.record.torch.failures import communication_failure, is_about_the_call
from colltrace.record.torch.patching import Observation, replace
from colltrace.record.torch.session import Session, attempt, attempt_shallow, live
from colltrace.record.warning import message_of


def patch_with_scope(
    owner: Any, name: str, scope_of: Callable[[Session, tuple[Any, ...]], Scope | None]
) -> None:
    """Patch a function that runs in every step. `scope_of` is given its positional arguments.

    It does what an observer does with `within`, at a fraction of the cost.
    """
    original = vars(owner)[name]

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return original(*args, **kwargs)
        session = live.session
        if session is None or not args:
            return original(*args, **kwargs)
        if takeover := session.takeover:
            attempt(takeover, sys._getframe().f_back)
        scope, outer = attempt_shallow(scope_of, session, args), thread.scope
        if scope is None:
            return original(*args, **kwargs)
        try:
            session.set_scope(scope)
            result = original(*args, **kwargs)
        except BaseException as error:
            if scope.awaited:
                attempt(fail_awaited, session, "scope", error)
            raise
        finally:
            session.set_scope(outer)
        if scope.awaited:
            attempt_shallow(end_awaited, session, "scope")
        return result

    replace(owner, name, wrapper)


def within(session: Session, scope: Scope) -> Observation:
    """Put down the calls that the observed function makes to a scope."""
    outer = thread.scope
    try:
        session.set_scope(scope)
        _, error = yield
    finally:
        session.set_scope(outer)
    if not scope.awaited:
        return
    if error is None:
        end_awaited(session, "scope")
    else:
        fail_awaited(session, "scope", error)


def end_awaited(session: Session, purpose: str) -> None:
    """Record the ends of the calls that C++ waited for within a scope or a backward pass."""
    session.kernels.end_awaited(session.awaiter(purpose))


def fail_awaited(session: Session, purpose: str, error: BaseException) -> None:
    """Record such calls as failed, if the error that ended their scope or pass says so."""
    call_ids = session.kernels.take_awaited(session.awaiter(purpose))
    if not is_about_the_call(error):
        return
    failure = communication_failure(message_of(error))
    if failure is not None:
        for call_id in call_ids:
            session.failed(call_id, failure, message_of(error))
