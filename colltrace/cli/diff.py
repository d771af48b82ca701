"""colltrace diff"""

import json
import math
import sys
from pathlib import Path

import click

from colltrace.analyzers.diff.result import Diff
from colltrace.analyzers.diff.runs import diff
from colltrace.analyzers.options import Options
from colltrace.cli.common import progress_bar, say, trace_argument
from colltrace.errors import ColltraceError
from colltrace.trace.loading import load


def _finite(_: click.Context, __: click.Parameter, number: float | None) -> float | None:
    """The number that was given. No run would be slower than NaN, so a CI job would always pass."""
    if number is not None and not math.isfinite(number):
        raise click.BadParameter(f"{number} is not a finite number.")
    return number


@click.command()
@trace_argument("good")
@trace_argument("bad")
@click.option("--json", "as_json", is_flag=True, help="Print the comparison as one JSON object.")
@click.option("--all", "everything", is_flag=True, help="Show every difference.")
@click.option(
    "--max-slowdown",
    metavar="RATIO",
    type=click.FloatRange(1),
    callback=_finite,
    help="Exit with 1 if BAD's steps take more than this many times as long, such as 1.2.",
)
@click.option(
    "--min-slowdown",
    metavar="RATIO",
    type=click.FloatRange(1),
    callback=_finite,
    default=Options.min_slowdown,
    show_default=True,
    help="Steps that differ by less count as the same.",
)
@click.option(
    "--min-delay",
    metavar="SECONDS",
    type=click.FloatRange(0),
    callback=_finite,
    default=Options.min_delay,
    show_default=True,
    help="The delay that a busy machine may add to a step.",
)
@click.option("--good-run", metavar="NAME", help="This run at GOOD, in place of the newest.")
@click.option("--bad-run", metavar="NAME", help="This run at BAD, in place of the newest.")
def command(
    good: Path,
    bad: Path,
    as_json: bool,
    everything: bool,
    max_slowdown: float | None,
    min_slowdown: float,
    min_delay: float,
    good_run: str | None,
    bad_run: str | None,
) -> None:
    """Say what differs between the runs at GOOD and BAD: times, calls, settings and hosts.

    Exits with 0, with 1 past --max-slowdown, and with 2 if the runs cannot be compared.
    """
    with progress_bar():
        traces = load(good, run=good_run), load(bad, run=bad_run)
        result = diff(
            *traces, max_slowdown=max_slowdown, min_slowdown=min_slowdown, min_delay=min_delay
        )
    if as_json:
        click.echo(json.dumps(result.to_dict()))
    else:
        from colltrace.report.diff import render  # --json does without rich
        from colltrace.report.terminal import console

        console().print(render(result, min_slowdown, everything=everything))
    if max_slowdown is not None:
        _hold_to(result, max_slowdown)


def _hold_to(result: Diff, max_slowdown: float) -> None:
    """Exit with 1 past the limit. A run that failed, or whose times are unknown, does not pass."""
    if result.status == "fault":
        say("the bad run has an error, so it does not pass --max-slowdown.")
        sys.exit(1)
    if result.slowdown is None:
        raise ColltraceError("--max-slowdown cannot be checked, since a run has too few steps.")
    if result.slowdown <= max_slowdown:
        return
    past = f"steps take {result.slowdown:.3g}x as long, and the limit is {max_slowdown:g}x"
    if result.status == "slower":
        say(f"{past}.")
        sys.exit(1)
    say(f"{past}, but they vary by as much within a run.")
