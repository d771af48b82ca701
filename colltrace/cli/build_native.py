"""`colltrace build-native`"""

import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from colltrace.errors import ColltraceError
from colltrace.format.parquet import read_segment
from colltrace.format.paths import CALLS, parse_segment
from colltrace.format.segment import last_process

_TRIAL = """
import colltrace.record.hook
colltrace.record.hook.install()
import torch, torch.distributed as dist
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
for _ in range(2):
    dist.all_reduce(torch.ones(2))
    dist.all_reduce(torch.ones(2))
dist.destroy_process_group()
"""
_TRIAL_SIGNATURES = [1, 2, 3, 2, 3, 4]
_TRIAL_DEADLINE_S = 300


@click.command("build-native")
def command() -> None:
    """Compile the faster recorder for the installed torch, and print its path.

    Run it once before the job. Ranks use the build if it matches their torch and Python exactly.
    It lies in COLLTRACE_CACHE, by default ~/.cache/colltrace.
    """
    if sys.platform != "linux":
        raise ColltraceError("the native path is for Linux. Recording works without it.")
    if importlib.util.find_spec("torch") is None:
        raise ColltraceError("torch is not installed here. Run this in the job's environment.")
    from colltrace.record.torch.build import compile_library, library_path

    path = library_path()
    if not path.exists():
        click.echo("Compiling, which takes about a minute.", err=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
            built = Path(scratch, path.name)
            compile_library(built)
            _try_out(built.parent)
            built.replace(path)
    click.echo(path)


def _try_out(cache: Path) -> None:
    """Record a small job with a build: no rank may load one that crashes or mixes up sites."""
    trace = cache / "trace"
    environ = {key: value for key, value in os.environ.items() if "COLLTRACE" not in key}
    environ |= {"COLLTRACE_CACHE": str(cache), "COLLTRACE_DIR": str(trace)}
    trial = subprocess.run(
        [sys.executable, "-c", _TRIAL],
        env=environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        errors="replace",
        timeout=_TRIAL_DEADLINE_S,
    )
    if trial.returncode or not _is_as_expected(trace):
        raise ColltraceError(
            f"the build failed its trial (exit status {trial.returncode}), so recording stays on "
            f"the Python path. {trial.stderr.strip()[-300:]}"
        )


def _is_as_expected(trace: Path) -> bool:
    """Whether the trial's calls were recorded by the native kernels, each under its own site."""
    files = list(trace.glob(f"{CALLS}/*"))
    paths = parse_segment(trace, files[0].name) if files else None
    if paths is None:
        return False
    segment = read_segment(paths)
    process = last_process(segment.lines)
    is_native = process is not None and process.capture == "native"
    return is_native and segment.calls.signature.tolist() == _TRIAL_SIGNATURES
