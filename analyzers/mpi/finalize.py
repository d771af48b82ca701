"""MPI ranks that exit without MPI_Finalize, or in one that fails."""

from collections.abc import Iterator

from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding, Precedence
from colltrace.analyzers.model.rank_state import exited_in_finalize
from colltrace.analyzers.text import verb
from colltrace.analyzers.wording.calls import describe, first_line, sides_of
from colltrace.format.records import End
from colltrace.trace.log import Call, RankLog

# The library says so as the last thing at exit. Python's own End comes before mpi4py finalizes.
_NOT_FINALIZED = "MPI_Finalize was not called"


class _LastCalls:
    def __init__(self, evidence: Evidence) -> None:
        pass

    def map(self, log: RankLog) -> list[Call]:
        ends = log.notes_of(End)
        clean = all(end.how == "exit" and not end.code for end in ends) and log.broke_ns is None
        if clean and len(log) and any(end.message == _NOT_FINALIZED for end in ends):
            return [log.call(len(log) - 1)]
        return [log.call(len(log) - 1)] if exited_in_finalize(log) else []

    def merge(self, left: list[Call], right: list[Call]) -> list[Call]:
        left += right
        return left


def find(evidence: Evidence) -> Iterator[Finding]:
    calls = evidence.survey(_LastCalls)
    if skipped := [call for call in calls if call.signature.op != "finalize"]:
        yield _skipped(evidence, skipped)
    if failed := [call for call in calls if call.signature.op == "finalize"]:
        yield _failed(evidence, failed)


def _failed(evidence: Evidence, calls: list[Call]) -> Finding:
    ranks = tuple(sorted(call.rank for call in calls))
    return Finding(
        kind="rank_failed",
        severity="error",
        summary=f"MPI_Finalize failed on {evidence.names.subject(ranks)}",
        hint="Read its output for MPI's reason, such as a message that it never received.",
        culprits=ranks,
        sides=sides_of((c.rank, first_line(c.error) or "MPI_Finalize", c.frames) for c in calls),
        precedence=Precedence.UNEXPLAINED,
        at={call.rank: call.index for call in calls},
    )


def _skipped(evidence: Evidence, calls: list[Call]) -> Finding:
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
        at={call.rank: call.index for call in calls},
    )


ANALYZER = Analyzer(find, [_LastCalls])
