"""Compiling the MPI library. The package's build runs this file alone, without the package."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

LIBRARY_NAME = "libcolltrace_mpi.so"
_SOURCES = Path(__file__).parent / "src"
_MACHINES = ("x86_64", "aarch64", "ppc64le")
_FLAGS = (
    *("-std=gnu11", "-D_GNU_SOURCE", "-O2", "-Wall", "-fno-strict-aliasing"),
    *("-shared", "-fPIC", "-pthread", "-fvisibility=hidden", "-fasynchronous-unwind-tables"),
    # A preloaded library must not choose the job's libgcc for it.
    *("-static-libgcc", "-Wl,--exclude-libs,ALL", "-Wl,-z,nodelete", "-Wl,-z,now"),
)
_FASTER = ("-flto",)  # not every toolchain has it


def find_compiler() -> list[str] | None:
    given = shlex.split(os.environ.get("CC", ""))
    candidates = [given] if given else [["cc"], ["gcc"], ["clang"]]
    return next((command for command in candidates if shutil.which(command[0])), None)


def obstacle() -> str | None:
    """Why the library cannot be built on this machine."""
    if sys.platform != "linux" or platform.machine() not in _MACHINES:
        return f"it needs Linux on one of {', '.join(_MACHINES)}"
    return None if find_compiler() else "there is no C compiler (cc, gcc, clang or $CC)"


def compile_library(target: Path, version: str) -> str | None:
    """Returns what went wrong. Running jobs keep the file that they have loaded."""
    if reason := obstacle():
        return reason
    partial = target.with_name(f".{os.getpid()}.{target.name}")
    sources = sorted(map(str, _SOURCES.glob("*.c")))
    command = [*(find_compiler() or ()), *_FLAGS, f'-DCOLLTRACE_VERSION="{version}"', *sources]
    for extra in (_FASTER, ()):
        result = subprocess.run(
            [*command, *extra, "-o", str(partial), "-ldl"], capture_output=True, text=True
        )
        if result.returncode == 0:
            partial.replace(target)
            return None
    return f"the compiler failed: {result.stderr.strip()[-2000:]}"
