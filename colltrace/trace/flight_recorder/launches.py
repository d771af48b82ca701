"""Telling apart the dumps of several runs that lie under one path."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise

from colltrace.errors import ColltraceError
from colltrace.trace.flight_recorder.dump import Dump
from colltrace.trace.flight_recorder.numbering import AmbiguousError, Numbering, number

Parts = dict[str, list[Dump]]

_LAST_NUMBER = re.compile(r"[0-9]+[^0-9]*$")


def find_launches(dumps: Sequence[Dump]) -> dict[str, Numbering]:
    """By a name for each run."""
    try:
        return {
            f"{kind}{folder}": numbering
            for kind, part in _by_kind(dumps).items()
            for folder, numbering in _split(part, "")
        }
    except AmbiguousError as error:
        raise ColltraceError(
            f"cannot tell which rank each dump is from: {error}. Give the folder of one run, with "
            "each file's global rank at the end of its name or after the word `rank`."
        ) from None


def _by_kind(dumps: Sequence[Dump]) -> Parts:
    """Each backend has a recorder of its own, and jobs of two sizes are two jobs."""
    backends = Counter(dump.backend for dump in dumps if dump.backend).most_common(1)
    usual_backend = backends[0][0] if backends else "dumps"
    parts: Parts = {}
    for backend, part in _partition(dumps, lambda dump: dump.backend or usual_backend).items():
        sizes = Counter(dump.world_size for dump in part if dump.world_size)
        usual = sizes.most_common(1)[0][0] if sizes else None
        for dump in part:
            size = "" if dump.world_size in (None, usual) else f"-{dump.world_size}"
            parts.setdefault(backend + size, []).append(dump)
    return parts


def _split(dumps: list[Dump], name: str) -> Iterator[tuple[str, Numbering]]:
    try:
        yield name, number(dumps)
    except AmbiguousError:
        parts = next((parts for parts in _partitions(dumps) if _are_runs(parts)), None)
        if parts is None:
            raise
        for label, part in parts.items():
            yield from _split(part, f"-{label.strip('/_-.')}".rstrip("-"))


def _partitions(dumps: list[Dump]) -> Iterator[Parts]:
    """By ever deeper folders, and then by what stands before the rank in a name."""
    for depth in range(1, max(dump.name.count("/") for dump in dumps) + 1):
        yield _partition(dumps, partial(_folder, depth))
    yield _partition(dumps, lambda dump: _LAST_NUMBER.sub("", dump.name))


def _folder(depth: int, dump: Dump) -> str:
    return "/".join(dump.name.split("/")[:-1][:depth])


def _partition(dumps: Sequence[Dump], key: Callable[[Dump], str]) -> Parts:
    parts = defaultdict(list)
    for dump in dumps:
        parts[key(dump)].append(dump)
    return parts


def _are_runs(parts: Parts) -> bool:
    """Rather than the nodes of one run, each of which counts its ranks from 0."""
    dumps = [dump for part in parts.values() for dump in part]
    size = max(dump.world_size or 0 for dump in dumps)
    if len(parts) < 2 or len(dumps) <= size:
        return False
    dated = [[dump for dump in part if dump.newest_ns] for part in parts.values()]
    spans = sorted(
        (min(dump.oldest_ns for dump in part), max(dump.newest_ns for dump in part))
        for part in dated
        if part
    )
    is_apart = len(spans) > 1 and all(one[1] < other[0] for one, other in pairwise(spans))
    return is_apart or all(len(part) == size for part in parts.values())
