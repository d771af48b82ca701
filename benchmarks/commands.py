"""What a whole command costs."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
COLLTRACE = str(Path(sys.executable).with_name("colltrace"))


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float  # with its workers'
    peak_mib: float  # of its largest process
    output: str


def cost_of(*command: object) -> Cost:
    started = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read() if process.stdout else ""
        usage = os.wait4(process.pid, 0)[2]
    cpu_s = usage.ru_utime + usage.ru_stime
    return Cost(time.perf_counter() - started, cpu_s, usage.ru_maxrss / 1024, output)
