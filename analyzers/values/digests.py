"""Comparing the ranks' digests, and finding the first that differs in each group."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from colltrace.analyzers.evidence import Survey
from colltrace.format.journal import DIGEST_BITS, Digested, Kind
from colltrace.format.segment import Ints
from colltrace.trace.log import ABSENT, LaneKey, RankLog

_TAG_BITS = 32


class Digests(NamedTuple):
    """One rank's digests of one kind in one lane, by rising `place`: a call's seq and a tag."""

    place: Ints
    digest: Ints
    position: Ints  # of the call
    ref: Ints

    @property
    def seq(self) -> Ints:
        """The seq of each one's call."""
        return self.place >> _TAG_BITS

    @property
    def tag(self) -> Ints:
        """What each one is of."""
        return self.place & (1 << _TAG_BITS) - 1

    def select(self, rows: Ints) -> "Digests":
        """Some of them."""
        return Digests(*(column[rows] for column in self))


def digests_of(log: RankLog, of: Digested) -> dict[LaneKey, Digests]:
    """A rank's digests of one kind. Of several at one place, the first counts."""
    events = log.events_of(Kind.DIGEST)
    rows = np.flatnonzero(events.detail == of)
    positions = log.positions_of(events.call[rows])
    found = {}
    for key, in_lane in log.lanes.items():
        own = (positions != ABSENT) & np.isin(positions, in_lane)
        if own.any():
            values, at = events.value[rows[own]], positions[own]
            places = log.seq[at] << _TAG_BITS | values >> DIGEST_BITS
            digests = Digests(places, values & (1 << DIGEST_BITS) - 1, at, events.ref[rows[own]])
            found[key] = digests.select(np.unique(places, return_index=True)[1])
    return found


def side_by_side(one: Digests, other: Digests) -> tuple[Digests, Digests]:
    """Two ranks' digests at the places that both have."""
    _, own, theirs = np.intersect1d(one.place, other.place, True, return_indices=True)
    return one.select(own), other.select(theirs)


@dataclass
class _Merged:
    """The digests of some of a group's ranks, up to the first place at which they differ."""

    place: Ints
    digest: Ints
    members: int
    ranks: int = 1
    disputed: int | None = None  # that place

    def add(self, other: "_Merged") -> None:
        """Take in further ranks."""
        self.ranks += other.ranks
        disputed = [place for place in (self.disputed, other.disputed) if place is not None]
        if np.array_equal(self.place, other.place):
            disputed += self.place[self.digest != other.digest][:1].tolist()
        else:
            places = np.concatenate((self.place, other.place))
            digests = np.concatenate((self.digest, other.digest))
            self.place, firsts, rows = np.unique(places, return_index=True, return_inverse=True)
            self.digest = digests[firsts]
            disputed += np.sort(places[digests != self.digest[rows]])[:1].tolist()
        self.disputed = min(disputed, default=None)
        if self.ranks == self.members:  # no more will come, and a large job has many groups
            self.place = self.digest = np.empty(0, np.int64)


@dataclass
class Comparisons:
    """What the digests of some ranks show."""

    merged: dict[tuple[Digested, LaneKey], _Merged] = field(default_factory=dict)

    def disputes(self, of: Digested) -> dict[LaneKey, int]:
        """For each lane in which such digests differ, the first place at which they do."""
        return {
            key: merged.disputed
            for (kind, key), merged in self.merged.items()
            if kind is of and merged.disputed is not None
        }


class DigestComparisons(Survey):
    """The survey that compares the digests of results and of parameters."""

    def map(self, log: RankLog) -> Comparisons:
        found = Comparisons()
        if log.has_events(Kind.DIGEST):
            for of in (Digested.RESULT, Digested.PARAMETER):
                for key, own in digests_of(log, of).items():
                    members = len(log.groups_by_id[key.group].ranks)
                    found.merged[of, key] = _Merged(own.place, own.digest, members)
        return found

    def merge(self, left: Comparisons, right: Comparisons) -> Comparisons:
        for name, merged in right.merged.items():
            if name in left.merged:
                left.merged[name].add(merged)
            else:
                left.merged[name] = merged
        return left


@dataclass(frozen=True)
class Camps:
    """The fold that sorts ranks by their digest at one place."""

    of: Digested
    key: LaneKey
    place: int

    def map(self, log: RankLog) -> dict[int, list[int]]:
        own = digests_of(log, self.of).get(self.key)
        if own is None:
            return {}
        return {digest: [log.rank] for digest in own.digest[own.place == self.place].tolist()}

    def merge(
        self, left: dict[int, list[int]], right: dict[int, list[int]]
    ) -> dict[int, list[int]]:
        for digest, ranks in right.items():
            left.setdefault(digest, []).extend(ranks)
        return left
