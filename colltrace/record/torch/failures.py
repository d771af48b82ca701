"""Telling from an error's message whether a call was refused, timed out or broke."""

import re

from colltrace.format.journal import Failure
from colltrace.record.guard import is_the_jobs

_TIMEOUT = re.compile(r"timed out|time ?out\b|failed to pass monitoredBarrier", re.IGNORECASE)
_COMMUNICATION = re.compile(
    r"gloo/transport|\bgloo::|connection (closed|reset|refused)|broken pipe|socket|TCPStore"
    r"|failed to (recv|send)|NCCL error|nccl\w+Error|communicator|CUDA error|MPI error|UCC error",
    re.IGNORECASE,
)
_UNSUPPORTED = re.compile(
    r"Cannot use ReduceOp|Unhandled ReduceOp|Invalid scalar type|Split sizes doesn't match"
    r"|unsupported|not supported|does not support"
)
_LOST_PEER = re.compile(r"closed|reset by peer|broken pipe", re.IGNORECASE)


def is_about_the_call(error: BaseException) -> bool:
    """Whether an exception is torch's answer to a call, and no signal's or deep stack's doing."""
    return not (isinstance(error, RecursionError) or is_the_jobs(error))


def communication_failure(message: str) -> Failure | None:
    """The failure that a message tells of. None if it has nothing to do with communication."""
    if _TIMEOUT.search(message) and not _hides_lost_peer(message):
        return Failure.TIMEOUT
    return Failure.BROKEN if _COMMUNICATION.search(message) else None


def failure_to_issue(message: str) -> Failure:
    """The failure of a call that raised as it was made."""
    failure = communication_failure(message)
    return Failure.REFUSED if failure is None else failure


def failure_to_complete(message: str, *, alone: bool) -> Failure:
    """The failure of a call whose wait raised.

    gloo checks some arguments only on its worker thread. That counts as a refusal if the call is
    `alone`: no later one has taken the next seq.
    """
    failure = communication_failure(message)
    if failure is not None:
        return failure
    if alone and _UNSUPPORTED.search(message):
        return Failure.REFUSED
    return Failure.BROKEN


def _hides_lost_peer(message: str) -> bool:
    """Whether this is a monitored barrier's report of a lost peer, in the words of a timeout."""
    return "Original exception" in message and bool(_LOST_PEER.search(message))
