"""Recording MPI: a library in C that stands between a program and any MPI. See docs/mpi.md."""

from pathlib import Path

from colltrace.errors import ColltraceError


def library_path() -> Path:
    """The library's file. If it was not built, a ColltraceError says what is missing."""
    path = Path(__file__).absolute().with_name("libcolltrace_mpi.so")
    if path.exists():
        return path
    from colltrace.record.mpi.build import obstacle

    reason = obstacle() or "there was no working C compiler when colltrace was installed"
    raise ColltraceError(
        f"the library that records MPI was not built: {reason}. With a compiler in place, install "
        "colltrace again with pip's --force-reinstall --no-deps --no-cache-dir."
    )
