"""Asking every rank a question, as a map over their logs and an associative merge."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from colltrace.trace import progress
from colltrace.trace.log import RankLog
from colltrace.trace.sources import Source

T = TypeVar("T")

LABEL = "Reading ranks"


class Fold(Protocol[T]):
    """A question to all ranks: `map` answers it for one, and `merge` joins two answers.

    This one finds the ranks that have made the most calls:

        class Busiest:
            def map(self, log):
                return {len(log): [log.rank]}

            def merge(self, left, right):
                most = max(*left, *right)
                return {most: left.get(most, []) + right.get(most, [])}

        trace.fold(Busiest())  # {58: [0, 2]}

    Ranks are merged in rising order, but in any bracketing and perhaps in other processes. So a
    fold and its answers must pickle, and an answer should be far smaller than a log.
    """

    def map(self, log: RankLog) -> T:
        """The answer for one rank."""

    def merge(self, left: T, right: T) -> T:
        """The answer for the ranks of both. It may change `left`; neither is used again."""


class Runner(Protocol):
    """Runs a fold somewhere else than in this process."""

    def __call__(self, fold: Fold[T], sources: Sequence[Source]) -> T: ...


@dataclass(frozen=True)
class Together:
    """Several folds in one reading of the files."""

    folds: Sequence[Fold[Any]]

    def map(self, log: RankLog) -> list[Any]:
        """Each fold's answer for one rank."""
        return [fold.map(log) for fold in self.folds]

    def merge(self, left: list[Any], right: list[Any]) -> list[Any]:
        """Each fold's merged answer."""
        return [fold.merge(*pair) for fold, *pair in zip(self.folds, left, right, strict=True)]


def merge_all(fold: Fold[T], parts: Iterable[T]) -> T:
    """Merge answers from left to right. There must be at least one."""
    remaining = iter(parts)
    result = next(remaining)
    for part in remaining:
        result = fold.merge(result, part)
    return result


def fold_sources(fold: Fold[T], sources: Sequence[Source]) -> T:
    """Run a fold in this process, with one rank's log in memory at a time."""
    return merge_all(fold, (fold.map(source.read()) for source in sources))


def chunked(sources: Sequence[Source], count: int) -> list[Sequence[Source]]:
    """At most `count` runs of neighbouring ranks, so that most groups lie within one."""
    size = -(-len(sources) // count)
    return [sources[start : start + size] for start in range(0, len(sources), size)]


def tracked(parts: Iterable[T], chunks: Sequence[Sequence[Source]]) -> Iterator[T]:
    """The chunks' answers, with progress reported as each arrives."""
    done, total = 0, sum(map(len, chunks))
    for part, chunk in zip(parts, chunks, strict=True):
        done += len(chunk)
        progress.report(LABEL, done, total)
        yield part
