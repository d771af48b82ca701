"""Where in a trace a finding points."""

import numpy as np

from colltrace.analyzers.finding import Finding
from colltrace.format.ops import Lane
from colltrace.trace.log import ABSENT, LaneKey, RankLog


def lane_of_finding(finding: Finding) -> LaneKey | None:
    if finding.group is None or finding.seq is None:
        return None
    is_creation = finding.kind == "group_mismatch"
    return LaneKey(finding.group, Lane.CREATION if is_creation else Lane.COLLECTIVE)


def position_of_finding(finding: Finding, log: RankLog) -> int | None:
    """Of this rank's call at which the finding begins."""
    if log.rank in finding.at:
        position = int(log.positions_of(np.array([finding.at[log.rank]]))[0])
        return None if position == ABSENT else position
    key = lane_of_finding(finding)
    return None if key is None or finding.seq is None else log.position_of(key, finding.seq)
