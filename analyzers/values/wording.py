"""Words that the findings on values share."""

from collections.abc import Sequence

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.rank_state import RankStates
from colltrace.trace.log import Call

_MAX_NAMES = 4


def listed(names: Sequence[str]) -> str:
    """Such as "fc.weight, fc.bias and 12 more"."""
    if len(names) <= _MAX_NAMES:
        return ", ".join(names)
    return f"{', '.join(names[: _MAX_NAMES - 1])} and {len(names) - _MAX_NAMES + 1:,} more"


def when(evidence: Evidence, call: Call) -> str:
    """Such as "in step 3", or "at call 14" in a job without steps."""
    if call.step or _has_steps(evidence, call.rank):
        return f"in step {call.step:,}"
    return f"at call {call.seq:,}"


def _has_steps(evidence: Evidence, rank: int) -> bool:
    """Whether a rank has ended a step."""
    return evidence.survey(RankStates)[rank].step > 0
