"""MPI ranks that exit without MPI_Finalize, or in one that fails."""

from collections.abc import Iterator

from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding, Precedence
from colltrace.analyzers.model.rank_state import exited_in_finalize
from colltrace.analyzers.text import verb
from colltrace.analyzers.wording.calls import describe, first_line, sides_of
from colltrace.format.records import End
from colltrace.trace.log import Call, RankLog


class _LastCalls:
    """The survey that finds the last call of each rank that did not get through MPI_Finalize."""

    def __init__(self, evidence: Evidence) -> None:
        pass

    def map(self, log: RankLog) -> list[Call]:
        """A rank's last call, if it is such a rank."""
        if _exited_without_finalize(log) or exited_in_finalize(log):
            return [log.call(len(log) - 1)]
        return []

    def merge(self, left: list[Call], right: list[Call]) -> list[Call]:
        """The calls of two sets of ranks."""
        left += right
        return left


def _exited_without_finalize(log: RankLog) -> bool:
    """Whether an MPI rank ended with nothing else wrong, but had not finalized.

    An mpi4py rank has two ends: Python's, before mpi4py finalizes, and then the library's.
    """
    if log.process.framework != "mpi" or not len(log):
        return False
    if log.broke_ns is not None:
        return False
    ends = log.notes_of(End)
    if any(end.how != "exit" or end.code for end in ends):
        return False
    return any(map(_is_unfinalized, ends))


def _is_unfinalized(end: End) -> bool:
    """Whether an exit came before MPI_Finalize had returned."""
    if end.finalized is None:  # in older traces, only such an exit has a message
        return bool(end.message)
    return not end.finalized


def find(evidence: Evidence) -> Iterator[Finding]:
    """One finding for the ranks that skip MPI_Finalize, and one for those on which it fails."""
    skipped, failed = [], []
    for call in evidence.survey(_LastCalls):
        if call.signature.op == "finalize":
            failed.append(call)
        else:
            skipped.append(call)
    if skipped:
        yield _skipped(evidence, skipped)
    if failed:
        yield _failed(evidence, failed)


def _failed(evidence: Evidence, calls: list[Call]) -> Finding:
    """The finding for calls of MPI_Finalize that did not return."""
    ranks = tuple(sorted(call.rank for call in calls))
    return Finding(
        kind="rank_failed",
        severity="error",
        summary=f"MPI_Finalize failed on {evidence.names.subject(ranks)}",
        hint="Read its output for MPI's reason, such as a message that it never received.",
        culprits=ranks,
        sides=sides_of((c.rank, first_line(c.error) or "MPI_Finalize", c.frames) for c in calls),
        precedence=Precedence.UNEXPLAINED,
        call_indices={call.rank: call.index for call in calls},
    )


def _skipped(evidence: Evidence, calls: list[Call]) -> Finding:
    """The finding for ranks that exit after these calls, without MPI_Finalize."""
    ranks = tuple(sorted(call.rank for call in calls))
    return Finding(
        kind="invalid_request",
        severity="error",
        summary=f"{evidence.names.subject(ranks)} {verb(ranks, 'exits', 'exit')} without calling "
        "MPI_Finalize",
        hint="Call MPI_Finalize on every path out of the program. Without it the launcher may "
        "kill the other ranks, and messages that are still buffered are lost.",
        culprits=ranks,
        sides=sides_of((c.rank, f"last call: {describe(c.signature)}", c.frames) for c in calls),
        precedence=Precedence.LEAK,
        call_indices={call.rank: call.index for call in calls},
    )


ANALYZER = Analyzer(find, [_LastCalls])
