"""What a user can set about an analysis."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    """The settings of one analysis; docs/commands.md describes them."""

    ignore: Sequence[str] = ()  # kinds, or call sites such as "train.py:32" or "train.py"
    must_agree: Sequence[str] = ()  # further variables; may hold * and ?
    stall_limit: float | None = None  # seconds that a rank may keep others waiting
    min_slowdown: float = 1.1  # the least ratio of step times that is worth a finding
    min_delay: float = 0.01  # seconds a step; shorter delays may be the scheduler's

    def __post_init__(self) -> None:
        for name in ("ignore", "must_agree"):  # a string is a sequence too, of its letters
            if isinstance(value := getattr(self, name), str):
                object.__setattr__(self, name, (value,))
