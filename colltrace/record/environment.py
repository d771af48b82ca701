"""What a process knows of its settings and libraries, from memory alone."""

import os
import platform
import re
from collections.abc import Mapping
from pathlib import Path

from colltrace import __version__
from colltrace.format.secrets import PREFIXES, stored_value

_LIBRARY = re.compile(
    r"/(lib(?:[nrx]ccl|ccl|gloo|mpi|pmi|fabric|uc[cpst]\b|ibverbs|nvshmem|cxi)[^/\n]*)$", re.M
)


def settings(environ: Mapping[str, str] = os.environ) -> dict[str, str]:
    """The variables that steer communication, each with its value or a digest of it."""
    names = sorted(name for name in environ if name.startswith(PREFIXES))
    return {name: stored_value(name, environ[name]) for name in names}


def versions() -> dict[str, str]:
    return {"colltrace": __version__, "python": platform.python_version()}


def libraries() -> tuple[str, ...]:
    return tuple(sorted(set(_LIBRARY.findall(_kernel_text("/proc/self/maps")))))


def clock_id() -> str:
    return _kernel_text("/proc/sys/kernel/random/boot_id").strip()


def pid_namespace() -> int:
    """The inode of the namespace in which this process's id is valid, or 0."""
    try:
        return os.stat("/proc/self/ns/pid").st_ino
    except OSError:
        return 0


def file_system(path: Path) -> str:
    """The type of the file system that holds a path, or "" where that cannot be told."""
    device = path.stat().st_dev
    wanted = f"{os.major(device)}:{os.minor(device)}"
    for mount in _kernel_text("/proc/self/mountinfo").splitlines():
        if mount.split()[2] == wanted:
            return mount.partition(" - ")[2].partition(" ")[0]
    return ""


def _kernel_text(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""
