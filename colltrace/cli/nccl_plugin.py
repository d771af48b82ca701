"""`colltrace nccl-plugin`"""

import click

from colltrace.record.nccl import plugin_path


@click.command("nccl-plugin")
def command() -> None:
    """Print the path to put in NCCL_PROFILER_PLUGIN to record a C or C++ job's calls to NCCL.

    \b
    COLLTRACE_DIR=trace NCCL_PROFILER_PLUGIN=$(colltrace nccl-plugin) srun ./solver
    """
    click.echo(plugin_path())
