"""colltrace gather"""

import sys
from pathlib import Path

import click

from colltrace.analyzers.text import plural
from colltrace.cli.common import path_argument, say
from colltrace.cli.following import HOSTS_HELP
from colltrace.live.hosts import Hosts, gather


@click.command()
@path_argument
@click.option("--hosts", metavar="LIST", required=True, help=HOSTS_HELP)
def command(path: Path, hosts: str) -> None:
    """Copy the trace from each host's own disk into the folder PATH.

    Exits with 1 if some host is missing from it, and with 2 if all are.
    """
    outcomes = gather(Hosts.parse(hosts), path)
    counts = []
    for address, outcome in outcomes.items():
        if isinstance(outcome, str):
            say(f"nothing whole from {address}: {outcome}")
        else:
            counts.append(outcome)
    if not counts:
        sys.exit(2)
    say(f"{plural(sum(counts), 'file')} from {plural(len(counts), 'host')} are in {path}")
    if len(counts) < len(outcomes):
        sys.exit(1)
