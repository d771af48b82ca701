"""From a path to sources: find the files, parse them, and sort them into runs and ranks."""

from pathlib import Path
from typing import Any

from colltrace.trace import progress
from colltrace.trace.flight_recorder.dump import Dump
from colltrace.trace.flight_recorder.files import read_dump_file
from colltrace.trace.flight_recorder.job import job_sources
from colltrace.trace.flight_recorder.launches import find_launches
from colltrace.trace.flight_recorder.sandbox import parse_all
from colltrace.trace.flight_recorder.source import DumpSource
from colltrace.trace.search import Search, skipped
from colltrace.trace.unpacking import UnpackedTrace

_NO_DUMP = "it is named like the dumps, but is empty or holds something else"


def import_dumps(path: Path, trace: UnpackedTrace | None) -> tuple[list[DumpSource], list[str]]:
    """Does the work of `find_dumps`."""
    search = Search(path, read_dump_file, trace)
    dumps: list[Dump] = []
    shared: dict[Any, Any] = {}
    for name, outcome in parse_all(search.results()):
        if isinstance(outcome, Dump):
            _share(outcome, shared)
            dumps.append(outcome)
            progress.report("Reading dumps", len(dumps), max(outcome.world_size or 0, len(dumps)))
        elif outcome is not None:
            search.problems.append(skipped(name, outcome))
    if trace and trace.has_segments:
        return [], search.problems
    lookalikes = search.budget.named_like(dump.name for dump in dumps)
    problems = search.problems + [skipped(name, _NO_DUMP) for name in lookalikes]
    sources = []
    for run, numbering in find_launches(dumps).items():
        problems += numbering.problems
        sources += job_sources(run, numbering.dumps, problems)
    return sources, problems


def _share(dump: Dump, shared: dict[Any, Any]) -> None:
    """Ranks mostly make the same calls from the same lines, so each is kept once in all."""
    for number, kind in enumerate(dump.kinds):
        parts = {"frames": kind.frames, "sizes": kind.sizes}
        kind = kind._replace(**{name: shared.setdefault(p, p) for name, p in parts.items()})
        dump.kinds[number] = shared.setdefault(kind, kind)
    for use in dump.groups.values():
        use.members = shared.setdefault(use.members, use.members)
