"""What the backend of a group can say about its queued calls."""

import weakref
from typing import Any

import torch
from torch.distributed import distributed_c10d as c10d

from colltrace.format.journal import Failure
from colltrace.record.config import is_on
from colltrace.record.guard import ignoring, is_the_jobs

_BLOCKING_WAIT = ("TORCH_NCCL_BLOCKING_WAIT", "NCCL_BLOCKING_WAIT")
_NCCL2_NAMES = ("nccl2", "nccl-lazy")


class DeviceBackend:
    """The backend that carries one group's calls on a device. It does not keep the group alive.

    Everything here is asked, never called back. A hook or a future's callback would need the GIL
    on the watchdog's thread, and so keep it from aborting a job that hangs while holding the GIL.
    """

    def __init__(self, pg: Any, device: Any, name: str) -> None:
        self.name = name
        self.is_aborted = False  # by the job. That lets its kernels end without their work done
        self._pg, self._device = weakref.ref(pg), device
        backend = self._backend()
        self.reports_errors = hasattr(backend, "get_error")
        self._is_nccl2 = backend is not None and backend.name() in _NCCL2_NAMES
        self.completes_futures = "nccl" in name and self._has_watchdog()

    def serves(self, pg: Any) -> bool:
        """Whether this is the backend of that group."""
        return self._pg() is pg

    def is_destroyed(self) -> bool:
        """Whether the group is gone, and with it the watchdog that completes its futures."""
        return self._pg() not in c10d._world.pg_map

    def failure(self) -> Failure | None:
        """The failure, if any, that the backend's watchdog has found."""
        backend = self._backend()
        if backend is None or not self.reports_errors:
            return None
        try:
            error = backend.get_error().name
        except RuntimeError as failure:
            if is_the_jobs(failure):
                raise
            self.reports_errors = False
            return None
        if error == "SUCCESS":
            return None
        return Failure.TIMEOUT if error == "TIMEOUT" else Failure.BROKEN

    def message(self, failure: Failure, waited_ns: int) -> str:
        """The words in which the watchdog logs a failure. It hands its text to nobody."""
        waited_ms = waited_ns // 1_000_000
        if failure != Failure.TIMEOUT:
            return f"The watchdog of {self.name} found a communicator error; see the job's log"
        if self._is_nccl2:
            return f"Operation timed out after {waited_ms} ms: watchdog detected operation timeout"
        return (
            f"Watchdog caught collective operation timeout: ran for {waited_ms} milliseconds "
            "before timing out"
        )

    def _has_watchdog(self) -> bool:
        """ProcessGroupNCCL starts none where waits block the host."""
        return self._is_nccl2 or not any(map(is_on, _BLOCKING_WAIT))

    def _backend(self) -> Any:
        """torch's object, or None if the group is gone or has none."""
        pg = self._pg()
        if pg is None:
            return None
        with ignoring(RuntimeError):
            return pg._get_backend(torch.device(self._device.type))
        return None
