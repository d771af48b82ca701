"""Compiling the native kernels, and where a build for exactly this torch and Python lies."""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from functools import cache
from pathlib import Path

import torch

from colltrace.errors import ColltraceError
from colltrace.format.paths import CALLS, parse_segment
from colltrace.record.environment import memory_limit
from colltrace.record.unseen import adopts_orphans

MODULE = "colltrace_native"
_SOURCES = Path(__file__).with_name("csrc")
_SLOT_HEADER = Path(__file__).parents[1] / "slot.h"
_TORCH = Path(torch.__file__).parent
_MIN_MEMORY = 6 << 30  # the compiler takes 1 GiB, which a smaller job could miss
_TRIAL = """
import colltrace.record.hook
colltrace.record.hook.install()
import torch, torch.distributed as dist
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
for _ in range(2):
    dist.all_reduce(torch.ones(2))
    dist.all_reduce(torch.ones(2))
functional = torch.ops._c10d_functional
for size in range(1, 30):
    dist.all_reduce(torch.ones(size), async_op=True).wait()
    functional.wait_tensor(functional.all_reduce(torch.ones(2), "sum", dist.group.WORLD.group_name))
dist.destroy_process_group()
"""
_TRIAL_SIGNATURES = [1, 2, 3, 2, 3, 4]  # of its first calls
_TRIAL_DEADLINE_S = 600


def library_path() -> Path:
    """The build's file: in the user's cache, or on this host if that cannot be written."""
    if folder := os.environ.get("COLLTRACE_CACHE"):
        return Path(os.path.abspath(folder), _library_name())
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    usual = Path(os.path.abspath(caches), "colltrace", _library_name())
    if os.path.isfile(usual) or _can_be_made(usual):
        return usual
    return _private_temporary_folder() / usual.name


@cache
def _library_name() -> str:
    """The build's name, which changes with torch, Python, the platform and the sources."""
    made_for = torch.version.git_version, sys.version, os.uname().machine
    digest = hashlib.sha256(str(made_for).encode())
    digest.update(str((_TORCH / "lib" / "libtorch_python.so").stat().st_size).encode())
    for source in (_SLOT_HEADER, *sorted(_SOURCES.iterdir())):
        digest.update(source.read_bytes())
    version = re.sub(r"[^\w.+]", "_", torch.__version__)
    return f"torch-{version}-{digest.hexdigest()[:16]}.so"


def _can_be_made(file: Path) -> bool:
    """Whether this user may make a file, and the folders that it lacks."""
    nearest = next(filter(os.path.exists, file.parents))
    return os.path.isdir(nearest) and os.access(nearest, os.W_OK)


def _private_temporary_folder() -> Path:
    """A folder on this host that only this user can write, since code is loaded from it."""
    folder = Path(os.path.abspath(os.environ.get("TMPDIR") or "/tmp"), f"colltrace-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise OSError(f"others can write to {folder}")
    return folder


def obstacle() -> str | None:
    """Why this process should not have the build made in the background; None if it can."""
    if not shutil.which(_compiler()[0]):
        return f"this host has no C++ compiler ({_compiler()[0]})"
    if not os.path.isfile(Path(sysconfig.get_path("include"), "Python.h")):
        return "this host lacks Python's headers"
    if not _can_be_made(library_path()):
        return f"{library_path().parent} cannot be written"
    if memory_limit() < _MIN_MEMORY:
        return f"a job with under {_MIN_MEMORY >> 30} GiB of memory has none to lend to a compiler"
    if adopts_orphans():
        return "a compiler would become a child of this process, as of a container's first"
    return None


def make_library(library: Path, scratch: Path) -> None:
    """Compile in a folder on the same file system, try the build out, and put it in its place."""
    built = scratch / library.name
    _compile(built)
    _try_out(scratch)
    with built.open("rb") as file:
        os.fsync(file.fileno())  # a host's crash must not leave a part under the final name
    built.replace(library)


def _compiler() -> list[str]:
    """The command that compiles C++."""
    try:
        return shlex.split(os.environ.get("CXX", "")) or ["c++"]
    except ValueError:
        return [os.environ["CXX"]]


def _compile(target: Path) -> None:
    """Compile the native kernels into a file."""
    command = [*_compiler(), *_arguments(), "-o", str(target)]
    environ = os.environ | {"TMPDIR": str(target.parent)}
    try:
        compiler = subprocess.run(
            command, env=environ, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise ColltraceError(
            f"cannot run the C++ compiler {command[0]!r}: {error.strerror}. Install g++, or name "
            "a compiler in CXX. Recording works without it, on the Python path."
        ) from None
    if compiler.returncode:
        lines = compiler.stderr.splitlines()
        first = next((line for line in lines if "error" in line), compiler.stderr[-300:])
        raise ColltraceError(f"the native kernels did not compile: {first}")


def _try_out(cache: Path) -> None:
    """Record a small job with a build: no rank may load one that crashes or mixes up sites."""
    trace = cache / "trace"
    environ = {key: value for key, value in os.environ.items() if "COLLTRACE" not in key}
    environ |= {"COLLTRACE_CACHE": str(cache), "COLLTRACE_DIR": str(trace), "COLLTRACE_BUILD": "0"}
    trial = subprocess.run(
        [sys.executable, "-c", _TRIAL],
        env=environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""},
        cwd=cache,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=_TRIAL_DEADLINE_S,
    )
    if trial.returncode or not _is_as_expected(trace):
        raise ColltraceError(
            f"the native build failed its trial (exit status {trial.returncode}): "
            f"{trial.stderr.strip()[-300:]}"
        )


def _is_as_expected(trace: Path) -> bool:
    """Whether the trial's calls were recorded by the native kernels, each under its own site."""
    # Late, since ranks import this module, and must not import pyarrow.
    from colltrace.format.parquet import read_segment
    from colltrace.format.segment import last_process

    files = list(trace.glob(f"{CALLS}/*"))
    paths = parse_segment(trace, files[0].name) if files else None
    if paths is None:
        return False
    segment = read_segment(paths)
    process = last_process(segment.lines)
    is_native = process is not None and process.capture == "native"
    first_signatures = segment.calls.signature[: len(_TRIAL_SIGNATURES)].tolist()
    return is_native and first_signatures == _TRIAL_SIGNATURES


def _arguments() -> list[str]:
    """The compiler's arguments, but for the output."""
    includes = (_TORCH / "include", sysconfig.get_path("include"))
    return [
        str(_SOURCES / "kernels.cpp"),
        "-std=c++20" if torch.__version__ >= (2, 10) else "-std=c++17",
        *("-O2", "-shared", "-fPIC", "-fno-plt", "-fvisibility=hidden", "-s"),
        "-DNDEBUG",  # torch's headers lay out the dispatcher otherwise without it
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch._C._GLIBCXX_USE_CXX11_ABI)}",
        *(f"-isystem{folder}" for folder in includes),
        # conda's torch only links to its headers, and has pybind11's beside those.
        f"-idirafter{(_TORCH / 'include' / 'torch').resolve().parent}",
        f"-L{_TORCH / 'lib'}",
        *("-lc10", "-ltorch_cpu", "-ltorch_python"),
    ]
