"""Deciding which processes in a folder belong to one run.

A run is the processes that met in one initialization. Three kinds of evidence say which did:

1. A `meeting` id that they got from the initialization itself. That is conclusive, except that a
   launcher may reuse it when it starts the ranks again.
2. For a process that never got so far: the port at which it meant to meet, and its lifetime.
3. For a source that knows neither, such as an older trace: the job's name.

A run that the ranks of another started, as for saving a checkpoint, is that run's helper.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from colltrace.errors import ColltraceError
from colltrace.format.records import Process
from colltrace.trace.log import RankLog
from colltrace.trace.sources import Source

# Ranks of one launch begin within this of each other's lifetimes, also by another host's clock.
_LAUNCH_SLACK_NS = 5 * 10**9
_BIRTH_PRECISION_NS = 10**7  # the kernel rounds a process's start down to a tick
_MAX_LOCAL_RANK = 1 << 12  # a larger one is damage


@dataclass(frozen=True)
class Run:
    """The processes that met in one initialization, or meant to."""

    name: str
    sources: dict[int, Source]  # by rank
    world_size: int
    started_wall_ns: int
    helper_of: str | None = None  # the run whose ranks started these processes


def find_runs(sources: Sequence[Source]) -> list[Run]:
    """The runs, oldest first."""
    launches = _find_launches(sorted(_without_duplicates(sources), key=_start))
    launches.sort(key=lambda launch: min(map(_start, launch)))
    taken: Counter[str] = Counter()
    return _with_helpers_marked([_as_run(launch, taken) for launch in launches])


def choose_run(runs: Sequence[Run], wanted: str | None) -> Run:
    """The run with a name, or else the newest that is no helper."""
    if wanted is None:
        return _default_run(runs)
    for run in runs:
        if run.name == wanted:
            return run
    names = ", ".join(run.name for run in runs)
    raise ColltraceError(f"there is no run named {wanted}. From oldest to newest: {names}")


def _default_run(runs: Sequence[Run]) -> Run:
    """The newest run that is no helper, or its twin if that made more calls."""
    jobs = [run for run in runs if run.helper_of is None]
    newest = (jobs or runs)[-1]
    twin = twin_of(newest, jobs)
    if twin is None:
        return newest
    return max(twin, newest, key=lambda run: len(_first(run).read()))


def twin_of(run: Run, runs: Sequence[Run]) -> Run | None:
    """The run of the same processes in another framework: a job may use both torch and MPI."""
    own = _first(run)
    for other in reversed(runs):
        for source in other.sources.values():
            if _is_one_process(own, source):
                return other
    return None


def _is_one_process(one: Source, other: Source) -> bool:
    """Whether two sources are one process's recordings of two frameworks."""
    first, second = one.process, other.process
    if first.framework == second.framework:
        return False
    if (first.host, first.pid) != (second.host, second.pid):
        return False
    began = max(first.started_wall_ns, second.started_wall_ns)
    return began <= min(_last_wall_ns(one), _last_wall_ns(other))


def _first(run: Run) -> Source:
    """The source of a run's lowest rank."""
    return next(iter(run.sources.values()))


def _start(source: Source) -> tuple[int, str]:
    """A key that orders sources by when their recording began."""
    return source.process.started_wall_ns, source.process.name


def _born_wall_ns(source: Source) -> int:
    """When a source's process began."""
    return source.process.born_wall_ns or source.process.started_wall_ns


def _last_wall_ns(source: Source) -> int:
    """When a source's process was last heard of. This reads the source."""
    process = source.process
    return process.started_wall_ns + source.read().last_ns - process.started_ns


def _without_duplicates(sources: Sequence[Source]) -> list[Source]:
    """The sources without copies, and without early failures that other sources account for."""
    unique = {(*_start(source), source.process.pid): source for source in sources}.values()
    recorded, ancestors = set(), set()
    for source in unique:
        if source.process.capture != "launcher":
            recorded.update(_lineage(source.process))
        if source.process.initialized:
            ancestors.update(_lineage(source.process)[1:])
    kept = []
    for source in unique:
        own_id = _lineage(source.process)[:1]
        if source.process.capture == "launcher" and not recorded.isdisjoint(own_id):
            continue  # its launcher wrote for a rank that did leave a trace
        if not source.process.initialized and not ancestors.isdisjoint(own_id):
            continue  # a launcher that had a rank's variables, and failed when its ranks did
        kept.append(source)
    return kept


def _lineage(process: Process) -> list[tuple[str, str]]:
    """A process and its ancestors, by ids that are unique among hosts."""
    return [(process.clock, entry) for entry in process.lineage]


# Grouping processes into launches


def _find_launches(sources: list[Source]) -> list[list[Source]]:
    """Group sources, which are in the order of their starts, by the module's three rules."""
    groups: defaultdict[tuple[str, str, str], list[Source]] = defaultdict(list)
    strays = []
    for source in sources:
        process = source.process
        if process.meeting:
            groups[process.framework, "meeting", process.meeting].append(source)
        elif process.born_wall_ns is not None:
            strays.append(source)
        else:
            groups[process.framework, "job", process.job].append(source)
    launches = []
    for group in groups.values():
        launches += _split_launches(group)
    return _with_strays(launches, strays)


def _split_launches(sources: list[Source]) -> list[list[Source]]:
    """Split the processes of one name where a process does not fit: the job was launched again."""
    launches = [_Launch()]
    for source in sources:
        if not launches[-1].has_place_for(source.process):
            earlier = launches.pop().sources
            cut = _first_of_next_launch(earlier, source.process)
            launches += _Launch(earlier[:cut]), _Launch(earlier[cut:])
        launches[-1].add(source)
    return [launch.sources for launch in launches]


def _first_of_next_launch(launch: list[Source], newcomer: Process) -> int:
    """Where a launch's sources end. A rank that it lacks may really be the first of the next."""
    if len(launch) < 2:
        return len(launch)
    # Only a launch's last starters can be in doubt, and only if they began nearer to the next.
    starts = [source.process.started_wall_ns for source in launch]
    gap, cut = max((starts[n] - starts[n - 1], n) for n in range(1, len(launch)))
    if gap < newcomer.started_wall_ns - starts[-1]:
        return len(launch)
    if not _Launch(launch[cut:]).has_place_for(newcomer):
        return len(launch)
    if any(_last_wall_ns(source) >= starts[cut] for source in launch[:cut]):
        return len(launch)
    return cut


class _Launch:
    """A run while its processes are being gathered."""

    def __init__(self, sources: Iterable[Source] = ()) -> None:
        self.sources: list[Source] = []
        self.ports: set[str] = set()
        self.jobs: set[str] = set()
        self.born_wall_ns = 1 << 63  # of its first process
        self._size: int | None = None
        self._ranks: set[int | None] = set()
        self._spawned: set[tuple[object, ...]] = set()
        self._attempts: dict[str, str] = {}  # of each node's launcher
        for source in sources:
            self.add(source)

    def add(self, source: Source) -> None:
        """Take in a process."""
        process = source.process
        self.sources.append(source)
        self.ports.add(process.port)
        self.jobs.add(process.job)
        self.born_wall_ns = min(self.born_wall_ns, _born_wall_ns(source))
        self._size = process.world_size or self._size
        self._ranks.add(process.rank)
        self._spawned.add(_spawn_slot(process))
        self._attempts[process.node] = process.launch

    def has_place_for(self, process: Process) -> bool:
        """Whether a process has this launch's size and launcher, and a rank that it lacks."""
        if None not in (self._size, process.world_size) and self._size != process.world_size:
            return False
        if self._attempts.get(process.node, process.launch) != process.launch:
            return False
        if process.rank is not None:
            return process.rank not in self._ranks
        if process.local_rank is None:
            return True
        return len(self.sources) != self._size and _spawn_slot(process) not in self._spawned

    @cached_property
    def _last_wall_ns(self) -> int:
        """When any of its processes was last heard of, as first asked."""
        return max(map(_last_wall_ns, self.sources))

    def overlaps(self, source: Source) -> bool:
        """Whether a process lived at the time of this launch. Reads only if births do not tell."""
        born = _born_wall_ns(source)
        if abs(born - self.born_wall_ns) <= _LAUNCH_SLACK_NS:
            return True
        if born < self.born_wall_ns:
            return self.born_wall_ns <= _last_wall_ns(source) + _LAUNCH_SLACK_NS
        if born <= _last_wall_ns(self.sources[-1]) + _LAUNCH_SLACK_NS:
            return True
        return born <= self._last_wall_ns + _LAUNCH_SLACK_NS


def _spawn_slot(process: Process) -> tuple[object, ...]:
    """A process's parent, and its place among that parent's children."""
    return process.clock, process.lineage[1:2], process.local_rank


def _with_strays(groups: list[list[Source]], strays: list[Source]) -> list[list[Source]]:
    """Add each process that met nobody to the launch that it meant to join, or to a new one."""
    if not strays:
        return groups
    launches = list(map(_Launch, groups))
    # Those that know their ranks go first, so that the others find the size of their launch.
    for stray in sorted(strays, key=lambda source: source.process.rank is None):
        launch = _launch_for(stray, launches)
        if launch is None:
            launches.append(_Launch([stray]))
        else:
            launch.add(stray)
    return [launch.sources for launch in launches]


def _launch_for(stray: Source, launches: list[_Launch]) -> _Launch | None:
    """The launch that a process meant to join: of its job's name if any, and nearest in time."""
    process = stray.process

    def distance(launch: _Launch) -> tuple[bool, int]:
        return process.job not in launch.jobs, abs(launch.born_wall_ns - _born_wall_ns(stray))

    fitting = [launch for launch in launches if _fits(process, launch)]
    for launch in sorted(fitting, key=distance):
        if launch.overlaps(stray):
            return launch
    return None


def _fits(process: Process, launch: _Launch) -> bool:
    """Whether a launch has a place for a process, and meets where the process meant to."""
    if process.framework != launch.sources[0].process.framework:
        return False
    if not launch.has_place_for(process):
        return False
    if process.port in launch.ports - {""}:
        return True
    if process.port and launch.ports != {""}:
        return False
    # A script may choose its port itself, after the point at which a rank failed.
    has_failed_early = not (process.initialized and launch.sources[0].process.initialized)
    return has_failed_early or process.job in launch.jobs


# Making runs of launches


@dataclass(frozen=True)
class _Numbered:
    """A process that has not learnt its rank, under a number that no other has."""

    source: Source
    rank: int

    @property
    def process(self) -> Process:
        """Its Process record, with the number as its rank."""
        return replace(self.source.process, rank=self.rank)

    def read(self) -> RankLog:
        """Its log, which says that the number is a guess."""
        log = self.source.read()
        log.process = replace(log.process, rank=self.rank)
        log.problems.append("the process never learnt its rank, so this number is a stand-in")
        return log


def _as_run(launch: list[Source], taken: Counter[str]) -> Run:
    """A launch under the name that most of its processes give it. `taken` counts earlier names."""
    names = Counter(source.process.run for source in launch)
    name = names.most_common(1)[0][0]
    taken[name] += 1
    if taken[name] > 1:
        name += f"~{taken[name]}"
    by_rank = _by_rank(launch)
    size = max(source.process.world_size or 0 for source in launch)
    return Run(
        name=name,
        sources=dict(sorted(by_rank.items())),
        world_size=max(max(by_rank) + 1, size),
        started_wall_ns=min(map(_start, launch))[0],
    )


def _by_rank(launch: list[Source]) -> dict[int, Source]:
    """A launch's sources by rank. One without takes the first free rank from its local rank on."""
    by_rank: dict[int, Source] = {}
    nameless = []
    for source in launch:
        if source.process.rank is None:
            nameless.append(source)
        else:
            by_rank[source.process.rank] = source
    lowest_free = 0
    for source in nameless:
        while lowest_free in by_rank:
            lowest_free += 1
        rank = max(lowest_free, min(source.process.local_rank or 0, _MAX_LOCAL_RANK))
        while rank in by_rank:
            rank += 1
        by_rank[rank] = _Numbered(source, rank)
    return by_rank


# Telling helpers from jobs


def _with_helpers_marked(runs: list[Run]) -> list[Run]:
    """The runs, with `helper_of` set on those that serve an earlier one."""
    ranks: dict[tuple[str, str], tuple[Run, Source]] = {}  # by their entries in a lineage
    marked = []
    for run in runs:
        served = _served_run(run, ranks)
        if served:
            run = replace(run, helper_of=served.helper_of or served.name)
        marked.append(run)
        for source in run.sources.values():
            process = source.process
            if process.lineage:
                ranks[process.clock, process.lineage[0]] = run, source
    return marked


def _served_run(run: Run, ranks: dict[tuple[str, str], tuple[Run, Source]]) -> Run | None:
    """The run that this one helps, if any. `ranks` holds the processes of the earlier runs."""
    for ancestor in _lineage(_first(run).process)[1:]:
        if ancestor in ranks and _is_helper(run, *ranks[ancestor]):
            return ranks[ancestor][0]
    return None


def _is_helper(run: Run, parents: Run, parent: Source) -> bool:
    """Whether a run that a rank started serves that rank's job, and is not the job itself."""
    child = _first(run).process
    if parents.world_size == 1 < run.world_size:
        return False  # a driver that tried something alone before it launched
    if (parent.process.framework, child.framework) == ("mpi", "torch"):
        return False  # MPI only carried the launcher to each host
    log = parent.read()
    if _was_initialized_at(log, child.started_ns):
        return True
    # A helper takes seconds to import torch, in which its rank may have ended.
    age_ns = child.started_wall_ns - _born_wall_ns(_first(run))
    born_ns = child.started_ns - age_ns + _BIRTH_PRECISION_NS
    return log.process.started_ns < born_ns and _was_initialized_at(log, born_ns)


def _was_initialized_at(log: RankLog, time_ns: int) -> bool:
    """Whether a rank was between its initialization and its finalization at a time of its clock."""
    if log.end and log.end.time_ns < time_ns:
        return False
    earlier = (log.calls.issued_ns < time_ns).nonzero()[0]
    if not len(earlier):
        return True
    return log.call(int(earlier[-1])).signature.op != "finalize"
