"""What recording adds to a torch call, to a step and to Python's start, and what it stores."""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median, quantiles
from unittest import mock

from recorded_ranks import started, take_turns
from table import Row, print_rows

import colltrace

_STEP_S = 0.025
_CALL_LIMITS = {"blocking": 0.5, "asynchronous": 0.5, "functional": 0.5, "new-shape": 1}
_SETS = 5  # of processes: two untraced ones differ by up to 1%, which is the size of the target


def differences(figures, setup):
    return [a - b for a, b in zip(figures[setup], figures["untraced"], strict=True)]


def added(figures, setup):
    return median(differences(figures, setup))


def first_job_row(folder):
    """The first job has the native build made, and takes it up."""
    with started(("native",), folder) as jobs:
        waited_s = jobs["native"].ask("until_native")
    return Row("Until a first job is on the native path", f"{waited_s:.0f} s", "it runs meanwhile")


def call_rows(folder, rounds=100):
    setups = ("untraced", "flight recorder", "pass-through", "python", "native")
    with started(setups, folder) as jobs:
        figures = {kind: take_turns(jobs, rounds, kind, 200) for kind in _CALL_LIMITS}
    for kind, limit in _CALL_LIMITS.items():
        own, other = added(figures[kind], "native"), added(figures[kind], "flight recorder")
        ratio = own / other
        low, _, high = quantiles(differences(figures[kind], "native"))
        yield Row(
            f"Time added to a torch call, {kind}",
            f"{own * 1e6:.1f} µs (mid half {low * 1e6:.1f} to {high * 1e6:.1f}), {ratio:.2f}x",
            f"Flight Recorder: {other * 1e6:.1f} µs",
            f"at most {limit}x",
            ratio <= limit,
        )
    costs = (f"{kind} {added(figures[kind], 'python') * 1e6:.0f} µs" for kind in _CALL_LIMITS)
    floor = f"a bare Python kernel: {added(figures['blocking'], 'pass-through') * 1e6:.0f} µs"
    yield Row("The same on the Python path", ", ".join(costs), floor)


def step_figures(folder, setups, flag, ranks):
    with started(setups, folder, flag, ranks=ranks) as jobs:
        rows = 64
        for _ in range(6):  # find the batch that makes a step last about 25 ms
            took = min(jobs["untraced"].ask("steps", rows) for _ in range(3))
            rows = max(1, round(rows * _STEP_S / took))
        return take_turns(jobs, 80, "steps", rows)


def step_rows(folder, what, paths, flag, ranks, sets=_SETS):
    setups = ("untraced", *paths)
    figures = [step_figures(Path(folder, str(n)), setups, flag, ranks) for n in range(sets)]
    step = median(median(own["untraced"]) for own in figures)
    for path in paths:
        shares = [added(own, path) / median(own["untraced"]) for own in figures]
        limit = 0.01 if path == "native" else 0.04
        yield Row(
            f"{what}, {path} path",
            f"{median(shares):+.1%} ({min(shares):+.1%} to {max(shares):+.1%} in {sets} launches)",
            f"untraced: {step * 1e3:.1f} ms",
            f"under {limit:.0%} more",
            median(shares) < limit,
        )


def size_row(folder):
    with started(("python",), folder, "--ddp") as ranks:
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
    """With an empty cache, as after a fresh install, unless COLLTRACE_CACHE names one."""
    ddp, fsdp2 = "A DDP step with 8 buckets", "An FSDP2 step of 8 layers on 2 ranks"
    with tempfile.TemporaryDirectory() as name, mock.patch.dict(os.environ, XDG_CACHE_HOME=name):
        folder = Path(name)
        return [
            first_job_row(folder / "first"),
            *call_rows(folder / "calls"),
            *step_rows(folder / "ddp", ddp, ("native", "python"), "--ddp", 1),
            *step_rows(folder / "fsdp2", fsdp2, ("native",), "--fsdp2", 2),
            start_row(folder),
            size_row(folder / "size"),
        ]


if __name__ == "__main__":
    print_rows(measure())
