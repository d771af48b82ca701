"""Reading PyTorch Flight Recorder dumps as a trace. See docs/dumps.md."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from colltrace.trace.importers.flight_recorder.source import DumpSource
    from colltrace.trace.unpacking import UnpackedTrace


def find_dumps(
    path: Path, trace: "UnpackedTrace | None" = None
) -> tuple[Sequence["DumpSource"], list[str]]:
    """A source for each rank's dump at this path, and what had to be skipped.

    The files of a packed trace go to `trace`. If there are any, they count in place of dumps.
    """
    # Imported late, so that the processes that parse dumps start without pyarrow.
    from colltrace.trace.importers.flight_recorder.importing import import_dumps

    return import_dumps(path, trace)
