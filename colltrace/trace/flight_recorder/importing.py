"""From a path to sources: find the files, parse them, and sort them into runs and ranks."""

from pathlib import Path
from typing import Any

from colltrace.trace import progress
from colltrace.trace.flight_recorder.dump import Dump
from colltrace.trace.flight_recorder.files import Search, skipped
from colltrace.trace.flight_recorder.job import job_sources
from colltrace.trace.flight_recorder.launches import find_launches
from colltrace.trace.flight_recorder.sandbox import parse_all
from colltrace.trace.flight_recorder.source import DumpSource

_NO_DUMP = "it is named like the dumps, but is empty or holds something else"


def import_dumps(path: Path) -> tuple[list[DumpSource], list[str]]:
    search = Search(path)
    dumps: list[Dump] = []
    shared: dict[Any, Any] = {}
    for name, outcome in parse_all(search.dumps()):
        if isinstance(outcome, Dump):
            _share(outcome, shared)
            dumps.append(outcome)
            progress.report("Reading dumps", len(dumps), max(outcome.world_size or 0, len(dumps)))
        elif outcome is not None:
            search.problems.append(skipped(name, outcome))
    lookalikes = search.others.named_like(dump.name for dump in dumps)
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
