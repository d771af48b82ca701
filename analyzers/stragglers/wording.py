"""What all findings about slowness share."""

from collections.abc import Sequence
from typing import Any

from colltrace.analyzers.finding import Finding, Severity, Side
from colltrace.analyzers.model.timing.gains import Gain
from colltrace.analyzers.text import duration


def slowness(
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
    figures = {
        "slowdown": gain and round(gain.slowdown, 3),
        "step_ns": gain and round(gain.step_ns),
        "mended_step_ns": gain and round(gain.mended_step_ns),
    }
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
    return f"{gain.slowdown:.3g}x" if gain.slowdown < 100 else f"{gain.slowdown:,.0f}x"


def what_if(gain: Gain, mended: str, steps: str = "steps") -> str:
    now, then = duration(gain.step_ns), duration(gain.mended_step_ns)
    return f"{steps} take {now}; {then} {mended} (by {gain.basis})"
