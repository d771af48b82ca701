"""What a process knows of its settings, libraries and host, from memory alone."""

import os
import platform
import re
from collections.abc import Mapping
from pathlib import Path, PurePath

from colltrace import __version__
from colltrace.format.secrets import PREFIXES, stored_value
from colltrace.record.guard import ignoring

_LIBRARY = re.compile(
    r"/(lib(?:[nrx]ccl|ccl|gloo|mpi|pmi|fabric|uc[cpst]\b|ibverbs|nvshmem|cxi)[^/\n]*)$", re.M
)
# For each kind of line in /proc/self/cgroup: where its groups are, and the file with their limit.
_MEMORY_LIMITS = {
    "": ("/sys/fs/cgroup", "memory.max"),
    "memory": ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
}


def settings(environ: Mapping[str, str] = os.environ) -> dict[str, str]:
    """The variables that steer communication, each with its value or a digest of it."""
    names = sorted(name for name in environ if name.startswith(PREFIXES))
    return {name: stored_value(name, environ[name]) for name in names}


def versions() -> dict[str, str]:
    """The versions of colltrace and of Python."""
    return {"colltrace": __version__, "python": platform.python_version()}


def libraries() -> tuple[str, ...]:
    """The file names of the communication libraries that are loaded."""
    return tuple(sorted(set(_LIBRARY.findall(kernel_text("/proc/self/maps")))))


def clock_id() -> str:
    """The boot id, which is the same for processes that share a monotonic clock."""
    return kernel_text("/proc/sys/kernel/random/boot_id").strip()


def pid_namespace() -> int:
    """The inode of the namespace in which this process's id is valid, or 0."""
    with ignoring(OSError):
        return os.stat("/proc/self/ns/pid").st_ino
    return 0


def memory_limit() -> int:
    """The bytes that this process and its neighbours may use: the host's, or a control group's."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for line in kernel_text("/proc/self/cgroup").splitlines():
        _, controller, group = line.split(":", 2)
        if controller not in _MEMORY_LIMITS:
            continue
        root, file = _MEMORY_LIMITS[controller]
        for folder in (PurePath(group), *PurePath(group).parents):
            text = kernel_text(f"{root}{folder}/{file}").strip()
            if text.isdecimal():
                limits.append(int(text))
    return min(limits)


def oom_kills() -> int:
    """How many processes this host has killed for want of memory since it booted."""
    count = re.search(r"^oom_kill (\d+)$", kernel_text("/proc/vmstat"), re.M)
    if count is None:
        return 0
    return int(count[1])


def file_system(path: Path) -> str:
    """The type of the file system that holds a path, or "" where that cannot be told."""
    device = path.stat().st_dev
    wanted = f"{os.major(device)}:{os.minor(device)}"
    for mount in kernel_text("/proc/self/mountinfo").splitlines():
        if mount.split()[2] == wanted:
            return mount.partition(" - ")[2].partition(" ")[0]
    return ""


def kernel_text(path: str) -> str:
    """The text of a file in /proc or /sys, or "" if it cannot be read."""
    with ignoring(OSError):
        return Path(path).read_text(errors="replace")
    return ""
