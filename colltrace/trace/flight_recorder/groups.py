"""The job's groups, pieced together from what each dump knows of them."""

import zlib
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from colltrace.format.ranks import Ranges, to_ranges
from colltrace.trace.flight_recorder.dump import Dumps, GroupUse, has_member, is_default
from colltrace.trace.flight_recorder.membership import add_silent_members


@dataclass(eq=False)
class JobGroup:
    id: str
    name: str  # for people
    members: Ranges
    is_listed: bool  # otherwise its members are merely the ranks that were seen to use it
    uses: dict[int, GroupUse] = field(default_factory=dict)  # by rank

    @cached_property
    def size(self) -> int:
        return sum(len(range(*bounds)) for bounds in self.members)

    @cached_property
    def has_messages(self) -> bool:
        return any(use.has_messages for use in self.uses.values())

    @cached_property
    def seen(self) -> range:
        """From the oldest to the newest collective that some dump holds."""
        uses = [use for use in self.uses.values() if use.highest >= 0]
        lowest = min((use.lowest for use in uses), default=0)
        return range(lowest, max((use.highest + 1 for use in uses), default=0))


Groups = dict[int, dict[str, JobGroup]]  # by rank, then by torch's name


def world_size(dumps: Dumps) -> int:
    tables = {use.members for dump in dumps.values() for use in dump.groups.values()}
    ends = (max(span[0], span[-1]) for table in tables for span in (range(*b) for b in table))
    return max(max(dumps), max(ends, default=0)) + 1


def join_groups(dumps: Dumps, world: int) -> Groups:
    """A name is a counter in each process, so one name may stand for several groups."""
    by_name: defaultdict[str, dict[int, GroupUse]] = defaultdict(dict)
    for rank, dump in dumps.items():
        for name, use in dump.groups.items():
            # Gloo's table has one nameless row for all its groups.
            if name and (use.local_id is not None or has_member(use.members, rank)):
                by_name[name][rank] = use
    add_silent_members(by_name, dumps)
    groups: Groups = {rank: {} for rank in dumps}
    for name, uses in by_name.items():
        for group in _named(name, uses, world):
            for rank in _ranks_among(group, dumps):
                if rank in group.uses or name not in dumps[rank].groups:
                    group.uses.setdefault(rank, GroupUse())
                    groups[rank][name] = group
    return groups


def _ranks_among(group: JobGroup, dumps: Dumps) -> list[int]:
    if group.size > len(dumps):
        return [rank for rank in dumps if has_member(group.members, rank)]
    return [rank for bounds in group.members for rank in range(*bounds) if rank in dumps]


def _named(name: str, uses: dict[int, GroupUse], world: int) -> list[JobGroup]:
    first = max(uses.values(), key=lambda use: bool(use.description))
    if is_default(name, first):
        group_id = "default" if name == "0" else name
        return [JobGroup(group_id, "default", ((0, world, 1),), True, uses)]
    tables = list(dict.fromkeys(use.members for use in uses.values() if use.members))
    parts: defaultdict[Ranges, dict[int, GroupUse]] = defaultdict(dict)
    for rank, use in uses.items():
        fitting = (table for table in (use.members, *tables[:1]) if has_member(table, rank))
        parts[next(fitting, ())][rank] = use
    label = name if first.description in ("", "undefined") else first.description
    return [
        JobGroup(
            name if len(parts) == 1 else f"{name}-{zlib.crc32(repr(members).encode()):08x}",
            label,
            members or to_ranges(sorted(part)),
            bool(members),
            part,
        )
        for members, part in parts.items()
    ]
