"""Whether a process may still write, and what its last signal left."""

import fcntl
import re
import time
from functools import cache
from pathlib import Path

from colltrace.format.records import Frame, Process

_HEARD_WITHIN_S = 15  # heartbeats, the writer's syncs and attribute caches all take their time
_NETWORK_FILE_SYSTEMS = ("nfs", "lustre", "gpfs", "beegfs", "ceph", "cifs", "smb", "weka", "fuse")
_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d{1,9}) in (.*)$', re.MULTILINE)
_LIBRARY_PATH = re.compile(r"-packages/|/lib/python\d|^<frozen")
_MAX_DUMP_BYTES = 1 << 16


def is_locked(claim: Path) -> bool:
    try:
        with open(claim, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        pass
    return False


def lock_is_trusted(process: Process, folder: Path) -> bool:
    """Some network file systems keep a lock on the host that took it."""
    return process.clock == _boot_id() or not _is_on_network(folder)


def is_running(process: Process, claim: Path, last_ns: int) -> bool:
    if is_locked(claim):
        return True
    if lock_is_trusted(process, claim.parent):
        return False
    last_wall_ns = process.started_wall_ns + last_ns - process.started_ns
    return time.time_ns() - last_wall_ns < _HEARD_WITHIN_S * 1e9


def sigterm_frames(claim: Path) -> tuple[Frame, ...] | None:
    """The main thread's stack in faulthandler's dump, which lists that thread last."""
    try:
        with open(claim, "rb") as file:
            file.seek(max(0, file.seek(0, 2) - _MAX_DUMP_BYTES))
            dump = file.read().decode(errors="replace")
    except OSError:
        return None
    if not dump:
        return None
    return tuple(
        Frame(file, int(line), function, library=bool(_LIBRARY_PATH.search(file)))
        for file, line, function in _DUMPED_FRAME.findall(dump.rpartition("call first):")[2])
        if "/colltrace/record/" not in file
    )


@cache
def _boot_id() -> str | None:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return None


@cache
def _is_on_network(folder: Path) -> bool:
    try:
        mounts = [line.split()[1:3] for line in Path("/proc/mounts").read_text().splitlines()]
    except OSError:
        return False
    real = folder.resolve()
    above = [(len(point), kind) for point, kind in mounts if real.is_relative_to(point)]
    return max(above, default=(0, ""))[1].startswith(_NETWORK_FILE_SYSTEMS)
