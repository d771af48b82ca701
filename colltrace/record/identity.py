"""What a process knows of the job that it belongs to. trace/runs.py makes runs of it."""

import os
import re
import time
import zlib
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from colltrace.record.environment import kernel_text
from colltrace.record.guard import ignoring

_SCHEDULER_IDS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID")
_MAX_LINEAGE = 16
# Each torchrun has a folder of logs to itself, and in it one for each attempt.
_TORCHRUN_ERROR_FILE = re.compile(r"(?P<folder>.*/attempt_\d+)/\d+/error\.json")


class ProcessStart(NamedTuple):
    """A process, by its id and by when it began, which together are not reused."""

    pid: int
    ticks: int  # of the kernel's clock, since the boot
    parent: int

    @property
    def id(self) -> str:
        """Its entry in a lineage."""
        return f"{self.pid}.{self.ticks}"

    @property
    def wall_ns(self) -> int:
        """When it began, on the wall clock."""
        since_boot_ns = self.ticks * 10**9 // os.sysconf("SC_CLK_TCK")
        return time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME) + since_boot_ns


def ancestry(pid: int) -> list[ProcessStart]:
    """A process, its parent, and so on upwards, as far as they can be seen."""
    starts: list[ProcessStart] = []
    while len(starts) < _MAX_LINEAGE:
        fields = kernel_text(f"/proc/{pid}/stat").rpartition(")")[2].split()
        if not fields:
            break
        starts.append(ProcessStart(pid, ticks=int(fields[19]), parent=int(fields[1])))
        pid = starts[-1].parent
    return starts


def origin_fields(
    starts: list[ProcessStart], rendezvous: str = "", environ: Mapping[str, str] = os.environ
) -> dict[str, Any]:
    """The fields of a Process record that say who started it, and where it meets the others."""
    fields: dict[str, Any] = {"port": _port(rendezvous, environ)}
    if starts:
        fields["lineage"] = tuple(start.id for start in starts)
        fields["born_wall_ns"] = starts[0].wall_ns
    if attempt := _TORCHRUN_ERROR_FILE.fullmatch(environ.get("TORCHELASTIC_ERROR_FILE", "")):
        fields["node"] = environ.get("GROUP_RANK", "0")
        fields["launch"] = _digest(attempt["folder"])
    local_rank = environ.get("LOCAL_RANK", "")
    if local_rank.isdecimal():
        fields["local_rank"] = int(local_rank[:9])
    return fields


def _port(rendezvous: str, environ: Mapping[str, str]) -> str:
    """The part of a rendezvous that all hosts spell alike: its port, or its file's name."""
    scheme, place = _split_rendezvous(rendezvous)
    if scheme in ("", "env"):
        return environ.get("MASTER_PORT", "").strip()
    if scheme == "tcp":
        with ignoring(ValueError):
            return str(urlsplit(rendezvous).port or "")
    return _digest(PurePath(place).name)


def job_id(rendezvous: str = "", environ: Mapping[str, str] = os.environ) -> str:
    """The name of this launch, for people: "4711.0", "n1:29500" or "n1:29500-restart2"."""
    job = environ.get("COLLTRACE_RUN") or _launcher_id(environ) or _address(rendezvous, environ)
    return job + _requeue_suffix(environ) + restart_suffix(environ)


def scheduler_job(environ: Mapping[str, str] = os.environ) -> str:
    """Slurm's name for this attempt of a job, or "". A launcher's may be new at each attempt."""
    job = environ.get("SLURM_JOB_ID", "")
    return job and job + _requeue_suffix(environ)


def _requeue_suffix(environ: Mapping[str, str]) -> str:
    """What a job's id gains when Slurm has requeued it, whoever gave the id."""
    requeues = environ.get("SLURM_RESTART_COUNT", "0")
    return "" if requeues in ("0", "") else f"-requeue{requeues}"


def restart_suffix(environ: Mapping[str, str] = os.environ) -> str:
    """What a job's id gains when torchrun starts it again."""
    restarts = environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    # Each node's torchrun counts its own restarts, so only a single node's ranks agree on them.
    if restarts == "0" or environ.get("GROUP_WORLD_SIZE", "1") != "1":
        return ""
    return f"-restart{restarts}"


def _launcher_id(environ: Mapping[str, str]) -> str:
    """The id that torchrun or a scheduler gave the job, or ""."""
    if environ.get("TORCHELASTIC_RUN_ID", "none") not in ("none", ""):
        return environ["TORCHELASTIC_RUN_ID"]
    job = next(filter(None, map(environ.get, _SCHEDULER_IDS)), "")
    if not job:
        return ""
    if step := environ.get("SLURM_STEP_ID"):
        job += f".{step}"
    return job


def _address(rendezvous: str, environ: Mapping[str, str]) -> str:
    """Where the ranks meet, without a login or a path."""
    scheme, place = _split_rendezvous(rendezvous)
    if scheme == "tcp":
        return place.rpartition("@")[2]
    if scheme not in ("", "env"):
        return f"{scheme}-{_digest(place)}"
    parts = environ.get("MASTER_ADDR"), environ.get("MASTER_PORT")
    return ":".join(filter(None, parts)) or "job"


def _split_rendezvous(rendezvous: str) -> tuple[str, str]:
    """The scheme of an `init_method`, and what follows it up to the query."""
    scheme, _, place = rendezvous.partition("?")[0].partition("://")
    return scheme, place


def _digest(text: str) -> str:
    """Eight hexadecimal digits that stand for a text."""
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"
