"""Process groups: their members, their backends, and ids on which all ranks agree."""

import itertools
import weakref
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from torch.distributed import distributed_c10d as c10d

from colltrace.format.ops import ANY, Lane, lane_of
from colltrace.format.ranks import MAX_RANKS, Ranges, to_ranges
from colltrace.format.records import Group
from colltrace.record.writer import NO_COUNTER

_MAX_MEMBERS_TEXT = 24
_HOST_BACKENDS = ("gloo", "mpi")


class Carrier(NamedTuple):
    """The group and backend that carry a process group's calls on one type of device."""

    group: Group
    backend: str
    is_queued: bool  # its calls return as soon as they are enqueued, as NCCL's do


@dataclass
class _Known:
    """A process group of torch's, as it is recorded."""

    group: Group
    backends: dict[str, str]  # by type of device
    watcher: "weakref.ref[Any]"
    carriers: dict[str, Carrier] = field(default_factory=dict)  # by type of device, or `beside`


class Groups:
    """The groups that a recording has met. Their ranks are those of the last initialization."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._refs = itertools.count(1)
        self._known: dict[int, _Known] = {}  # by the id of their ProcessGroup
        self._local_groups: Counter[Ranges] = Counter()
        self._initializations = self._shrinks = 0
        self._survivors: Sequence[int] | None = None  # the default group, once it has shrunk

    def find(self, pg: Any) -> Group | None:
        """The record of a process group. None for one that torch.distributed did not make."""
        if known := self._known.get(id(pg)):
            return known.group
        ranks = c10d._world.pg_group_ranks.get(pg)
        if ranks is None:
            return None
        backends = c10d._world.pg_backend_config.get(pg, "")
        if pg is c10d._world.default_pg:
            return self.adopt(pg, self.plan_default(len(ranks), backends), backends)
        members = to_ranges(self.original_ranks(sorted(ranks, key=ranks.get)))
        name = pg.group_name if pg.group_desc in ("", "undefined") else pg.group_desc
        return self.adopt(pg, self._new(pg.group_name[:8], members, name, backends), backends)

    def carrier(self, pg: Any, device_type: str) -> Carrier | None:
        """What carries a process group's calls on a type of device, if the group is known.

        Two backends keep no order with each other. So the host's half of "cpu:gloo,cuda:nccl" is a
        group of its own, with its own seqs: "default/gloo" beside "default".
        """
        group = self.find(pg)
        if group is None:
            return None
        known = self._known[id(pg)]
        if device_type not in known.carriers:
            backend = known.backends.get(device_type, "")
            has_several = len(set(known.backends.values())) > 1
            if has_several and device_type == "cpu":
                group = self._part(group, backend)
            known.carriers[device_type] = Carrier(group, backend, _queues(backend, device_type))
        return known.carriers[device_type]

    def beside(self, pg: Any, backend: str) -> Carrier | None:
        """What carries a group's calls that run on a device through none of its own backends."""
        group = self.find(pg)
        if group is None:
            return None
        carriers = self._known[id(pg)].carriers
        if backend not in carriers:
            carriers[backend] = Carrier(self._part(group, backend), backend, is_queued=True)
        return carriers[backend]

    def original_ranks(self, ranks: Iterable[int]) -> list[int]:
        """torch's global ranks, as they were before shrinking the default group renumbered them."""
        if self._survivors is None:
            return list(ranks)
        return [self._survivors[rank] for rank in ranks]

    def plan_default(self, world_size: int, backends: str) -> Group:
        """The default group that an initialization is about to make."""
        suffix = f".{self._initializations + 1}" if self._initializations else ""
        members = to_ranges(range(world_size))
        return Group(next(self._refs), f"default{suffix}", members, "default", _short(backends))

    def plan_local(self, ranks: Sequence[int], name: str | None, backends: str) -> Group:
        """A group that only its members make. torch's name for it is not known in advance."""
        members = to_ranges(ranks)
        self._local_groups[members] += 1
        label = f"local{self._local_groups[members]}"
        return self._new(label, members, name or label, backends)

    def adopt(self, pg: Any, group: Group, backends: str) -> Group:
        """Tie a planned group to torch's. `backends` is torch's word, not what was asked for."""
        if group.id.startswith("default"):
            self._initializations += 1
            self._shrinks, self._survivors = 0, None
            self._local_groups.clear()
        key = id(pg)
        watcher = weakref.ref(pg, lambda _: self._lose(key))
        self._known[key] = _Known(group, _by_device(backends), watcher)
        return group

    def note_shrunk_default(self, group: Group) -> None:
        """Note that torch numbers its ranks, and names its groups, from the start again."""
        self._shrinks += 1
        self._survivors = group.ranks

    def _lose(self, key: int) -> None:
        """Forget a process group that has died."""
        self._known.pop(key, None)
        self._on_change()  # another group may come to have its address

    def _part(self, group: Group, backend: str) -> Group:
        """The group of the calls that one backend carries for another group."""
        identity, name = f"{group.id}/{backend}", f"{group.name}/{backend}"
        return replace(group, ref=next(self._refs), id=identity, name=name, backend=backend)

    def _new(self, label: str, members: Ranges, name: str, backends: str) -> Group:
        """A group other than the default one."""
        if self._initializations > 1:
            label += f".{self._initializations}"
        if self._shrinks:
            label += f".shrunk{self._shrinks}"
        identity = f"{label}:{_members_text(members)}"
        return Group(next(self._refs), identity, members, name, _short(backends))


def counter_of(group: Group, op: str, peer: int | None = None) -> int:
    """The number of the counter that gives a call its seq."""
    lane = lane_of(op)
    if lane == Lane.NONE or peer == ANY:
        return NO_COUNTER
    return (group.ref * len(Lane) + lane) * MAX_RANKS + (peer or 0)


def _queues(backend: str, device_type: str) -> bool:
    """Whether a backend's calls on a type of device return before they are done."""
    if "nccl" in backend:
        return True
    return device_type != "cpu" and backend not in _HOST_BACKENDS


def _by_device(backends: str) -> dict[str, str]:
    """The backend of each type of device, from torch's "cpu:gloo,cuda:nccl"."""
    return dict(pair.split(":", 1) for pair in backends.split(",") if ":" in pair)


def _short(backends: str) -> str:
    """The one backend's name, where all types of device have the same."""
    names = set(_by_device(backends).values())
    return names.pop() if len(names) == 1 else backends


def _members_text(members: Ranges) -> str:
    """Members as part of an id, such as "0-6/2", or a checksum where that would be long."""
    parts: list[str] = []
    for bounds in members:
        ranks = range(*bounds)
        if len(ranks) < 3:
            parts += map(str, ranks)
        elif ranks.step == 1:
            parts.append(f"{ranks[0]}-{ranks[-1]}")
        else:
            parts.append(f"{ranks[0]}-{ranks[-1]}/{ranks.step}")
    text = ",".join(parts)
    if len(text) <= _MAX_MEMBERS_TEXT:
        return text
    return f"#{zlib.crc32(text.encode()):08x}"
