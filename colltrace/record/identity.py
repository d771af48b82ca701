"""Which job a process belongs to, and the name under which it writes."""

import contextlib
import ctypes
import faulthandler
import fcntl
import itertools
import os
import re
import signal
import zlib
from collections.abc import Mapping
from pathlib import Path

from colltrace.format.paths import JOURNAL, PROCESSES, claim_path
from colltrace.record.config import Config

_SCHEDULER_IDS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID")
_MAX_NAME_LENGTH = 48
_our_handler: int | None = None


def job_id(rendezvous: str = "", environ: Mapping[str, str] = os.environ) -> str:
    """The same on all ranks of one launch."""
    job = environ.get("COLLTRACE_RUN") or _launcher_id(environ) or _address(rendezvous, environ)
    # Each node's torchrun counts its own restarts, so only a single node's ranks agree on them.
    one_node = environ.get("GROUP_WORLD_SIZE", "1") == "1"
    restarts = environ.get("TORCHELASTIC_RESTART_COUNT", "0") if one_node else "0"
    return job if restarts == "0" else f"{job}-restart{restarts}"


def _launcher_id(environ: Mapping[str, str]) -> str:
    if environ.get("TORCHELASTIC_RUN_ID", "none") not in ("none", ""):
        return environ["TORCHELASTIC_RUN_ID"]
    job = next((environ[name] for name in _SCHEDULER_IDS if environ.get(name)), "")
    requeues = environ.get("SLURM_RESTART_COUNT", "0")
    return f"{job}-requeue{requeues}" if job and requeues != "0" else job


def _address(rendezvous: str, environ: Mapping[str, str]) -> str:
    scheme, _, place = rendezvous.partition("?")[0].partition("://")
    if scheme == "tcp":
        return place.rpartition("@")[2]
    if scheme not in ("", "env"):
        return f"{scheme}-{zlib.crc32(place.encode(errors='replace')):08x}"
    parts = [environ.get(name) for name in ("MASTER_ADDR", "MASTER_PORT")]
    return ":".join(filter(None, parts)) or "job"


def _file_name(job: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_-]", "_", job)
    if len(name) <= _MAX_NAME_LENGTH:
        return name
    return f"{name[:_MAX_NAME_LENGTH]}-{zlib.crc32(job.encode(errors='replace')):08x}"


class Claim:
    """A name that no other process has, and a lock that tells readers that this one lives."""

    def __init__(self, config: Config, job: str, rank: int) -> None:
        config.folder.parent.mkdir(parents=True, exist_ok=True)
        for folder in (config.folder, config.folder / PROCESSES, config.folder / JOURNAL):
            folder.mkdir(config.folder_mode, exist_ok=True)
        for attempt in itertools.count():
            self.run = f"{job}-{attempt}"
            self.name = f"{_file_name(job)}-{attempt}-r{rank}"
            with contextlib.suppress(FileExistsError):
                self._fd = create(claim_path(config.folder, self.name), config.file_mode)
                break
        with contextlib.suppress(OSError):  # some file systems have no locks
            fcntl.flock(self._fd, fcntl.LOCK_EX)
        _dump_on_sigterm(self._fd)

    def release(self) -> None:
        """Keeps the descriptor's number, to which the signal handler may still write."""
        null = os.open(os.devnull, os.O_WRONLY)
        os.dup2(null, self._fd, inheritable=False)
        os.close(null)


def create(path: Path, mode: int) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)


def _dump_on_sigterm(fd: int) -> None:
    """Unless the signal is ignored or C code handles it: that may be the job's own faulthandler."""
    global _our_handler
    get_handler = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.c_int)(
        ("PyOS_getsig", ctypes.pythonapi)
    )
    handler = get_handler(signal.SIGTERM)
    in_python = callable(signal.getsignal(signal.SIGTERM))
    if handler in (signal.SIG_DFL, _our_handler) or (
        in_python and handler == get_handler(signal.SIGINT)
    ):
        # Reading other threads' stacks can crash, which matters if the job means to live on.
        faulthandler.register(signal.SIGTERM, fd, all_threads=not in_python, chain=True)
        _our_handler = get_handler(signal.SIGTERM)
