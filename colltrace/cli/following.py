"""The options of the commands that follow a job: where it is, and what to do when it hangs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from colltrace.live.ending import HangPolicy
from colltrace.live.hosts import Hosts

_F = TypeVar("_F", bound=Callable[..., Any])

ALL_INTERFACES = "0.0.0.0"
HOSTS_HELP = "The hosts that serve the job's trace, as HOST[:PORT],..."


def source_options(command: _F) -> _F:
    """Give a command `path` and `hosts`, of which the user gives one."""
    command = click.option("--hosts", metavar="LIST", help=HOSTS_HELP)(command)
    return click.argument("path", type=click.Path(path_type=Path), required=False)(command)


def chosen_source(path: Path | None, hosts: str | None) -> Path | Hosts:
    """The folder or the hosts that the user gave."""
    if path is not None and hosts is None:
        return path
    if path is None and hosts is not None:
        return Hosts.parse(hosts)
    raise click.UsageError("Give either PATH or --hosts.")


def hang_options(command: _F) -> _F:
    """Give a command `kill_on_hang`, `grace` and `on_hang`."""
    command = click.option(
        "--on-hang",
        metavar="COMMAND",
        help="Run this in a shell before the job is ended, with the report as JSON on its input.",
    )(command)
    command = click.option(
        "--grace",
        metavar="SECONDS",
        type=click.FloatRange(0),
        help="Leave a hung job alone for this long before it is ended.",
    )(command)
    return click.option(
        "--kill-on-hang",
        is_flag=True,
        help="End the job once it provably hangs, or has stalled for --stall-limit.",
    )(command)


def chosen_policy(
    kill_on_hang: bool, grace: float | None, on_hang: str | None
) -> HangPolicy | None:
    """What to do about a hang; None to leave the job alone."""
    if kill_on_hang:
        return HangPolicy(grace or 0, on_hang)
    if grace is not None or on_hang is not None:
        raise click.UsageError("--grace and --on-hang need --kill-on-hang.")
    return None
