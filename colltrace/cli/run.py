"""colltrace run"""

import sys
import traceback
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from colltrace.analyzers.options import Options
from colltrace.cli.analyze import print_report
from colltrace.cli.common import analysis_options, say
from colltrace.cli.following import ALL_INTERFACES, chosen_policy, hang_options
from colltrace.errors import ColltraceError
from colltrace.live.ending import HangHandler, HangPolicy
from colltrace.live.environment import recording_environment
from colltrace.live.job import Job
from colltrace.live.snapshot import FindingKey, Snapshot, finding_keys
from colltrace.live.supervisor import JobEnd, Supervisor
from colltrace.live.wire import Endpoint, job_token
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
    "--serve",
    metavar="[ADDRESS:]PORT",
    envvar="COLLTRACE_SERVE",
    help="Serve this host's trace to `watch --hosts`, and leave the verdict to that.",
)
@click.option(
    "--linger",
    metavar="SECONDS",
    type=click.FloatRange(0),
    default=0,
    help="With --serve: after the job, wait up to this long for `colltrace gather`.",
)
@hang_options
@analysis_options
@click.argument("words", metavar="-- COMMAND", nargs=-1, required=True)
def command(
    folder: Path,
    serve: str | None,
    linger: float,
    kill_on_hang: bool,
    grace: float | None,
    on_hang: str | None,
    words: tuple[str, ...],
    **options: Any,
) -> None:
    """Run COMMAND with recording on, and print the verdict on standard error.

    Exits as COMMAND does, or with 1 if it was ended for hanging.
    """
    policy = chosen_policy(kill_on_hang, grace, on_hang)
    if serve is None and linger:
        raise click.UsageError("--linger needs --serve.")
    if serve is None:
        sys.exit(_run_and_judge(words, folder, Options(**options), policy))
    if policy is not None:
        raise click.UsageError("One host sees too little: give --kill-on-hang to `watch --hosts`.")
    sys.exit(_run_and_serve(words, folder, Endpoint.to_listen_on(serve, ALL_INTERFACES), linger))


def _run_and_judge(
    words: tuple[str, ...], folder: Path, options: Options, policy: HangPolicy | None
) -> int:
    """Run the job and follow its trace. Gives the exit status."""
    job, supervisor, announcer = Job(), Supervisor(folder, options), _Announcer()
    with job.passing_on_signals():
        job.start(words, recording_environment(folder))
        outcome = _supervise(supervisor, job, policy, announcer)
    try:
        _conclude(supervisor, folder, outcome, announcer)
    except Exception as error:  # the job's status matters more than its verdict
        say(f"the trace in {folder} could not be judged or sealed: {error!r}")
    if outcome.status is None:
        return _ENDED_ON_HANG
    return outcome.status


def _run_and_serve(words: tuple[str, ...], folder: Path, address: Endpoint, linger_s: float) -> int:
    """Run this host's part of a job, and serve its trace. Gives the exit status."""
    from colltrace.live.server import HostServer  # Flight takes a while to load

    job, token, server = Job(), job_token(), None
    try:
        server = HostServer(folder.absolute(), address, token, is_launching=True)
    except ColltraceError as error:
        say(f"{error} The job is recorded, but not served.")
    with job.passing_on_signals():
        job.start(words, recording_environment(folder))
        status = _wait(job)
    try:
        if folder.is_dir():
            _seal(folder)
    except Exception as error:  # the job's status matters more
        say(f"the trace in {folder} could not be sealed: {error!r}")
    if server is not None:
        with suppress(KeyboardInterrupt):
            server.outlast_job(linger_s)
        server.stop()
    return status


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


def _supervise(
    supervisor: Supervisor, job: Job, policy: HangPolicy | None, announcer: _Announcer
) -> JobEnd:
    """Watch the job until it ends; should the analysis fail, only wait for it."""
    handler = HangHandler(policy, say) if policy else None
    try:
        return supervisor.supervise(job, handler, announcer.announce_new_errors)
    except Exception:  # a fault in the analysis must not cost the job
        say("analysis failed, and the job runs on unwatched:")
        traceback.print_exc()
    return JobEnd(_wait(job))


def _wait(job: Job) -> int:
    """The job's exit status, once it has ended."""
    while (status := job.wait(_FOREVER_S)) is None:
        pass
    return status


def _conclude(supervisor: Supervisor, folder: Path, outcome: JobEnd, announcer: _Announcer) -> None:
    """Print the verdict on the ended job, and seal its trace."""
    snapshot = outcome.hung or supervisor.snapshot(whole=True)
    if snapshot is None:
        say(f"nothing was recorded in {folder}. If the job made calls, run `colltrace doctor`.")
        return
    # The job's own last words may have buried a verdict, so it is repeated after them.
    announcer.announce(replace(snapshot, report=replace(snapshot.report, running=False)))
    if outcome.hung:
        say("the job could not go on, and was ended.")
    _seal(folder)


def _seal(folder: Path) -> None:
    """Seal the ended job's trace, and say where it is."""
    for problem in seal_folder(folder).problems:
        say(problem)
    say(f"the trace is in {folder}")
