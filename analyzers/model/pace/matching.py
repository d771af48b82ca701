"""Which call sites and stretches of two runs are the same, though the source has been edited."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from colltrace.analyzers.model.pace.breakdown import Breakdown
from colltrace.analyzers.model.pace.sites import CallPoint, CallSite, Stretch
from colltrace.analyzers.model.pace.tally import CallTally

_Key = Callable[[CallSite, CallTally], Hashable]


class StretchMatch(NamedTuple):
    """The stretches that are one piece of code. A call that was added cuts one of them in two."""

    before: list[Stretch]
    after: list[Stretch]
    whole: Stretch | None  # from the first to the last, where that is one way only


def _texts(site: CallSite) -> Hashable:
    """The source of the user's lines that lead to a call."""
    return tuple(line.text for line in site.lines), site.shape


def _twin(site: CallSite, tally: CallTally) -> Hashable:
    """All that a site shares with a copy of its line. Such twins may be paired in any way."""
    return _texts(site), tally.example.nbytes


# What two sites must share to be the same, the surest first. Several that share it are paired in
# their order, if both runs have as many or they are twins.
_KEYS: list[_Key] = [
    lambda site, _: (_texts(site), site.through),
    lambda site, _: _texts(site),  # a library has changed
    _twin,
    lambda site, _: (site.lines, site.shape),
    lambda site, _: (tuple(line.text[1:] for line in site.lines[:1]), site.shape),  # its caller
    lambda site, _: tuple((line.file, line.number) for line in site.lines[:1]),  # the line itself
    lambda site, tally: tally.example.nbytes,  # as where only one of the runs has source lines
    lambda site, _: tuple(line.function for line in site.lines[:1]),
    lambda site, _: None,
]


def match_sites(before: Breakdown, after: Breakdown) -> dict[CallSite, CallSite]:
    """For each site of `after` that `before` has too, what it is there."""
    matches: dict[CallSite, CallSite] = {}
    old, new = _in_order(before), _in_order(after)
    if old.keys() <= new.keys():  # then no line has moved
        return {site: site for site in old}
    for key in _KEYS:
        old_groups = _grouped(old, key)
        for name, sites in _grouped(new, key).items():
            if key is _twin or len(sites) == len(old_groups[name]):
                for site, match in zip(sites, old_groups[name], strict=False):
                    matches[site] = match
                    del old[match], new[site]
    return matches


def _in_order(found: Breakdown) -> dict[CallSite, CallTally]:
    """Each site with one rank's tally, in the order of the source, or else of the calls."""
    tallies = {site: next(iter(by_rank.values())) for site, by_rank in found.calls.items()}

    def place(site: CallSite) -> tuple[list[int], int]:
        """Where a site is."""
        return [line.number for line in reversed(site.lines)], tallies[site].first

    return {site: tallies[site] for site in sorted(tallies, key=place)}


def _grouped(tallies: Mapping[CallSite, CallTally], key: _Key) -> dict[Hashable, list[CallSite]]:
    """The sites by their operation and a key."""
    groups = defaultdict[Hashable, list[CallSite]](list)
    for site, tally in tallies.items():
        groups[site.op, key(site, tally)].append(site)
    return groups


def match_stretches(
    before: Breakdown, after: Breakdown, sites: Mapping[CallSite, CallSite]
) -> list[StretchMatch]:
    """All stretches of both, joined wherever only one of the runs has a point between them."""
    renamed = {old: new for new, old in sites.items()}
    old = {stretch: _renamed(stretch, renamed) for stretch in before.stretches}
    shared = _points(old.values()) & _points(after.stretches)
    everything = dict.fromkeys([*after.stretches, *old.values()])
    pieces = _Pieces()
    for stretch in everything:
        pieces.join(stretch, *(point for point in stretch if point not in shared))
    for members in pieces.groups(everything):
        pieces.join(members[0], *(way for way in _ways(members, shared) if way in everything))
    # Calls in another order leave stretches that only one run has. Their time has only moved.
    in_old = set(old.values())
    in_one_run = []
    for members in pieces.groups(everything):
        if in_old.isdisjoint(members) or after.stretches.keys().isdisjoint(members):
            in_one_run.append(members[0])
    if not in_old.isdisjoint(in_one_run) and not after.stretches.keys().isdisjoint(in_one_run):
        pieces.join(*in_one_run)
    originals = {new_name: stretch for stretch, new_name in old.items()}
    matches = []
    for members in pieces.groups(everything):
        ways = _ways(members, shared)
        in_before = [originals[member] for member in members if member in originals]
        in_after = [member for member in members if member in after.stretches]
        matches.append(StretchMatch(in_before, in_after, ways[0] if len(ways) == 1 else None))
    return matches


def _renamed(stretch: Stretch, names: Mapping[CallSite, CallSite]) -> Stretch:
    """A stretch by the other run's names. A site that this lacks gets one that is no site's."""
    points = []
    for site, is_wait in stretch:
        points.append(CallPoint(names.get(site) or replace(site, of_other_run=True), is_wait))
    return Stretch(*points)


def _points(stretches: Iterable[Stretch]) -> set[CallPoint]:
    """The ends of these stretches."""
    return {point for stretch in stretches for point in stretch}


def _ways(members: list[Stretch], shared: set[CallPoint]) -> list[Stretch]:
    """The stretches from each point at which a piece of code begins to each at which it ends."""
    entries = dict.fromkeys(member.after for member in members if member.after in shared)
    exits = dict.fromkeys(member.before for member in members if member.before in shared)
    return [Stretch(entry, end) for entry in entries for end in exits]


class _Pieces:
    """Sets of stretches and points that can be joined."""

    def __init__(self) -> None:
        self._parents: dict[Hashable, Hashable] = {}

    def join(self, first: Hashable, *others: Hashable) -> None:
        """Make one set of those that these are in."""
        for other in others:
            self._parents[self._root(other)] = self._root(first)

    def groups(self, stretches: Iterable[Stretch]) -> list[list[Stretch]]:
        """These stretches, by their sets."""
        groups = defaultdict(list)
        for stretch in stretches:
            groups[self._root(stretch)].append(stretch)
        return list(groups.values())

    def _root(self, member: Hashable) -> Hashable:
        """The member by which a set is known."""
        while (parent := self._parents.get(member, member)) != member:
            member = parent
        return member
