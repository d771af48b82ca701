"""From a path to sources: find the files, parse them, and sort them into runs and ranks."""

from pathlib import Path
from typing import Any

from colltrace.trace import progress
from colltrace.trace.importers.flight_recorder.dump import Dump
from colltrace.trace.importers.flight_recorder.files import read_dump_file
from colltrace.trace.importers.flight_recorder.job import job_sources
from colltrace.trace.importers.flight_recorder.launches import find_launches
from colltrace.trace.importers.flight_recorder.sandbox import parse_all
from colltrace.trace.importers.flight_recorder.source import DumpSource
from colltrace.trace.importers.search import Search, skipped
from colltrace.trace.unpacking import UnpackedTrace

_NO_DUMP = "it is named like the dumps, but is empty or holds something else"


def import_dumps(path: Path, trace: UnpackedTrace | None) -> tuple[list[DumpSource], list[str]]:
    """A source for each rank's dump at a path, and what had to be skipped. See `find_dumps`."""
    search = Search(path, read_dump_file, trace)
    dumps: list[Dump] = []
    shared: dict[Any, Any] = {}
    for name, parsed in parse_all(search.results()):
        if isinstance(parsed, Dump):
            _share(parsed, shared)
            dumps.append(parsed)
            progress.report("Reading dumps", len(dumps), max(parsed.world_size or 0, len(dumps)))
        elif parsed is not None:
            search.problems.append(skipped(name, parsed))
    if trace and trace.has_segments:
        return [], search.problems
    lookalikes = search.budget.named_like(dump.name for dump in dumps)
    problems = search.problems + [skipped(name, _NO_DUMP) for name in lookalikes]
    sources = []
    for run, launch in find_launches(dumps).items():
        problems += launch.problems
        sources += job_sources(run, launch.dumps, problems)
    return sources, problems


def _share(dump: Dump, shared: dict[Any, Any]) -> None:
    """Replace a dump's kinds, stacks and member lists by the equal ones of earlier dumps.

    Ranks mostly make the same calls from the same lines, so each is then kept once in all.
    """
    for number, kind in enumerate(dump.kinds):
        frames = shared.setdefault(kind.frames, kind.frames)
        sizes = shared.setdefault(kind.sizes, kind.sizes)
        kind = kind._replace(frames=frames, sizes=sizes)
        dump.kinds[number] = shared.setdefault(kind, kind)
    for use in dump.groups.values():
        use.members = shared.setdefault(use.members, use.members)
