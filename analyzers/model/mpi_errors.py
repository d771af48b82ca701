"""The errors that MPI itself found in a rank's calls."""

from pathlib import PurePath

from colltrace.analyzers.model.open_calls import SECOND
from colltrace.format.records import End, Frame, MpiError, Resumed
from colltrace.trace.log import RankLog
from colltrace.trace.symbols import resolve_frames

ENDED_BY_MPI = "mpi_error"  # as the `how` of an End
# An abort is over well within this. A handler that throws does not return either, but lives on.
_LONGEST_ABORT_NS = 10 * SECOND


def fatal_error(log: RankLog) -> MpiError | None:
    """The error over which MPI, or the program's error handler, ended a rank."""
    notes = [note for note in log.notes if isinstance(note, MpiError | Resumed)]
    if not notes or log.surely_alive:
        return None
    error = notes[-1]
    if isinstance(error, Resumed) or log.last_ns - error.time_ns > _LONGEST_ABORT_NS:
        return None
    later = log.calls.issued_ns > error.time_ns
    later &= log.per_call([signature.op != "abort" for signature in log.signatures])
    return None if later.any() else error


def end_by_mpi(log: RankLog) -> End | None:
    """A rank's fatal error as its end. One in MPI_Finalize is not: the rank had chosen to leave."""
    error = fatal_error(log)
    if error is None or error.api == "MPI_Finalize":
        return None
    return End(error.time_ns, ENDED_BY_MPI, error.api, error.message, stack=error.stack)


def crashed_in_mpi(end: End, stack: tuple[Frame, ...]) -> bool:
    """Whether a rank touched bad memory inside an MPI call, and not in a callback of its own."""
    if end.name not in ("SIGSEGV", "SIGBUS"):
        return False
    for frame in resolve_frames(stack):
        if not frame.library:
            break
        if PurePath(frame.module).name.startswith("libmpi"):
            return True
    return False
