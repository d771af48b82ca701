"""A near miss between a send and a receive, in words."""

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.near_misses import nearest_miss
from colltrace.analyzers.wording.calls import located
from colltrace.trace.log import Call


def nearest_candidate(evidence: Evidence, call: Call) -> tuple[Call, str] | None:
    """The call that would be this one's other half but for one argument, and a line naming it."""
    miss = nearest_miss(evidence, call)
    if miss is None:
        return None
    other = f"rank {miss.call.rank}'s {located(miss.call)}"
    return miss.call, f"nearest candidate, with another {miss.part}: {other}"
