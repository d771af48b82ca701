"""Small jobs, set up in different ways, that take turns at the same work."""

import contextlib
import os
import random
import subprocess
import sys
from pathlib import Path

_SCRIPT = Path(__file__).with_name("jobs") / "recorded_rank.py"
EARLIER = os.environ.get("EARLIER_CHECKOUT")


class Job:
    """The ranks of one setup.

    "untraced" and its "twin" are alike. "flight recorder" has that on, and "pass-through" a Python
    kernel that does nothing. "native" has only COLLTRACE_DIR set. "python" keeps to the Python
    path, and "earlier" to that of the checkout which EARLIER_CHECKOUT names. "native with values"
    and "python with values" have COLLTRACE_VALUES on.
    """

    def __init__(self, setup, folder, ranks, *flags):
        self.trace = Path(folder, setup)
        Path(folder).mkdir(parents=True, exist_ok=True)
        env = {name: value for name, value in os.environ.items() if name != "COLLTRACE_DIR"}
        env |= {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "WORLD_SIZE": str(ranks)}
        env["TORCH_FR_BUFFER_SIZE"] = "2000" if setup == "flight recorder" else "0"
        # Or the allocator's own trimming would differ from one process to the next.
        env |= dict.fromkeys(("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"), str(1 << 25))
        if setup.endswith(" with values"):
            setup, env["COLLTRACE_VALUES"] = setup.removesuffix(" with values"), "1"
        if setup in ("python", "earlier", "native"):
            env["COLLTRACE_DIR"] = str(self.trace)
        if setup in ("python", "earlier"):
            env["COLLTRACE_NATIVE"] = "0"
        if setup == "earlier":
            env["PYTHONPATH"] = os.path.abspath(EARLIER)
        command = [sys.executable, _SCRIPT, f"{self.trace}.store", f"--{setup}", *flags]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.processes = [
            subprocess.Popen(command, env=env | {"RANK": str(rank)}, **pipes)
            for rank in range(ranks)
        ]

    def ask(self, task, amount=0):
        """Have every rank do a task, and return the mean of their figures."""
        for process in self.processes:
            print(task, amount, file=process.stdin, flush=True)
        figures = [float(process.stdout.readline()) for process in self.processes]
        return sum(figures) / len(figures)


@contextlib.contextmanager
def started(setups, folder, *flags, ranks=1):
    """The jobs by their setups, once the native one is on the native path."""
    jobs = {setup: Job(setup, folder, ranks, *flags) for setup in setups}
    try:
        for setup in jobs:
            if setup.startswith("native"):
                jobs[setup].ask("until_native")
        yield jobs
    finally:
        processes = [process for job in jobs.values() for process in job.processes]
        for process in processes:
            process.stdin.close()
        for process in processes:
            process.wait()
            process.stdout.close()


def take_turns(jobs, rounds, task, amount, warm_up=2):
    """Each job's figures, after some rounds of warming up.

    A turn is quicker after one of the same process, so the order is random, and that never happens.
    """
    figures, order = {setup: [] for setup in jobs}, list(jobs)
    for _ in range(warm_up + rounds):
        last = order[-1]
        random.shuffle(order)
        if order[0] == last:
            order.reverse()
        for setup in order:
            figures[setup].append(jobs[setup].ask(task, amount))
    return {setup: values[warm_up:] for setup, values in figures.items()}
