"""colltrace watch"""

import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
from rich.console import Group, RenderableType
from rich.live import Live

from colltrace.analyzers.options import Options
from colltrace.analyzers.queries.overview import rank_statuses
from colltrace.cli.common import analysis_options, path_argument, run_option, say
from colltrace.live.monitor import Monitor, Snapshot
from colltrace.report.live import rank_table
from colltrace.report.terminal import console, render
from colltrace.trace.loading import NoTraceError

_WAIT_FOR_FOLDER_S = 20  # ranks make it only once they have imported their framework


@click.command()
@path_argument
@run_option
@analysis_options
def command(path: Path, run: str | None, **options: Any) -> None:
    """Follow the job that records into PATH, until it ends or you press Ctrl-C.

    Exits as `analyze` does.
    """
    monitor, screen = Monitor(path, Options(**options), run), console()
    look = _first_look(monitor, path)
    with (
        suppress(KeyboardInterrupt),
        Live(console=screen, auto_refresh=False, transient=True) as live,
    ):
        printed = None
        while look.report.running:
            findings = [(finding.kind, finding.culprits) for finding in look.report.findings]
            if screen.is_terminal:
                live.update(_view(look), refresh=True)
            elif findings != printed:
                printed = findings
                screen.print(_view(look), "")
            time.sleep(monitor.pause_s)
            look = monitor.look()
    screen.print(_view(look))
    sys.exit(1 if look.report.alarms else 0)


def _first_look(monitor: Monitor, path: Path) -> Snapshot:
    deadline, told = time.monotonic() + _WAIT_FOR_FOLDER_S, False
    while True:
        try:
            return monitor.look()
        except NoTraceError:
            is_empty = path.is_dir() and not any(path.iterdir())
            if path.is_file() or (time.monotonic() > deadline and not is_empty):
                raise
        if not told:
            told = True
            say(f"waiting for a job to record into {path}")
        time.sleep(monitor.pause_s)


def _view(look: Snapshot) -> RenderableType:
    names = look.evidence.names
    table = rank_table(rank_statuses(look.evidence, look.report), names)
    return Group(table, "", render(look.report, names))
