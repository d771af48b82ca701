"""What `pg_status` adds: how far a rank has come in groups of which its dump has no entry."""

from collections.abc import Iterator
from typing import NamedTuple

from colltrace.trace.flight_recorder.dump import Dump, Dumps, GroupUse, Status
from colltrace.trace.flight_recorder.groups import JobGroup, JobGroups, is_counted

# A group's keys in the status of those ranks whose status has these keys in all.
_Told = dict[tuple[JobGroup, frozenset[int]], set[int]]


class StandIn(NamedTuple):
    """A collective of which only the number is known."""

    group: str
    seq: int
    finished: bool


class Counted(NamedTuple):
    stand_ins: tuple[StandIn, ...]
    completed: dict[str, int]  # by group, the newest collective that the status calls complete


def read_status(dumps: Dumps, groups: JobGroups) -> dict[int, Counted]:
    told = _ids_told_by_entries(dumps, groups)
    statuses = {rank: _by_group(dump, groups[rank], told) for rank, dump in dumps.items()}
    lagging = {
        groups[rank][name]
        for rank, by_name in statuses.items()
        for name, status in by_name.items()
        if status.completed < status.enqueued
    }
    result = {}
    for rank, dump in dumps.items():
        stand_ins: list[StandIn] = []
        completed = {}
        for name, status in statuses[rank].items():
            group = groups[rank][name]
            if group.seen or group in lagging:
                stand_ins += _stand_ins(name, status, group.uses[rank], dump)
            # Gloo's threads finish a group's calls in any order.
            if dump.queued and not group.has_messages:
                completed[name] = status.completed
        result[rank] = Counted(tuple(stand_ins), completed)
    return result


def _ids_told_by_entries(dumps: Dumps, groups: JobGroups) -> _Told:
    told: _Told = {}
    for rank, dump in dumps.items():
        for group in groups[rank].values():
            if (local_id := group.uses[rank].local_id) is not None:
                told.setdefault((group, frozenset(dump.status)), set()).add(local_id)
    return told


def _by_group(dump: Dump, groups: dict[str, JobGroup], told: _Told) -> dict[str, Status]:
    """Only where the status counts collectives."""
    found = {}
    for name, local_id in _local_ids(dump, groups, told).items():
        status, group = dump.status.get(local_id), groups[name]
        if status is None:
            continue
        # NCCL counts whichever came last, collectives or messages. Peers' numbers tell which.
        has_entries = name in dump.groups and dump.groups[name].local_id is not None
        fits = bool(group.seen) and group.seen.start - 1 <= status.enqueued < group.seen.stop
        if not group.has_messages or (dump.queued and fits and not has_entries):
            found[name] = status
    return found


def _local_ids(dump: Dump, groups: dict[str, JobGroup], told: _Told) -> dict[str, int]:
    """The status is keyed by a count of the groups that the rank has joined, never by name."""
    uses = {name: use for name, use in dump.groups.items() if name in groups}
    known = {name: use.local_id for name, use in uses.items() if use.local_id is not None}
    if all(map(is_counted, uses)):
        names = sorted(uses, key=int)  # in the order of their making
        # The table lists either all groups or those in use, and the status those in use.
        for ids in (sorted(dump.status), range(len(names))):
            guess = dict(zip(names, ids, strict=False))
            fits = len(ids) == len(names) and dump.status.keys() <= set(ids)
            if fits and dump.queued and known.items() <= guess.items():
                return guess
    for name, group in groups.items():
        usual = {0} if group.id == "default" else set()
        peers = told.get((group, frozenset(dump.status)), usual)
        if name not in known and len(peers) == 1 and peers.isdisjoint(known.values()):
            [known[name]] = peers
    return known


def _stand_ins(name: str, status: Status, use: GroupUse, dump: Dump) -> Iterator[StandIn]:
    enqueued, completed = status.enqueued, min(status.completed, status.enqueued)
    if use.highest >= 0:
        if 0 <= completed < use.lowest and use.last_finished < 0:
            yield StandIn(name, completed, True)
        if enqueued > use.highest:
            yield StandIn(name, enqueued, enqueued == completed)
        return
    # The status trails the device, so a filter that left these out knew better.
    if dump.is_filtered:
        completed = enqueued
    for seq in sorted({completed, completed + 1, enqueued}):
        if 0 <= seq <= enqueued:
            yield StandIn(name, seq, seq <= completed)
