"""colltrace dashboard"""

from pathlib import Path
from typing import Any

import click

from colltrace.analyzers.options import Options
from colltrace.cli.common import analysis_options, progress_bar, run_option, say
from colltrace.cli.following import chosen_source, source_options
from colltrace.errors import ColltraceError


@click.command()
@source_options
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    help="The port to listen on. By default 8050, or any that is free.",
)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--public-url",
    metavar="URL",
    help="The address at which a proxy serves the dashboard. {port} stands for --port.",
)
@run_option
@analysis_options
def command(
    path: Path | None,
    hosts: str | None,
    port: int | None,
    host: str,
    public_url: str | None,
    run: str | None,
    **options: Any,
) -> None:
    """Explore a trace, a folder of traces, or the job on --hosts, in the browser.

    Prints the address to open. It holds a token, without which nothing is served.
    """
    from colltrace.dashboard.proxy import PublicUrl
    from colltrace.dashboard.server import Server, listen
    from colltrace.dashboard.traces import RunKey, TraceCache

    with listen(host, port) as listener:
        public = None
        if public_url is not None:
            public = PublicUrl.parse(public_url, listener.getsockname()[1])
        # The first trace is judged now, so that bad input ends the command with its message.
        with progress_bar():
            traces = TraceCache(chosen_source(path, hosts), Options(**options))
            was_empty = traces.folder.is_empty()
            try:
                traces.open(RunKey(run=run or ""))
            except ColltraceError as error:
                if was_empty:
                    say(f"nothing is in {path} yet. The page will show a trace once it is there.")
                elif len(traces.folder.names) > 1:
                    say(str(error))
                else:
                    raise
        server = Server(traces, listener, host, public)
        click.echo(server.url(run or ""))
        click.echo("Open that address in a browser. Ctrl-C stops the dashboard.", err=True)
        server.run()
