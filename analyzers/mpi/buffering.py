"""MPI code that only works because a send was buffered or a collective did not synchronize."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding, Side
from colltrace.analyzers.model.open_calls import freed_receives
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.mpi.strict_replay import Scripts, StrictReplay, script_of
from colltrace.analyzers.text import plural
from colltrace.analyzers.wording.calls import describe, sides_of
from colltrace.format.ops import Lane
from colltrace.trace.log import Call, RankLog

# The replay is Python for each call. These keep it well under a second.
_MAX_CALLS = 50_000
_MAX_CALLS_PER_RANK = 5_000
_MAX_RANKS = 1024
_MAX_RANKS_SHOWN = 8  # one by one, in a cycle or as sides
_SEND_HINT = (
    "MPI may make a send wait for its receive, and does so for larger messages. Use "
    "MPI_Sendrecv, or post the receive before the send with MPI_Irecv."
)
_COLLECTIVE_HINT = (
    "MPI may make any collective wait for all its members. Make these calls in the same "
    "order on all ranks, or use their non-blocking forms."
)


@dataclass
class _Opening:
    """The first calls of the ranks that can be replayed, and what had to be left out."""

    scripts: Scripts = field(default_factory=dict)
    has_later_calls: bool = False
    has_other_ranks: bool = False


class _Openings:
    """The survey that takes each MPI rank's first calls as a script."""

    def __init__(self, evidence: Evidence) -> None:
        self._limit = _calls_per_rank(evidence)

    def map(self, log: RankLog) -> _Opening:
        """One rank's script, if the order of its calls is known and can matter."""
        if log.process.framework != "mpi" or not _can_be_in_cycle(log):
            return _Opening()
        if freed_receives(log).any():  # a fault of its own, which hides what its receive took
            return _Opening()
        if log.rank >= _MAX_RANKS or not _has_known_order(log):
            return _Opening(has_other_ranks=True)
        count = min(log.calls_before_failure, self._limit)
        scripts = {log.rank: script_of(log, count)}
        return _Opening(scripts, has_later_calls=count < log.calls_before_failure)

    def merge(self, left: _Opening, right: _Opening) -> _Opening:
        """The scripts of two sets of ranks."""
        left.scripts.update(right.scripts)
        left.has_later_calls |= right.has_later_calls
        left.has_other_ranks |= right.has_other_ranks
        return left


def _calls_per_rank(evidence: Evidence) -> int:
    """How many of each rank's calls are replayed."""
    ranks = min(max(evidence.trace.world_size, 1), _MAX_RANKS)
    return min(_MAX_CALLS // ranks, _MAX_CALLS_PER_RANK)


def _can_be_in_cycle(log: RankLog) -> bool:
    """Whether a rank has more than one communicator's collectives, which alone keep one order."""
    lanes = [key.lane for key in log.lanes if key.lane is not Lane.CREATION]
    return lanes not in ([], [Lane.COLLECTIVE])


def _has_known_order(log: RankLog) -> bool:
    """Whether the log holds all of a rank's calls, and one thread made them."""
    threads = {s.thread for s in log.signatures if s.op not in ("init", "finalize")}
    return log.complete and len(threads) <= 1


def find(evidence: Evidence) -> Iterator[Finding]:
    """One warning for each set of lines at which the strict replay deadlocks."""
    opening = evidence.survey(_Openings)
    _note_limits(evidence, opening)
    replay = StrictReplay(opening.scripts)
    by_sites = defaultdict(list)
    for cycle in replay.cycles():
        calls = [evidence.trace.log(rank).call(replay.action_of(rank).position) for rank in cycle]
        by_sites[frozenset(site(call.frames) for call in calls)].append(calls)
    for cycles in by_sites.values():
        yield _finding(evidence, cycles)


def _note_limits(evidence: Evidence, opening: _Opening) -> None:
    """Say which ranks and calls the replay leaves out."""
    question = "whether the job relies on buffered sends"
    if opening.has_other_ranks:
        evidence.unchecked.append(
            f"{question} on ranks that call from several threads, have dropped their first calls, "
            f"or come after rank {_MAX_RANKS - 1:,}"
        )
    if opening.has_later_calls:
        limit = _calls_per_rank(evidence)
        evidence.unchecked.append(f"{question} after each rank's first {limit:,} calls")


def _finding(evidence: Evidence, cycles: list[list[Call]]) -> Finding:
    """The warning for cycles that are all at the same lines."""
    calls = []
    for cycle in cycles:
        calls += cycle
    ranks = tuple(sorted(call.rank for call in calls))
    luck, hint = "a collective did not synchronize", _COLLECTIVE_HINT
    if any(call.signature.op == "send" for call in calls):
        luck, hint = "a send was buffered", _SEND_HINT
    details = [f"cycle: {_route(evidence, cycles[0])}"]
    if len(cycles) > 1:
        details.append(f"{plural(len(cycles) - 1, 'more cycle')} at the same lines")
    return Finding(
        kind="deadlock",
        severity="warning",
        summary=f"{evidence.names.subject(ranks)} escaped a deadlock only because {luck}",
        hint=hint,
        culprits=ranks,
        sides=_sides(calls),
        details=tuple(details),
        group=calls[0].group.id if calls[0].group else None,
        step=calls[0].step,
    )


def _route(evidence: Evidence, cycle: list[Call]) -> str:
    """Such as "rank 0 -> rank 1 -> rank 0"."""
    hops = [evidence.names.label([call.rank]) for call in cycle[:_MAX_RANKS_SHOWN]]
    if len(cycle) > _MAX_RANKS_SHOWN:
        hops.append("...")
    return " -> ".join([*hops, hops[0]])


def _sides(calls: list[Call]) -> tuple[Side, ...]:
    """The calls as sides. Many are named without their peers, which would give each its own."""
    if len(calls) > _MAX_RANKS_SHOWN:
        return sides_of((call.rank, call.signature.op, call.frames) for call in calls)
    return sides_of((call.rank, describe(call.signature), call.frames) for call in calls)


ANALYZER = Analyzer(find, [_Openings])
