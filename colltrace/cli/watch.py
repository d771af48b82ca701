"""colltrace watch"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import click
from rich.console import Group, RenderableType
from rich.live import Live

from colltrace.analyzers.options import Options
from colltrace.analyzers.queries.overview import rank_statuses
from colltrace.cli.common import analysis_options, run_option, say
from colltrace.cli.following import chosen_policy, chosen_source, hang_options, source_options
from colltrace.live.hosts import Hosts
from colltrace.live.monitor import Monitor
from colltrace.live.snapshot import Snapshot, finding_keys
from colltrace.live.watching import watch
from colltrace.live.wire import Endpoint
from colltrace.report.live import rank_table
from colltrace.report.terminal import console, render
from colltrace.trace.loading import NoTraceError

_WAIT_FOR_FOLDER_S = 20  # ranks make it only once they have imported their framework
_JSON_EVERY_S = 10  # while nothing changes, so that a reader can tell that the monitor lives

Show = Callable[[Snapshot], None]


@click.command()
@source_options
@click.option("--json", "as_json", is_flag=True, help="Print each new report as a line of JSON.")
@click.option(
    "--metrics",
    metavar="[ADDRESS:]PORT",
    help="Serve Prometheus metrics; on loopback, unless you give an address.",
)
@hang_options
@run_option
@analysis_options
def command(
    path: Path | None,
    hosts: str | None,
    as_json: bool,
    metrics: str | None,
    kill_on_hang: bool,
    grace: float | None,
    on_hang: str | None,
    run: str | None,
    **options: Any,
) -> None:
    """Follow the job that records into PATH, or on --hosts, until it ends or you press Ctrl-C.

    Exits as `analyze` does.
    """
    source, policy = chosen_source(path, hosts), chosen_policy(kill_on_hang, grace, on_hang)
    monitor = Monitor(source, Options(**options), run)
    shows = [] if metrics is None else [_serve_metrics(metrics)]
    last = _first_snapshot(monitor, source)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        shows.append(_JsonLines().show if as_json else stack.enter_context(_screen()))
        for snapshot in watch(monitor, last, policy, say):
            last = snapshot
            for show in shows:
                show(last)
    if not as_json:
        console().print(_view(last))
    if last.report.alarms:
        sys.exit(1)


def _serve_metrics(listen: str) -> Show:
    """Begin to serve metrics, and give the function that updates them."""
    from colltrace.live.metrics import Metrics

    metrics = Metrics(Endpoint.to_listen_on(listen, "127.0.0.1"))
    say(f"metrics are at http://{metrics.address}/metrics")
    return metrics.show


class _JsonLines:
    """Prints a report whenever the verdict changes, and every few seconds."""

    def __init__(self) -> None:
        self._verdict: object = None
        self._next_s = 0.0

    def show(self, snapshot: Snapshot) -> None:
        """Print the report, if it is new or due."""
        report = snapshot.report
        found = finding_keys(report.findings)
        verdict = report.run, report.running, report.action, found, report.unchecked
        if verdict != self._verdict or time.monotonic() >= self._next_s:
            self._verdict, self._next_s = verdict, time.monotonic() + _JSON_EVERY_S
            click.echo(json.dumps({"time": round(time.time(), 3), **report.to_dict()}))


@contextmanager
def _screen() -> Iterator[Show]:
    """A function that redraws a terminal, or prints to a file whenever the findings change."""
    screen = console()
    shown: object = None
    with Live(console=screen, auto_refresh=False, transient=True) as live:

        def show(snapshot: Snapshot) -> None:
            """Draw a running job's snapshot, unless it would look as the last did."""
            nonlocal shown
            new: object = finding_keys(snapshot.report.findings)
            if screen.is_terminal:
                new = new, snapshot.evidence
            if new == shown or not snapshot.report.running:
                return
            shown = new
            if screen.is_terminal:
                live.update(_view(snapshot), refresh=True)
            else:
                screen.print(_view(snapshot), "")

        yield show


def _first_snapshot(monitor: Monitor, source: Path | Hosts) -> Snapshot:
    """Wait until a job has recorded something."""
    deadline, told = time.monotonic() + _WAIT_FOR_FOLDER_S, False
    while True:
        try:
            return monitor.snapshot()
        except NoTraceError:
            if isinstance(source, Path) and not _may_yet_hold_trace(source, deadline):
                raise
        if not told:
            told = True
            say(f"waiting for a job to record: {source}")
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
