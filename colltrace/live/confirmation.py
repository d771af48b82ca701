"""Confirming, over several snapshots, that a job which looks hopeless may be ended.

One snapshot is not enough. Its ranks are read one after another, a rank on another host may be
seen as it was seconds ago, and a launcher that is about to restart its ranks leaves no record.
"""

from dataclasses import dataclass
from typing import NamedTuple

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.hangs.should_kill import is_hopeless
from colltrace.analyzers.model.rank_state import RankState, RankStates
from colltrace.live.snapshot import Snapshot
from colltrace.trace.liveness import Liveness

# After a rank has failed, torchrun gives the others 30 s to obey SIGTERM before it restarts them.
LAUNCHER_GRACE_S = 45


class _Status(NamedTuple):
    """Whether one rank lives, and when it was last heard from."""

    liveness: Liveness
    surely_alive: bool
    running: bool
    has_failed: bool
    last_ns: int

    @classmethod
    def of(cls, state: RankState) -> "_Status":
        """The status of a rank in this state."""
        has_failed = _has_failed(state)
        return cls(state.liveness, state.surely_alive, state.running, has_failed, state.last_ns)


@dataclass(frozen=True)
class _Standstill:
    """The first snapshot in which the job looked hopeless."""

    progress: tuple[str, int, int]  # the run, its ranks and its calls
    statuses: dict[int, _Status]
    since_s: float


class HangConfirmation:
    """Is shown each snapshot of a job, and says when the job may be ended."""

    def __init__(self, grace_s: float = 0) -> None:
        self._grace_s = grace_s  # for which the job must have looked hopeless
        self._standstill: _Standstill | None = None
        self._evidence: Evidence | None = None

    @property
    def is_counting(self) -> bool:
        """Whether the job looked hopeless in the last snapshot."""
        return self._standstill is not None

    def confirms(self, snapshot: Snapshot, now_s: float) -> bool:
        """Whether the job has looked hopeless without a break, and nothing unseen can save it."""
        evidence, report = snapshot.evidence, snapshot.report
        if evidence is self._evidence:  # the monitor has not judged again
            return False
        self._evidence = evidence
        if not is_hopeless(evidence, report):
            self._standstill = None
            return False
        statuses = {rank: _Status.of(one) for rank, one in evidence.survey(RankStates).items()}
        progress = report.run, len(statuses), report.calls
        first = self._standstill
        if first is None or first.progress != progress:
            self._standstill = _Standstill(progress, statuses, now_s)
            return False
        if now_s - first.since_s < self._grace_s:
            return False
        has_failure = any(status.has_failed for status in statuses.values())
        if has_failure and now_s - first.since_s < LAUNCHER_GRACE_S:
            return False
        if evidence.options.stall_limit is not None:
            return True  # the user has said how long a silent or busy rank may take
        return all(_is_accounted_for(first.statuses[rank], now) for rank, now in statuses.items())


def _has_failed(state: RankState) -> bool:
    """Whether a rank has ended in a way that its launcher may answer with a restart."""
    if state.running:
        return False
    if state.end is None:
        return True
    return state.end.how != "exit" or bool(state.end.code)


def _is_accounted_for(first: _Status, now: _Status) -> bool:
    """Whether a rank is known to be gone, or to be still where the trace shows it."""
    if now.liveness is Liveness.GONE:
        return True
    if not now.running:
        return False  # it is silent, or is still at work after an exception, as on a checkpoint
    return now.surely_alive or now.last_ns > first.last_ns
