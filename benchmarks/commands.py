"""What a whole command costs."""

import compileall
import os
import subprocess
import sys
import tempfile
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


def compile_package() -> None:
    """Give a checkout the bytecode that pip gives an installed package, such as torch."""
    for folder in ("colltrace", "analyzers", "dashboard"):
        compileall.compile_dir(ROOT / folder, quiet=1)


def cost_of(*command: object, status: int = 0) -> Cost:
    """Raises unless the command exits with `status`: a failure is not a fast run."""
    words = list(map(str, command))
    with tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=errors, text=True) as process:
            output = process.stdout.read() if process.stdout else ""
            _, ended, usage = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - started
        # A traceback exits with 1 as a finding does, but prints no report.
        if os.waitstatus_to_exitcode(ended) != status or (status and not output):
            errors.seek(0)
            raise RuntimeError(f"{words} failed:\n{errors.read()[-2000:]}")
    return Cost(wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output)
