"""Reading PyTorch Flight Recorder dumps as a trace. See docs/gpus.md."""

from collections.abc import Sequence
from pathlib import Path

from colltrace.trace.sources import Source


def find_dumps(path: Path) -> tuple[Sequence[Source], list[str]]:
    """A source for each rank's dump at this path, and what had to be skipped."""
    return [], []
