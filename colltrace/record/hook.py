"""What `colltrace.pth` runs at Python's start: it waits for the job to import its framework."""

from __future__ import annotations

import os
import sys

from colltrace.record import exit_hooks, imports

TYPE_CHECKING = False  # importing `typing` would slow the start of every recorded process
if TYPE_CHECKING:
    from colltrace.record.exit_hooks import Places


def install() -> None:
    """Wait for torch and mpi4py, and for the process's end. Safe to call twice."""
    if not imports.listen():
        return
    imports.attempt(_pin_folder)
    imports.attempt(exit_hooks.install)
    exit_hooks.listeners.append(_EarlyFailure())
    if "COLLTRACE_NCCL_PLUGIN" in os.environ or "NCCL_PROFILER_PLUGIN" in os.environ:
        imports.attempt(_start_nccl)
    imports.before_import("mpi4py.MPI", _start_mpi)
    imports.after_import("torch", _start_torch)


def _pin_folder() -> None:
    """Make the trace's path absolute, since the job or a child may change its directory."""
    if folder := os.environ.get("COLLTRACE_DIR"):
        os.environ["COLLTRACE_DIR"] = os.path.abspath(os.path.expanduser(folder))


def _start_torch() -> None:
    """Patch torch, which has just been imported, and its launchers."""
    from colltrace.record import launchers
    from colltrace.record.torch.capture import install

    install()
    imports.after_import("torch.multiprocessing.spawn", launchers.watch_spawn)
    imports.after_import("torch.distributed.elastic.multiprocessing.api", launchers.watch_torchrun)


def _start_mpi() -> None:
    """Load the MPI library, before mpi4py binds to MPI's functions."""
    from colltrace.record.mpi.python import install

    install()


def _start_nccl() -> None:
    """Load NCCL's plugin, if it is ours that the variables ask for."""
    from colltrace.record.nccl.python import install

    install()


class _EarlyFailure:
    """Passes the process's failure on to early.py, which is imported only for a possible rank."""

    def __init__(self) -> None:
        self._is_done = False
        self._forked_with: dict[str, str] | None = None  # the parent's environment
        os.register_at_fork(after_in_child=self._forked)

    def _forked(self) -> None:
        """Start afresh in a forked child."""
        self._is_done, self._forked_with = False, dict(os.environ)

    def _take_turn(self) -> bool:
        """Whether this is the first failure, and of a process that may be a rank."""
        was_done, self._is_done = self._is_done, True
        if was_done:
            return False
        return "torch" in sys.modules or "TORCHELASTIC_RUN_ID" in os.environ

    def raised(self, error: BaseException) -> None:
        """Take an exception that is about to end the process."""
        if self._take_turn():
            from colltrace.record import early

            early.record_exception(error, self._forked_with)

    def exits(self, code: int | None, places: Places, *, seal: bool) -> None:
        """Take the exit status, if it is known."""
        if code and self._take_turn():
            from colltrace.record import early

            early.record_exit(code, places, self._forked_with)
