"""Telling from an error's message whether a call was refused, timed out or broke."""

import re

from colltrace.format.journal import Failure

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


def communication_failure(message: str) -> Failure | None:
    """None for an error that has nothing to do with communication."""
    if _TIMEOUT.search(message) and not ("Original exception" in message and _lost(message)):
        return Failure.TIMEOUT
    return Failure.BROKEN if _COMMUNICATION.search(message) else None


def failure_to_issue(message: str) -> Failure:
    failure = communication_failure(message)
    return Failure.REFUSED if failure is None else failure


def failure_to_complete(message: str, *, alone: bool) -> Failure:
    """gloo checks some arguments only on its worker thread, so that the wait raises.

    That counts as a refusal if the call is `alone`: no later one has taken the next seq.
    """
    failure = communication_failure(message)
    if failure is None:
        return Failure.REFUSED if alone and _UNSUPPORTED.search(message) else Failure.BROKEN
    return failure


def _lost(message: str) -> bool:
    """A monitored barrier reports a lost peer in the words of a timeout."""
    return bool(_LOST_PEER.search(message))
