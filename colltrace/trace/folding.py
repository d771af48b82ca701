"""Running a map and an associative merge over ranks: here, on all cores, or on a Dask cluster."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

from colltrace.trace import progress
from colltrace.trace.log import RankLog
from colltrace.trace.sources import Source

T = TypeVar("T")

LABEL = "Reading ranks"
_MAX_WORKERS = 16
_CHUNKS_PER_WORKER = 2


class Fold(Protocol[T]):
    """A picklable question to each rank. Ranks are merged in rising order, in any bracketing."""

    def map(self, log: RankLog) -> T: ...

    def merge(self, left: T, right: T) -> T:
        """May change and return `left`; neither argument is used again."""


class Runner(Protocol):
    def __call__(self, fold: Fold[T], sources: Sequence[Source]) -> T: ...


@dataclass(frozen=True)
class Together:
    """Several folds in one reading of the files."""

    folds: Sequence[Fold[Any]]

    def map(self, log: RankLog) -> list[Any]:
        return [fold.map(log) for fold in self.folds]

    def merge(self, left: list[Any], right: list[Any]) -> list[Any]:
        return [fold.merge(*pair) for fold, *pair in zip(self.folds, left, right, strict=True)]


def merge_all(fold: Fold[T], parts: Iterable[T]) -> T:
    remaining = iter(parts)
    result = next(remaining)
    for part in remaining:
        result = fold.merge(result, part)
    return result


def fold_sources(fold: Fold[T], sources: Sequence[Source]) -> T:
    return merge_all(fold, (fold.map(source.read()) for source in sources))


def chunked(sources: Sequence[Source], count: int) -> list[Sequence[Source]]:
    """Neighbouring ranks stay together, so that most groups are settled within a chunk."""
    size = -(-len(sources) // count)
    return [sources[start : start + size] for start in range(0, len(sources), size)]


def tracked(parts: Iterable[T], chunks: Sequence[Sequence[Source]]) -> Iterator[T]:
    done, total = 0, sum(map(len, chunks))
    for part, chunk in zip(parts, chunks, strict=True):
        done += len(chunk)
        progress.report(LABEL, done, total)
        yield part


def usable_cores() -> int:
    """1 unless forking is safe: spawning would run the caller's main module again."""
    if sys.platform != "linux" or threading.active_count() > 1:
        return 1
    if multiprocessing.current_process().daemon:
        return 1
    return min(len(os.sched_getaffinity(0)), _MAX_WORKERS)


def fold_on_cores(fold: Fold[T], sources: Sequence[Source]) -> T:
    workers = usable_cores()
    chunks = chunked(sources, workers * _CHUNKS_PER_WORKER)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork")) as pool:
        work: Callable[[Sequence[Source]], T] = partial(fold_sources, fold)
        return merge_all(fold, tracked(pool.map(work, chunks), chunks))
