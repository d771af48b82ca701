"""colltrace analyze"""

import json
import sys
from pathlib import Path
from typing import Any

import click

from colltrace.analyzers.engine import examine
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Report
from colltrace.analyzers.options import Options
from colltrace.cli.common import analysis_options, path_argument, progress_bar, run_option
from colltrace.trace.loading import load


@click.command()
@path_argument
@click.option("--json", "as_json", is_flag=True, help="Print the report as one JSON object.")
@click.option("--all", "everything", is_flag=True, help="Show consequences and whole stacks too.")
@click.option("--exclude-hosts", is_flag=True, help="Print only the hosts to restart without.")
@run_option
@analysis_options
@click.option("--scheduler", metavar="ADDRESS", help="Read the ranks on this Dask cluster.")
def command(
    path: Path,
    as_json: bool,
    everything: bool,
    exclude_hosts: bool,
    run: str | None,
    scheduler: str | None,
    **options: Any,
) -> None:
    """Say what went wrong in the trace, dumps, profiles or job's log at PATH.

    With - as PATH, standard input is read.

    Exits with 0 if there is no error or warning, 1 if there is, and 2 if nothing can be analyzed.
    """
    with progress_bar():
        evidence = Evidence(load(path, run=run), Options(**options))
        report = examine(evidence, scheduler)
    if exclude_hosts:
        click.echo(",".join(report.action.exclude_hosts))
    elif as_json:
        click.echo(json.dumps(report.to_dict()))
    else:
        print_report(report, evidence, everything=everything)
    sys.exit(1 if report.status == "fault" else 0)


def print_report(
    report: Report, evidence: Evidence, *, everything: bool = False, stderr: bool = False
) -> None:
    """Print a report as text, on standard output or error."""
    from colltrace.report.terminal import console, render  # --json does without rich

    console(stderr=stderr).print(render(report, evidence.names, everything=everything))
