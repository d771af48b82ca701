"""The memory of a rank that died, in words."""

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.rank_state import RankState
from colltrace.analyzers.text import duration, plural, size
from colltrace.format.journal import Kind

_LAST_STEPS = 10
_GROWTH = 1.2  # less than this ratio is noise of the allocator


def memory_lines(evidence: Evidence, state: RankState) -> list[str]:
    """Lines on the host's out-of-memory killer, and on the rank's memory in its last steps."""
    lines = []
    if state.reaped and state.reaped.oom_kills:
        killed = plural(state.reaped.oom_kills, "process", "processes")
        lines.append(f"its host killed {killed} for want of memory while the job ran")
    log = evidence.trace.log(state.rank)
    samples = log.events_of(Kind.MEMORY)
    if not len(samples.value):
        return lines
    steps_ns = log.events_of(Kind.STEP).time_ns[-_LAST_STEPS:]
    since_ns = int(steps_ns[0] if len(steps_ns) else samples.time_ns[0])
    first = max(int(np.searchsorted(samples.time_ns, since_ns, "right")) - 1, 0)
    before, last = int(samples.value[first]), int(samples.value[-1])
    line = f"rank {state.rank} was last seen to use {size(last)} of memory"
    if last >= before * _GROWTH:
        span = plural(len(steps_ns), "step") if len(steps_ns) else duration(log.last_ns - since_ns)
        line = f"rank {state.rank} grew from {size(before)} to {size(last)} in its last {span}"
    if state.process.memory_limit:
        line += f"; its host allows {size(state.process.memory_limit)} for all ranks"
    return [*lines, line]
