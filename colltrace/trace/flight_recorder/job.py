"""The dumps of one run as its ranks' sources."""

from collections.abc import Iterator

from colltrace.format.records import Process
from colltrace.trace.flight_recorder.dump import Dump, Dumps
from colltrace.trace.flight_recorder.groups import JobGroup, join_groups, world_size
from colltrace.trace.flight_recorder.moment import DumpSummary
from colltrace.trace.flight_recorder.source import DumpSource, OwnGroup
from colltrace.trace.flight_recorder.status import read_status
from colltrace.trace.search import skipped

FRAMEWORK = "flight_recorder"

_ALWAYS = (
    "Flight Recorder keeps no reduce ops, roots, split sizes, settings or handles, "
    "so they are not compared"
)


def job_sources(name: str, dumps: Dumps, problems: list[str]) -> list[DumpSource]:
    world = world_size(dumps)
    groups = join_groups(dumps, world)
    counted = read_status(dumps, groups)
    snapshot = DumpSummary(dumps, groups, counted)
    if outdated := snapshot.outdated():
        reason = "it is older than the other dumps, and from another run or moment"
        problems += [skipped(dumps[rank].name, reason) for rank in outdated]
        return job_sources(name, {r: d for r, d in dumps.items() if r not in outdated}, problems)
    moments, hosts = snapshot.moments(), _hosts(dumps)
    times = [dump.oldest_ns for dump in dumps.values() if dump.oldest_ns]
    started_ns = min(times or [max(dump.modified_ns, 0) for dump in dumps.values()])
    all_whole = all(dump.is_whole for dump in dumps.values())
    job_limits = [_ALWAYS, *_job_limits(dumps, {g for by in groups.values() for g in by.values()})]
    if any(moment.is_moving for moment in moments.values()) and snapshot.is_in_mid_call:
        job_limits.append("the job was still moving when it was dumped, so waits are not judged")
    sources = []
    for rank, dump in dumps.items():
        process = Process(
            name=f"{name}-r{rank}",
            framework=FRAMEWORK,
            run=name,
            job=name,
            started_wall_ns=started_ns,
            started_ns=started_ns,  # a dump's times are wall-clock times
            rank=rank,
            world_size=world,
            host=hosts[rank],
            capture=FRAMEWORK,
            versions=dump.versions,
            limits=(*job_limits, *_own_limits(dump)),
        )
        own = {n: OwnGroup(g.id, g.name, g.members, g.is_listed) for n, g in groups[rank].items()}
        sources.append(DumpSource(process, dump, own, counted[rank], moments[rank], all_whole))
    return sources


def _hosts(dumps: Dumps) -> dict[int, str]:
    """Folders that each hold several ranks are taken for hosts."""
    folders = {rank: dump.name.rpartition("/")[0] for rank, dump in dumps.items()}
    are_hosts = 1 < len(set(folders.values())) < len(folders)
    paths = [folder.split("/") for folder in set(folders.values())]
    depth = next((n for n, names in enumerate(zip(*paths, strict=False)) if len(set(names)) > 1), 0)
    return {rank: path.split("/")[depth] if are_hosts else "" for rank, path in folders.items()}


def _job_limits(dumps: Dumps, groups: set[JobGroup]) -> Iterator[str]:
    if not all(dump.queued for dump in dumps.values()):
        yield "gloo's dumps hold no sends or receives, and do not mark a call that failed"
    if not all(group.is_listed for group in groups):
        yield "some groups list no members, so one that never used its group may be overlooked"
    if not any(use.members for dump in dumps.values() for use in dump.groups.values()):
        yield f"the job's size is not given, so any rank after {max(dumps)} is not missed"
    if not any(kind.frames for dump in dumps.values() for kind in dump.kinds):
        yield "these dumps hold no stacks, so calls are not compared by their source lines"


def _own_limits(dump: Dump) -> Iterator[str]:
    if not dump.newest_ns:
        yield "no entry in the dump, so only the counts of calls are compared"
    if dump.unplaced_entries:
        yield "entries without a peer or a group, or of an earlier initialization, are left out"
