"""Recording mpi4py: the library records the calls, and Python adds what only it knows."""

import ctypes

from colltrace.record.config import read_config
from colltrace.record.mpi import library_path
from colltrace.record.native.python import NativeRecording, PythonFrames


def install() -> None:
    """Start recording. This must precede mpi4py.MPI, which then binds to the library's names."""
    config = read_config()
    if config:
        library = ctypes.CDLL(_find_library(), ctypes.RTLD_GLOBAL)
        NativeRecording(config, PythonFrames(library, "MPI"))


def _find_library() -> str | None:
    """The library's path, or None for a copy that is preloaded already."""
    if hasattr(ctypes.CDLL(None), "colltrace_attach"):
        return None
    return str(library_path())
