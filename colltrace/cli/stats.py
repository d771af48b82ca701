"""colltrace stats"""

from pathlib import Path

import click

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.queries.delays import sampled_steps
from colltrace.analyzers.queries.statistics import statistics
from colltrace.cli.common import path_argument, progress_bar, run_option
from colltrace.report import stats
from colltrace.report.terminal import console
from colltrace.trace.loading import load


@click.command()
@path_argument
@click.option("--csv", "as_csv", is_flag=True, help="Print every row as CSV.")
@click.option("--json", "as_json", is_flag=True, help="Print every row in one JSON object.")
@run_option
def command(path: Path, as_csv: bool, as_json: bool, run: str | None) -> None:
    """Tabulate the calls at PATH by group, operation, size class and call site."""
    if as_csv and as_json:
        raise click.UsageError("choose --csv or --json, not both")
    with progress_bar():
        evidence = Evidence(load(path, run=run))
        rows = evidence.derive(statistics)
    if as_csv:
        click.echo(stats.as_csv(rows), nl=False)
    elif as_json:
        click.echo(stats.as_json(rows, sampled_steps(evidence)))
    else:
        screen = console()
        screen.print(stats.as_table(rows, sampled_steps(evidence), screen.width))
