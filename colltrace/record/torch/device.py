"""What the device has finished, asked of NCCL's bookkeeping when the host has stalled.

ProcessGroupNCCL's watchdog notes the number of the last work that it saw complete. Reading that
calls no CUDA function, so it is safe while a graph is captured.
"""

import json
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic_ns
from typing import Any

import torch

from colltrace.format.journal import Done, Kind
from colltrace.format.records import Group
from colltrace.record.torch.tickets import PLAIN, SHIFT
from colltrace.record.watchdog import STALL_NS
from colltrace.record.writer import SlotWriter

_MAX_IN_FLIGHT = 1 << 12
_c10d = torch._C._distributed_c10d


@dataclass
class _Queue:
    uid: str | None  # the backend's key in Flight Recorder's table
    pg: "weakref.ref[Any]"
    tickets: deque[int] = field(default_factory=lambda: deque(maxlen=_MAX_IN_FLIGHT))
    only_plain: bool = True
    reported: int = -1


class DeviceProgress:
    def __init__(self, writer: SlotWriter, drain: Callable[[int], list[int]]) -> None:
        self._writer, self._drain = writer, drain
        self._queues: dict[int, _Queue] = {}

    def bin(self, group: Group, pg: Any, device: Any) -> int:
        """Where to leave the tickets of a group's calls once they are enqueued."""
        if group.ref not in self._queues:
            self._queues[group.ref] = _Queue(_uid(pg, device), weakref.ref(pg))
        return group.ref

    def watch(self) -> None:
        for bin, queue in list(self._queues.items()):
            tickets = self._drain(bin)
            queue.tickets += tickets
            queue.only_plain &= all(ticket & PLAIN for ticket in tickets)
            if queue.pg() is None:
                del self._queues[bin]
        last_call = self._writer.last_call_ns
        behind = [queue for queue in list(self._queues.values()) if _is_behind(queue)]
        if behind and monotonic_ns() - last_call > STALL_NS:
            status = _status()
            if self._writer.last_call_ns == last_call:
                for queue in behind:
                    self._report(queue, status.get(queue.uid or ""))

    def _report(self, queue: _Queue, status: dict[str, Any] | None) -> None:
        if status is None:
            return
        enqueued = int(status["last_enqueued_collective"])
        completed = int(status["last_completed_collective"])
        # Sends, receives and batches are numbered otherwise, so there only "all done" is clear.
        lag = enqueued - completed
        if completed < 0 or not 0 <= lag < (len(queue.tickets) if queue.only_plain else 1):
            return
        call = queue.tickets[-1 - lag] >> SHIFT
        if call > queue.reported:
            queue.reported = call
            self._writer.mark(Kind.DONE, call, 0, 0, Done.UPPER_BOUND)


def _is_behind(queue: _Queue) -> bool:
    return bool(queue.uid and queue.tickets and queue.tickets[-1] >> SHIFT > queue.reported)


def _uid(pg: Any, device: Any) -> str | None:
    try:
        return str(pg._get_backend(device).uid)
    except (AttributeError, RuntimeError):
        return None


def _status() -> dict[str, Any]:
    dump = getattr(_c10d, "_dump_nccl_trace_json", None)
    # With its collectives, a dump would query CUDA events.
    return json.loads(dump(includeCollectives=False)).get("pg_status") or {} if dump else {}
