"""The receives that MPI itself found too small for their message."""

from typing import NamedTuple

from colltrace.analyzers.evidence import Survey
from colltrace.analyzers.model.mpi_errors import fatal_error
from colltrace.analyzers.model.open_calls import unfinished
from colltrace.format.records import Error, Frame
from colltrace.trace.log import RankLog


class Truncation(NamedTuple):
    """A rank's first truncated receive."""

    message: str  # MPI's
    frames: tuple[Frame, ...]  # of the receive, or of the wait in which the rank was ended
    call: int  # the index of the receive, or of the oldest that was open in that wait


class Truncations(Survey):
    """The survey that gives the first truncated receive of each rank that has one."""

    def map(self, log: RankLog) -> dict[int, Truncation]:
        found = _returned(log) or _fatal(log)
        return {log.rank: found} if found else {}

    def merge(
        self, left: dict[int, Truncation], right: dict[int, Truncation]
    ) -> dict[int, Truncation]:
        left.update(right)
        return left


def _returned(log: RankLog) -> Truncation | None:
    """The first truncation that MPI returned to the program."""
    for error in log.notes_of(Error):
        if error.truncated and (call := log.call_by_index(error.call)):
            return Truncation(error.message, call.frames, call.index)
    return None


def _fatal(log: RankLog) -> Truncation | None:
    """The truncation that ended a rank, unless it may have been a collective's."""
    error = fatal_error(log)
    if error is None or error.fault != "truncated":
        return None
    is_open = unfinished(log)
    if error.call is not None:
        is_open &= log.calls.call == error.call
    receives = is_open & log.per_call([signature.op == "recv" for signature in log.signatures])
    sends = log.per_call([signature.op == "send" for signature in log.signatures])
    if not receives.any() or (is_open & ~receives & ~sends).any():
        return None
    return Truncation(error.message, log.frames(error.stack), int(log.calls.call[receives][0]))
