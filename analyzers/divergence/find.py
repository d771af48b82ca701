"""Where the ranks of a group first make different calls."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from colltrace.analyzers.divergence.dispute import Dispute, compared, examine
from colltrace.analyzers.divergence.early_exit import departures, examine_leaving
from colltrace.analyzers.divergence.scan import Consensus, Differences
from colltrace.analyzers.divergence.sides import Camp, witness
from colltrace.analyzers.divergence.slip import slips
from colltrace.analyzers.divergence.splits import examine_splits
from colltrace.analyzers.divergence.swaps import find_swap
from colltrace.analyzers.divergence.wording import verdict
from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding
from colltrace.analyzers.model.sites import site
from colltrace.format.ops import Lane
from colltrace.format.segment import Ints
from colltrace.trace.log import LaneKey

_MAX_DISPUTES_IN_LANE = 4
_NEVER = np.iinfo(np.int64).max
_NONE = np.empty(0, np.int64)


def find(evidence: Evidence) -> Iterator[Finding]:
    differences = evidence.survey(Consensus).differences()
    left = {key: (seq, states) for key, seq, states in departures(evidence)}
    disputes = []
    for key in sorted(differences.keys() | left.keys()):
        found = differences.get(key) or Differences(_NONE, _NONE, _NONE)
        leaves_at = left[key][0] if key in left else _NEVER
        own = list(_disputes(evidence, key, found.calls[found.calls <= leaves_at]))
        if key in left and all(dispute.silent for dispute in own):
            own += filter(None, [examine_leaving(evidence, key, *left[key])])
        # Past a shift, every position differs, and none of that is news.
        sound = min((dispute.seq for dispute in own if not dispute.silent), default=_NEVER)
        if key.lane is Lane.COLLECTIVE:
            own += filter(None, [find_swap(evidence, key, found.sites[found.sites < sound])])
        for seq in found.flows[found.flows < sound][:1].tolist():
            yield from filter(None, [examine_splits(evidence, key, seq)])
        disputes += own
    shifted = {dispute.key for dispute in disputes if not dispute.silent}
    disputes += (slip for slip in slips(evidence) if slip.key not in shifted)
    yield from (verdict(evidence, dispute) for dispute in _merged(disputes))


def _disputes(evidence: Evidence, key: LaneKey, positions: Ints) -> Iterator[Dispute]:
    """The first, and those after it for as long as the ranks stay in step."""
    for _ in range(_MAX_DISPUTES_IN_LANE):
        dispute = examine(evidence, key, int(positions[0])) if len(positions) else None
        if dispute is None:
            return
        yield dispute
        if not dispute.silent:
            return
        positions = _not_repeats(evidence, dispute, positions)


def _not_repeats(evidence: Evidence, dispute: Dispute, positions: Ints) -> Ints:
    """A silent fault tends to recur in every step."""
    ranks = (witness(evidence, dispute.key, camp) for camp in dispute.camps[:2])
    usual, odd = compared(evidence, dispute.key, dispute.seq, *ranks)
    count, at = min(len(usual), len(odd)), dispute.seq - usual.first
    pairs = usual.tokens[:count] << 32 | odd.tokens[:count]
    known = pairs[at : at + dispute.diagnosis.count]
    differ = usual.tokens[:count] != odd.tokens[:count]
    lines = [side.sites(None)[:count] for side in (usual, odd)]
    same_line = (lines[0] == lines[0][at]) & (lines[1] == lines[1][at]) & (lines[0] != 0)
    repeats = np.flatnonzero(differ & (np.isin(pairs, known) | same_line)) + usual.first
    positions = positions[positions >= dispute.seq + dispute.diagnosis.count]
    return positions[~np.isin(positions, repeats)]


def _merged(disputes: list[Dispute]) -> Iterator[Dispute]:
    """The same dispute on each replica of a layout is one finding."""
    alike = defaultdict(list)
    for dispute in disputes:
        calls = tuple((c.call.signature.op, site(c.call.frames)) for c in dispute.camps)
        shape = (dispute.key.lane, dispute.seq, dispute.diagnosis, bool(dispute.culprits))
        alike[shape, calls].append(dispute)
    for first, *others in alike.values():
        camps = [Camp(dict(camp.calls)) for camp in first.camps]
        culprits, seen, groups = set(first.culprits), _ranks(first), 1
        for other in others:
            if seen.isdisjoint(_ranks(other)):
                for camp, more in zip(camps, other.camps, strict=True):
                    camp.calls.update(more.calls)
                culprits.update(other.culprits)
                seen.update(_ranks(other))
                groups += 1
            else:
                yield other
        yield replace(first, camps=camps, culprits=tuple(sorted(culprits)), groups=groups)


def _ranks(dispute: Dispute) -> set[int]:
    return {rank for camp in dispute.camps for rank in camp.calls}


ANALYZER = Analyzer(find, [Consensus])
