"""Record a distributed job's collective calls, and find where its ranks diverged."""

from __future__ import annotations

import importlib
import sys

TYPE_CHECKING = False  # importing `typing` would slow the start of every recorded process
if TYPE_CHECKING:
    from colltrace.analyzers.diff.runs import diff
    from colltrace.analyzers.engine import analyze
    from colltrace.errors import ColltraceError
    from colltrace.trace.loading import load
    from colltrace.trace.writer import TraceWriter

__version__ = "0.1.0"
__all__ = ["ColltraceError", "TraceWriter", "analyze", "diff", "load", "step"]

_HOMES = {
    "ColltraceError": "colltrace.errors",
    "TraceWriter": "colltrace.trace.writer",
    "analyze": "colltrace.analyzers.engine",
    "diff": "colltrace.analyzers.diff.runs",
    "load": "colltrace.trace.loading",
}


def step() -> None:
    """Mark the end of a step, in place of the optimizer. Does nothing unless recording."""
    steps = sys.modules.get("colltrace.record.steps")
    if steps is not None:
        steps.mark_by_user()


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'colltrace' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
