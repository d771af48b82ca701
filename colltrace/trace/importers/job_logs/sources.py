"""The files of one job as its ranks' sources, each with what a log cannot show."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from colltrace.format.journal import Done, Kind
from colltrace.format.records import Capabilities, End, Error, Handling, Process
from colltrace.trace.builder import SegmentBuilder
from colltrace.trace.importers.job_logs.reports import (
    DEFAULT_GROUP,
    Counts,
    FailedCall,
    LogFile,
    RankReport,
)
from colltrace.trace.importers.search import skipped
from colltrace.trace.log import ABSENT
from colltrace.trace.sources import MemorySource

_NAME = "log"
_CAPABILITIES = Capabilities(
    heartbeats=False, waits=False, ending=False, exact_times=False, history=False, noun="log"
)
_MILLISECOND = 1_000_000
_UNNUMBERED_OPS = ("send", "recv", "coalesced")  # these have counters of their own
_QUOTED = 200  # characters of an error
_OTHER_JOB = "a newer log tells of the same ranks, so it is a copy or another job's"


def job_sources(files: list[LogFile], problems: list[str]) -> list[MemorySource]:
    """A source for each rank that the files tell of; none if no rank failed."""
    job = _joined(files, problems)
    if not any(report.has_failed for report in job.ranks.values()):
        if job.unranked_error:
            problems.append(f"the log has an error without a rank: {job.unranked_error[:_QUOTED]}")
        return []
    limits = tuple(_limits(job))
    world_size = max(job.world_size, max(job.ranks) + 1)
    _add_hosts(job, world_size)
    groups = _groups(job, world_size)
    process = Process(
        name=_NAME,
        framework=_NAME,
        run=_NAME,
        job=_NAME,
        started_wall_ns=max(job.modified_ns, 0),
        started_ns=0,
        world_size=world_size,
        capture=_NAME,
        capabilities=_CAPABILITIES,
        limits=limits,
    )
    sources = []
    for rank, report in sorted(job.ranks.items()):
        own = replace(process, name=f"{_NAME}-r{rank}", rank=rank, host=report.host, pid=report.pid)
        sources.append(_source(own, report, groups))
    return sources


def _joined(files: list[LogFile], problems: list[str]) -> LogFile:
    """The files as one. Of those in which the same rank fails, only the newest counts."""
    job = LogFile(_NAME, max((file.modified_ns for file in files), default=0))
    failed: set[int] = set()
    for file in sorted(files, key=lambda file: (file.modified_ns, file.name), reverse=True):
        speakers = {rank for rank, report in file.ranks.items() if report.calls or report.raised}
        if speakers & failed:
            problems.append(skipped(file.name, _OTHER_JOB))
            continue
        failed |= speakers
        _add_file(job, file)
    return job


def _add_file(job: LogFile, file: LogFile) -> None:
    """Add what a file says. A rank's own lines and its launcher's may lie in different files."""
    for rank, report in file.ranks.items():
        known = job.rank(rank)
        known.calls += report.calls
        known.counts = report.counts | known.counts
        known.places |= report.places
        known.raised = known.raised or report.raised
        if known.reaped is None:
            known.reaped, known.host, known.pid = report.reaped, report.host, report.pid
    for size, members in file.members.items():
        job.members[size] = members | job.members.get(size, {})
    job.world_size = max(job.world_size, file.world_size)
    job.unranked_error = job.unranked_error or file.unranked_error
    job.unranked_exception = job.unranked_exception or file.unranked_exception
    job.has_restarts |= file.has_restarts
    job.is_deduplicated |= file.is_deduplicated


def _add_hosts(job: LogFile, world_size: int) -> None:
    """Take hosts from NCCL's lines on the communicator of all ranks, also those of silent ranks."""
    for rank, (host, pid) in job.members.get(world_size, {}).items():
        if rank < world_size:
            report = job.rank(rank)
            report.host, report.pid = host, pid


def _groups(job: LogFile, world_size: int) -> dict[str, tuple[int, ...] | range]:
    """The ranks that are seen in each group whose calls can be compared."""
    if job.has_restarts:
        return {}
    members = defaultdict(list)
    claims: Counter[tuple[str, int]] = Counter()
    for rank, report in sorted(job.ranks.items()):
        for group, place in report.places.items():
            members[group].append(rank)
            claims[group, place] += 1
    # The parts of a split group may share one name, and then two ranks claim one place in it.
    shared = {group for (group, _), count in claims.items() if count > 1}
    groups = {group: tuple(members[group]) for group in members.keys() - shared}
    return {**groups, DEFAULT_GROUP: range(world_size)}


def _limits(job: LogFile) -> Iterator[str]:
    """What this log cannot show."""
    yield (
        "a log shows only the calls that failed: not the calls before them, settings or "
        "stragglers, nor where a rank was that made no call (to see those, set COLLTRACE_DIR)"
    )
    if job.world_size <= max(job.ranks):
        yield (
            f"the log does not give the job's size, so any rank after {max(job.ranks)} is not "
            "missed (NCCL_DEBUG=INFO gives it)"
        )
    if job.has_restarts:
        yield "the log holds several attempts, so the numbers of their calls are not compared"
    if job.is_deduplicated:
        yield "Ray left out lines that resemble another rank's (set RAY_DEDUP_LOGS=0)"
    if job.unranked_error and not _is_repetition(job):
        yield f"an error names no rank: {job.unranked_error[:_QUOTED]}"
    if job.unranked_exception and not any(own.calls or own.raised for own in job.ranks.values()):
        yield f"an exception names no rank: {job.unranked_exception[:_QUOTED]}"


def _is_repetition(job: LogFile) -> bool:
    """Whether the error without a rank is a rank's own again, as C++ prints it when it aborts."""
    for report in job.ranks.values():
        if any(job.unranked_error.startswith(call.message) for call in report.calls):
            return True
    return False


def _source(
    process: Process, report: RankReport, groups: dict[str, tuple[int, ...] | range]
) -> MemorySource:
    """One rank's failed calls, its last call in each other group, and its end."""
    builder = SegmentBuilder(process)
    refs = {}
    for group in report.places.keys() & groups.keys():
        name = "default" if group == DEFAULT_GROUP else group
        refs[group] = builder.group(group, groups[group], name=name)
    for group, counts in report.counts.items():
        if group in refs and all(call.group != group for call in report.calls):
            _add_last_call(builder, refs[group], counts)
    for call in report.calls:
        _add_failed_call(builder, refs.get(call.group or "", 0), call)
    _add_end(builder, report)
    return builder.source()


def _add_last_call(builder: SegmentBuilder, group: int, counts: Counts) -> None:
    """Add the last call that a rank made in a group. If it made none, its group alone says so."""
    if not counts.enqueued:
        return
    signature = builder.signature("unknown", group=group, mode="managed", queued=True)
    index = builder.call(signature, 0, seq=counts.enqueued - 1)
    if counts.completed >= counts.enqueued:
        builder.event(Kind.DONE, 0, index, detail=Done.UPPER_BOUND)


def _add_failed_call(builder: SegmentBuilder, group: int, call: FailedCall) -> None:
    """Add a call with its error. A log's clocks are not compared, so each call is made at 0."""
    seq = ABSENT
    if group and call.number and call.op not in _UNNUMBERED_OPS:
        seq = call.number - 1
    signature = builder.signature(
        call.op,
        group=group,
        stack=builder.stack(call.frames),
        mode="managed",
        queued=call.on_device,
        shapes=None if call.elements is None else ((call.elements,),),
    )
    index = builder.call(signature, 0, seq=seq)
    failed_ns = call.waited_ms * _MILLISECOND
    builder.event(Kind.FAILED, failed_ns, index, detail=call.failure)
    builder.note(Error(failed_ns, index, call.message))


def _add_end(builder: SegmentBuilder, report: RankReport) -> None:
    """Add the rank's own exception, and its launcher's word."""
    if report.reaped:
        builder.note(report.reaped)
    raised = report.raised
    if raised is None:
        return
    stack = builder.stack(raised.frames)
    if report.calls and not report.calls[0].on_device:  # it made that call in a handler
        builder.note(Handling(0, "", raised.name, raised.message, stack))
    else:
        builder.note(End(0, "exception", raised.name, raised.message, stack=stack))
