"""Naming sets of ranks so that 16,384 take as few words as four."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cached_property

from colltrace.format.ranks import to_ranges
from colltrace.format.records import Group, Process

_MAX_PARTS = 6
_LISTED_UP_TO = 4


def compact(ranks: Collection[int]) -> str:
    """Such as "0-7", "1,3" or "3,11,...,59"."""
    parts = [part for run in _runs(sorted(set(ranks))) for part in _parts(run)]
    if len(parts) > _MAX_PARTS:
        return f"{','.join(parts[:_MAX_PARTS])},... ({len(ranks):,} in all)"
    return ",".join(parts)


def _runs(ranks: list[int]) -> list[range]:
    """Sorted ranks as runs of one stride. Consecutive runs take a rank that two could share."""
    runs = [range(*bounds) for bounds in to_ranges(ranks)]
    for at in range(1, len(runs)):
        before, run = runs[at - 1], runs[at]
        if run.step == 1 and before[-1] + 1 == run[0]:
            runs[at - 1 : at + 1] = before[:-1], range(before[-1], run.stop)
    return runs


def _parts(ranks: range) -> list[str]:
    """The pieces of text for one run."""
    if ranks.step == 1 and len(ranks) > 2:
        return [f"{ranks[0]}-{ranks[-1]}"]
    if len(ranks) <= _LISTED_UP_TO:
        return [str(rank) for rank in ranks]
    return [f"{ranks[0]},{ranks[1]},...,{ranks[-1]}"]


def _ordinal(number: int) -> str:
    """Such as "8th"."""
    endings = {} if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}
    return f"{number}{endings.get(number % 10, 'th')}"


class RankNamer:
    """Names sets of ranks by the patterns that one job's hosts and groups give."""

    def __init__(self, world_size: int, processes: Mapping[int, Process]) -> None:
        self._world_size = world_size
        self._processes = processes
        self._groups: dict[frozenset[int], str] = {}

    def learn_groups(self, groups: Collection[Group]) -> None:
        """Let a set of ranks be named for the group that it is, such as a pipeline stage."""
        for group in groups:
            if 2 < len(group.ranks) < self._world_size:
                self._groups.setdefault(frozenset(group.ranks), group.name or group.id)

    def label(self, ranks: Collection[int]) -> str:
        """For a table: "rank 3", "ranks 0,2 (even)", "ranks 8-15 (all on host n12)"."""
        if len(ranks) == 1:
            return f"rank {compact(ranks)}"
        pattern = self.pattern(ranks)
        return f"ranks {compact(ranks)}" + (f" ({pattern})" if pattern else "")

    def subject(self, ranks: Collection[int]) -> str:
        """For a sentence: "rank 3", "even ranks", "all 8 ranks"."""
        if len(ranks) == self._world_size > 1:
            return "both ranks" if len(ranks) == 2 else f"all {len(ranks):,} ranks"
        pattern = self.pattern(ranks)
        return f"{pattern} ranks" if pattern in ("even", "odd") else self.label(ranks)

    def both(self, first: Collection[int], second: Collection[int]) -> str:
        """Two sets as the subject of one sentence, such as "even and odd ranks"."""
        if {self.pattern(first), self.pattern(second)} == {"even", "odd"}:
            return "even and odd ranks"
        return f"{self.subject(first)} and {self.subject(second)}"

    def group(self, group: Group) -> str:
        """Such as "group tensor (ranks 2,3)"."""
        return f"group {group.name or group.id} (ranks {compact(group.ranks)})"

    def pattern(self, ranks: Collection[int]) -> str:
        """What a set of ranks is, such as "even" or "all on host n12"; "" if nothing."""
        members = frozenset(ranks)
        if not 1 < len(members) < self._world_size:
            return ""
        host = self._hosts.get(members)
        if host:
            return f"all on host {host}"
        return self._stride(sorted(members)) or self._group(members)

    def _stride(self, ranks: list[int]) -> str:
        """The name of ranks that are evenly spaced over the whole job."""
        first, step = ranks[0], ranks[1] - ranks[0]
        if first >= step or ranks != list(range(first, self._world_size, step)):
            return ""
        if step == 2 and self._world_size > 3:
            return "odd" if first else "even"
        return f"every {_ordinal(step)} from {first}" if len(ranks) > 2 else ""

    def _group(self, members: frozenset[int]) -> str:
        """The name of ranks that make up a group."""
        return f"all of group {self._groups[members]}" if members in self._groups else ""

    @cached_property
    def _hosts(self) -> dict[frozenset[int], str]:
        """Each host's name by its ranks, in a job of several hosts."""
        by_host = defaultdict(list)
        for rank, process in self._processes.items():
            by_host[process.host].append(rank)
        return {frozenset(ranks): host for host, ranks in by_host.items() if len(by_host) > 1}
