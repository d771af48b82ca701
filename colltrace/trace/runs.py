"""Deciding which processes in a folder belong to one run."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from colltrace.errors import ColltraceError
from colltrace.format.records import Process
from colltrace.trace.log import RankLog
from colltrace.trace.sources import Source


@dataclass(frozen=True)
class Run:
    name: str
    sources: dict[int, Source]  # by rank
    world_size: int
    started_wall_ns: int


@dataclass(frozen=True)
class _Numbered:
    """A process that has not learnt its rank, under a number that no other has."""

    source: Source
    rank: int

    @property
    def process(self) -> Process:
        return replace(self.source.process, rank=self.rank)

    def read(self) -> RankLog:
        log = self.source.read()
        log.process = replace(log.process, rank=self.rank)
        log.problems.append("the process never learnt its rank, so this number is a stand-in")
        return log


def find_runs(sources: Sequence[Source]) -> list[Run]:
    """The runs, oldest first."""
    jobs: defaultdict[tuple[str, str], list[Source]] = defaultdict(list)
    for source in sorted(_without_copies(sources), key=_start):
        jobs[source.process.framework, source.process.job].append(source)
    launches = [launch for job in jobs.values() for launch in _split_launches(job)]
    launches.sort(key=lambda launch: _start(launch[0]))
    taken: Counter[str] = Counter()
    return [_as_run(launch, taken) for launch in launches]


def choose_run(runs: Sequence[Run], wanted: str | None) -> Run:
    if wanted is None:
        twin = twin_of(runs[-1], runs)
        return max(twin, runs[-1], key=_calls_of_one_rank) if twin else runs[-1]
    for run in runs:
        if run.name == wanted:
            return run
    names = ", ".join(run.name for run in runs)
    raise ColltraceError(f"there is no run named {wanted}. From oldest to newest: {names}")


def twin_of(run: Run, runs: Sequence[Run]) -> Run | None:
    """A job that uses both torch and MPI leaves a run for each, from the same processes."""
    own = next(iter(run.sources.values()))
    for other in reversed(runs):
        for source in other.sources.values():
            if _is_one_process(own, source):
                return other
    return None


def _is_one_process(one: Source, other: Source) -> bool:
    first, second = one.process, other.process
    if first.framework == second.framework or (first.host, first.pid) != (second.host, second.pid):
        return False
    began = max(first.started_wall_ns, second.started_wall_ns)
    return began <= min(_last_wall_ns(one), _last_wall_ns(other))


def _calls_of_one_rank(run: Run) -> int:
    return len(next(iter(run.sources.values())).read())


def _start(source: Source) -> tuple[int, str]:
    return source.process.started_wall_ns, source.process.name


def _without_copies(sources: Sequence[Source]) -> list[Source]:
    """Gathering folders from nodes that share a disk brings each process several times."""
    return list({(*_start(source), source.process.pid): source for source in sources}.values())


def _split_launches(sources: list[Source]) -> list[list[Source]]:
    """A job that was launched again repeats a rank, or has another size."""
    launches: list[list[Source]] = [[]]
    ranks: set[int | None] = set()
    size = None
    for source in sources:
        process = source.process
        resized = None not in (size, process.world_size) and size != process.world_size
        if resized or (process.rank is not None and process.rank in ranks):
            launches.append(_take_latecomers(launches[-1], process))
            ranks = {moved.process.rank for moved in launches[-1]}
        launches[-1].append(source)
        ranks.add(process.rank)
        size = process.world_size or size
    return launches


def _take_latecomers(launch: list[Source], newcomer: Process) -> list[Source]:
    """A rank that an earlier launch lacks may be the first of the next: lifetimes tell."""
    if len(launch) < 2 or launch[-1].process.world_size != newcomer.world_size:
        return []
    # Only a launch's last starters can be in doubt, and only if they began nearer to the next.
    starts = [source.process.started_wall_ns for source in launch]
    gap, cut = max((starts[n] - starts[n - 1], n) for n in range(1, len(launch)))
    if gap < newcomer.started_wall_ns - starts[-1]:
        return []
    late = launch[cut:]
    if any(source.process.rank == newcomer.rank for source in late):
        return []
    if any(_last_wall_ns(source) >= starts[cut] for source in launch[:cut]):
        return []
    del launch[cut:]
    return late


def _last_wall_ns(source: Source) -> int:
    process = source.process
    return process.started_wall_ns + source.read().last_ns - process.started_ns


def _as_run(launch: list[Source], taken: Counter[str]) -> Run:
    name = Counter(source.process.run for source in launch).most_common(1)[0][0]
    taken[name] += 1
    by_rank = {s.process.rank: s for s in launch if s.process.rank is not None}
    nameless = [source for source in launch if source.process.rank is None]
    free = [rank for rank in range(len(launch)) if rank not in by_rank]
    by_rank |= {rank: _Numbered(source, rank) for rank, source in zip(free, nameless, strict=False)}
    sizes = (source.process.world_size or 0 for source in launch)
    return Run(
        name=name if taken[name] == 1 else f"{name}~{taken[name]}",
        sources=dict(sorted(by_rank.items())),
        world_size=max(max(by_rank) + 1, *sizes),
        started_wall_ns=launch[0].process.started_wall_ns,
    )
