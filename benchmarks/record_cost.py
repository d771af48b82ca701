"""What recording adds to a torch call, to a step and to Python's start, and what it stores.

With EARLIER_CHECKOUT set to a checkout of an earlier release, its Python path is measured too.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import mean, median, stdev
from unittest import mock

from recorded_ranks import EARLIER, started, take_turns
from table import Row, print_rows

import colltrace

_STEP_S = 0.025
_CALL_LIMITS = {"blocking": 0.5, "asynchronous": 0.5, "functional": 0.5, "new-shape": 1}
# Two processes that are set up alike differ by as much as the targets allow, and stay so. Only
# many launches average that out.
_LAUNCHES = 8
_MODELS = 5  # in each launch


def added(figures, setup):
    """The median of what a setup's turns took beyond the untraced ones."""
    return median(a - b for a, b in zip(figures[setup], figures["untraced"], strict=True))


def error_of(values):
    """Two standard errors of a mean."""
    return 2 * stdev(values) / len(values) ** 0.5


def microseconds(values):
    return f"{mean(values) * 1e6:.1f} ± {error_of(values) * 1e6:.1f} µs"


def percent(values):
    return f"{mean(values):+.2%} ± {error_of(values):.2%}"


def first_job_row(folder):
    """The first job has the native build made, and takes it up."""
    with started(("native",), folder) as jobs:
        waited_s = jobs["native"].ask("until_native")
    return Row("Until a first job is on the native path", f"{waited_s:.0f} s", "it runs meanwhile")


def call_costs(folder, setups, launches):
    """What each launch of a setup added to a call, by the kind of call and the setup."""
    costs = defaultdict(list)
    for launch in range(launches):
        with started(("untraced", *setups), folder / str(launch)) as jobs:
            for kind in _CALL_LIMITS:
                figures = take_turns(jobs, 40, kind, 200)
                for setup in setups:
                    costs[kind, setup].append(added(figures, setup))
    return costs


def native_call_rows(folder, launches=2 * _LAUNCHES):
    costs = call_costs(folder, ("flight recorder", "native"), launches)
    for kind, limit in _CALL_LIMITS.items():
        own, other = costs[kind, "native"], costs[kind, "flight recorder"]
        ratio = mean(own) / mean(other)
        yield Row(
            f"Time added to a torch call, {kind}",
            f"{microseconds(own)}, {ratio:.2f}x",
            f"Flight Recorder: {microseconds(other)}",
            f"at most {limit}x",
            ratio <= limit,
        )


def python_call_rows(folder, launches=3):
    earlier = ("earlier",) if EARLIER else ()
    costs = call_costs(folder, ("pass-through", "python", *earlier), launches)
    for kind in _CALL_LIMITS:
        what, own = f"The same on the Python path, {kind}", costs[kind, "python"]
        beside = f"a bare Python kernel: {microseconds(costs[kind, 'pass-through'])}"
        if not EARLIER:
            yield Row(what, microseconds(own), beside)
            continue
        before = costs[kind, "earlier"]
        ratio = mean(own) / mean(before)
        beside = f"the earlier release: {microseconds(before)}; {beside}"
        yield Row(what, f"{microseconds(own)}, {ratio:.2f}x", beside, "at most 0.5x", ratio <= 0.5)


def batch_rows(job):
    """The size of a batch that makes a step last about 25 ms."""
    rows = 64
    for _ in range(6):
        took = min(job.ask("step", rows) for _ in range(3))
        rows = max(1, round(rows * _STEP_S / took))
    return rows


def step_shares(jobs, paths):
    """The untraced step of one launch, and the share of it that each other setup adds.

    The recorder's threads run during few steps, so a median misses them. Their share is added.
    """
    rows, figures = batch_rows(jobs["untraced"]), defaultdict(list)
    began, before = time.monotonic(), {path: jobs[path].ask("own_threads") for path in paths}
    for _ in range(_MODELS):
        for job in jobs.values():
            job.ask("new_model")
        for setup, own in take_turns(jobs, 8, "steps", rows, warm_up=1).items():
            figures[setup] += own
    step = median(figures["untraced"])
    shares = {setup: added(figures, setup) / step for setup in jobs}
    for path in paths:
        shares[path] += (jobs[path].ask("own_threads") - before[path]) / (time.monotonic() - began)
    return step, shares


def step_rows(folder, what, paths, flag, ranks, launches=_LAUNCHES):
    results = []
    for launch in range(launches):
        with started(("untraced", "twin", *paths), folder / str(launch), flag, ranks=ranks) as jobs:
            results.append(step_shares(jobs, paths))
    step = median(step for step, _ in results)
    noise = percent([shares["twin"] for _, shares in results])
    for path in paths:
        own = [shares[path] for _, shares in results]
        limit = 0.01 if path == "native" else 0.04
        yield Row(
            f"{what}, {path} path",
            f"{percent(own)} ({min(own):+.1%} to {max(own):+.1%} in {launches} launches)",
            f"untraced: {step * 1e3:.1f} ms; a second untraced job: {noise}",
            f"under {limit:.0%} more",
            mean(own) < limit,
        )


def size_row(folder):
    with started(("python",), folder, "--ddp") as ranks:
        for _ in range(1500):
            ranks["python"].ask("step", 1)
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
            *native_call_rows(folder / "calls"),
            *python_call_rows(folder / "python"),
            *step_rows(folder / "ddp", ddp, ("native", "python"), "--ddp", 1),
            *step_rows(folder / "fsdp2", fsdp2, ("native",), "--fsdp2", 2),
            start_row(folder),
            size_row(folder / "size"),
        ]


if __name__ == "__main__":
    print_rows(measure())
