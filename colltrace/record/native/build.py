"""Compiling a library in C. The package's build runs this file alone, without the package."""

import json
import os
import platform
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

_RECORD = Path(__file__).parents[1]
_SECRETS = Path(__file__).parents[2] / "format" / "secrets.py"
_JULIA = _RECORD / "mpi" / "src" / "julia.jl"
# The constants of that file that src/settings.c needs.
_SECRETS_LISTS = ("PREFIXES", "HARMLESS_NAMES")
_SECRETS_VALUES = (
    *("SECRET_NAME", "PLAIN_VALUE", "TRIVIAL_VALUE"),
    *("MAX_VALUE_LENGTH", "DIGEST_FORMAT"),
)
_MACHINES = ("x86_64", "aarch64", "ppc64le")
_FLAGS = (
    *("-std=gnu11", "-O2", "-Wall", "-fno-strict-aliasing"),
    *("-shared", "-fPIC", "-pthread", "-fvisibility=hidden", "-fasynchronous-unwind-tables"),
    # A preloaded library must not choose the job's libgcc for it.
    *("-static-libgcc", "-Wl,--exclude-libs,ALL", "-Wl,-z,nodelete", "-Wl,-z,now"),
)
_FASTER = ("-flto",)  # not every toolchain has it
_MAX_ERROR_LENGTH = 2000


def find_compiler() -> list[str] | None:
    """The command that compiles C: $CC if it is set, else the first of the usual names."""
    given = shlex.split(os.environ.get("CC", ""))
    candidates = [given] if given else [["cc"], ["gcc"], ["clang"]]
    for command in candidates:
        if shutil.which(command[0]):
            return command
    return None


def obstacle() -> str | None:
    """Why the libraries cannot be built on this machine; None if they can."""
    if sys.platform != "linux" or platform.machine() not in _MACHINES:
        return f"it needs Linux on one of {', '.join(_MACHINES)}"
    if not find_compiler():
        return "there is no C compiler (cc, gcc, clang or $CC)"
    return None


def macro_options(version: str) -> list[str]:
    """The compiler's options that define what the sources take from other languages."""
    secrets = runpy.run_path(str(_SECRETS))
    # JSON writes numbers and plain strings as C does.
    macros = {"_GNU_SOURCE": "1", "COLLTRACE_VERSION": json.dumps(version)}
    macros["JULIA_SOURCE"] = json.dumps(_JULIA.read_text())
    for name in _SECRETS_LISTS:
        macros[f"SECRETS_{name}"] = ",".join(map(json.dumps, secrets[name]))
    for name in _SECRETS_VALUES:
        macros[f"SECRETS_{name}"] = json.dumps(secrets[name])
    return [f"-D{name}={value}" for name, value in macros.items()]


def source_folders(name: str) -> tuple[Path, Path]:
    """The folder of one library's own sources, and that of the shared ones."""
    return _RECORD / name / "src", _RECORD / "native" / "src"


def compile_library(name: str, target: Path, version: str) -> str | None:
    """Build the library of a folder at `target`, and return what went wrong, if anything did.

    The file is replaced whole, so running jobs keep the one that they have loaded.
    """
    compiler, reason = find_compiler(), obstacle()
    if reason or compiler is None:
        return reason
    partial = target.with_name(f".{os.getpid()}.{target.name}")
    folders = source_folders(name)
    sources = sorted(str(path) for folder in folders for path in folder.glob("*.c"))
    includes = [f"-I{folder}" for folder in folders]
    command = [*compiler, *_FLAGS, *macro_options(version), *includes, *sources]
    for extra in (_FASTER, ()):
        result = subprocess.run(
            [*command, *extra, "-o", str(partial), "-ldl"], capture_output=True, text=True
        )
        if result.returncode == 0:
            partial.replace(target)
            return None
    return f"the compiler failed: {result.stderr.strip()[-_MAX_ERROR_LENGTH:]}"
