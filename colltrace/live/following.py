"""Following one run: a tail for each of its processes, and the comparison of their new calls."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from colltrace.format.records import Process
from colltrace.format.segment import process_identity
from colltrace.live import sampling
from colltrace.live.agreement import MAX_LEAD, Agreement
from colltrace.live.lanes import Lanes
from colltrace.live.news import Feed, Roster
from colltrace.live.tail import Tail
from colltrace.live.trimming import MAX_OPEN_CALLS
from colltrace.trace.attempts import earlier_attempts
from colltrace.trace.folding import Fold, T, chunked, fold_sources, merge_all
from colltrace.trace.loading import NoTraceError
from colltrace.trace.runs import Run, choose_run, find_runs, twin_of
from colltrace.trace.sources import Source
from colltrace.trace.trace import Trace
from colltrace.trace.workers import can_fork, fold_on_cores, worker_count

# Each rank keeps its share of so many calls, within the two bounds.
CALLS_IN_ALL_WINDOWS = 1 << 20
MIN_WINDOW, MAX_WINDOW = 64, 8192
MAX_HELD_BYTES = 3 << 28  # beyond this, calls are dropped although the checks have not seen them
BYTES_IN_A_ROUND = 1 << 28  # that all ranks together give at once; a backlog takes several rounds
_MIN_BYTES_IN_A_ROUND = 1 << 14  # for each rank, or the rounds would never catch up
_BATCH_BYTES = 1 << 21  # of new slots that are compared at once
_TAILS_AT_ONCE = 64  # whose kept slots are about as many
_MAX_KEPT_LOGS = 256  # a log takes ten times the memory of its window
_RANKS_WORTH_CORES = 2048
# That one set of workers judges. A fork comes to hold 90 kB for each; an interpreter starts slowly.
_RANKS_FOR_FORKS, _RANKS_FOR_INTERPRETERS = 512, 4096
_SILENT_AFTER_S = 3  # a host that is late for one look is not yet reported
_SECOND = 1_000_000_000


@dataclass(frozen=True)
class _Choice:
    """The run that is followed, among those that a feed has."""

    run: Run
    names: list[str]  # of all runs
    earlier: list[Run]
    twin: str | None
    keys: dict[int, str]  # of its processes, by rank


class FollowedJob:
    """The newest run of a feed, or the one with a name. A restart begins it anew."""

    def __init__(self, feed: Feed, path: Path, wanted: str | None) -> None:
        self._feed, self._path, self._wanted = feed, path, wanted
        self._roster = Roster(version=-1)
        self._choice: _Choice | None = None
        self.lanes = Lanes()
        self._agreement = Agreement(self.lanes)
        self._silences: dict[str, float] = {}
        self.tails: dict[int, Tail] = {}  # by rank
        self.generation = 0  # counts the runs that have been followed
        self.skipped_calls = 0  # dropped for want of memory, before the checks had seen them

    @property
    def keys(self) -> list[str]:
        """The feed's names for the run's processes."""
        return list(self._chosen.keys.values())

    @property
    def window(self) -> int:
        """How many of its newest calls each rank keeps."""
        share = CALLS_IN_ALL_WINDOWS // self._chosen.run.world_size
        return min(max(share, MIN_WINDOW), MAX_WINDOW)

    @property
    def has_silent_host(self) -> bool:
        """Whether some host did not answer the last look."""
        return any(self._silences.values())

    @property
    def has_dropped_calls(self) -> bool:
        """Whether the windows hold less than the whole logs."""
        return any(tail.dropped_calls for tail in self.tails.values())

    def look(self) -> bool:
        """Read what is new. True if that calls for the checks. Raises NoTraceError before any."""
        is_suspicious = self._update_roster()
        sites = self._new_sites()
        while True:
            is_unusual, is_behind = self._read_round()
            is_suspicious |= is_unusual
            if not is_behind:
                break
            # Ranks that write more for each call fall behind in a round, and need their partners'.
            is_suspicious |= self._agreement.longest_lead > MAX_OPEN_CALLS
            if not is_suspicious:
                self.trim()
        self._silences = self._feed.silences()
        # Every job has new sites at its start, so they must not keep a backlog from being trimmed.
        return is_suspicious or self._new_sites() != sites

    def trim(self) -> None:
        """Drop the old calls of the ranks that have gathered enough of them."""
        window = self.window
        for tail in self.tails.values():
            if tail.is_due_for_trimming(window):
                tail.trim(window)

    def windows(self, ranks: Iterable[int] | None = None) -> Trace:
        """The run, or some of its ranks, as the tails hold it now."""
        sources = {rank: self._window(self.tails[rank]) for rank in ranks or self.tails}
        trace = self._trace(sources)
        if len(sources) > _MAX_KEPT_LOGS:
            trace.runner = _fold_in_parts
        return trace

    def standings(self) -> dict[int, Hashable]:
        """For each rank, what it shares with those that stand where it does, on the same side."""
        standings: dict[int, Hashable] = {}
        for (rank, tail), side in zip(self.tails.items(), self._sides(), strict=True):
            standings[rank] = tail.standing, side, bool(self._silences.get(tail.process.host))
        return standings

    def note_judged(self) -> None:
        """Take note that the checks have seen all disputes so far."""
        self._agreement.unjudged.clear()

    def whole(self) -> Trace:
        """The run with whole logs, read on demand; of a silent host, with what is held."""
        sources = {}
        for rank, tail in self.tails.items():
            sources[rank] = self._chosen.run.sources[rank]
            if self._silences.get(tail.process.host):
                sources[rank] = self._window(tail)
        return self._in_place(self._trace(sources))

    @property
    def _chosen(self) -> _Choice:
        """The run that is followed."""
        if self._choice is None:
            raise NoTraceError(f"no recorded process was found: {self._path}. Is the job running?")
        return self._choice

    def _new_sites(self) -> int:
        """A count that rises when some rank calls from a new place, unless the job is large."""
        if len(self.tails) > sampling.MIN_RANKS:  # a fault there would have to wait for the checks
            return 0
        return sum(tail.new_sites for tail in self.tails.values())

    def _read_round(self) -> tuple[bool, bool]:
        """Read one round. Gives whether it shows anything unusual, and whether more is waiting."""
        by_key = {key: self.tails[rank] for rank, key in self._chosen.keys.items()}
        cursors = {key: tail.cursor for key, tail in by_key.items()}
        limit = max(BYTES_IN_A_ROUND // len(cursors), _MIN_BYTES_IN_A_ROUND)
        held = sum(tail.surplus for tail in self.tails.values())
        batch, is_unusual, is_behind = _Batch(self._agreement), False, False
        for news in self._feed.news(cursors, limit):
            tail = by_key[news.key]
            surplus, calls = tail.surplus, tail.calls
            is_behind |= news.is_cut
            is_unusual |= tail.advance(news)
            is_unusual |= tail.calls - calls > MAX_LEAD  # too many to be sure of comparing
            is_unusual |= batch.add(tail, news.slots)
            if held > MAX_HELD_BYTES:
                self._skip(tail)
            held += tail.surplus - surplus
        return batch.compare() or is_unusual, is_behind

    def _sides(self) -> list[int]:
        """For each tail, a number for its calls at the disputes that the checks have not seen."""
        tails = list(self.tails.values())
        if not self._agreement.unjudged:
            return [0] * len(tails)
        sides = []
        for start in range(0, len(tails), _TAILS_AT_ONCE):
            part = tails[start : start + _TAILS_AT_ONCE]
            tables = [tail.definitions.table for tail in part]
            sides += self._agreement.sides(tables, [tail.slots() for tail in part])
        return sides

    def _window(self, tail: Tail) -> Source:
        """What one tail holds, with the silence of its host."""
        return tail.window(int(self._silences.get(tail.process.host, 0) * _SECOND))

    def _trace(self, sources: dict[int, Source]) -> Trace:
        """The run with these sources."""
        choice = self._chosen
        run = replace(choice.run, sources=sources)
        trace = Trace(self._path, run, choice.names, self._roster.problems)
        trace.twin = choice.twin
        trace.earlier_attempts = [self._in_place(Trace(self._path, one)) for one in choice.earlier]
        trace.host_answers = {
            host: silent_s < _SILENT_AFTER_S for host, silent_s in self._silences.items()
        }
        return trace

    def _in_place(self, trace: Trace) -> Trace:
        """A trace of whole logs, which only this process reads if they come over connections."""
        if self._silences:
            trace.runner = fold_sources
        return trace

    def _skip(self, tail: Tail) -> None:
        """Trim a tail at once, and count what it loses."""
        if tail.is_due_for_trimming(self.window):
            before = tail.dropped_calls
            tail.trim(self.window)
            self.skipped_calls += tail.dropped_calls - before

    def _update_roster(self) -> bool:
        """Choose the run again if the processes have changed. True if it is the one followed."""
        roster = self._feed.roster()
        if roster.version == self._roster.version or not roster.processes:
            return False
        choice = _choose({key: self._feed.whole(key) for key in roster.processes}, self._wanted)
        self._roster, self._choice = roster, choice
        processes = {rank: source.process for rank, source in choice.run.sources.items()}
        is_followed = bool(self.tails) and self._continues(processes)
        if not is_followed:
            self.lanes, self.tails, self.skipped_calls = Lanes(), {}, 0
            self._agreement = Agreement(self.lanes)
            self.generation += 1
        tails = {}
        for rank, process in processes.items():
            tails[rank] = self.tails.get(rank) or Tail(process, self.lanes)
            tails[rank].process = process
        self.tails = tails
        return is_followed

    def _continues(self, processes: Mapping[int, Process]) -> bool:
        """Whether each tail's process is among these, under the same rank."""
        for rank, tail in self.tails.items():
            process = processes.get(rank)
            if process is None or process_identity(process) != process_identity(tail.process):
                return False
        return True


class _Batch:
    """New slots that wait to be compared, since that costs far less for many ranks at once."""

    def __init__(self, agreement: Agreement) -> None:
        self._agreement = agreement
        self._tables: list[bytes] = []
        self._chunks: list[bytes] = []
        self._size = 0

    def add(self, tail: Tail, slots: bytes) -> bool:
        """Add a tail's slots, and compare if the batch is full. True on a new dispute."""
        self._tables.append(tail.definitions.table)
        self._chunks.append(slots)
        self._size += len(slots) + len(tail.definitions.table)
        return self._size > _BATCH_BYTES and self.compare()

    def compare(self) -> bool:
        """Compare what has been added, and begin again. True on a new dispute."""
        tables, chunks = self._tables, self._chunks
        self._tables, self._chunks, self._size = [], [], 0
        return self._agreement.compare(tables, chunks)


def _fold_in_parts(fold: Fold[T], sources: Sequence[Source]) -> T:
    """Fold windows on all cores, a part at a time, since workers come to hold copies of them."""
    if len(sources) < _RANKS_WORTH_CORES or worker_count() == 1:
        return fold_sources(fold, sources)
    at_once = _RANKS_FOR_FORKS if can_fork() else _RANKS_FOR_INTERPRETERS
    parts = chunked(sources, math.ceil(len(sources) / at_once))
    return merge_all(fold, (fold_on_cores(fold, part) for part in parts))


def _choose(sources: Mapping[str, Source], wanted: str | None) -> _Choice:
    """The run to follow among these processes."""
    runs: Sequence[Run] = find_runs(list(sources.values()))
    run = choose_run(runs, wanted)
    key_of = {process_identity(source.process): key for key, source in sources.items()}
    twin = twin_of(run, runs)
    return _Choice(
        run=run,
        names=[one.name for one in runs],
        earlier=earlier_attempts(run, runs),
        twin=twin.name if twin else None,
        keys={rank: key_of[process_identity(one.process)] for rank, one in run.sources.items()},
    )
