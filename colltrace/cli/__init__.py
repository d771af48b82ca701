"""The `colltrace` command. Each subcommand is the `command` of the module of its name."""

import atexit
import gc
import importlib
import os
import sys

import click

from colltrace import __version__
from colltrace.cli.common import say, tolerate_any_encoding
from colltrace.errors import ColltraceError

_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # analysis makes many that last, and few cycles
_LAUNCHERS = ("run", "demo")  # their jobs inherit the environment, so it is left as it is

# Listed here so that `--help` imports none of them.
COMMANDS = {
    "analyze": "Say what went wrong in a trace or in Flight Recorder dumps.",
    "show": "Print the ranks' calls side by side.",
    "run": "Launch a job with recording on, and print its verdict.",
    "watch": "Follow a running job.",
    "serve": "Serve this host's trace to a monitor.",
    "gather": "Copy a trace from the hosts that serve it.",
    "dashboard": "Explore a trace in the browser.",
    "stats": "Show where a step's time goes, and the calls' latency and bandwidth.",
    "diff": "Say what differs between a good run and a bad one.",
    "export": "Write a trace as one HTML page, or for Perfetto.",
    "seal": "Turn the journals of killed processes into Parquet.",
    "convert": "Write Flight Recorder dumps as Parquet.",
    "demo": "Run a small faulty job and print its verdict.",
    "doctor": "Check that recording is set up.",
    "mpi-library": "Print the path to put in LD_PRELOAD.",
    "nccl-plugin": "Print the path to put in NCCL_PROFILER_PLUGIN.",
    "build-native": "Compile the faster recorder for the installed torch.",
}


class _Commands(click.Group):
    """A group that imports only the subcommand that is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        """The names of all subcommands."""
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Import a subcommand; None if there is none of this name."""
        if cmd_name not in COMMANDS:
            return None
        if cmd_name not in _LAUNCHERS:
            # BLAS's idle threads cost CPU time, and start when the subcommand imports numpy.
            os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        module = importlib.import_module(f"{__name__}.{cmd_name.replace('-', '_')}")
        gc.freeze()  # modules last, so no collection need look at them again
        command: click.Command = module.command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the subcommands in the help."""
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="colltrace")
def cli() -> None:
    """Record a distributed job's collective calls, and find where its ranks diverged.

    To record, set COLLTRACE_DIR to a folder and run the job as usual.
    """


def main() -> None:
    """Run the command line. An error that the user can mend is one message and exit status 2."""
    tolerate_any_encoding()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # spares the last collections, which only free memory
    try:
        cli(prog_name="colltrace")
    except (ColltraceError, OSError) as error:
        say(str(error))
        sys.exit(2)
