"""Recording MPI: a library in C that stands between a program and any MPI. See docs/mpi.md."""

from pathlib import Path

from colltrace.record.native import built


def library_path() -> Path:
    """The library's file. If it was not built, a ColltraceError says what is missing."""
    return built(Path(__file__).absolute().with_name("libcolltrace_mpi.so"), "records MPI")
