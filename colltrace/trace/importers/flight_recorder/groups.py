"""The job's groups, pieced together from what each dump knows of them.

Where dumps do not list a group's members, as gloo's do not, those are the ranks that used it, and
others that must be in it although they never did.
"""

import zlib
from bisect import bisect
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from colltrace.format.ranks import Ranges, to_ranges
from colltrace.trace.importers.flight_recorder.dump import (
    Dump,
    Dumps,
    GroupUse,
    count_members,
    has_member,
    is_default,
)

_Uses = dict[int, GroupUse]  # by rank

_MAX_INFERRED_PAIRS = 1 << 22  # of a group and a rank: a few seconds of Python
_MAX_COUNT_DIGITS = 9  # a longer name is a hash that happens to have no letter


@dataclass(eq=False)
class JobGroup:
    """One process group, as all its members' dumps know it."""

    key: str  # torch's name, under which the dumps have it
    id: str
    name: str  # for people
    members: Ranges
    is_listed: bool  # otherwise its members are inferred, and some may be missing
    uses: _Uses = field(default_factory=dict)  # of the members that left a dump

    @cached_property
    def size(self) -> int:
        """How many members it has."""
        return count_members(self.members)

    @cached_property
    def has_messages(self) -> bool:
        """Whether any member is known to have sent or received on it."""
        return any(use.has_messages for use in self.uses.values())

    @cached_property
    def has_seq_gaps(self) -> bool:
        """Whether its counter also counts the calls of another backend."""
        return any(use.has_seq_gaps for use in self.uses.values())

    @cached_property
    def op_id_lead(self) -> int:
        """How far the hook's op ids are ahead of its seqs, in a group without messages."""
        return max(use.op_id_lead for use in self.uses.values())

    @cached_property
    def seen(self) -> range:
        """The seqs from the oldest to the newest collective that some dump holds."""
        uses = [use for use in self.uses.values() if use.highest >= 0]
        if not uses:
            return range(0)
        return range(min(use.lowest for use in uses), max(use.highest for use in uses) + 1)

    @property
    def lacks_dumps(self) -> bool:
        """Whether some member left no dump."""
        return len(self.uses) < self.size


JobGroups = dict[int, dict[str, JobGroup]]  # by rank, then by torch's name


def world_size(dumps: Dumps) -> int:
    """One more than the highest rank that left a dump or is listed in one."""
    tables = set()
    for dump in dumps.values():
        for use in dump.groups.values():
            tables.add(use.members)
    highest = max(dumps)
    for table in tables:
        for bounds in table:
            ranks = range(*bounds)
            highest = max(highest, ranks[0], ranks[-1])
    return highest + 1


def join_groups(dumps: Dumps, world: int) -> JobGroups:
    """The groups of each rank that left a dump. Ranks in one group share its JobGroup."""
    by_name = _uses_by_name(dumps)
    _add_silent_members(by_name, dumps)
    groups: JobGroups = {rank: {} for rank in dumps}
    for name, uses in by_name.items():
        for group in _groups_named(name, uses, world):
            for rank in _members_with_dumps(group, dumps):
                knows_a_namesake = rank not in group.uses and name in dumps[rank].groups
                if not knows_a_namesake:
                    group.uses.setdefault(rank, GroupUse())
                    groups[rank][name] = group
    return groups


def distinct_groups(groups: JobGroups) -> list[JobGroup]:
    """Each of the job's groups once."""
    found: dict[JobGroup, None] = {}
    for by_name in groups.values():
        found.update(dict.fromkeys(by_name.values()))
    return list(found)


def is_counted(name: str) -> bool:
    """Whether a group's name is torch's count of the groups made, and not a hash of its ranks."""
    if len(name) > _MAX_COUNT_DIGITS:
        return False
    return name.isascii() and name.isdecimal()


def _uses_by_name(dumps: Dumps) -> dict[str, _Uses]:
    """For each name, the ranks that have called on such a group or are listed in it."""
    by_name: defaultdict[str, _Uses] = defaultdict(dict)
    for rank, dump in dumps.items():
        for name, use in dump.groups.items():
            if not name:  # gloo's table has one nameless row for all its groups
                continue
            if use.local_id is not None or has_member(use.members, rank):
                by_name[name][rank] = use
    return by_name


def _members_with_dumps(group: JobGroup, dumps: Dumps) -> list[int]:
    """The members that left a dump, found by going through the shorter of the two lists."""
    if group.size > len(dumps):
        return [rank for rank in dumps if has_member(group.members, rank)]
    ranks: list[int] = []
    for bounds in group.members:
        ranks += filter(dumps.__contains__, range(*bounds))
    return ranks


def _groups_named(name: str, uses: _Uses, world: int) -> list[JobGroup]:
    """The groups that bear one name. Each process counts names itself, so there may be several."""
    described = max(uses.values(), key=lambda use: bool(use.description))
    if is_default(name, described):
        group_id = "default" if name == "0" else name
        return [JobGroup(name, group_id, "default", ((0, world, 1),), True, uses)]
    label = described.description
    if label in ("", "undefined"):
        label = name
    parts = _by_members(uses)
    groups = []
    for members, part in parts.items():
        group = JobGroup(name, name, label, members, bool(members), part)
        if len(parts) > 1:
            group.id += f"-{zlib.crc32(repr(members).encode()):08x}"
        if not members:
            group.members = to_ranges(sorted(part))
        groups.append(group)
    return groups


def _by_members(uses: _Uses) -> dict[Ranges, _Uses]:
    """The uses by the list of members that holds their rank; under () where none does."""
    first_table = next((use.members for use in uses.values() if use.members), ())
    parts: defaultdict[Ranges, _Uses] = defaultdict(dict)
    for rank, use in uses.items():
        if has_member(use.members, rank):
            parts[use.members][rank] = use
        elif has_member(first_table, rank):
            parts[first_table][rank] = use
        else:
            parts[()][rank] = use
    return parts


def _add_silent_members(by_name: dict[str, _Uses], dumps: Dumps) -> None:
    """Add to groups without a list of members the ranks that are in them but never used them."""
    unlisted = {name: uses for name, uses in by_name.items() if _is_unlisted(name, uses)}
    if not 0 < len(unlisted) * len(dumps) <= _MAX_INFERRED_PAIRS:
        return
    counts = {rank: _names_and_local_ids(dump) for rank, dump in dumps.items()}
    possible: defaultdict[str, set[int]] = defaultdict(set)
    for name, uses in unlisted.items():
        for rank in dumps.keys() - uses:
            is_member = _is_member_by_counts(int(name), counts[rank])
            if is_member is None:
                possible[name].add(rank)
            elif is_member:
                uses[rank] = GroupUse()
    idle = {rank for rank, dump in dumps.items() if not dump.has_open_collectives}
    for name, uses in unlisted.items():
        if _all_wait_in_one_call(uses):  # so there must be another member
            for rank in _likely_members(possible[name], idle, _held_up_by(uses, unlisted)):
                uses[rank] = GroupUse()


def _is_unlisted(name: str, uses: _Uses) -> bool:
    """Whether a group's members are not given, and can be inferred from its name."""
    for use in uses.values():
        if use.members or is_default(name, use):
            return False
    return is_counted(name)


def _names_and_local_ids(dump: Dump) -> list[tuple[int, int]]:
    """The name and the local id of each group that a dump has both of, in the order of making."""
    pairs = []
    for name, use in dump.groups.items():
        if is_counted(name) and use.local_id is not None:
            pairs.append((int(name), use.local_id))
    return sorted(pairs)


def _is_member_by_counts(name: int, known: list[tuple[int, int]]) -> bool | None:
    """Whether a rank is in a group that it never used, or None if that cannot be told.

    Names count all groups, and local ids only the rank's own. If its groups 2 and 5 have the ids 1
    and 4, it is in groups 3 and 4; if they have the ids 1 and 2, it is in neither.
    """
    place = bisect(known, (name, 0))
    if place == len(known):
        return None
    name_before, id_before = known[place - 1] if place else (0, 0)
    name_after, id_after = known[place]
    joined = id_after - id_before
    if joined == 1:
        return False
    if joined == name_after - name_before:
        return True
    return None


def _all_wait_in_one_call(uses: _Uses) -> bool:
    """Whether these members have all issued the same newest call, and none has finished it."""
    if not all(use.is_open for use in uses.values()):
        return False
    return len({use.highest for use in uses.values()}) == 1


def _held_up_by(waiting: _Uses, groups: dict[str, _Uses]) -> set[int]:
    """The ranks in a call of another group, which one of the waiting ranks has not made."""
    held = set()
    for uses in groups.values():
        shared = waiting.keys() & uses.keys()
        if uses is waiting or not shared:
            continue
        reached = min(uses[rank].highest for rank in shared)
        for rank, use in uses.items():
            if use.is_open and use.highest > reached:
                held.add(rank)
    return held


def _likely_members(possible: set[int], idle: set[int], held: set[int]) -> set[int]:
    """Of the ranks that may be a group's missing member, those that the waits point to."""
    if len(possible) == 1:
        return possible
    if possible & held:
        return possible & held
    if len(possible & idle) == 1:
        return possible & idle
    return set()
