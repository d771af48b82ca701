"""Which rank each dump is from. A dump does not say: its name does, and its groups must agree."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from colltrace.format.ranks import MAX_RANKS, from_ranges
from colltrace.trace.flight_recorder.dump import Dump, has_member
from colltrace.trace.flight_recorder.files import skipped

Rule = Callable[[Dump], int | None]

_NUMBER = re.compile(r"[0-9]+")
_LABELLED = re.compile(r"(?<!local)(?<!local[_-])(?<!node)(?<!node[_-])rank[_=-]?([0-9]+)", re.I)
_PACKING = re.compile(r"\.bz2\b")
_MAX_POSITIONS = 12
_SPARSEST = 16  # of a job of unknown size, numbers with wider gaps than this are not its ranks


@dataclass
class Numbering:
    dumps: dict[int, Dump] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    left_out: int = 0


class AmbiguousError(Exception):
    """Says why the dumps cannot be told apart as the ranks of one run."""


def number(dumps: Sequence[Dump]) -> Numbering:
    """Of the ways to read the names, the one that places most dumps, and then most densely."""
    found, refusals = [], []
    for rule in _rules(dumps):
        try:
            found.append(_apply(rule, dumps))
        except AmbiguousError as error:
            refusals.append(error)
    found = [numbering for numbering in found if 2 * numbering.left_out <= len(dumps)]
    if not found:
        unnamed = f"neither the name nor the groups of {dumps[0].name} tell its rank"
        raise refusals[0] if refusals else AmbiguousError(unnamed)
    return min(found, key=lambda numbering: (numbering.left_out, max(numbering.dumps)))


def _rules(dumps: Sequence[Dump]) -> Iterator[Rule]:
    """The most trusted first. Torch itself ends a name with the rank."""
    yield _labelled
    for position in range(min(max(len(_numbers(dump)) for dump in dumps), _MAX_POSITIONS)):
        # One dump alone gives no way to choose among the numbers in its path.
        if not position or len({_from_end(position)(dump) for dump in dumps}) > 1:
            yield _from_end(position)
    yield _by_content


def _numbers(dump: Dump) -> list[str]:
    return _NUMBER.findall(_PACKING.sub("", dump.name))


def _labelled(dump: Dump) -> int | None:
    found = _LABELLED.findall(dump.name)
    return int(found[-1][:20]) if found else None


def _from_end(position: int) -> Rule:
    def rule(dump: Dump) -> int | None:
        numbers = _numbers(dump)
        return int(numbers[-1 - position][:20]) if position < len(numbers) else None

    return rule


def _by_content(dump: Dump) -> int | None:
    """A rank's table lists only its own groups, and they may have no other rank in common."""
    tables = [use.members for name, use in dump.groups.items() if name and use.members]
    smallest = min(tables, key=lambda t: sum(len(range(*bounds)) for bounds in t), default=())
    fitting = (rank for rank in from_ranges(smallest) if _fits(dump, rank))
    common = (rank for rank in fitting if all(has_member(table, rank) for table in tables))
    first = next(common, None)
    return first if next(common, None) is None else None


def _fits(dump: Dump, rank: int) -> bool:
    for use in dump.groups.values():
        if use.members and use.own_rank is not None:
            if from_ranges(use.members)[use.own_rank : use.own_rank + 1] != (rank,):
                return False
        elif use.members and use.local_id is not None and not has_member(use.members, rank):
            return False
    return rank < (dump.world_size or MAX_RANKS)


def _apply(rule: Rule, dumps: Sequence[Dump]) -> Numbering:
    result, claims, unpaired = Numbering(), defaultdict(list), []
    for dump in dumps:
        rank = rule(dump)
        if rank is not None and _fits(dump, rank):
            claims[rank].append(dump)
            continue
        reason = "nothing tells its rank"
        if rank is not None:
            reason = f"its name says rank {rank}, which does not fit its groups"
            unpaired.append(f"{dump.name}: {reason}")
        result.problems.append(skipped(dump.name, reason))
        result.left_out += 1
    result.dumps = {rank: _newest_copy(rank, claims[rank]) for rank in sorted(claims)}
    if unpaired and 0 not in claims:  # such as numbers that count from 1
        raise AmbiguousError(unpaired[0])
    if claims and rule is not _labelled and rule is not _by_content:
        top = result.dumps[max(claims)]
        if top.world_size is None and max(claims) >= _SPARSEST * (len(claims) + 1):
            raise AmbiguousError(f"the number {max(claims)} in {top.name} seems not to be a rank")
    return result


def _newest_copy(rank: int, claims: list[Dump]) -> Dump:
    """One process may be dumped twice, or in both forms, of which only the pickle has stacks."""
    first, *others = claims
    for other in others:
        if not _same_process(first, other):
            raise AmbiguousError(
                f"{first.name} and {other.name} differ, and both seem to be rank {rank}"
            )
    return max(claims, key=lambda dump: (dump.newest_ns, any(kind.frames for kind in dump.kinds)))


def _same_process(one: Dump, other: Dump) -> bool:
    if one.backend != other.backend:
        return False
    if not one.newest_ns or not other.newest_ns:
        return (one.status, one.groups) == (other.status, other.groups)
    older, newer = sorted((one, other), key=lambda dump: dump.newest_ns)
    return older.newest_ns in newer.calls.unpack().issued_ns
