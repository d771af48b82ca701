"""How much time must be lost to be worth telling, in terms of the two options that a user sets."""

from dataclasses import dataclass

import numpy as np

from colltrace.analyzers.model.timing.arrays import Floats
from colltrace.analyzers.options import Options
from colltrace.format.segment import Ints, Mask

# Multiples of `--min-delay`, which is about one time slice of a scheduler: 10 ms by default.
_LOST_STEADILY = 25  # a scheduler is seldom unfair to one rank in step after step
_LOST_AT_TIMES = 50  # it more easily stalls the same rank three times
_LOST_IN_SHORT_DELAYS = 1000  # delays below one slice count once they add up to this
_LOST_FOR_NOTE = 100  # less is not worth a user's attention
# A busy machine also causes delays that have no culprit. These it does not reach in one step:
_BEYOND_NOISE = 50
_BEYOND_NOISE_IF_DOUBLED = 6  # where the delay is half of the step


@dataclass(frozen=True)
class Thresholds:
    """The least slowdown and the least delay that count, and the rules that follow from them."""

    slowdown: float
    delay_ns: float

    @classmethod
    def of(cls, options: Options) -> "Thresholds":
        """The thresholds that a user's options set."""
        return cls(options.min_slowdown, options.min_delay * 1e9)

    def could_matter(self, delay_ns: float, step_ns: float) -> bool:
        """Whether a delay would reach the least slowdown, if all of it held the job up."""
        if delay_ns <= 0:
            return False
        return delay_ns * self.slowdown >= (self.slowdown - 1) * step_ns

    def enough_to_blame(self, lost_ns: Floats, steps: Ints, steady: Mask) -> Mask:
        """For each rank, whether it lost enough time, in its number of slow steps, to be named."""
        least = np.where(steady, _LOST_STEADILY, _LOST_AT_TIMES)
        in_long_delays = lost_ns >= np.maximum(steps, least) * self.delay_ns
        enough: Mask = in_long_delays | (lost_ns >= _LOST_IN_SHORT_DELAYS * self.delay_ns)
        return enough

    def lost_steadily(self, lost_ns: float) -> bool:
        """Whether this much time is enough to tell, if it was lost in step after step."""
        return lost_ns >= _LOST_STEADILY * self.delay_ns

    def adds_up(self, lost_ns: float) -> bool:
        """Whether this much time is enough to tell, however short the delays that make it up."""
        return lost_ns >= _LOST_IN_SHORT_DELAYS * self.delay_ns

    def worth_a_note(self, lost_ns: float, steps: float) -> bool:
        """Whether this much time, lost in so many steps, is worth telling without a culprit."""
        return lost_ns >= max(steps, _LOST_FOR_NOTE) * self.delay_ns

    def beyond_noise(self, delay_ns: float, slowdown: float) -> bool:
        """Whether a step's delay without a culprit is more than a busy machine causes."""
        if slowdown >= 2:
            return delay_ns >= _BEYOND_NOISE_IF_DOUBLED * self.delay_ns
        return delay_ns >= _BEYOND_NOISE * self.delay_ns
