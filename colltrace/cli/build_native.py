"""`colltrace build-native`"""

import importlib.util
import sys
import tempfile
from pathlib import Path

import click

from colltrace.errors import ColltraceError
from colltrace.record.torch import attempts


@click.command("build-native")
def command() -> None:
    """Compile the faster recorder for the installed torch, and print its path.

    A job has this done in the background. Run it where jobs have no compiler, as when their image
    is made. The build lies in COLLTRACE_CACHE, by default ~/.cache/colltrace.
    """
    if sys.platform != "linux":
        raise ColltraceError("the native path is for Linux. Recording works without it.")
    if importlib.util.find_spec("torch") is None:
        raise ColltraceError("torch is not installed here. Run this in the job's environment.")
    from colltrace.record.torch.build import library_path, make_library

    path = library_path()
    if not path.exists():
        click.echo("Compiling, which takes about a minute.", err=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
            make_library(path, Path(scratch))
        attempts.remove_all(path)
    click.echo(path)
