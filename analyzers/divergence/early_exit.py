"""Ranks that finished without making a call that others made."""

from collections import defaultdict
from collections.abc import Iterator

from colltrace.analyzers.divergence.classify import Diagnosis, Edit
from colltrace.analyzers.divergence.dispute import Dispute, compared, with_origin
from colltrace.analyzers.divergence.sides import Camp, calls_at, witness
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.edits import run_around
from colltrace.analyzers.model.rank_state import RankState, RankStates, all_groups
from colltrace.format.ops import Lane
from colltrace.trace.log import LaneKey


def departures(evidence: Evidence) -> Iterator[tuple[LaneKey, int, list[RankState]]]:
    """Each lane that ranks left early, with the first position that they lack."""
    states, groups = evidence.survey(RankStates), evidence.derive(all_groups)
    furthest: defaultdict[LaneKey, int] = defaultdict(int)
    for state in states.values():
        for key, reached in state.reached.items():
            if key.lane <= Lane.CREATION and reached > furthest[key]:
                furthest[key] = reached
    for key, reached in furthest.items():
        members = (states[rank] for rank in groups[key.group].ranks if rank in states)
        left = [s for s in members if s.reached.get(key, 0) < reached and _surely_left(s, key)]
        if left:
            first = min(state.reached.get(key, 0) for state in left)
            yield key, first, [state for state in left if state.reached.get(key, 0) == first]


def _surely_left(state: RankState, key: LaneKey) -> bool:
    if state.end is None and key.group not in state.groups:
        return False  # it has ended its old groups, and may be about to join this new one
    return state.finished and not state.problems and (state.complete or key in state.reached)


def examine_leaving(
    evidence: Evidence, key: LaneKey, seq: int, left: list[RankState]
) -> Dispute | None:
    calls = calls_at(evidence, key, seq)
    gone = Camp({state.rank: state.last_call for state in left if state.last_call})
    if not calls or not gone.calls:
        return None
    stayed = Camp(calls)
    usual, odd = compared(evidence, key, seq, witness(evidence, key, stayed), gone.call.rank)
    at = seq - usual.first
    if at >= len(usual):
        return None
    # A few ranks that go on to a call that nobody has made before are the ones who differ.
    is_new = usual.sited[at] not in usual.sited[:at]
    culprits = stayed if is_new and len(stayed.calls) < len(gone.calls) else gone
    diagnosis = Diagnosis(Edit.LEFT, len(usual) - at, at - run_around(usual.sited, at).start)
    dispute = Dispute(key, seq, [stayed, gone], tuple(culprits.ranks), diagnosis, agreed=at)
    return dispute if key.lane is Lane.CREATION else with_origin(evidence, dispute, usual, odd)
