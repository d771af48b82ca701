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
from colltrace.live.monitor import Snapshot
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
    sys.exit(_ENDED_ON_HANG if outcome.status is None else outcome.status)


class _Announcer:
    """Prints errors as they appear, once a second look has confirmed them."""

    def __init__(self) -> None:
        self._before: set[object] = set()
        self.told: set[object] = set()

    def __call__(self, look: Snapshot) -> None:
        errors = {(f.kind, f.culprits) for f in look.report.findings if f.severity == "error"}
        if (errors & self._before) - self.told:
            self.tell(look)
        self._before = set(errors)

    def tell(self, look: Snapshot) -> None:
        self.told |= look.alarms
        click.echo(err=True)
        print_report(look.report, look.evidence, stderr=True)


def _supervise(supervisor: Supervisor, job: Job, kill: bool, announcer: _Announcer) -> JobEnd:
    try:
        return supervisor.supervise(job, kill_on_hang=kill, seen=announcer)
    except Exception:  # a fault in the analysis must not cost the job
        say("analysis failed, and the job runs on unwatched:")
        traceback.print_exc()
    while (status := job.wait(_FOREVER_S)) is None:
        pass
    return JobEnd(status)


def _conclude(supervisor: Supervisor, folder: Path, outcome: JobEnd, announcer: _Announcer) -> None:
    look = outcome.hung or supervisor.look()
    if look is None:
        say(f"nothing was recorded in {folder}. If the job made calls, run `colltrace doctor`.")
        return
    # The job's own last words may have buried a verdict, so it is repeated after them.
    announcer.tell(replace(look, report=replace(look.report, running=False)))
    if outcome.hung:
        say("the job could not go on, and was ended.")
    for problem in seal_folder(folder).problems:
        say(problem)
    say(f"the trace is in {folder}")
