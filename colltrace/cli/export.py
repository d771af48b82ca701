"""colltrace export"""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from colltrace.analyzers.engine import judge
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.options import Options
from colltrace.cli.common import analysis_options, path_argument, progress_bar, run_option
from colltrace.errors import ColltraceError
from colltrace.report.text import plain
from colltrace.trace.loading import load

_SUFFIXES = {"html": ".html", "perfetto": ".perfetto.json"}


@click.command()
@path_argument
@click.option(
    "--format",
    "form",
    type=click.Choice(list(_SUFFIXES)),
    default="html",
    show_default=True,
    help="One offline page with the verdict, or trace-event JSON with a track per rank.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True),
    help="The file to write, or - for standard output. By default it is named after PATH.",
)
@run_option
@analysis_options
def command(path: Path, form: str, output: str | None, run: str | None, **options: Any) -> None:
    """Write a trace as one HTML page, or for Perfetto."""
    with progress_bar():
        evidence = Evidence(load(path, run=run), Options(**options))
        report = judge(evidence)
    if form == "html":
        from colltrace.dashboard.export import render
    else:
        from colltrace.report.perfetto import render
    pieces = render(evidence, report)
    if output == "-":
        sys.stdout.buffer.writelines(piece.encode() for piece in pieces)
        return
    if not output:
        output = evidence.trace.path.name + _SUFFIXES[form]
    _write(output, pieces)
    click.echo(plain(output))


def _write(output: str, pieces: Iterable[str]) -> None:
    """Write a file that is private, as the trace is, since it holds source lines and settings."""
    try:
        descriptor = os.open(output, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        with open(descriptor, "w", encoding="utf-8") as file:
            file.writelines(pieces)
    except OSError as error:
        raise ColltraceError(f"cannot write {output}: {error.strerror}") from None
