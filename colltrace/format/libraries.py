"""Which frames are a library's and not the user's, as far as a path alone tells."""

import re

_INSTALLED = re.compile(
    r"(^|/)(site|dist)-packages/"
    r"|/lib(64)?/python\d"  # the standard library
    r"|^<(frozen |eval_with_key|template)|/torchinductor_"  # generated code
    r"|/\w\w/c[a-z2-7]{51}\.py$"  # Inductor's, named by its hash, in a cache at any place
)
# The frameworks that people run from a checkout, or from `pip install --target`.
_FRAMEWORK = re.compile(
    r"(^|/)torch/(_[\w.]+|amp|autograd|cuda|distributed|fx|multiprocessing|nn|optim|utils)(/|$)"
    r"|(^|/)lightning/(fabric|pytorch)/|(^|/)(pytorch_lightning|lightning_fabric)/"
    r"|(^|/)src/(accelerate|transformers)/"
)
_NATIVE_LIBRARY = re.compile(
    r"^/(usr/)?(lib\d*|include)/|/(site|dist)-packages/|/include/c\+\+/"
    r"|/lib(mpi|open-|uc[mpst]\.|fabric|python\d|stdc\+\+|gfortran|gomp)[^/]*$|/python[\d.]*$"
    r"|^linux-vdso|/artifacts/[0-9a-f]{40}/|/compiled/v\d"  # the kernel's; Julia's packages' own
)


def is_installed(path: str) -> bool:
    """Whether a Python file is of the standard library or of site-packages, or is generated."""
    return _INSTALLED.search(path) is not None


def is_library_file(path: str) -> bool:
    """Whether a Python file is a library's. Inside a job, `record.packages` can look closer."""
    return is_installed(path) or _FRAMEWORK.search(path) is not None


def is_native_library(path: str) -> bool:
    """Whether a program, a shared object or a source file of one is the system's or MPI's."""
    return _NATIVE_LIBRARY.search(path) is not None
