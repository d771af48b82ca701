"""When a wait has lasted too long. A trace cannot tell slow from stuck, so a limit decides."""

import math
from collections.abc import Iterable

from colltrace.analyzers.model.open_calls import SECOND, Wait
from colltrace.analyzers.model.rank_state import RankState, States
from colltrace.format.journal import Failure
from colltrace.trace.liveness import Liveness

# The default limits in seconds, by what could still explain the wait.
CALL_LIMIT_S = 5  # only a transfer or a kernel
WORK_LIMIT_S = 120  # a rank's own work at one line, such as a checkpoint
LONGEST_LIMIT_S = 600  # work that is seen to go on; this is also NCCL's default timeout
_TIMES_LONGEST_PAUSE = 3  # no limit is less than this many of the job's own pauses

SAME_CLOCK_SLACK_NS = SECOND // 10
_OTHER_CLOCK_SLACK_NS = 10 * SECOND  # hosts' wall clocks are taken to agree this well


class Patience:
    """The limits that hold in one trace."""

    def __init__(self, states: States, stall_limit_s: float | None) -> None:
        self._states = states
        self.stall_limit_s = stall_limit_s  # the user's
        self.next_limit_ns = math.inf  # until the first time that was asked about becomes too long
        self.running = any(s.running and s.liveness is Liveness.ALIVE for s in states.values())
        timed_out = [state for state in states.values() if state.failure is Failure.TIMEOUT]
        self.first_timeout = min(_failed_waits(timed_out), key=self._wall_end_ns, default=None)

    def is_overdue(self, wait: Wait, limit_s: float = CALL_LIMIT_S) -> bool:
        """Whether a wait has timed out, or outlasted what a healthy job would ask of it."""
        state = self._states[wait.call.rank]
        if state.failure is Failure.TIMEOUT:
            return True
        if state.undated:
            return self.stall_limit_s == 0 or not state.process.may_be_moving
        # Ranks time out one after another, and the first to do so may end the rest.
        if self.first_timeout and 2 * wait.age_ns >= max(self.first_timeout.age_ns, 2 * SECOND):
            return True
        return self.is_too_long(wait.age_ns, state, limit_s)

    def is_too_long(self, length_ns: int, state: RankState, limit_s: float) -> bool:
        """Whether a time without progress passes the user's limit, or else the default."""
        if self.stall_limit_s is not None:
            return self.reaches(length_ns, self.stall_limit_s * SECOND)
        if self.running:  # there is time to wait and see
            limit_s = max(limit_s, WORK_LIMIT_S)
        limit_ns = max(limit_s * SECOND, _TIMES_LONGEST_PAUSE * state.longest_pause_ns)
        return self.reaches(length_ns, limit_ns)

    def reaches(self, length_ns: int, limit_ns: float) -> bool:
        """Whether a time has reached a limit. If not, a monitor learns when to ask again."""
        if length_ns < limit_ns:
            self.next_limit_ns = min(self.next_limit_ns, limit_ns - length_ns)
        return length_ns >= limit_ns

    def came_too_late(self, state: RankState) -> bool:
        """Whether a rank stayed away for a whole timeout, and called once others had given up."""
        timeout = self.first_timeout
        if timeout is None or not state.away_ns:
            return False
        slack_ns = timeout.age_ns // 10  # ranks do not begin to wait at the same moment
        if state.away_ns < timeout.age_ns - slack_ns:
            return False
        called_ns = state.wall_ns(next(iter(_failed_waits([state]))).call.issued_ns)
        return called_ns > self._wall_end_ns(timeout) - slack_ns

    def lived_through(self, state: RankState, wait: Wait) -> bool:
        """Whether a rank still gave signs of life halfway through another's wait."""
        if 2 * state.idle_ns >= wait.age_ns:
            return True
        midway_ns = wait.since_ns + wait.age_ns // 2
        return not ended_before(state, self._states[wait.call.rank], midway_ns)

    def _wall_end_ns(self, wait: Wait) -> int:
        """The date at which a wait ended."""
        return self._states[wait.call.rank].wall_ns(wait.until_ns)


def ended_before(state: RankState, other: RankState, other_ns: int) -> bool:
    """Whether a rank's last sign of life precedes a time of another's. Doubt counts as yes."""
    if state.process.clock and state.process.clock == other.process.clock:
        return state.last_ns <= other_ns + SAME_CLOCK_SLACK_NS
    return state.wall_ns(state.last_ns) <= other.wall_ns(other_ns) + _OTHER_CLOCK_SLACK_NS


def _failed_waits(states: Iterable[RankState]) -> list[Wait]:
    """The waits of these ranks that ended in an error."""
    return [wait for state in states for wait in state.waits if wait.call.failure is not None]
