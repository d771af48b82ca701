"""Choosing the few ranks of a large job on which the checks can name a culprit quickly.

In a hang of 16,384 ranks nearly all stand alike. Those that stand out are all taken, and of the
others a share. To the checks the rest are ranks that left no file, and those are never blamed.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from colltrace.analyzers.finding import Finding

MIN_RANKS = 2048  # fewer are all judged in a second or two
SAMPLED_RANKS = 256  # of those that stand like many others
MAX_ALIKE = 64  # ranks that stand out together, such as a few hosts'
_MAX_STANDING_OUT = 512


@dataclass(frozen=True)
class RankSample:
    """Some of a job's ranks."""

    ranks: list[int]
    standing_out: set[int]  # all ranks that stand like one of these are among them

    def settles(self, finding: Finding) -> bool:
        """Whether a finding names its culprits, and no rank outside could join or outvote them."""
        return bool(finding.culprits) and self.standing_out.issuperset(finding.culprits)


def sample_ranks(standings: Mapping[int, Hashable]) -> RankSample | None:
    """A sample with some ranks of each standing; None if too many differ for it to be small."""
    alike = defaultdict(list)
    for rank, standing in standings.items():
        alike[standing].append(rank)
    if len(alike) > _MAX_STANDING_OUT:
        return None
    chosen: list[int] = []
    standing_out: set[int] = set()
    for ranks in sorted(alike.values(), key=len):
        if len(ranks) <= min(MAX_ALIKE, _MAX_STANDING_OUT - len(standing_out)):
            standing_out.update(ranks)
        else:
            chosen += ranks[: 1 + len(ranks) * SAMPLED_RANKS // len(standings)]
    return RankSample(sorted(standing_out.union(chosen)), standing_out)
