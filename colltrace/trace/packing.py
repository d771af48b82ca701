"""Storing the imported ranks of a large job in packs, which are quicker to read."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from colltrace.format.packs import can_pack, write_pack
from colltrace.trace.sources import MemorySource
from colltrace.trace.writer import PRIVATE, new_segment_paths, store

MIN_PACKED_RANKS = 64  # fewer open in no time, and stay readable by every release
_ROWS_PER_PACK = 100_000  # asking for one rank reads its whole pack
_MAX_MEMBERS = 128


def store_all(sources: Iterable[MemorySource], count: int, folder: Path) -> int:
    """Write `count` whole processes into a folder, and give the number of their calls."""
    calls = 0
    for batch in _batches(sources, _MAX_MEMBERS if count >= MIN_PACKED_RANKS else 1):
        calls += sum(source.segment.size.calls for source in batch)
        if len(batch) == 1:
            store(batch[0], folder)
            continue
        first = new_segment_paths(batch[0].process, folder)
        paths = replace(first, name=f"{first.name}+{len(batch) - 1}")
        write_pack([(source.process, source.segment) for source in batch], paths, PRIVATE)
    return calls


def _batches(sources: Iterable[MemorySource], max_members: int) -> Iterator[list[MemorySource]]:
    """The sources in the sets that share a pair of files."""
    batch: list[MemorySource] = []
    rows = 0
    for source in sources:
        if not can_pack(source.segment):
            yield [source]
            continue
        batch.append(source)
        rows += sum(source.segment.size)
        if rows >= _ROWS_PER_PACK or len(batch) == max_members:
            yield batch
            batch, rows = [], 0
    if batch:
        yield batch
