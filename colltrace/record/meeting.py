"""Giving the processes of one initialization a common id, whatever their variables say.

The first of them to reach torch's store leaves an id there, and the others find it. That is one
request to the store that the initialization has just connected to; no rank waits for another.
"""

import contextlib
import os
from typing import Any

from colltrace.record.identity import restart_suffix
from colltrace.record.recording import Recording
from colltrace.record.threads import HiddenThread

_KEY = "colltrace/meeting"
_DEADLINE_S = 2  # a store answers in milliseconds unless its host is in trouble
# A store that is written in Python may lack the request, or do anything on it.
_PLAIN_STORES = ("TCPStore", "FileStore", "HashStore")


def meet(recording: Recording, store: Any) -> None:
    """Record which initialization this process is in. Without an answer, nothing is recorded."""
    if recording.has_met:
        return
    suffix = restart_suffix()
    proposal = f"{os.urandom(8).hex()} {recording.source.job.removesuffix(suffix)}"
    if recording.source.world_size == 1:
        answer: str | None = proposal
    else:
        answer = first_proposal(store, _KEY, proposal)
    if not answer:
        return
    meeting, _, job = answer.partition(" ")
    # A store can outlive a launch, so the user's name and the restart count stay this rank's own.
    if os.environ.get("COLLTRACE_RUN"):
        recording.set_meeting(meeting, recording.source.job)
    else:
        recording.set_meeting(meeting, job + suffix)


def first_proposal(store: Any, key: str, own: str) -> str | None:
    """The proposal that reached the store first, or None if the store does not answer in time."""
    if not _is_plain(store):
        return None
    answers: list[str] = []

    def ask() -> None:
        with contextlib.suppress(Exception):
            answers.append(store.compare_set(key, "", own).decode(errors="replace"))

    HiddenThread(ask).join(_DEADLINE_S)
    return next(iter(answers), None)


def _is_plain(store: Any) -> bool:
    """Whether a store is one of torch's own, under any prefixes."""
    while type(store).__name__ == "PrefixStore":
        store = store.underlying_store
    return type(store).__name__ in _PLAIN_STORES and type(store).__module__.startswith("torch.")
