"""From a torchrun job's hang to its verdict and its end, under `colltrace run --kill-on-hang`."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from commands import COLLTRACE, ROOT
from table import Row, print_rows

sys.path.insert(0, str(ROOT / "tests"))
from support.launch import free_port, job_environment

JOB = """
import time, torch, torch.distributed as dist
dist.init_process_group("gloo")
other, rank, x = dist.new_group(), dist.get_rank(), torch.ones(4)
for _ in range(1000):
    dist.all_reduce(x)
print("hangs at", time.time(), flush=True) if rank == 0 else None
{}
"""
FAULTS = {
    "different calls": "dist.barrier() if rank % 2 else dist.all_reduce(x)",
    "a cycle across groups": "dist.all_reduce(x, group=other if rank % 2 else None)",
}


def seconds_to_verdict_and_end(fault: str) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "job.py")
        script.write_text(JOB.format(fault))
        torchrun = [
            "-m",
            "torch.distributed.run",
            "--nproc-per-node=4",
            f"--master-port={free_port()}",
        ]
        command = [COLLTRACE, "run", "--dir", f"{folder}/trace", "--kill-on-hang", "--"]
        with subprocess.Popen(
            ["timeout", "120", *command, sys.executable, *torchrun, script],
            env=job_environment(None),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as run:
            lines = [(time.time(), line) for line in run.stdout or ()]
        ended = time.time()
    hung = next(float(line.split()[-1]) for _, line in lines if line.startswith("hangs at"))
    return next(at for at, line in lines if line.startswith("error: ")) - hung, ended - hung


def measure() -> list[Row]:
    rows = []
    for name, fault in FAULTS.items():
        runs = [seconds_to_verdict_and_end(fault) for _ in range(3)]
        verdict, end = (statistics.median(column) for column in zip(*runs, strict=True))
        measured = f"{verdict:.1f} s; all ended after {end:.1f} s"
        rows.append(
            Row(
                f"From a hang to its verdict: {name}",
                measured,
                "gloo's timeout: 30 min",
                "5 s",
                verdict <= 5,
            )
        )
    return rows


if __name__ == "__main__":
    print_rows(measure())
