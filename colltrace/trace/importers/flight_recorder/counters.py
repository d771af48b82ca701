"""From torch's counters to the seq by which calls are compared.

The hook has one counter for all backends of a group, so its numbers may need closing up. And
`pg_status` says how far a rank has come in groups of which its dump has no entry.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from colltrace.format.segment import Ints
from colltrace.trace.importers.flight_recorder.dump import (
    UNKNOWN,
    Dump,
    DumpCalls,
    Dumps,
    DumpWriter,
    GroupUse,
    PackedCalls,
)
from colltrace.trace.importers.flight_recorder.groups import (
    JobGroup,
    JobGroups,
    distinct_groups,
    is_counted,
)

# The local ids that a group has, on those ranks whose status has just these keys.
_IdsOfPeers = dict[tuple[JobGroup, frozenset[int]], set[int]]


class CountedCall(NamedTuple):
    """A collective of which only the number is known."""

    group: str
    seq: int
    finished: bool


@dataclass
class StatusFacts:
    """What one rank's `pg_status` adds to its entries."""

    calls: list[CountedCall] = field(default_factory=list)
    completed: dict[str, int] = field(default_factory=dict)  # by group: all up to this seq are


class _Progress(NamedTuple):
    """The seqs of a group's newest enqueued and newest completed collective, or UNKNOWN."""

    enqueued: int
    completed: int


def close_seq_gaps(dumps: Dumps, groups: JobGroups) -> bool:
    """Number anew the calls of groups that have a second backend. False if some get no number.

    With "cpu:gloo,cuda:nccl", NCCL's calls 1, 2, 4 on one rank may be 1, 3, 4 on another, whose
    thread made its gloo call sooner. Whole dumps are counted from their start. Others can be
    compared only where all have their gaps in the same places.
    """
    are_all_numbered = True
    for group in distinct_groups(groups):
        if not group.has_seq_gaps:
            continue
        members = {rank: dumps[rank] for rank, use in group.uses.items() if use.highest >= 0}
        seqs = {rank: _seqs(dump, group.key) for rank, dump in members.items()}
        if all(dump.is_whole for dump in members.values()):
            for rank, dump in members.items():
                _set_seqs(dump, group.key, np.argsort(np.argsort(seqs[rank])))
            continue
        places = _places_among_all(seqs)
        are_all_numbered &= bool(places)
        for rank, dump in members.items():
            _set_seqs(dump, group.key, places.get(rank, UNKNOWN))
    return are_all_numbered


def _collectives(dump: Dump, calls: DumpCalls, group: str) -> Ints:
    """The rows of a dump's numbered collectives in one group."""
    rows = calls.rows_by_group(dump.kinds)[group]
    return rows[calls.seq[rows] >= 0]


def _seqs(dump: Dump, group: str) -> Ints:
    """The seqs of a dump's collectives in one group."""
    calls = dump.calls.unpack()
    return calls.seq[_collectives(dump, calls, group)]


def _set_seqs(dump: Dump, group: str, seqs: Ints | int) -> None:
    """Replace the seqs of a dump's collectives in one group."""
    calls = dump.calls.unpack()
    rows = _collectives(dump, calls, group)
    calls.seq[rows] = seqs
    dump.calls = PackedCalls(calls)
    meets = calls.synchronizing(dump.kinds)
    dump.groups[group].note_progress(calls.seq[rows], calls.finished[rows], meets[rows])


def _places_among_all(seqs: dict[int, Ints]) -> dict[int, Ints]:
    """Each rank's seqs with the gaps closed up; nothing if the ranks' gaps differ."""
    used = np.empty(0, np.int64)
    for own in seqs.values():
        used = np.union1d(used, own)
    places = {}
    for rank, own in seqs.items():
        places[rank] = used[0] + np.searchsorted(used, own)
        if np.ptp(places[rank]) >= len(own):
            return {}
    return places


def read_status(dumps: Dumps, groups: JobGroups) -> dict[int, StatusFacts]:
    """What each rank's status adds to its entries."""
    ids_of_peers = _ids_of_peers(dumps, groups)
    progress = {}
    lagging = set()
    for rank, dump in dumps.items():
        progress[rank] = _progress_by_name(dump, groups[rank], ids_of_peers)
        for name, (enqueued, completed) in progress[rank].items():
            if completed < enqueued:
                lagging.add(groups[rank][name])
    facts = {}
    for rank, dump in dumps.items():
        facts[rank] = StatusFacts()
        for name, own in progress[rank].items():
            group = groups[rank][name]
            if group.seen or group in lagging:
                facts[rank].calls += _counted_calls(name, own, group.uses[rank], dump)
            # Gloo's threads finish a group's calls in any order.
            if dump.queued and not group.has_messages:
                facts[rank].completed[name] = own.completed
    return facts


def _ids_of_peers(dumps: Dumps, groups: JobGroups) -> _IdsOfPeers:
    """The local ids of groups, as the dumps with entries of them give them away."""
    ids: _IdsOfPeers = {}
    for rank, dump in dumps.items():
        keys = frozenset(dump.status)
        for group in groups[rank].values():
            local_id = group.uses[rank].local_id
            if local_id is not None:
                ids.setdefault((group, keys), set()).add(local_id)
    return ids


def _progress_by_name(
    dump: Dump, groups: dict[str, JobGroup], ids_of_peers: _IdsOfPeers
) -> dict[str, _Progress]:
    """A dump's status as seqs, for the groups in which it is known to count collectives."""
    found = {}
    for name, local_id in _local_ids(dump, groups, ids_of_peers).items():
        if local_id not in dump.status:
            continue
        group = groups[name]
        lead = group.op_id_lead if dump.writer is DumpWriter.HOOK else 1
        enqueued, completed = (max(number - lead, UNKNOWN) for number in dump.status[local_id])
        if dump.lacks_completion:
            completed = enqueued
        if _counts_collectives(dump, group, enqueued):
            found[name] = _Progress(enqueued, completed)
    return found


def _counts_collectives(dump: Dump, group: JobGroup, enqueued: int) -> bool:
    """Whether a group's status, which would make `enqueued` its newest seq, can be read so."""
    if group.has_seq_gaps:
        return False
    use = dump.groups.get(group.key, GroupUse())
    if dump.writer is DumpWriter.HOOK and use.local_id is not None:
        return False  # its op ids also count what it never lists, so the entries know better
    if not group.has_messages:
        return True
    if dump.writer is not DumpWriter.NCCL or use.local_id is not None:
        return False
    # NCCL counts whichever came last, collectives or messages. Peers' numbers tell which.
    return bool(group.seen) and group.seen.start - 1 <= enqueued < group.seen.stop


def _local_ids(dump: Dump, groups: dict[str, JobGroup], peers: _IdsOfPeers) -> dict[str, int]:
    """The keys of a rank's groups in its status, which count the groups that it has joined."""
    uses = {name: use for name, use in dump.groups.items() if name in groups}
    known = {name: use.local_id for name, use in uses.items() if use.local_id is not None}
    for guess in _ids_by_order(dump, list(uses)):
        if known.items() <= guess.items():
            return guess
    keys = frozenset(dump.status)
    for name, group in groups.items():
        usual = {0} if group.id == "default" else set()
        ids = peers.get((group, keys), usual)
        if name in known or len(ids) != 1:
            continue
        if ids.isdisjoint(known.values()):
            [known[name]] = ids
    return known


def _ids_by_order(dump: Dump, names: list[str]) -> Iterator[dict[str, int]]:
    """The ways to give groups their local ids by the order in which they were made."""
    if dump.writer is DumpWriter.GLOO or not all(map(is_counted, names)):
        return
    names = sorted(names, key=int)
    if len(names) == len(dump.status):  # the table lists just the groups in use
        yield dict(zip(names, sorted(dump.status), strict=True))
    if dump.writer is DumpWriter.HOOK:  # its ids also count groups of other backends
        return
    ids = range(len(names))
    if dump.status.keys() <= set(ids):  # the table lists all groups
        yield dict(zip(names, ids, strict=True))


def _counted_calls(name: str, own: _Progress, use: GroupUse, dump: Dump) -> Iterator[CountedCall]:
    """The fewest calls that make a rank's log show the progress that its status shows."""
    enqueued, completed = own.enqueued, min(own.completed, own.enqueued)
    if use.highest >= 0:
        if 0 <= completed < use.lowest and use.last_finished < 0:
            yield CountedCall(name, completed, True)
        if enqueued > use.highest:
            yield CountedCall(name, enqueued, enqueued == completed)
        return
    # The status trails the device, so a filter that left these out knew better.
    if dump.is_filtered:
        completed = enqueued
    for seq in sorted({completed, completed + 1, enqueued}):
        if 0 <= seq <= enqueued:
            yield CountedCall(name, seq, seq <= completed)
