"""The environment in which a launched job is recorded."""

import os
from contextlib import suppress
from pathlib import Path

from colltrace.errors import ColltraceError
from colltrace.live.wire import TOKEN_VARIABLE
from colltrace.record import nccl
from colltrace.record.mpi import library_path


def recording_environment(folder: Path) -> dict[str, str]:
    """This process's environment, with recording into a folder on for torch and for MPI."""
    env = os.environ | {"COLLTRACE_DIR": os.path.abspath(folder)}
    env.pop(TOKEN_VARIABLE, None)  # ranks have no use for it, and may log their environment
    with suppress(ColltraceError):  # without the library, torch jobs are still recorded
        library = str(library_path())
        if not {" ", ":"} & set(library):  # the loader splits LD_PRELOAD at these
            env["LD_PRELOAD"] = ":".join(filter(None, [env.get("LD_PRELOAD"), library]))
    if nccl.is_asked_for():  # Python would do this itself, but a C program cannot
        env |= nccl.plugin_variables()
    return env
