"""The check of values: what was not finite, what differs, and what was not looked at."""

from collections.abc import Iterator

from colltrace.analyzers.evidence import Analyzer, Evidence, Survey
from colltrace.analyzers.finding import Finding
from colltrace.analyzers.model.rank_state import RankStates
from colltrace.analyzers.values.digests import DigestComparisons
from colltrace.analyzers.values.drift import find_drift
from colltrace.analyzers.values.flags import Troubles
from colltrace.analyzers.values.not_finite import find_not_finite
from colltrace.trace.log import RankLog


class _HasReplays(Survey):
    """The survey that says whether a rank that checks values has replayed a graph's calls."""

    def map(self, log: RankLog) -> bool:
        return log.process.checks_values and any(call.replayed for call in log.signatures)

    def merge(self, left: bool, right: bool) -> bool:
        return left or right


def find(evidence: Evidence) -> Iterator[Finding]:
    """The findings on values, if any rank checked them."""
    states = evidence.survey(RankStates)
    unread = [rank for rank, state in states.items() if not state.process.checks_values]
    if len(unread) == len(states):
        return
    if any(states[rank].calls > 1 for rank in unread):  # the first call is the initialization
        who = evidence.names.label(unread)
        evidence.unchecked.append(f"{who}: values, since COLLTRACE_VALUES was not set there")
    if evidence.survey(_HasReplays):
        evidence.unchecked.append("values in the replays of CUDA graphs")
    first = find_not_finite(evidence)
    if first:
        yield first
    yield from (finding for finding in find_drift(evidence) if not _is_after(first, finding))


def _is_after(first: Finding | None, drift: Finding) -> bool:
    """Whether a difference came after NaN had spread. NaNs need not have equal bits."""
    if first is None or first.severity != "error":
        return False
    later = (drift.step or 0) - (first.step or 0)
    return later > 0 or (later == 0 and drift.kind == "result_mismatch")


ANALYZER = Analyzer(find, [RankStates, Troubles, DigestComparisons, _HasReplays])
