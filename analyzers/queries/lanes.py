"""A trace's groups and their lanes: how long each is, and which one a screen should open."""

from collections.abc import Iterable

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Finding, Precedence, Report
from colltrace.analyzers.model.rank_state import RankStates, all_groups
from colltrace.format.ops import Lane
from colltrace.format.records import Group
from colltrace.trace.log import LaneKey


def groups_by_id(evidence: Evidence) -> dict[str, Group]:
    """Every group that some rank knows."""
    return evidence.derive(all_groups)


def members(evidence: Evidence, group: str) -> list[int]:
    """A group's ranks, whether or not they ever called on it or left a file."""
    ranks = set(groups_by_id(evidence)[group].ranks)
    for rank, state in evidence.survey(RankStates).items():
        if group in state.groups:
            ranks.add(rank)
    return sorted(ranks)


def calls_made(evidence: Evidence, rank: int, key: LaneKey) -> int:
    """How many calls a rank made in a lane, whether or not the trace still holds them."""
    state = evidence.survey(RankStates).get(rank)
    if state is None:
        return 0
    return state.reached.get(key, 0)


def lane_lengths(evidence: Evidence) -> dict[LaneKey, int]:
    """How far any rank got, in each lane that can be aligned: all but sends and receives."""
    return evidence.derive(_lane_lengths)


def _lane_lengths(evidence: Evidence) -> dict[LaneKey, int]:
    """`lane_lengths`, computed afresh."""
    lengths: dict[LaneKey, int] = {}
    for state in evidence.survey(RankStates).values():
        for key, count in state.reached.items():
            if key.lane >= Lane.SEND:
                continue
            if count > lengths.get(key, 0):
                lengths[key] = count
    return lengths


def busiest_lane(evidence: Evidence) -> LaneKey:
    """The lane with most calls of all its members. Collectives come before the making of groups."""
    lengths, groups = lane_lengths(evidence), groups_by_id(evidence)

    def weight(key: LaneKey) -> tuple[bool, int]:
        """What lanes are compared by."""
        return key.lane == Lane.COLLECTIVE, lengths[key] * len(groups[key.group].ranks)

    return max(lengths, key=weight)


def findings_by_lane(evidence: Evidence, findings: Iterable[Finding]) -> dict[LaneKey, Finding]:
    """The first of these findings in each lane that can be aligned, in the order given."""
    lengths = lane_lengths(evidence)
    found: dict[LaneKey, Finding] = {}
    for finding in findings:
        key = finding.lane_key
        if key in lengths:
            found.setdefault(key, finding)
    return found


def first_dispute(report: Report, group: Group | None) -> Finding | None:
    """The first alarm that points at a call of a lane, in `group` if one is given."""
    for finding in report.alarms:
        key = finding.lane_key
        if key is None:
            continue
        if group is None:
            # A cycle runs through several groups, so no one lane shows it.
            if finding.precedence is not Precedence.CYCLE:
                return finding
        elif key.group == group.id:
            return finding
    return None
