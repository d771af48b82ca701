"""colltrace stats"""

from pathlib import Path

import click

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.queries.delays import sampled_steps
from colltrace.analyzers.queries.statistics import statistics
from colltrace.analyzers.queries.step_parts import step_parts, step_periods
from colltrace.cli.common import path_argument, progress_bar, run_option
from colltrace.report import stats, steps
from colltrace.report.terminal import console
from colltrace.trace.loading import load

_TEXT_PERIODS, _JSON_PERIODS = 8, 1000  # into about so many the run is cut


@click.command()
@path_argument
@click.option("--csv", "as_csv", is_flag=True, help="Print the table of calls as CSV.")
@click.option("--json", "as_json", is_flag=True, help="Print everything in one JSON object.")
@run_option
def command(path: Path, as_csv: bool, as_json: bool, run: str | None) -> None:
    """Show where a step's time goes at PATH, and tabulate its calls' latency and bandwidth."""
    if as_csv and as_json:
        raise click.UsageError("choose --csv or --json, not both")
    with progress_bar():
        evidence = Evidence(load(path, run=run))
        rows = evidence.derive(statistics)
        parts = None if as_csv else step_parts(evidence)
    if as_csv:
        click.echo(stats.as_csv(rows), nl=False)
        return
    periods = []
    if parts is not None:
        periods = step_periods(evidence, _JSON_PERIODS if as_json else _TEXT_PERIODS)
    if as_json:
        click.echo(stats.as_json(rows, sampled_steps(evidence), steps.as_dict(parts, periods)))
        return
    screen = console()
    if rows:
        screen.print(steps.as_text(parts, periods))
    screen.print(stats.as_table(rows, sampled_steps(evidence), screen.width))
