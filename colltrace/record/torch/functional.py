"""Functional collectives, which hand out no Work: `wait_tensor` finds theirs by its storage."""

from collections.abc import Iterable
from typing import Any

import torch

from colltrace.record.torch.flags import MAX_UNAWAITED
from colltrace.record.torch.operators import tensors_in
from colltrace.record.torch.session import live
from colltrace.record.torch.work import wait_raised


def note_tensors(call_id: int, outputs: Any) -> None:
    """Remember the call that fills these tensors."""
    with torch._C.DisableTorchFunction():
        _note_storages(call_id, [_storage(tensor) for tensor in tensors_in(outputs)])


def _note_storages(call_id: int, storages: Iterable[int]) -> None:
    """Remember the call that fills the storages at these addresses."""
    if session := live.session:
        if len(session.unawaited) > MAX_UNAWAITED:
            session.unawaited.clear()
        session.unawaited.update(dict.fromkeys(filter(None, storages), call_id))


def begin_wait_for(tensor: Any) -> int:
    """Record the wait for a tensor, and return the id of the call that fills it, or 0."""
    with torch._C.DisableTorchFunction():
        return _begin_wait(_storage(tensor))


def _begin_wait(storage: int) -> int:
    """Record the wait for a storage, and return the id of the call that fills it, or 0."""
    session = live.session
    if session is None:
        return 0
    call_id = session.unawaited.pop(storage, 0)
    if not call_id:
        return 0
    # The tensors of a coalesced call share its one completion.
    for other, other_id in list(session.unawaited.items()):
        if other_id == call_id:
            session.unawaited.pop(other, None)
    session.begin_wait(call_id)
    return call_id


def end_wait(call_id: int, error: BaseException | None) -> None:
    """Record how a wait ended."""
    session = live.session
    if session is None:
        return
    if error is None:
        session.waited(call_id)
    else:
        wait_raised(session, call_id, error)


def _storage(tensor: Any) -> int:
    """The address of a tensor's storage, or 0 if it has none."""
    if not torch._C._has_storage(tensor):
        return 0
    return int(torch._C._storage_id(tensor))
