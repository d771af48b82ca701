"""How many cores reading may use."""

import os
import sys


def usable_cores() -> int:
    """The cores that this process may run on, which under Slurm are fewer than the host has."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
