"""What a delay must clear to be told, all in terms of the two thresholds that a user can set."""

from dataclasses import dataclass
from typing import Any

from colltrace.analyzers.options import Options


@dataclass(frozen=True)
class Thresholds:
    slowdown: float
    delay_ns: float

    @classmethod
    def of(cls, options: Options) -> "Thresholds":
        return cls(options.min_slowdown, options.min_delay * 1e9)

    def could_matter(self, delay_ns: float, step_ns: float) -> bool:
        """Whether the slowdown is reached even if all of the delay holds the job up."""
        return delay_ns > 0 and delay_ns * self.slowdown >= (self.slowdown - 1) * step_ns

    def convicts(self, lost_ns: Any, steps: Any) -> Any:
        """For one rank. A scheduler is not unfair to the same one for long."""
        lasting = lost_ns >= 1000 * self.delay_ns
        return lasting | ((lost_ns >= steps * self.delay_ns) & (lost_ns >= 25 * self.delay_ns))

    def worth_a_note(self, lost_ns: float, steps: float) -> bool:
        return lost_ns >= max(steps, 100) * self.delay_ns

    def beyond_noise(self, delay_ns: float, slowdown: float) -> bool:
        """For a delay without a culprit, which is just what a busy machine causes too."""
        return delay_ns >= self.delay_ns * (6 if slowdown >= 2 else 50)
