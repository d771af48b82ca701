"""colltrace dashboard"""

from pathlib import Path
from typing import Any

import click

from colltrace.analyzers.options import Options
from colltrace.cli.common import analysis_options, path_argument, progress_bar, run_option, say
from colltrace.errors import ColltraceError


@click.command()
@path_argument
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    help="The port to listen on. By default 8050, or any that is free.",
)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@run_option
@analysis_options
def command(path: Path, port: int | None, host: str, run: str | None, **options: Any) -> None:
    """Explore a trace, or a folder of traces, in the browser.

    Prints the address to open. It holds a token, without which nothing is served.
    """
    from colltrace.dashboard.server import Server, listen
    from colltrace.dashboard.traces import TraceCache

    with listen(host, port) as listener:
        # The first trace is judged now, so that bad input ends the command with its message.
        with progress_bar():
            traces = TraceCache(path, run, Options(**options))
            try:
                traces.open().analysis()
            except ColltraceError as error:
                if len(traces.names) == 1:
                    raise
                say(str(error))
        server = Server(traces, listener, host)
        click.echo(server.url)
        click.echo("Open that address in a browser. Ctrl-C stops the dashboard.", err=True)
        server.run()
