"""Compiling the native kernels, and where a build for exactly this torch and Python lies."""

import hashlib
import os
import re
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import torch

from colltrace.errors import ColltraceError

MODULE = "colltrace_native"
_SOURCES = Path(__file__).with_name("csrc")
_TORCH = Path(torch.__file__).parent


def library_path() -> Path:
    """The build's file, whose name changes with torch, Python, the platform and the sources."""
    digest = hashlib.sha256(f"{torch.version.git_version} {sys.version}".encode())
    digest.update(str((_TORCH / "lib" / "libtorch_python.so").stat().st_size).encode())
    for source in sorted(_SOURCES.iterdir()):
        digest.update(source.read_bytes())
    version = re.sub(r"[^\w.+]", "_", torch.__version__)
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = os.environ.get("COLLTRACE_CACHE") or Path(cache, "colltrace")
    return Path(folder, f"torch-{version}-{digest.hexdigest()[:16]}.so")


def compile_library(target: Path) -> None:
    """Compile the native kernels into a file."""
    command = [*shlex.split(os.environ.get("CXX") or "c++"), *_arguments(), "-o", str(target)]
    try:
        compiler = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise ColltraceError(
            f"cannot run the C++ compiler {command[0]!r}: {error.strerror}. Install g++, or name "
            "a compiler in CXX. Recording works without it, on the Python path."
        ) from None
    if compiler.returncode:
        lines = compiler.stderr.splitlines()
        first = next((line for line in lines if "error" in line), compiler.stderr[-300:])
        raise ColltraceError(
            f"the native kernels did not compile, so recording stays on the Python path: {first}"
        )


def _arguments() -> list[str]:
    """The compiler's arguments, but for the output."""
    includes = (_TORCH / "include", sysconfig.get_path("include"))
    return [
        str(_SOURCES / "kernels.cpp"),
        "-std=c++20" if torch.__version__ >= (2, 10) else "-std=c++17",
        *("-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-s"),
        "-DNDEBUG",  # torch's headers lay out the dispatcher otherwise without it
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch._C._GLIBCXX_USE_CXX11_ABI)}",
        *(f"-isystem{folder}" for folder in includes),
        f"-L{_TORCH / 'lib'}",
        *("-lc10", "-ltorch_cpu", "-ltorch_python"),
    ]
