"""Single ranks, set up in different ways, that take turns at the same work."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

_SCRIPT = Path(__file__).with_name("jobs") / "recorded_rank.py"


class Rank:
    def __init__(self, setup, folder, *flags):
        """`setup` is "untraced", "flight recorder", "pass-through", "python" or "native"."""
        self.trace = Path(folder, setup)
        env = {name: value for name, value in os.environ.items() if name != "COLLTRACE_DIR"}
        env |= {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
        env["TORCH_FR_BUFFER_SIZE"] = "2000" if setup == "flight recorder" else "0"
        # Or the allocator's own trimming would differ from one process to the next.
        env |= dict.fromkeys(("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"), str(1 << 25))
        if setup in ("python", "native"):
            env["COLLTRACE_DIR"] = str(self.trace)
            env["COLLTRACE_NATIVE"] = str(int(setup == "native"))
        command = [sys.executable, _SCRIPT, f"--{setup}", *flags]
        self.process = subprocess.Popen(
            command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def ask(self, task, amount=0):
        print(task, amount, file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline())


@contextlib.contextmanager
def started(setups, folder, *flags):
    if "native" in setups:
        build = [sys.executable, "-m", "colltrace", "build-native"]
        subprocess.run(build, check=True, stdout=subprocess.DEVNULL)
    ranks = {setup: Rank(setup, folder, *flags) for setup in setups}
    try:
        yield ranks
    finally:
        for rank in ranks.values():
            rank.process.communicate()


def take_turns(ranks, rounds, task, amount):
    """Each rank's figures, after two rounds of warming up."""
    figures = {setup: [] for setup in ranks}
    for number in range(-2, rounds):
        for setup in list(ranks)[:: 1 if number % 2 else -1]:
            figures[setup].append(ranks[setup].ask(task, amount))
    return {setup: values[2:] for setup, values in figures.items()}
