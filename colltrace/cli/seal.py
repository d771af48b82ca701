"""colltrace seal"""

import sys
from pathlib import Path

import click

from colltrace.analyzers.text import plural
from colltrace.cli.common import path_argument, progress_bar, say
from colltrace.errors import ColltraceError
from colltrace.trace.catalog import find_segments
from colltrace.trace.sealing import seal_folder


@click.command()
@path_argument
@click.option(
    "--ended",
    is_flag=True,
    help="The job has ended, or PATH is a copy: remove the journals of other hosts too.",
)
def command(path: Path, ended: bool) -> None:
    """Turn the journals that ended processes left in PATH into Parquet.

    A journal whose process may still run is never removed. Exits with 1 if some are damaged.
    """
    if path.is_file():
        raise ColltraceError(f"{path} is a file. To seal a packed trace, unpack it first.")
    if not find_segments(path):
        raise ColltraceError(f"{path} holds no trace. Give the folder that COLLTRACE_DIR named.")
    with progress_bar():
        outcome = seal_folder(path, ended=ended)
    click.echo(f"Sealed {plural(outcome.sealed, 'journal')}.")
    if outcome.running:
        click.echo(f"Left {plural(outcome.running, 'journal')} of processes that may still run.")
    if outcome.kept:
        click.echo(
            f"Kept {plural(outcome.kept, 'journal')} beside the Parquet, since nothing here proves "
            "that the job has ended. If it has, `colltrace seal --ended` frees the space."
        )
    for problem in outcome.problems:
        say(f"{problem}; it was left as it is")
    if outcome.problems:
        sys.exit(1)
