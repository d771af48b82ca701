"""Functional collectives, which hand out no Work: `wait_tensor` finds theirs by its storage."""

from collections.abc import Iterable
from typing import Any

import torch

from colltrace.format.journal import Kind
from colltrace.record.torch.failures import failure_to_complete
from colltrace.record.torch.operators import tensors_in
from colltrace.record.torch.session import attempt, live
from colltrace.record.torch.tickets import SHIFT

_MAX_UNAWAITED = 1 << 12


def note_tensors(ticket: int, outputs: Any) -> None:
    with torch._C.DisableTorchFunction():
        note_storages(ticket, [_storage(tensor) for tensor in tensors_in(outputs)])


def note_storages(ticket: int, storages: Iterable[int]) -> None:
    if session := live.session:
        if len(session.unawaited) > _MAX_UNAWAITED:
            session.unawaited.clear()
        session.unawaited.update(dict.fromkeys(filter(None, storages), ticket))


def begin_wait_for(tensor: Any) -> int:
    with torch._C.DisableTorchFunction():
        return begin_wait(_storage(tensor))


def begin_wait(storage: int) -> int:
    """The ticket of the call that is waited for, or 0."""
    session = live.session
    ticket = session.unawaited.pop(storage, 0) if session else 0
    if session and ticket:
        # The tensors of a coalesced call share its one completion.
        for other in [key for key, held in list(session.unawaited.items()) if held == ticket]:
            session.unawaited.pop(other, None)
        attempt(lambda: session.mark(Kind.WAIT, ticket >> SHIFT, 0, session.stack_here()))
    return ticket


def end_wait(ticket: int, error: str | None) -> None:
    session = live.session
    if session and error is None:
        attempt(session.returned, ticket)
    elif session and error is not None:
        attempt(session.failed, ticket, failure_to_complete(error, alone=False), error)


def _storage(tensor: Any) -> int:
    return int(torch._C._storage_id(tensor)) if torch._C._has_storage(tensor) else 0
