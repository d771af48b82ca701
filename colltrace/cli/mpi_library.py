"""`colltrace mpi-library`"""

import re

import click

from colltrace.errors import ColltraceError
from colltrace.record.mpi import library_path


@click.command("mpi-library")
def command() -> None:
    """Print the path to put in LD_PRELOAD to record a C, C++, Fortran or Julia job.

    \b
    COLLTRACE_DIR=trace mpiexec -n 4 env LD_PRELOAD=$(colltrace mpi-library) ./solver
    """
    path = str(library_path())
    if re.search(r"[\s:]", path):
        raise ColltraceError(
            f"LD_PRELOAD cannot hold a path with a space or a colon. Copy {path} to a path "
            "without one, and preload the copy."
        )
    click.echo(path)
