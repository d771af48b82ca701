"""colltrace convert"""

from pathlib import Path

import click

from colltrace.analyzers.text import plural
from colltrace.cli.common import progress_bar
from colltrace.errors import ColltraceError
from colltrace.report.text import plain
from colltrace.trace import progress
from colltrace.trace.catalog import find_segments
from colltrace.trace.importers.registry import import_path
from colltrace.trace.packing import store_all
from colltrace.trace.writer import noting


@click.command()
@click.argument("dumps", type=click.Path(path_type=Path))
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
def command(dumps: Path, folder: Path) -> None:
    """Write dumps, profiles or a job's log as a trace in DIR, which pandas can open.

    DUMPS is a folder, an archive or one file. Other commands read it directly too, but a
    converted trace opens faster.
    """
    if not dumps.exists():
        raise ColltraceError(f"{dumps} does not exist")
    if folder.is_dir() and find_segments(folder):
        raise ColltraceError(f"{folder} already holds a trace. Choose another folder.")
    with progress_bar():
        sources, problems = import_path(dumps)
        for problem in problems:
            click.echo(f"colltrace: {plain(problem)}", err=True)
        if not sources:
            raise ColltraceError(f"{dumps} holds no readable Flight Recorder dump, profile or log")
        tracked = progress.track(sources, "Writing ranks")
        imported = (noting(source.in_memory(), problems) for source in tracked)
        calls = store_all(imported, len(sources), folder)
    ranks = plural(len(sources), "rank")
    click.echo(f"Wrote {plural(calls, 'call')} of {ranks} to {plain(str(folder))}")
