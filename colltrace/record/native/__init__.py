"""What the two libraries in C share: MPI's, and NCCL's plugin. `src/` is part of both."""

from pathlib import Path

from colltrace.errors import ColltraceError


def built(path: Path, purpose: str) -> Path:
    """A library's file. If it was not built, a ColltraceError says what is missing."""
    if path.exists():
        return path
    from colltrace.record.native.build import obstacle

    reason = obstacle() or "there was no working C compiler when colltrace was installed"
    raise ColltraceError(
        f"the library that {purpose} was not built: {reason}. With a compiler in place, install "
        "colltrace again with pip's --force-reinstall --no-deps --no-cache-dir."
    )
