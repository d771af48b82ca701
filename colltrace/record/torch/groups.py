"""Process groups: their members, and ids on which all ranks agree."""

import itertools
import weakref
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from torch.distributed import distributed_c10d as c10d

from colltrace.format.ops import ANY, Lane, lane_of
from colltrace.format.ranks import MAX_RANKS, Ranges, to_ranges
from colltrace.format.records import Group
from colltrace.record.writer import NO_COUNTER

_MAX_MEMBERS_TEXT = 24
_HOST_BACKENDS = ("gloo", "mpi")


class Groups:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._refs = itertools.count(1)
        self._known: dict[int, tuple[Group, str, weakref.ref[Any]]] = {}
        self._local_groups: Counter[Ranges] = Counter()
        self._initializations = 0

    def find(self, pg: Any) -> Group | None:
        """None for a group that torch.distributed did not make, whose members are unknown."""
        if known := self._known.get(id(pg)):
            return known[0]
        ranks = c10d._world.pg_group_ranks.get(pg)
        if ranks is None:
            return None
        backend = c10d._world.pg_backend_config.get(pg, "")
        if pg is c10d._world.default_pg:
            return self.adopt(pg, self.plan_default(len(ranks), backend), backend)
        members = to_ranges(sorted(ranks, key=ranks.get))
        name = pg.group_name if pg.group_desc in ("", "undefined") else pg.group_desc
        return self.adopt(pg, self._new(pg.group_name[:8], members, name, backend), backend)

    def plan_default(self, world_size: int, backend: str) -> Group:
        """The default group that an initialization is about to make."""
        suffix = f".{self._initializations + 1}" if self._initializations else ""
        members = to_ranges(range(world_size))
        return Group(next(self._refs), f"default{suffix}", members, "default", _short(backend))

    def plan_local(self, ranks: Sequence[int], name: str | None, backend: str) -> Group:
        """A group that only its members make. torch's name for it is not known in advance."""
        members = to_ranges(ranks)
        self._local_groups[members] += 1
        label = f"local{self._local_groups[members]}"
        return self._new(label, members, name or label, backend)

    def adopt(self, pg: Any, group: Group, backends: str) -> Group:
        """`backends` is torch's, for each type of device: a plan has only what was asked for."""
        if group.id.startswith("default"):
            self._initializations += 1
            self._local_groups.clear()
        key = id(pg)
        self._known[key] = group, backends, weakref.ref(pg, lambda _: self._lose(key))
        return group

    def is_queued(self, pg: Any, device_type: str) -> bool:
        """Whether a known group's calls return as soon as they are enqueued, as NCCL's do."""
        backend = _backends(self._known[id(pg)][1]).get(device_type, "")
        return "nccl" in backend or (device_type != "cpu" and backend not in _HOST_BACKENDS)

    def _lose(self, key: int) -> None:
        self._known.pop(key, None)
        self._on_change()  # another group may come to have its address

    def _new(self, label: str, members: Ranges, name: str, backend: str) -> Group:
        suffix = f".{self._initializations}" if self._initializations > 1 else ""
        identity = f"{label}{suffix}:{_members_text(members)}"
        return Group(next(self._refs), identity, members, name, _short(backend))


def counter_of(group: Group, op: str, peer: int | None = None) -> int:
    """The number of the counter that gives a call its seq."""
    lane = lane_of(op)
    if lane == Lane.NONE or peer == ANY:
        return NO_COUNTER
    return (group.ref * len(Lane) + lane) * MAX_RANKS + (peer or 0)


def _backends(config: str) -> dict[str, str]:
    return dict(pair.split(":", 1) for pair in config.split(",") if ":" in pair)


def _short(config: str) -> str:
    """One name, where all types of device have the same backend."""
    names = set(_backends(config).values())
    return names.pop() if len(names) == 1 else config


def _members_text(members: Ranges) -> str:
    parts: list[str] = []
    for ranks in (range(*bounds) for bounds in members):
        step = "" if ranks.step == 1 else f"/{ranks.step}"
        parts += map(str, ranks) if len(ranks) < 3 else [f"{ranks[0]}-{ranks[-1]}{step}"]
    text = ",".join(parts)
    return text if len(text) <= _MAX_MEMBERS_TEXT else f"#{zlib.crc32(text.encode()):08x}"
