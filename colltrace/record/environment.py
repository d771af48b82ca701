"""What a process knows of its settings and libraries, from memory alone."""

import os
import platform
import re
from collections.abc import Mapping
from pathlib import Path

from colltrace import __version__

_PREFIXES = (
    *("NCCL_", "TORCH_", "GLOO_"),
    *("I_MPI_", "MPICH_", "MPIR_CVAR_", "OMPI_MCA_", "UCX_", "FI_"),
)
_SECRET_NAME = re.compile(
    r"SECRET|TOKEN|PASSW|PASSPHRASE|CREDENTIAL|PRIVATE|COOKIE|APIKEY|AUTH|PRECONDITION_TRANSPORTS"
    r"|(^|_)(KEY|KEYS|PASS|PWD)(_|$)",
    re.IGNORECASE,
)
_SECRET_VALUE = re.compile(
    r"://[^/\s]*@"  # a URL with a login
    r"|-----BEGIN|\bbearer\s|(secret|token|passw\w*|key|sig|signature)\s*[=:]"
    r"|\b(sk-|hf_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AKIA|eyJ)[\w-]{8}"
    r"|(?=[a-z+=]*\d)(?=[\d+=]*[a-z])[a-z\d+=]{24}"  # a long run of mixed letters and digits
    r"|[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}",
    re.IGNORECASE,
)
_MAX_VALUE_LENGTH = 1000
_LIBRARY = re.compile(
    r"/(lib(?:[nrx]ccl|ccl|gloo|mpi|pmi|fabric|uc[cpst]\b|ibverbs|nvshmem|cxi)[^/\n]*)$", re.M
)


def settings(environ: Mapping[str, str] = os.environ) -> dict[str, str]:
    return {
        name: value[:_MAX_VALUE_LENGTH]
        for name, value in sorted(environ.items())
        if name.startswith(_PREFIXES)
        and not _SECRET_NAME.search(name)
        and not _SECRET_VALUE.search(value[: 2 * _MAX_VALUE_LENGTH])
    }


def versions() -> dict[str, str]:
    return {"colltrace": __version__, "python": platform.python_version()}


def libraries() -> tuple[str, ...]:
    return tuple(sorted(set(_LIBRARY.findall(_kernel_text("/proc/self/maps")))))


def clock_id() -> str:
    return _kernel_text("/proc/sys/kernel/random/boot_id").strip()


def file_system(path: Path) -> str:
    """The type of the file system that holds a path, or "" where that cannot be told."""
    device = path.stat().st_dev
    wanted = f"{os.major(device)}:{os.minor(device)}"
    for mount in _kernel_text("/proc/self/mountinfo").splitlines():
        if mount.split()[2] == wanted:
            return mount.partition(" - ")[2].partition(" ")[0]
    return ""


def _kernel_text(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""
