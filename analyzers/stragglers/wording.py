"""What all findings about slowness share."""

from collections.abc import Sequence
from typing import Any

from colltrace.analyzers.finding import Finding, Severity, Side
from colltrace.analyzers.model.timing.delays import Delays
from colltrace.analyzers.model.timing.gains import Gain
from colltrace.analyzers.text import duration

_MAX_SLOWDOWN_TOLD = 100  # beyond it, what is left of a step is mostly the error of measuring


def straggler_finding(
    pattern: str,
    severity: Severity,
    summary: str,
    hint: str,
    gain: Gain | None,
    *,
    sides: Sequence[Side] = (),
    details: Sequence[str] = (),
    **extra: Any,
) -> Finding:
    """A finding of the kind `straggler`, with the gain's figures and `extra` as JSON fields."""
    figures: dict[str, float | None] = dict.fromkeys(("slowdown", "step_ns", "mended_step_ns"))
    if gain is not None:
        figures["slowdown"] = round(gain.slowdown, 3)
        figures["step_ns"] = round(gain.step_ns)
        figures["mended_step_ns"] = round(gain.mended_step_ns)
    return Finding(
        "straggler",
        severity,
        summary,
        hint,
        sides=tuple(sides),
        details=tuple(details),
        extra={"pattern": pattern, **figures, **extra},
    )


def times_slower(gain: Gain) -> str:
    """The slowdown as text, such as "2.64x"."""
    if gain.slowdown > _MAX_SLOWDOWN_TOLD:
        return f"more than {_MAX_SLOWDOWN_TOLD}x"
    return f"{gain.slowdown:.3g}x"


def step_times(gain: Gain, condition: str, steps: str = "steps") -> str:
    """A line that says how long steps take, and how long they would under a condition."""
    now, then = duration(gain.step_ns), duration(gain.mended_step_ns)
    return f"{steps} take {now}; {then} {condition} (by {gain.basis})"


def step_name(found: Delays, column: int) -> str:
    """A column's step as text: "step 12", or "about step 12" where some are pooled or untimed."""
    if found.pooled > 1 or found.untimed[column - 1]:
        return f"about step {found.steps[column]}"
    return f"step {found.steps[column]}"
