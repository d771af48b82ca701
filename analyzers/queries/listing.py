"""Each rank's last calls on all its groups, with ranks that made the same ones folded."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from colltrace.analyzers.model.history import call_tokens
from colltrace.format.records import Signature
from colltrace.trace.log import ABSENT, Call, RankLog
from colltrace.trace.trace import Trace


class ListedCalls(NamedTuple):
    """Ranks whose last calls are alike, and those calls as the first of them made them."""

    ranks: list[int]
    calls: list[Call]


_Listings = dict[tuple[object, ...], ListedCalls]


@dataclass(frozen=True)
class LastCalls:
    """A fold that finds each rank's last `count` calls of an operation, a group and a step.

    A filter that is None passes every call.
    """

    count: int
    op: str | None = None
    group: str | None = None  # an id
    step: int | None = None

    def of(self, trace: Trace, ranks: list[int]) -> list[ListedCalls]:
        """The listings of these ranks, by their first rank."""
        return sorted(trace.fold(self, ranks).values(), key=lambda listed: listed.ranks)

    def map(self, log: RankLog) -> _Listings:
        """One rank's listing, under all that must be equal for ranks to share it."""
        chosen = log.per_call([self._passes(log, signature) for signature in log.signatures])
        if self.step is not None:
            chosen &= log.calls.step == self.step
        positions = np.flatnonzero(chosen)[-self.count :]
        calls = list(map(log.call, positions.tolist()))
        key: list[object] = [call_tokens(log, with_sites=True)[positions].tobytes()]
        for call in calls:
            key.append((call.group, call.seq, call.signature.peer, call.done_ns == ABSENT))
        return {tuple(key): ListedCalls([log.rank], calls)}

    def merge(self, left: _Listings, right: _Listings) -> _Listings:
        """The listings of both, with the ranks of equal ones joined."""
        for key, listed in right.items():
            left.setdefault(key, ListedCalls([], listed.calls)).ranks.extend(listed.ranks)
        return left

    def _passes(self, log: RankLog, signature: Signature) -> bool:
        """Whether a signature has the wanted operation and group."""
        if self.op not in (None, signature.op):
            return False
        if self.group is None:
            return True
        group = log.groups.get(signature.group)
        return group is not None and group.id == self.group
