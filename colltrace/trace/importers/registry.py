"""The list of importers, and the choice among them."""

from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Protocol

from colltrace.trace.importers.search_budget import SEARCH_ENDED
from colltrace.trace.sources import MemorySource, Source
from colltrace.trace.unpacking import UnpackedTrace


class ImportedSource(Source, Protocol):
    """One rank as an importer has found it."""

    def in_memory(self) -> MemorySource:
        """The segment that a recorder would have written."""


Imported = tuple[Sequence[ImportedSource], list[str]]  # the ranks, and what had to be skipped
# "FOLDER:FUNCTION", of a function with the first two arguments and the result of `import_path`.
# It is imported only when it is tried, so that opening a recorded trace costs nothing more.
Importer = str

# The best evidence first: where a path holds several kinds of file, only the first is read.
IMPORTERS = (
    "flight_recorder:find_dumps",
    "profiles:find_profiles",
    "job_logs:find_logs",
)
# While a job is followed, a log or a profile in its folder is no reason not to wait for its trace.
FOLLOWED = ("flight_recorder:find_dumps",)


def import_path(
    path: Path, trace: UnpackedTrace | None = None, importers: Sequence[Importer] = IMPORTERS
) -> Imported:
    """What the first importer that finds its files at a path makes of them.

    The files of a packed trace go to `trace`. If there are any, nothing is imported.
    """
    problems: list[str] = []
    for importer in importers:
        sources, own = resolve_name(f"{__package__}.{importer}")(path, trace)
        if sources:
            earlier = [line for line in problems if line != SEARCH_ENDED]
            return sources, list(dict.fromkeys(earlier + own))
        problems += own
        if trace and trace.folder:
            break
    return [], list(dict.fromkeys(problems))
