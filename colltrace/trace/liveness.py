"""Whether a recorded process still lives, and how sure that is.

A lock that is held shows that its process lives. A free lock shows little: the file system may
have no locks or keep them on each host, the job may have closed the descriptor, and the folder
may be a copy. Only the kernel that ran a process can say that it is gone.
"""

import fcntl
import os
import socket
import time
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from pathlib import Path

from colltrace.format.records import Process

_SECOND = 1_000_000_000
_HEARD_WITHIN_NS = 6 * _SECOND  # a heartbeat reaches other hosts with the writer's next sync
_PRESUMED_GONE_NS = 60 * _SECOND  # longer than a job holds the GIL, or a slow fsync takes
_PRESUMED_GONE_SOON_NS = 15 * _SECOND  # where more than silence suggests it


class Liveness(Enum):
    """Whether a process lives."""

    ALIVE = auto()  # it holds its lock, or was heard from in the last seconds
    UNKNOWN = auto()  # it is silent, and nothing proves that it is gone
    GONE = auto()


class LockState(Enum):
    """What trying the lock on a process's claim file gave."""

    HELD = auto()
    FREE = auto()
    UNAVAILABLE = auto()  # the file is missing, or the file system has no locks


@dataclass(frozen=True)
class Probe:
    """What the system says of a process, apart from its journal."""

    lock: LockState
    is_gone: bool
    lock_reaches_all_hosts: bool = False

    def liveness(self, silent_ns: int) -> Liveness:
        """The answer for a process that was last heard from so long ago."""
        if self.lock is LockState.HELD:
            return Liveness.ALIVE
        if self.is_gone:
            return Liveness.GONE
        if silent_ns < _HEARD_WITHIN_NS:
            return Liveness.ALIVE
        return Liveness.UNKNOWN

    def may_be_running(self, silent_ns: int, *, got_sigterm: bool) -> bool:
        """False if the process is gone, or has been silent for long enough to presume so."""
        liveness = self.liveness(silent_ns)
        if liveness is not Liveness.UNKNOWN:
            return liveness is Liveness.ALIVE
        gave_up_lock = self.lock is LockState.FREE and self.lock_reaches_all_hosts
        if got_sigterm or gave_up_lock:
            return silent_ns < _PRESUMED_GONE_SOON_NS
        return silent_ns < _PRESUMED_GONE_NS


def probe(process: Process, claim: Path) -> Probe:
    """Ask the lock and this kernel about a process."""
    if not process.shows.heartbeats:  # nothing was ever running
        return Probe(LockState.UNAVAILABLE, is_gone=True)
    lock = try_lock(claim)
    if lock is LockState.HELD:
        return Probe(lock, is_gone=False)
    if not _ran_on_this_kernel(process):
        return Probe(lock, False, _locks_reach_all_hosts(claim.parent))
    if _shares_pids(process):
        return Probe(lock, is_gone=not _pid_is_in_use(process))
    # It ran in another container. On one kernel, a lock that works at all is seen by everyone.
    return Probe(lock, is_gone=lock is LockState.FREE)


def has_exited(process: Process) -> bool:
    """Whether this kernel's table of processes proves that the process can write no more."""
    return has_pid_here(process) and not _pid_is_in_use(process)


def has_pid_here(process: Process) -> bool:
    """Whether the process's pid is one of this kernel, and of this process's namespace."""
    return _ran_on_this_kernel(process) and _shares_pids(process)


def try_lock(claim: Path) -> LockState:
    """Take a claim file's lock and let it go at once."""
    try:
        with open(claim, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return LockState.HELD
    except OSError:
        return LockState.UNAVAILABLE
    return LockState.FREE


def time_since_ns(process: Process, time_ns: int) -> int:
    """How long ago a time on the process's clock was."""
    wall_ns = process.started_wall_ns + time_ns - process.started_ns
    return max(0, time.time_ns() - wall_ns)


def _ran_on_this_kernel(process: Process) -> bool:
    """Whether the process ran on this host since its last boot."""
    if _boot_id():
        return process.clock == _boot_id()
    return process.host == socket.gethostname()


def _shares_pids(process: Process) -> bool:
    """Whether a process of this kernel has the same pid here as it had for itself."""
    if process.pid_namespace:
        return process.pid_namespace == os.stat("/proc/self/ns/pid").st_ino
    return process.host == socket.gethostname()  # a container mostly has a name of its own


def _pid_is_in_use(process: Process) -> bool:
    """Whether a living process has the pid. If it is a later one, that only costs the proof."""
    import psutil  # a job that ended well is analyzed without it

    try:
        found = psutil.Process(process.pid)
        # A process whose main thread has ended shows as a zombie while its other threads run.
        return found.status() != psutil.STATUS_ZOMBIE or found.num_threads() > 1
    except psutil.Error:
        return psutil.pid_exists(process.pid)  # /proc may hide other users' processes
    except (ValueError, OverflowError):  # a damaged record
        return False


@cache
def _boot_id() -> str:
    """This kernel's boot id, or "" on a system that has none."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return ""


@cache
def _locks_reach_all_hosts(folder: Path) -> bool:
    """Whether a folder is on a network mount whose options promise locks across hosts."""
    import psutil

    real = folder.resolve()
    mounts = psutil.disk_partitions(all=True)
    above = [mount for mount in mounts if real.is_relative_to(mount.mountpoint)]
    if not above:
        return False
    mount = max(reversed(above), key=lambda mount: len(mount.mountpoint))
    options = mount.opts.split(",")
    if mount.fstype in ("nfs", "nfs4"):
        return "local_lock=none" in options
    if mount.fstype == "lustre":
        return "flock" in options
    return mount.fstype == "ceph"
