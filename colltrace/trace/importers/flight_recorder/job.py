"""The dumps of one launch as its ranks' sources, each with what it cannot show."""

from collections.abc import Iterator
from dataclasses import replace

from colltrace.format.ops import ANY
from colltrace.format.records import DUMP_CAPABILITIES, Process
from colltrace.trace.importers.flight_recorder.counters import close_seq_gaps, read_status
from colltrace.trace.importers.flight_recorder.dump import UNKNOWN, Dump, Dumps, DumpWriter
from colltrace.trace.importers.flight_recorder.groups import (
    JobGroups,
    distinct_groups,
    join_groups,
    world_size,
)
from colltrace.trace.importers.flight_recorder.moment import DumpMoment, JobMoment
from colltrace.trace.importers.flight_recorder.source import DumpSource, OwnGroup
from colltrace.trace.importers.search import skipped

FRAMEWORK = "flight_recorder"

_OUTDATED = "it is older than the other dumps, and from another run or moment"
_UNNUMBERED = (
    "calls on a group with two backends are not compared: torch counts both as one, the ranks "
    "mixed them differently, and their first calls are gone (raise TORCH_FR_BUFFER_SIZE)"
)


def job_sources(name: str, dumps: Dumps, problems: list[str]) -> list[DumpSource]:
    """A source for each rank of one launch. Dumps that are left out are added to `problems`."""
    dumps = _with_common_backend(dumps)
    world = world_size(dumps)
    groups = join_groups(dumps, world)
    are_all_numbered = close_seq_gaps(dumps, groups)
    facts = read_status(dumps, groups)
    moment = JobMoment(dumps, groups, facts)
    outdated = moment.outdated()
    if outdated:
        problems += [skipped(dumps[rank].name, _OUTDATED) for rank in outdated]
        current = {rank: dump for rank, dump in dumps.items() if rank not in outdated}
        return job_sources(name, current, problems)
    moments = moment.by_rank()
    limits = [*_format_limits(dumps, groups), *_wait_limits(dumps, groups, moment, moments)]
    if not are_all_numbered:
        limits.append(_UNNUMBERED)
    started_ns, hosts = _start_ns(dumps), _hosts(dumps)
    numbers_messages = all(map(_can_number_messages, dumps.values()))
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
            host=hosts.get(rank, ""),
            capture=FRAMEWORK,
            capabilities=DUMP_CAPABILITIES,
            versions=dump.versions,
            limits=(*limits, *_own_limits(dump)),
            may_be_moving=moments[rank].may_be_moving,
        )
        own = {}
        for key, group in groups[rank].items():
            own[key] = OwnGroup(group.id, group.name, group.members, group.is_listed)
        sources.append(DumpSource(process, dump, own, facts[rank], moments[rank], numbers_messages))
    return sources


def _with_common_backend(dumps: Dumps) -> Dumps:
    """The dumps, with the others' backend filled in for those that have no entry to tell it by."""
    model = max(dumps.values(), key=lambda dump: bool(dump.newest_ns))
    filled = dict(dumps)
    for rank, dump in dumps.items():
        if not dump.newest_ns:
            filled[rank] = replace(
                dump,
                writer=model.writer,
                backend=model.backend,
                lacks_completion=model.lacks_completion,
            )
    return filled


def _start_ns(dumps: Dumps) -> int:
    """The time of the job's oldest entry, or failing that, of its oldest file."""
    times = [dump.oldest_ns for dump in dumps.values() if dump.oldest_ns]
    if times:
        return min(times)
    return max(min(dump.modified_ns for dump in dumps.values()), 0)


def _hosts(dumps: Dumps) -> dict[int, str]:
    """The ranks' hosts, where the dumps lie in folders that each hold several."""
    folders = {rank: tuple(dump.name.split("/")[:-1]) for rank, dump in dumps.items()}
    distinct = set(folders.values())
    if not 1 < len(distinct) < len(dumps):
        return {}
    depth = 0
    for level, names in enumerate(zip(*distinct, strict=False)):
        if len(set(names)) > 1:
            depth = level
            break
    return {rank: "".join(folder[depth : depth + 1]) for rank, folder in folders.items()}


def _can_number_messages(dump: Dump) -> bool:
    """Whether a dump shows how many messages went to and came from each peer before any given."""
    return dump.is_whole and all(kind.peer != ANY for kind in dump.kinds)


def _format_limits(dumps: Dumps, groups: JobGroups) -> Iterator[str]:
    """What dumps of this form cannot show, whatever the job did."""
    yield (
        "Flight Recorder keeps no reduce ops, roots, split sizes, settings or handles, "
        "so they are not compared"
    )
    if any(dump.writer is DumpWriter.GLOO for dump in dumps.values()):
        yield "gloo's dumps hold no sends or receives, and do not mark a call that failed"
    if any(map(_has_tagged_messages, dumps.values())):
        yield "the dumps hold no tags, so the sizes of sends and receives are not compared"
    for backend in {dump.backend for dump in dumps.values() if dump.lacks_completion}:
        yield (
            f"completion is missing: the {backend} backend does not tell Flight Recorder when a "
            "call ends, so a hang in a call that every rank has issued is not seen"
        )
    if not all(group.is_listed for group in distinct_groups(groups)):
        yield "some groups list no members, so one that never used its group may be overlooked"
    if not any(map(_lists_members, dumps.values())):
        yield f"the job's size is not given, so any rank after {max(dumps)} is not missed"
    if not any(dump.has_stacks for dump in dumps.values()):
        yield "these dumps hold no stacks, so calls are not compared by their source lines"


def _has_tagged_messages(dump: Dump) -> bool:
    """Whether a dump has sends or receives of a backend that matches them by tag."""
    return not dump.queued and any(kind.is_message for kind in dump.kinds)


def _lists_members(dump: Dump) -> bool:
    """Whether a dump's table has the ranks of any group."""
    return any(use.members for use in dump.groups.values())


def _wait_limits(
    dumps: Dumps, groups: JobGroups, moment: JobMoment, moments: dict[int, DumpMoment]
) -> Iterator[str]:
    """What these dumps lack to explain the calls that are unfinished in them."""
    if not moment.waiting_ranks:
        return
    rank = min(moment.waiting_ranks)
    dump = dumps[rank]
    if moments[rank].is_moving:
        yield "the job was still moving when it was dumped, so waits are not judged"
        return
    if moments[rank].may_be_moving:
        yield (
            "nothing shows whether the job stood still or was dumped in mid-step; a timeout shows "
            "in the files' times, which `cp -p`, `rsync -t` and tar keep"
        )
    if not dump.queued:
        return
    if dump.writer is DumpWriter.HOOK and moment.lacks_dumps:
        yield f"on {dump.backend} only a rank whose own call fails or times out leaves a dump"
    if _all_members_wait_in_one_call(groups) and not any(map(_shows_starts, dumps.values())):
        yield _no_starts_limit(dump)
    if any(map(_may_hide_batch, dumps.values())):
        yield "without stacks, a batch of sends and receives may be taken for single calls"


def _all_members_wait_in_one_call(groups: JobGroups) -> bool:
    """Whether some collective has been issued by all its members, and finished by none."""
    for group in distinct_groups(groups):
        issued_by_all = min(use.highest for use in group.uses.values())
        finished = max(use.last_finished for use in group.uses.values())
        if issued_by_all > finished and not group.lacks_dumps:
            return True
    return False


def _shows_starts(dump: Dump) -> bool:
    """Whether a dump says of its unfinished calls that the device has begun some."""
    calls = dump.calls.unpack()
    return bool((calls.started_after_ns[~calls.finished] != UNKNOWN).any())


def _no_starts_limit(dump: Dump) -> str:
    """The line for dumps that cannot tell a stalled device from those that wait for it."""
    cure = "TORCH_NCCL_ENABLE_TIMING=1 adds that"
    if dump.writer is DumpWriter.HOOK:
        cure = "record the job with COLLTRACE_DIR to see that"
    return f"the dumps do not say which devices had begun their unfinished calls; {cure}"


def _may_hide_batch(dump: Dump) -> bool:
    """Whether a dump has unfinished messages that may be one batch, though nothing marks them."""
    if dump.writer is not DumpWriter.HOOK or dump.has_stacks:
        return False
    calls = dump.calls.unpack()
    is_single = calls.per_call([kind.is_message and not kind.batched for kind in dump.kinds], bool)
    unfinished = is_single & ~calls.finished
    return bool((unfinished[:-1] & unfinished[1:]).any())


def _own_limits(dump: Dump) -> Iterator[str]:
    """What one rank's dump lacks."""
    if not dump.newest_ns:
        yield "no entry in the dump, so only the counts of calls are compared"
    if dump.unplaced_entries:
        yield "entries without a peer or a group, or of an earlier initialization, are left out"
