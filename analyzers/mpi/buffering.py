"""MPI code that only works because a send was buffered or a collective did not synchronize."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.mpi.strict_replay import Scripts, StrictReplay, script_of
from colltrace.analyzers.text import plural
from colltrace.analyzers.wording.calls import describe, sides_of
from colltrace.format.ops import Lane
from colltrace.trace.log import Call, RankLog

_MAX_CALLS = 50_000  # in all, so that the replay takes well under a second
_MAX_CALLS_PER_RANK, _MAX_RANKS = 5_000, 1024
_MAX_HOPS = 8
_HINTS = {
    True: "MPI may make a send wait for its receive, and does so for larger messages. Use "
    "MPI_Sendrecv, or post the receive before the send with MPI_Irecv.",
    False: "MPI may make any collective wait for all its members. Make these calls in the same "
    "order on all ranks, or use their non-blocking forms.",
}


@dataclass
class _Start:
    """The first steps of the ranks whose order is known."""

    scripts: Scripts = field(default_factory=dict)
    shortened: bool = False
    skipped: bool = False


def _limit(evidence: Evidence) -> int:
    return min(_MAX_CALLS // min(evidence.trace.world_size or 1, _MAX_RANKS), _MAX_CALLS_PER_RANK)


class _Starts:
    def __init__(self, evidence: Evidence) -> None:
        self._limit = _limit(evidence)

    def map(self, log: RankLog) -> _Start:
        if log.process.framework != "mpi" or not _can_cross(log):
            return _Start()
        threads = {s.thread for s in log.signatures if s.op not in ("init", "finalize")}
        if log.rank >= _MAX_RANKS or len(threads) > 1 or not log.complete:
            return _Start(skipped=True)
        count = min(log.calls_before_failure, self._limit)
        return _Start({log.rank: script_of(log, count)}, shortened=count < log.calls_before_failure)

    def merge(self, left: _Start, right: _Start) -> _Start:
        left.scripts.update(right.scripts)
        left.shortened |= right.shortened
        left.skipped |= right.skipped
        return left


def _can_cross(log: RankLog) -> bool:
    """A rank with nothing but one communicator's collectives can be no link of a cycle."""
    return len([key for key in log.lanes if key.lane is not Lane.CREATION]) > 1 or any(
        key.lane >= Lane.SEND for key in log.lanes
    )


def find(evidence: Evidence) -> Iterator[Finding]:
    start = evidence.survey(_Starts)
    question = "whether the job relies on buffered sends"
    if start.skipped:
        evidence.unchecked.append(
            f"{question} on ranks that call from several threads, have dropped their first calls, "
            f"or come after rank {_MAX_RANKS - 1:,}"
        )
    if start.shortened:
        evidence.unchecked.append(f"{question} after each rank's first {_limit(evidence):,} calls")
    replay = StrictReplay(start.scripts)
    alike = defaultdict(list)
    for cycle in replay.cycles():
        calls = [evidence.trace.log(rank).call(replay.step_of(rank).position) for rank in cycle]
        alike[frozenset(site(call.frames) for call in calls)].append(calls)
    yield from (_finding(evidence, cycles) for cycles in alike.values())


def _finding(evidence: Evidence, cycles: list[list[Call]]) -> Finding:
    calls = [call for cycle in cycles for call in cycle]
    ranks = tuple(sorted(call.rank for call in calls))
    sends = any(call.signature.op == "send" for call in calls)
    luck = "a send was buffered" if sends else "a collective did not synchronize"
    hops = [evidence.names.label([call.rank]) for call in cycles[0][:_MAX_HOPS]]
    details = [f"cycle: {' -> '.join([*hops, *['...'] * (len(cycles[0]) > _MAX_HOPS), hops[0]])}"]
    if len(cycles) > 1:
        details.append(f"{plural(len(cycles) - 1, 'more cycle')} at the same lines")
    # Each rank has another peer, which would give each a side of its own.
    words = {
        c.rank: describe(c.signature) if len(calls) <= _MAX_HOPS else c.signature.op for c in calls
    }
    return Finding(
        kind="deadlock",
        severity="warning",
        summary=f"{evidence.names.subject(ranks)} escaped a deadlock only because {luck}",
        hint=_HINTS[sends],
        culprits=ranks,
        sides=sides_of((call.rank, words[call.rank], call.frames) for call in calls),
        details=tuple(details),
        group=calls[0].group.id if calls[0].group else None,
        step=calls[0].step,
    )


ANALYZER = Analyzer(find, [_Starts])
