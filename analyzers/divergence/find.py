"""Where the ranks of a group first make different calls."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from colltrace.analyzers.divergence.before_cycle import disputes_before_cycles
from colltrace.analyzers.divergence.dispute import Dispute, DisputeSide, furthest_rank
from colltrace.analyzers.divergence.early_exit import EarlyExit, early_exits, examine_early_exit
from colltrace.analyzers.divergence.lane_calls import side_by_side
from colltrace.analyzers.divergence.mismatch import examine_mismatch
from colltrace.analyzers.divergence.scan import MAX_POSITIONS, Consensus, Differences
from colltrace.analyzers.divergence.splits import examine_splits
from colltrace.analyzers.divergence.subjects import find_mixed_subjects
from colltrace.analyzers.divergence.swaps import find_swap
from colltrace.analyzers.divergence.wording import finding_for
from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding
from colltrace.analyzers.model.rank_state import all_groups
from colltrace.analyzers.model.signatures import UNKNOWN
from colltrace.analyzers.model.sites import site
from colltrace.format.ops import Lane
from colltrace.format.segment import Ints
from colltrace.trace.log import LaneKey

_MAX_DISPUTES_IN_LANE = 4  # each costs a reading of all the group's ranks


def find(evidence: Evidence) -> Iterator[Finding]:
    """A finding for each lane's first dispute, and for later ones while ranks stay in step."""
    differences, exits = evidence.survey(Consensus).differences(), early_exits(evidence)
    disputes = []
    for key in sorted(differences.keys() | exits.keys()):
        found = differences.get(key, Differences())
        own = _mismatches_and_exit(evidence, key, found.calls, exits.get(key))
        found = _while_in_step(evidence, key, found, own)
        if key.lane is Lane.COLLECTIVE:
            own += filter(None, [find_swap(evidence, key, found.sites)])
        if not any(dispute.silent for dispute in own):  # else it is one fault, seen twice
            mixed = find_mixed_subjects(evidence, key, found.subjects, swaps_only=bool(own))
            own += filter(None, [mixed])
        if len(found.splits):
            yield from filter(None, [examine_splits(evidence, key, int(found.splits[0]))])
        disputes += own
    out_of_step = {dispute.key for dispute in disputes if not dispute.silent}
    disputes += [one for one in disputes_before_cycles(evidence) if one.key not in out_of_step]
    for dispute in _merged(disputes):
        yield finding_for(evidence, dispute)


def _mismatches_and_exit(
    evidence: Evidence, key: LaneKey, positions: Ints, early: EarlyExit | None
) -> list[Dispute]:
    """The mismatches at a lane's differing `positions`, then the exit of ranks that left `early`.

    The list ends with the first dispute that puts the ranks out of step.
    """
    if early is not None:
        positions = positions[positions <= early.seq]
    disputes = list(_mismatches(evidence, key, positions))
    if early is not None and all(dispute.silent for dispute in disputes):
        disputes += filter(None, [examine_early_exit(evidence, key, early)])
    return disputes


def _mismatches(evidence: Evidence, key: LaneKey, positions: Ints) -> Iterator[Dispute]:
    """The dispute at the first of these positions, and later ones while the ranks stay in step."""
    for _ in range(_MAX_DISPUTES_IN_LANE):
        if not len(positions):
            return
        dispute = examine_mismatch(evidence, key, int(positions[0]))
        if dispute is None:
            return
        yield dispute
        if not dispute.silent:
            return
        positions = _without_repeats(evidence, dispute, positions)
    if len(positions):
        evidence.unchecked.append(
            f"on {_group_name(evidence, key)}, calls differ again from call {positions[0]:,} on; "
            f"only the first {_MAX_DISPUTES_IN_LANE} differences were examined"
        )


def _without_repeats(evidence: Evidence, dispute: Dispute, positions: Ints) -> Ints:
    """The positions after a silent dispute, but for those at which the same fault recurs."""
    key, length = dispute.key, dispute.diagnosis.count
    ranks = (
        furthest_rank(evidence, key, dispute.usual),
        furthest_rank(evidence, key, dispute.deviant),
    )
    usual, deviant = side_by_side(evidence, key, dispute.seq, *ranks)
    count, index = min(len(usual), len(deviant)), dispute.seq - usual.first
    pairs = usual.tokens[:count] << 32 | deviant.tokens[:count]
    same_calls = np.isin(pairs, pairs[index : index + length])
    theirs, own = usual.sites(None)[:count], deviant.sites(None)[:count]
    same_lines = (theirs == theirs[index]) & (own == own[index]) & (theirs != UNKNOWN)
    differ = usual.tokens[:count] != deviant.tokens[:count]
    repeats = np.flatnonzero(differ & (same_calls | same_lines)) + usual.first
    later = positions[positions >= dispute.seq + length]
    return later[~np.isin(later, repeats)]


def _while_in_step(
    evidence: Evidence, key: LaneKey, found: Differences, disputes: list[Dispute]
) -> Differences:
    """The differences before a lane's ranks fall out of step, after which all positions differ."""
    ends = [dispute.seq for dispute in disputes if not dispute.silent]
    if ends:
        return found.before(min(ends))
    if found.cut_short:
        evidence.unchecked.append(
            f"on {_group_name(evidence, key)}, only the first {MAX_POSITIONS:,} calls that ranks "
            "make from different lines or with different arguments were compared closely"
        )
    return found


def _group_name(evidence: Evidence, key: LaneKey) -> str:
    return evidence.names.group(evidence.derive(all_groups)[key.group])


def _merged(disputes: list[Dispute]) -> Iterator[Dispute]:
    """The disputes, with the same one on each replica of a layout made into one."""
    alike = defaultdict(list)
    for dispute in disputes:
        calls = tuple((side.call.signature.op, site(side.call.frames)) for side in dispute.sides)
        shape = (dispute.key.lane, dispute.seq, dispute.diagnosis, bool(dispute.culprits))
        alike[shape, calls].append(dispute)
    for first, *others in alike.values():
        sides = [DisputeSide(dict(side.calls)) for side in first.sides]
        culprits, seen, groups = set(first.culprits), set(first.calls), 1
        for other in others:
            if not seen.isdisjoint(other.calls):
                yield other
                continue
            for side, more in zip(sides, other.sides, strict=True):
                side.calls.update(more.calls)
            culprits.update(other.culprits)
            seen.update(other.calls)
            groups += 1
        yield replace(first, sides=sides, culprits=tuple(sorted(culprits)), groups=groups)


ANALYZER = Analyzer(find, [Consensus])
