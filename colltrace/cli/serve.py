"""colltrace serve"""

import signal
from contextlib import suppress
from pathlib import Path

import click

from colltrace.cli.common import path_argument, say
from colltrace.cli.following import ALL_INTERFACES
from colltrace.live.server import HostServer
from colltrace.live.wire import DEFAULT_PORT, Endpoint, job_token


@click.command()
@path_argument
@click.option(
    "--listen",
    metavar="[ADDRESS:]PORT",
    default=str(DEFAULT_PORT),
    help=f"Where to listen.  [default: port {DEFAULT_PORT} on all interfaces]",
)
def command(path: Path, listen: str) -> None:
    """Serve this host's trace at PATH to `watch`, `dashboard` and `gather`, until Ctrl-C.

    Nothing is served without the token in COLLTRACE_TOKEN.
    """
    address = Endpoint.to_listen_on(listen, ALL_INTERFACES)
    server = HostServer(path.absolute(), address, job_token(), is_launching=False)
    say(f"serving {path} on {Endpoint(address.host, server.port)}")
    with suppress(KeyboardInterrupt):
        signal.pause()
    server.stop()
