"""One run of a job, read rank by rank as questions are asked of it."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from colltrace.format.records import Process
from colltrace.trace import folding, progress
from colltrace.trace.folding import Fold, Runner, T
from colltrace.trace.log import RankLog
from colltrace.trace.runs import Run

if TYPE_CHECKING:
    import pandas as pd

_KEPT_CALLS = 2_500_000  # a trace up to this size can stay in memory, in about 500 MiB
_ALWAYS_KEPT_CALLS = 100_000
_CALLS_PER_RANK_READ = 2_000  # what opening a rank's files costs, in calls
_CALLS_WORTH_CORES = 8_000_000


class Trace:
    """`calls()`, `world_size`, `ranks`, `run` and `runs` are public; the rest serves analyzers."""

    def __init__(
        self, path: Path, run: Run, runs: Sequence[str] = (), problems: Sequence[str] = ()
    ) -> None:
        self.path = path
        self.run = run.name
        self.runs = list(runs) or [run.name]  # all in the folder, oldest first
        self.world_size = run.world_size
        self.ranks = list(run.sources)  # those that left a readable file
        self.problems = list(problems)  # files that belong to no known rank and cannot be read
        self.twin: str | None = None  # the run of these processes in another framework
        self.runner: Runner | None = None
        self._sources = run.sources
        self._kept: dict[int, RankLog] = {}
        self._kept_calls = 0
        self._asked_once: set[int] = set()

    def calls(self) -> "pd.DataFrame":
        """A row for each call of each rank, with the times of its wait and completion."""
        from colltrace.trace.table import calls_table

        return calls_table(self.log(rank) for rank in self.ranks)

    @cached_property
    def processes(self) -> dict[int, Process]:
        return {rank: source.process for rank, source in self._sources.items()}

    def log(self, rank: int) -> RankLog:
        log = self._kept.get(rank)
        if log is None:
            log = self._sources[rank].read()
            # A log that grows would answer a second question from another moment.
            is_passing = rank in self._asked_once and not log.running
            self._asked_once.discard(rank)
            if self._kept_calls + len(log) <= (_ALWAYS_KEPT_CALLS if is_passing else _KEPT_CALLS):
                self._kept_calls += max(len(log), _CALLS_PER_RANK_READ // 4)
                self._kept[rank] = log
        return log

    def expect_one_pass(self) -> None:
        """Keep only the ranks that are asked for twice: filling memory costs more than it saves."""
        self._asked_once = set(self.ranks)

    def fold(self, fold: Fold[T], ranks: Iterable[int] | None = None) -> T:
        """Ask all ranks, or those among `ranks` that left a file; there must be one."""
        chosen = self.ranks if ranks is None else sorted(self._sources.keys() & set(ranks))
        if self.runner is not None:
            return self.runner(fold, [self._sources[rank] for rank in chosen])
        if self._is_worth_cores(chosen):
            return folding.fold_on_cores(fold, [self._sources[rank] for rank in chosen])
        logs = map(self.log, progress.track(chosen, folding.LABEL))
        return folding.merge_all(fold, map(fold.map, logs))

    def _is_worth_cores(self, ranks: list[int]) -> bool:
        if len(ranks) < 2 or folding.usable_cores() < 2:
            return False
        return len(ranks) * (len(self.log(ranks[0])) + _CALLS_PER_RANK_READ) > _CALLS_WORTH_CORES
