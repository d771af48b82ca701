"""Which side of a dispute is at fault."""

from colltrace.analyzers.divergence.dispute import DisputeSide
from colltrace.analyzers.divergence.lane_calls import LaneCalls
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.history import departs_at
from colltrace.analyzers.model.majority import minority
from colltrace.trace.log import LaneKey

# With more equal sides than this, ranks differ by their data, and none of them is the norm.
_MAX_TIED_SIDES = 8


def blame(evidence: Evidence, key: LaneKey, seq: int, sides: list[DisputeSide]) -> tuple[int, ...]:
    """The minority; on a tie, those who depart from their own earlier steps; else nobody."""
    outvoted = minority([side.ranks for side in sides])
    most = max(len(side.calls) for side in sides)
    tied = [side for side in sides if len(side.calls) == most]
    if outvoted or len(tied) > _MAX_TIED_SIDES:
        return outvoted
    steady = []
    for side in tied:
        own = LaneCalls(evidence.trace.log(side.call.rank), key, seq)
        if departs_at(own.site_tokens, seq - own.first) is False:
            steady.append(side)
    if len(steady) != 1:
        return ()
    return _all_but(steady[0], sides)


def _all_but(innocent: DisputeSide, sides: list[DisputeSide]) -> tuple[int, ...]:
    """The ranks of every side but one."""
    ranks: list[int] = []
    for side in sides:
        if side is not innocent:
            ranks += side.calls
    return tuple(sorted(ranks))
