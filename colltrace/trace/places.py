"""Making ranks of places, for groups whose recorder knows only its own place in each.

NCCL tells its plugin a communicator's id and size, and which of its places the process has. Only
all ranks' logs together show who the members are. Say that ranks 5 and 2 record places 0 and 1 of
one id. Then its members are (5, 2), and a broadcast from place 1 has rank 2 as its root.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from colltrace.format.ranks import Ranges, to_ranges
from colltrace.format.records import Group, Process, Signature
from colltrace.trace.log import RankLog
from colltrace.trace.sources import Source

_UNKNOWN_MEMBERS = (
    "some members of NCCL's communicators are not in this run, and calls with them are not compared"
)


@dataclass
class Communicator:
    """What the logs say of one communicator."""

    size: int
    ranks: dict[int, int] = field(default_factory=dict)  # by place
    is_used: bool = False  # torch's own have only the calls that torch records


Communicators = dict[str, Communicator]


class Places:
    """The fold that finds who has which place in each communicator."""

    def map(self, log: RankLog) -> Communicators:
        used = {signature.group for signature in log.signatures}
        found: Communicators = {}
        for group in log.groups.values():
            if group.place is not None:
                size = sum(len(range(*bounds)) for bounds in group.members)
                communicator = found.setdefault(_id_of(group), Communicator(size))
                communicator.ranks[group.place] = log.rank
                communicator.is_used |= group.ref in used
        return found

    def merge(self, left: Communicators, right: Communicators) -> Communicators:
        for name, part in right.items():
            whole = left.setdefault(name, part)
            whole.ranks.update(part.ranks)
            whole.is_used |= part.is_used
        return left


@dataclass(frozen=True)
class _Members:
    """Who is in a communicator."""

    by_place: dict[int, int]
    ranges: Ranges  # each rank once, though it may have several places
    is_whole: bool

    def peer_at(self, place: int) -> int | None:
        """The rank at a place, if it records messages: one with several places does not."""
        has_shared_ranks = sum(len(range(*bounds)) for bounds in self.ranges) < len(self.by_place)
        return None if has_shared_ranks else self.by_place.get(place)


@dataclass(frozen=True)
class _RankedSource:
    """A rank whose log is given ranks where it has places."""

    source: Source
    members: dict[str, _Members]  # of its own communicators

    @property
    def process(self) -> Process:
        """Who wrote it."""
        return self.source.process

    def read(self) -> RankLog:
        """The log. A communicator that was made since the members were found is left out."""
        log = self.source.read()
        placed = {ref: group for ref, group in log.groups.items() if group.place is not None}
        groups = {ref: group for ref, group in log.groups.items() if ref not in placed}
        members_of = {}
        for ref, group in placed.items():
            if members := self.members.get(_id_of(group)):
                members_of[ref] = members
                groups[ref] = replace(group, members=members.ranges, place=None)
        signatures = [
            _with_ranks(signature, members_of.get(signature.group))
            if signature.group in placed
            else signature
            for signature in log.signatures
        ]
        if not all(members.is_whole for members in members_of.values()):
            log.problems.append(_UNKNOWN_MEMBERS)
        return replace(log, groups=groups, signatures=signatures)


def with_ranks(
    sources: Mapping[int, Source], communicators: Communicators, world_size: int
) -> dict[int, Source]:
    """A run's sources, which give ranks in place of places, from what `Places` has found."""
    absent = set(range(world_size)) - sources.keys()
    own: defaultdict[int, dict[str, _Members]] = defaultdict(dict)
    for name, communicator in communicators.items():
        if communicator.is_used:
            members = _members(communicator, world_size, absent)
            for rank in communicator.ranks.values():
                own[rank][name] = members
    return {rank: _RankedSource(source, own[rank]) for rank, source in sources.items()}


def _id_of(group: Group) -> str:
    """The id of a group's communicator. Its replays are a group of their own, "ID/graphs"."""
    return group.id.partition("/")[0]


def _members(communicator: Communicator, world_size: int, absent: set[int]) -> _Members:
    """A communicator's members. In a copy of the world, a rank without a file has its own place."""
    ranks = communicator.ranks
    is_in_order = all(place == rank for place, rank in ranks.items())
    if is_in_order and communicator.size == world_size:
        ranks = {rank: rank for rank in absent} | ranks
    in_order = dict.fromkeys(ranks[place] for place in sorted(ranks))
    return _Members(ranks, to_ranges(list(in_order)), len(ranks) >= communicator.size)


def _with_ranks(signature: Signature, members: _Members | None) -> Signature:
    """A signature with its root or peer as a rank. A message to an unknown one is on no group."""
    if members is None:
        return replace(signature, group=0, root=None, peer=None)
    if signature.root is not None:
        return replace(signature, root=members.by_place.get(signature.root))
    if signature.peer is None:
        return signature
    peer = members.peer_at(signature.peer)
    return replace(signature, peer=peer, group=0 if peer is None else signature.group)
