"""Which launch of a job, and which rank, each dump is from.

A dump states neither. Its rank is read from its file's name, and must fit the groups that it lists.
Where no reading of the names gives each rank one dump, the files may be from several launches.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

from colltrace.errors import ColltraceError
from colltrace.format.ranks import MAX_RANKS, from_ranges
from colltrace.trace.importers.flight_recorder.dump import Dump, GroupUse, count_members, has_member
from colltrace.trace.importers.search import skipped

_RankRule = Callable[[Dump], int | None]  # one way to tell a dump's rank
_Parts = dict[str, list[Dump]]  # by a label

_NUMBER = re.compile(r"[0-9]+")
_LAST_NUMBER = re.compile(r"[0-9]+[^0-9]*$")
_AFTER_RANK = re.compile(r"(?<!local)(?<!local[_-])(?<!node)(?<!node[_-])rank[_=-]?([0-9]+)", re.I)
_SUFFIX_WITH_DIGIT = re.compile(r"\.bz2\b")
_MAX_DIGITS = 20  # more than any rank has; Python refuses to convert thousands
_MAX_POSITIONS = 12  # of the numbers in a path, so many are tried, from the last
_SPARSEST = 16  # of a job of unknown size, numbers with wider gaps than this are not its ranks


@dataclass
class Launch:
    """The dumps of one launch by rank, and a line for each file that has no place among them."""

    dumps: dict[int, Dump] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


class _AmbiguousError(Exception):
    """Says why some dumps cannot be told apart as the ranks of one launch."""


def find_launches(dumps: Sequence[Dump]) -> dict[str, Launch]:
    """The launches that these dumps are from, by a name such as "nccl" or "nccl-monday"."""
    launches = {}
    try:
        for kind, part in _by_backend_and_size(dumps).items():
            for suffix, launch in _launches_among(part, ""):
                launches[kind + suffix] = launch
    except _AmbiguousError as error:
        raise ColltraceError(
            f"cannot tell which rank each dump is from: {error}. Give the folder of one run, with "
            "each file's global rank at the end of its name or after the word `rank`."
        ) from None
    return launches


def _by_backend_and_size(dumps: Sequence[Dump]) -> _Parts:
    """The dumps by backend and job size. One that lacks either goes with the most common."""
    backends = Counter(dump.backend for dump in dumps if dump.backend)
    usual_backend = max(backends, key=backends.__getitem__, default="dumps")
    parts: _Parts = {}
    for backend, part in _partition(dumps, lambda dump: dump.backend or usual_backend).items():
        sizes = Counter(dump.world_size for dump in part if dump.world_size)
        usual_size = max(sizes, key=sizes.__getitem__, default=None)
        for dump in part:
            label = backend
            if dump.world_size not in (None, usual_size):
                label += f"-{dump.world_size}"
            parts.setdefault(label, []).append(dump)
    return parts


def _launches_among(dumps: list[Dump], suffix: str) -> Iterator[tuple[str, Launch]]:
    """Each launch with a suffix for its name. The dumps are split only if ranks collide."""
    try:
        yield suffix, _assign_ranks(dumps)
    except _AmbiguousError:
        parts = next(filter(_are_launches, _ways_to_split(dumps)), None)
        if parts is None:
            raise
        for label, part in parts.items():
            yield from _launches_among(part, f"-{label.strip('/_-.')}".rstrip("-"))


def _ways_to_split(dumps: list[Dump]) -> Iterator[_Parts]:
    """The dumps by ever deeper folders, and then by what stands before the rank in a name."""
    deepest = max(dump.name.count("/") for dump in dumps)
    for depth in range(1, deepest + 1):
        yield _partition(dumps, partial(_folder, depth))
    yield _partition(dumps, lambda dump: _LAST_NUMBER.sub("", dump.name))


def _folder(depth: int, dump: Dump) -> str:
    """The first `depth` folders of a dump's path."""
    folders = dump.name.split("/")[:-1]
    return "/".join(folders[:depth])


def _partition(dumps: Sequence[Dump], label_of: Callable[[Dump], str]) -> _Parts:
    """The dumps by their labels."""
    parts = defaultdict(list)
    for dump in dumps:
        parts[label_of(dump)].append(dump)
    return parts


def _are_launches(parts: _Parts) -> bool:
    """Whether the parts are launches, and not the nodes of one that each count ranks from 0."""
    world_size = count = 0
    for part in parts.values():
        count += len(part)
        for dump in part:
            world_size = max(world_size, dump.world_size or 0)
    if len(parts) < 2 or count <= world_size:
        return False
    if _follow_each_other(parts):
        return True
    return all(len(part) == world_size for part in parts.values())


def _follow_each_other(parts: _Parts) -> bool:
    """Whether each part's calls ended before the next part's began."""
    spans = []
    for part in parts.values():
        dated = [dump for dump in part if dump.newest_ns]
        if dated:
            first_ns = min(dump.oldest_ns for dump in dated)
            last_ns = max(dump.newest_ns for dump in dated)
            spans.append((first_ns, last_ns))
    if len(spans) < 2:
        return False
    return all(earlier[1] < later[0] for earlier, later in pairwise(sorted(spans)))


def _assign_ranks(dumps: Sequence[Dump]) -> Launch:
    """The dumps as one launch, by the rule that places most of them, and then most densely."""
    candidates, refusals = [], []
    for rule in _rank_rules(dumps):
        try:
            launch = _apply(rule, dumps)
        except _AmbiguousError as error:
            refusals.append(error)
            continue
        if 2 * len(launch.problems) <= len(dumps):
            candidates.append(launch)
    if candidates:
        return min(candidates, key=lambda launch: (len(launch.problems), max(launch.dumps)))
    if refusals:
        raise refusals[0]
    raise _AmbiguousError(f"neither the name nor the groups of {dumps[0].name} tell its rank")


def _rank_rules(dumps: Sequence[Dump]) -> Iterator[_RankRule]:
    """The ways to tell these dumps' ranks, the most trusted first."""
    yield _number_after_rank
    positions = max(len(_numbers_in_name(dump)) for dump in dumps)
    for position in range(min(positions, _MAX_POSITIONS)):
        rule = partial(_number_from_end, position)
        # Torch itself ends a name with the rank. Another number must at least vary.
        if position == 0 or len(set(map(rule, dumps))) > 1:
            yield rule
    yield _only_common_member


def _numbers_in_name(dump: Dump) -> list[str]:
    """The runs of digits in a dump's path."""
    return _NUMBER.findall(_SUFFIX_WITH_DIGIT.sub("", dump.name))


def _number_after_rank(dump: Dump) -> int | None:
    """The last number in a dump's path that follows the word "rank"."""
    numbers = _AFTER_RANK.findall(dump.name)
    if not numbers:
        return None
    return int(numbers[-1][:_MAX_DIGITS])


def _number_from_end(position: int, dump: Dump) -> int | None:
    """The number in a dump's path that has `position` others after it."""
    numbers = _numbers_in_name(dump)
    if position >= len(numbers):
        return None
    return int(numbers[-1 - position][:_MAX_DIGITS])


def _only_common_member(dump: Dump) -> int | None:
    """The one rank that is in all of a dump's groups, if there is just one."""
    tables = [use.members for name, use in dump.groups.items() if name and use.members]
    found = None
    for rank in from_ranges(min(tables, key=count_members, default=())):
        if not all(has_member(table, rank) for table in tables):
            continue
        if not _may_be_from(dump, rank):
            continue
        if found is not None:
            return None
        found = rank
    return found


def _may_be_from(dump: Dump, rank: int) -> bool:
    """Whether a dump's groups allow that this rank wrote it."""
    if rank >= (dump.world_size or MAX_RANKS):
        return False
    return all(_may_be_use_by(use, rank) for use in dump.groups.values())


def _may_be_use_by(use: GroupUse, rank: int) -> bool:
    """Whether what a dump says of one group allows that this rank wrote it."""
    if not use.members:
        return True
    if use.own_rank is not None:
        return from_ranges(use.members)[use.own_rank : use.own_rank + 1] == (rank,)
    if use.local_id is not None:
        return has_member(use.members, rank)
    return True


def _apply(rule: _RankRule, dumps: Sequence[Dump]) -> Launch:
    """The dumps by the ranks that one rule gives them. Raises where those cannot be right."""
    launch = Launch()
    by_rank = defaultdict(list)
    misfits = []
    for dump in dumps:
        rank = rule(dump)
        if rank is None:
            launch.problems.append(skipped(dump.name, "nothing tells its rank"))
        elif _may_be_from(dump, rank):
            by_rank[rank].append(dump)
        else:
            reason = f"its name says rank {rank}, which does not fit its groups"
            misfits.append(f"{dump.name}: {reason}")
            launch.problems.append(skipped(dump.name, reason))
    for rank in sorted(by_rank):
        launch.dumps[rank] = _best_copy(rank, by_rank[rank])
    if misfits and 0 not in by_rank:  # such as numbers that count from 1
        raise _AmbiguousError(misfits[0])
    if rule not in (_number_after_rank, _only_common_member):
        _refuse_sparse_numbers(launch.dumps)
    return launch


def _refuse_sparse_numbers(dumps: dict[int, Dump]) -> None:
    """Raise where numbers lie as far apart as process ids do, and no job size vouches for them."""
    highest = max(dumps, default=0)
    if highest < _SPARSEST * (len(dumps) + 1):
        return
    if dumps[highest].world_size is None:
        name = dumps[highest].name
        raise _AmbiguousError(f"the number {highest} in {name} seems not to be a rank")


def _best_copy(rank: int, copies: list[Dump]) -> Dump:
    """Of several dumps of one process, the newest; at a tie, one with stacks."""
    first, *others = copies
    for other in others:
        if not _are_of_one_process(first, other):
            raise _AmbiguousError(
                f"{first.name} and {other.name} differ, and both seem to be rank {rank}"
            )
    return max(copies, key=lambda dump: (dump.newest_ns, dump.has_stacks))


def _are_of_one_process(one: Dump, other: Dump) -> bool:
    """Whether the later of two dumps holds the earlier one's newest call, to the nanosecond."""
    if one.backend != other.backend:
        return False
    older, newer = sorted((one, other), key=lambda dump: dump.newest_ns)
    if not older.newest_ns:
        return (one.status, one.groups) == (other.status, other.groups)
    return older.newest_ns in newer.calls.unpack().issued_ns
