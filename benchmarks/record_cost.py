"""What recording adds to a torch call, to a DDP step and to Python's start, and what it stores."""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from recorded_ranks import started, take_turns
from table import Row, print_rows

import colltrace

_STEP_S = 0.025


def added(figures, setup):
    return median(a - b for a, b in zip(figures[setup], figures["untraced"], strict=True))


def call_rows(folder):
    setups = ("untraced", "flight recorder", "pass-through", "python", "native")
    with started(setups, folder) as ranks:
        figures = take_turns(ranks, 150, "calls", 300)
    for path, peer, name, limit in (
        ("native", "flight recorder", "Flight Recorder", 1),
        ("python", "pass-through", "a bare Python kernel", 1.75),
    ):
        own, other = added(figures, path), added(figures, peer)
        yield Row(
            f"Time added to a torch call, {path} path",
            f"{own * 1e6:.1f} µs, {own / other:.2f}x",
            f"{name}: {other * 1e6:.1f} µs",
            f"under {limit}x",
            own / other < limit,
        )


def step_figures(folder):
    with started(("untraced", "pass-through", "python", "native"), folder, "--model") as ranks:
        rows = 64
        for _ in range(6):  # find the batch that makes a step last about 25 ms
            took = min(ranks["untraced"].ask("steps", rows) for _ in range(3))
            rows = max(1, round(rows * _STEP_S / took))
        return take_turns(ranks, 100, "steps", rows)


def step_rows(folder):
    # Two untraced processes differ by up to 1%, which is the size of the target.
    sets = [step_figures(Path(folder, str(number))) for number in range(5)]
    figures = {setup: [value for own in sets for value in own[setup]] for setup in sets[0]}
    step = median(figures["untraced"])
    floor = f"; a bare Python kernel: {added(figures, 'pass-through') / step:+.1%}"
    for path, limit, beside in (("native", 0.01, ""), ("python", 0.04, floor)):
        share = added(figures, path) / step
        yield Row(
            f"A DDP step with 8 buckets, {path} path",
            f"{share:+.1%}",
            f"untraced: {step * 1e3:.1f} ms{beside}",
            f"under {limit:.0%} more",
            share < limit,
        )


def size_row(folder):
    with started(("python",), folder, "--model") as ranks:
        for _ in range(1500):
            ranks["python"].ask("steps", 1)
    trace = ranks["python"].trace
    calls = len(colltrace.load(trace).calls())
    size = sum(file.stat().st_size for file in trace.rglob("*.parquet")) / calls
    what = f"Sealed size, {calls:,} calls of a DDP loop"
    return Row(what, f"{size:.1f} bytes a call", "", "at most 12", size <= 12)


def start_row(folder):
    """Python runs the line of the .pth file once for each time that it adds its folder."""
    line = next(Path(entry, "colltrace.pth") for entry in sys.path if _has_hook(entry))
    (with_hook := Path(folder, "with")).mkdir()
    (without := Path(folder, "without")).mkdir()
    (with_hook / line.name).write_text(line.read_text())
    env = {name: value for name, value in os.environ.items() if name != "COLLTRACE_DIR"}

    def start(site):
        code = f"import site; site.addsitedir({str(site)!r}); site.addsitedir({str(site)!r})"
        began = _children_cpu()
        subprocess.run([sys.executable, "-S", "-c", code], env=env, check=True)
        return _children_cpu() - began

    more = median(start(with_hook) - start(without) for _ in range(200))
    what = "Python's start with COLLTRACE_DIR unset"
    return Row(what, f"{more * 1e3:+.2f} ms", "without colltrace", "under 1 ms more", more < 1e-3)


def _children_cpu():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def _has_hook(entry):
    return Path(entry, "colltrace.pth").is_file()


def measure():
    with tempfile.TemporaryDirectory() as folder:
        return [
            *call_rows(Path(folder, "calls")),
            *step_rows(Path(folder, "steps")),
            start_row(folder),
            size_row(Path(folder, "size")),
        ]


if __name__ == "__main__":
    print_rows(measure())
