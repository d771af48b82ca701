"""One run of a job, read rank by rank as questions are asked of it."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from colltrace.format.records import Process
from colltrace.trace import cores, folding, progress
from colltrace.trace.folding import Fold, Runner, T
from colltrace.trace.log import RankLog
from colltrace.trace.places import Places, with_ranks
from colltrace.trace.runs import Run
from colltrace.trace.sources import Source
from colltrace.trace.unpacking import UnpackedTrace

if TYPE_CHECKING:
    import pandas as pd

_KEPT_CALLS = 2_500_000  # a trace up to this size can stay in memory, in about 500 MiB
_ALWAYS_KEPT_CALLS = 100_000  # so few are kept even if nobody is expected to ask again
_CALLS_PER_RANK_READ = 2_000  # what opening a rank's files costs, in calls
_CALLS_WORTH_CORES = 8_000_000  # reading fewer takes little longer than starting workers
_MIN_CALLS_PER_LOG = 500  # the memory that a log takes beside its calls


class Trace:
    """One run of a job: which ranks left files, and the ways to read them.

    Opening a trace reads only who each process is. Their calls are read when they are asked for:

        trace = load("sample_traces/even_odd")
        trace.ranks          # [0, 1, 2, 3]
        trace.log(2)         # all that rank 2 recorded, as a RankLog
        trace.fold(fold)     # one question to every rank, on all cores if that pays
        trace.calls()        # every call of every rank, as a DataFrame

    `calls()`, `world_size`, `ranks`, `run` and `runs` are public; the rest serves analyzers.
    """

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
        self.earlier_attempts: list[Trace] = []  # of this job, before it was started again
        self.host_answers: dict[str, bool] = {}  # where hosts are asked: whether each still answers
        self.runner: Runner | None = None
        self.unpacked: UnpackedTrace | None = None  # keeps a packed trace's files from removal
        self._run = run
        self._kept: dict[int, RankLog] = {}
        self._kept_calls = 0
        self._asked_once: set[int] = set()

    def calls(self) -> "pd.DataFrame":
        """A row for each call of each rank, with the times of its wait and completion."""
        from colltrace.trace.table import calls_table

        return calls_table(self.log(rank) for rank in self.ranks)

    @cached_property
    def processes(self) -> dict[int, Process]:
        """Who each rank is, which is known without reading its calls."""
        return {rank: source.process for rank, source in self._run.sources.items()}

    @cached_property
    def _sources(self) -> dict[int, Source]:
        """Where each rank's log comes from. Groups of unknown members cost one more pass."""
        if not any(process.has_places for process in self.processes.values()):
            return self._run.sources
        stored = Trace(self.path, self._run)
        stored._sources, stored.runner, stored.unpacked = (
            self._run.sources,
            self.runner,
            self.unpacked,
        )
        stored.expect_one_pass()
        return with_ranks(self._run.sources, stored.fold(Places()), self.world_size)

    def log(self, rank: int) -> RankLog:
        """All that one rank recorded. It is read once, as far as memory allows."""
        if rank in self._kept:
            return self._kept[rank]
        log = self._sources[rank].read()
        room = _KEPT_CALLS
        # A log that grows is kept, since it would answer a second question from another moment.
        if rank in self._asked_once and not log.running:
            room = _ALWAYS_KEPT_CALLS
        self._asked_once.discard(rank)
        if self._kept_calls + len(log) <= room:
            self._kept_calls += max(len(log), _MIN_CALLS_PER_LOG)
            self._kept[rank] = log
        return log

    def expect_one_pass(self) -> None:
        """Keep only the ranks that are asked for twice: filling memory costs more than it saves."""
        self._asked_once = set(self.ranks)

    def fold(self, fold: Fold[T], ranks: Iterable[int] | None = None) -> T:
        """Ask all ranks, or those among `ranks` that left a file; there must be one."""
        chosen = self.ranks
        if ranks is not None:
            chosen = sorted(self._sources.keys() & set(ranks))
        runner = self._runner_for(chosen)
        if runner is not None:
            return runner(fold, [self._sources[rank] for rank in chosen])
        logs = map(self.log, progress.track(chosen, folding.LABEL))
        return folding.merge_all(fold, map(fold.map, logs))

    def _runner_for(self, ranks: list[int]) -> Runner | None:
        """Where to read these ranks; None for this process."""
        # A cluster's workers do not see the folder into which this host has unpacked a trace.
        if self.runner is not None and self.unpacked is None:
            return self.runner
        if min(len(ranks), cores.usable_cores()) < 2:
            return None
        work = len(ranks) * (len(self.log(ranks[0])) + _CALLS_PER_RANK_READ)
        if work > _CALLS_WORTH_CORES:
            from colltrace.trace.workers import fold_on_cores  # multiprocessing is slow to import

            return fold_on_cores
        return None
