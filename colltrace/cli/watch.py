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
from colltrace.live.monitor import Monitor, Snapshot, finding_keys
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
    snapshot = _first_snapshot(monitor, path)
    with (
        suppress(KeyboardInterrupt),
        Live(console=screen, auto_refresh=False, transient=True) as live,
    ):
        printed = None
        while snapshot.report.running:
            findings = finding_keys(snapshot.report.findings)
            if screen.is_terminal:
                live.update(_view(snapshot), refresh=True)
            elif findings != printed:
                printed = findings
                screen.print(_view(snapshot), "")
            time.sleep(monitor.pause_s)
            snapshot = monitor.snapshot()
    screen.print(_view(snapshot))
    if snapshot.report.alarms:
        sys.exit(1)


def _first_snapshot(monitor: Monitor, path: Path) -> Snapshot:
    """Wait until a job has recorded something."""
    deadline, told = time.monotonic() + _WAIT_FOR_FOLDER_S, False
    while True:
        try:
            return monitor.snapshot()
        except NoTraceError:
            if not _may_yet_hold_trace(path, deadline):
                raise
        if not told:
            told = True
            say(f"waiting for a job to record into {path}")
        time.sleep(monitor.pause_s)


def _may_yet_hold_trace(path: Path, deadline: float) -> bool:
    """Whether to go on waiting: for ever in an empty folder, and elsewhere until the deadline."""
    if path.is_file():
        return False
    if path.is_dir() and not any(path.iterdir()):
        return True
    return time.monotonic() < deadline


def _view(snapshot: Snapshot) -> RenderableType:
    """The table of ranks, and the verdict below it."""
    names = snapshot.evidence.names
    table = rank_table(rank_statuses(snapshot.evidence, snapshot.report), names)
    return Group(table, "", render(snapshot.report, names))
