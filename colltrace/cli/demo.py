"""colltrace demo"""

import tempfile
from dataclasses import replace
from pathlib import Path

import click

from colltrace.cli.analyze import print_report
from colltrace.live.demo import DEMOS, RANKS, run_demo


@click.command()
@click.argument("name", metavar="[NAME]", type=click.Choice(list(DEMOS)), default="even_odd")
@click.option("--list", "only_list", is_flag=True, help="List the demos.")
@click.option(
    "--dir",
    "folder",
    type=click.Path(path_type=Path),
    help="Where to record.  [default: a new temporary folder]",
)
def command(name: str, only_list: bool, folder: Path | None) -> None:
    """Launch a real job on this host, end it if it hangs, and print the verdict."""
    if only_list:
        for demo, description in DEMOS.items():
            click.echo(f"{demo:12} {description}")
        return
    folder = folder or Path(tempfile.mkdtemp(prefix="colltrace-demo-"))
    click.echo(f"Launching {RANKS} ranks: {DEMOS[name]}.")
    snapshot, hung = run_demo(name, folder)
    click.echo("The job hung, and was ended.\n" if hung else "The job has ended.\n")
    print_report(replace(snapshot.report, running=False), snapshot.evidence)
    click.echo(f"\nNext: colltrace show {folder}, or colltrace dashboard {folder}")
