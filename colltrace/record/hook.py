"""What `colltrace.pth` runs at Python's start: it waits for the job to import its framework."""

import os

from colltrace.record import imports


def install() -> None:
    """Wait for torch and mpi4py. Safe to call twice."""
    if imports.listen():
        imports.before_import("mpi4py.MPI", _start_mpi)
        imports.attempt(_pin_folder)
        imports.after_import("torch", _start_torch)


def _pin_folder() -> None:
    """The job, or a child of it, may change its working directory."""
    if folder := os.environ.get("COLLTRACE_DIR"):
        os.environ["COLLTRACE_DIR"] = os.path.abspath(os.path.expanduser(folder))


def _start_torch() -> None:
    from colltrace.record.torch.capture import install

    install()


def _start_mpi() -> None:
    from colltrace.record.mpi.python import install

    install()
