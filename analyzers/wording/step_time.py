"""The time of a step in words."""

from colltrace.analyzers.finding import StepTime
from colltrace.analyzers.text import duration, plural

_UNEVEN = 1.1  # the ratio of mean and median from which both are given
_BASES = {"device": " timed on the device", "enqueue": ", by when calls were enqueued"}


def step_time_in_words(time: StepTime) -> str:
    """Such as "A step takes 136 ms (over 39 steps)"."""
    text = f"A step takes {duration(time.mean_ns)}"
    shorter, longer = sorted((time.mean_ns, time.median_ns))
    if longer > _UNEVEN * shorter:
        text += f" on average, and the median one {duration(time.median_ns)}"
    return f"{text} (over {measured_steps(time)})"


def measured_steps(time: StepTime) -> str:
    """Such as "39 steps" or "128 repeats of the calls timed on the device"."""
    count = plural(time.steps, "step")
    if not time.marked:
        count = f"{plural(time.steps, 'repeat')} of the calls"
    return count + _BASES.get(time.basis, "")
