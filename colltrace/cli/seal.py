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
def command(path: Path) -> None:
    """Turn the journals that ended processes left in PATH into Parquet.

    Journals of running processes are left alone. Exits with 1 if some are damaged.
    """
    if not find_segments(path):
        raise ColltraceError(f"{path} holds no trace. Give the folder that COLLTRACE_DIR named.")
    with progress_bar():
        outcome = seal_folder(path)
    click.echo(f"Sealed {plural(outcome.sealed, 'journal')}.")
    if outcome.running:
        click.echo(f"Left {plural(outcome.running, 'journal')} of processes that still run.")
    if outcome.kept:
        click.echo(
            f"Kept {plural(outcome.kept, 'journal')} beside the Parquet: on a network file system, "
            "only the host that wrote one can tell that its process has ended."
        )
    for problem in outcome.problems:
        say(f"{problem}; it was left as it is")
    sys.exit(1 if outcome.problems else 0)
