"""Members that a group must have, although its table is missing and they never used it.

Torch names groups by a count that all ranks share, and a dump numbers them by a count of those
that its own rank is in. Where both counts rise alike, the rank is in every group between.
"""

from bisect import bisect
from collections.abc import Iterator

from colltrace.trace.flight_recorder.dump import Dump, Dumps, GroupUse, is_default

Uses = dict[int, GroupUse]  # by rank

_MAX_PAIRS = 1 << 22  # of a group and a rank


def add_silent_members(by_name: dict[str, Uses], dumps: Dumps) -> None:
    unlisted = {
        name: uses
        for name, uses in by_name.items()
        if is_counted(name)
        and not any(use.members or is_default(name, use) for use in uses.values())
    }
    if not unlisted or len(unlisted) * len(dumps) > _MAX_PAIRS:
        return
    anchors = {rank: sorted(_anchors(dump)) for rank, dump in dumps.items()}
    possible = {}
    for name, uses in unlisted.items():
        answers = {rank: _is_member(int(name), anchors[rank]) for rank in dumps.keys() - uses}
        uses.update({rank: GroupUse() for rank, answer in answers.items() if answer})
        possible[name] = {rank for rank, answer in answers.items() if answer is None}
    idle = {r for r, dump in dumps.items() if not any(u.is_open for u in dump.groups.values())}
    for name, uses in unlisted.items():
        # All known members are in one call that none can finish, so another member exists.
        if all(u.is_open for u in uses.values()) and len({u.highest for u in uses.values()}) == 1:
            suspects = _suspects(possible[name], idle, _held_up_by(uses, unlisted))
            uses.update({rank: GroupUse() for rank in suspects})


def is_counted(name: str) -> bool:
    """Rather than a hash of the group's ranks."""
    return name.isascii() and name.isdecimal() and len(name) < 10


def _anchors(dump: Dump) -> Iterator[tuple[int, int]]:
    for name, use in dump.groups.items():
        if is_counted(name) and use.local_id is not None:
            yield int(name), use.local_id


def _is_member(number: int, anchors: list[tuple[int, int]]) -> bool | None:
    place = bisect(anchors, (number, 0))
    if place == len(anchors):
        return None
    (low, low_id), (high, high_id) = anchors[place - 1] if place else (0, 0), anchors[place]
    return {high - low: True, 1: False}.get(high_id - low_id)


def _held_up_by(waiting: Uses, groups: dict[str, Uses]) -> set[int]:
    """Ranks in a call of another such group, which one of the waiting ranks has not made."""
    held = set()
    for uses in groups.values():
        reached = min((use.highest for rank, use in uses.items() if rank in waiting), default=None)
        if uses is not waiting and reached is not None:
            held |= {rank for rank, use in uses.items() if use.is_open and use.highest > reached}
    return held


def _suspects(possible: set[int], idle: set[int], held: set[int]) -> set[int]:
    """None where the choice is open."""
    if len(possible) == 1:
        return possible
    return possible & held or (possible & idle if len(possible & idle) == 1 else set())
