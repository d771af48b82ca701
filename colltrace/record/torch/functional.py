"""Functional collectives, which hand out no Work: `wait_tensor` finds theirs by its storage."""

from types import FrameType
from typing import Any

import torch

from colltrace.record.torch.flags import MAX_UNAWAITED
from colltrace.record.torch.session import Session, live
from colltrace.record.torch.work import wait_raised

_has_storage, _storage_id = torch._C._has_storage, torch._C._storage_id


def note_tensors(session: Session, call_id: int, outputs: Any) -> None:
    """Remember the call that fills these tensors."""
    if len(session.unawaited) > MAX_UNAWAITED:
        session.unawaited.clear()
    storages = _storages_in(outputs)
    for storage in storages:
        session.unawaited[storage] = call_id, storages


def begin_wait_for(session: Session, tensor: Any, frame: FrameType) -> int:
    """Record the wait for a tensor, and return the id of the call that fills it, or 0."""
    if not _has_storage(tensor):
        return 0
    unawaited = session.unawaited
    call = unawaited.get(_storage_id(tensor))
    if call is None:
        return 0
    call_id, storages = call
    session.begin_wait(call_id, frame)
    for storage in storages:  # the tensors of a coalesced call share its one completion
        if unawaited.get(storage) == call:
            unawaited.pop(storage, None)
    return call_id


def wait_failed(call_id: int, error: BaseException) -> None:
    """Record a wait that ended in an exception."""
    if session := live.session:
        wait_raised(session, call_id, error)


def _storages_in(outputs: Any) -> tuple[int, ...]:
    """The addresses of the storages of a tensor, or of nested lists of tensors."""
    if type(outputs) is not list:
        return (_storage_id(outputs),) if _has_storage(outputs) else ()
    storages: tuple[int, ...] = ()
    for item in outputs:
        storages += _storages_in(item)
    return storages
