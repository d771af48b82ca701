"""colltrace run"""

import sys
import traceback
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from colltrace.analyzers.options import Options
from colltrace.cli.analyze import print_report
from colltrace.cli.common import analysis_options, say
from colltrace.live.environment import recording_environment
from colltrace.live.job import Job
from colltrace.live.monitor import FindingKey, Snapshot, finding_keys
from colltrace.live.supervisor import JobEnd, Supervisor
from colltrace.trace.sealing import seal_folder

_ENDED_ON_HANG = 1
_FOREVER_S = 3600


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--dir",
    "folder",
    type=click.Path(path_type=Path),
    envvar="COLLTRACE_DIR",
    default="trace",
    help="Where to record.  [default: $COLLTRACE_DIR, or ./trace]",
)
@click.option(
    "--kill-on-hang",
    is_flag=True,
    help="End the job once it provably hangs, or has stalled for --stall-limit.",
)
@analysis_options
@click.argument("words", metavar="-- COMMAND", nargs=-1, required=True)
def command(folder: Path, kill_on_hang: bool, words: tuple[str, ...], **options: Any) -> None:
    """Run COMMAND with recording on, and print the verdict on standard error.

    Exits as COMMAND does, or with 1 if it was ended for hanging.
    """
    job, supervisor, announcer = Job(), Supervisor(folder, Options(**options)), _Announcer()
    with job.passing_on_signals():
        job.start(words, recording_environment(folder))
        outcome = _supervise(supervisor, job, kill_on_hang, announcer)
    try:
        _conclude(supervisor, folder, outcome, announcer)
    except Exception as error:  # the job's status matters more than its verdict
        say(f"the trace in {folder} could not be judged or sealed: {error!r}")
    if outcome.status is None:
        sys.exit(_ENDED_ON_HANG)
    sys.exit(outcome.status)


class _Announcer:
    """Prints the report on standard error while the job runs."""

    def __init__(self) -> None:
        self._last_errors: set[FindingKey] = set()
        self._announced: set[FindingKey] = set()

    def announce_new_errors(self, snapshot: Snapshot) -> None:
        """Print the report if it has a new error that the snapshot before had too."""
        errors = finding_keys([f for f in snapshot.report.findings if f.severity == "error"])
        if (errors & self._last_errors) - self._announced:
            self.announce(snapshot)
        self._last_errors = errors

    def announce(self, snapshot: Snapshot) -> None:
        """Print the report."""
        self._announced |= finding_keys(snapshot.report.alarms)
        click.echo(err=True)
        print_report(snapshot.report, snapshot.evidence, stderr=True)


def _supervise(supervisor: Supervisor, job: Job, kill: bool, announcer: _Announcer) -> JobEnd:
    """Watch the job until it ends; should the analysis fail, only wait for it."""
    try:
        return supervisor.supervise(
            job, kill_on_hang=kill, on_snapshot=announcer.announce_new_errors
        )
    except Exception:  # a fault in the analysis must not cost the job
        say("analysis failed, and the job runs on unwatched:")
        traceback.print_exc()
    while (status := job.wait(_FOREVER_S)) is None:
        pass
    return JobEnd(status)


def _conclude(supervisor: Supervisor, folder: Path, outcome: JobEnd, announcer: _Announcer) -> None:
    """Print the verdict on the ended job, and seal its trace."""
    snapshot = outcome.hung or supervisor.snapshot()
    if snapshot is None:
        say(f"nothing was recorded in {folder}. If the job made calls, run `colltrace doctor`.")
        return
    # The job's own last words may have buried a verdict, so it is repeated after them.
    announcer.announce(replace(snapshot, report=replace(snapshot.report, running=False)))
    if outcome.hung:
        say("the job could not go on, and was ended.")
    for problem in seal_folder(folder).problems:
        say(problem)
    say(f"the trace is in {folder}")
