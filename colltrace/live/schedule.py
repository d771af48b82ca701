"""When a monitor runs the checks, which on a large job take many seconds."""

import math
from dataclasses import dataclass

_CHEAP_S = 0.2  # checks that take no longer need no pause of their own
_TIME_PER_WORK = 3  # with a cause they take a third of the time: the job may share the host
_RUNS_WITHOUT_PAUSE = 4  # enough for a stall, its limit, its end and a new fault
# Without a cause they take a tenth of the time, and do not run if a fault would have to wait.
PAUSE_PER_ROUTINE = 10
MAX_ROUTINE_S = 2


@dataclass(frozen=True)
class CheckRun:
    """One time that the checks ran. Times are on the monitor's clock."""

    started_s: float
    ended_s: float
    was_stalled: bool
    next_limit_s: float = math.inf  # when a wait that they saw will have lasted too long

    @property
    def cost_s(self) -> float:
        """How long they took."""
        return self.ended_s - self.started_s


class Schedule:
    """Lets the checks run at once when their verdict may have changed, and else seldom."""

    def __init__(self, first: CheckRun) -> None:
        self._rested_s = -math.inf  # when the pauses that earlier runs call for will have passed
        self.note(first)

    def note(self, run: CheckRun) -> None:
        """Remember that the checks have run."""
        self.last = run
        self._rested_s = max(self._rested_s, run.started_s) + run.cost_s * _TIME_PER_WORK

    def is_due(self, read_s: float, is_suspicious: bool, is_stalled: bool) -> bool:
        """Whether to run the checks on what a look has read that began at this time."""
        last = self.last
        if not (is_suspicious or is_stalled or last.was_stalled):
            since_s = read_s - last.ended_s
            return last.cost_s < MAX_ROUTINE_S and since_s >= last.cost_s * PAUSE_PER_ROUTINE
        if last.cost_s < _CHEAP_S:
            return True
        is_past_limit = is_stalled and read_s >= last.next_limit_s
        if is_suspicious or is_past_limit or is_stalled != last.was_stalled:
            return self._rested_s - read_s <= last.cost_s * _TIME_PER_WORK * (
                _RUNS_WITHOUT_PAUSE - 1
            )
        # A run that the limit fell into would delay the one that can give the verdict.
        return self._rested_s <= read_s < last.next_limit_s - last.cost_s
