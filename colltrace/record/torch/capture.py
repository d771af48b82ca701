"""Putting the recorder into torch, right after torch is imported."""

import os
import sys

from colltrace.record.warning import warn_once


def install() -> None:
    """Patch torch, if it is a version that can be recorded."""
    torch = sys.modules["torch"]
    if not torch.distributed.is_available():
        return
    if torch.__version__ < (2, 6):
        warn_once(f"cannot record this job, which runs on: torch {torch.__version__} is before 2.6")
        return
    from colltrace.record.packages import add_library
    from colltrace.record.torch import (
        compiled,
        ddp,
        fsdp,
        lifecycle,
        passes,
        patching,
        refusals,
        symmetric_memory,
        work,
    )
    from colltrace.record.torch.graphs import replays
    from colltrace.record.unrecorded import watch_ctypes

    add_library(os.path.dirname(str(torch.__file__)))
    patching.hide_from_dynamo()
    # Every patch is idle until the last has started a recording, so a failure leaves no half.
    for part in (work, refusals, passes, ddp, fsdp, compiled, replays, symmetric_memory):
        part.install()
    watch_ctypes()
    lifecycle.install()
