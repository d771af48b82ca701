"""Which runs in a folder are attempts of one job, started again by its launcher or scheduler."""

import re
from collections.abc import Sequence

from colltrace.trace.runs import Run

# What the recorder adds to a job's id when it is started again.
_AGAIN = re.compile(r"(-(restart|requeue)\d+)+$")


def earlier_attempts(run: Run, runs: Sequence[Run]) -> list[Run]:
    """The attempts that came before a run, oldest first. `runs` is in the same order."""
    attempts = [run]
    for other in reversed(runs[: [one.name for one in runs].index(run.name)]):
        if other.helper_of is None and _was_started_again(other, attempts[0]):
            attempts.insert(0, other)
    return attempts[:-1]


def _was_started_again(earlier: Run, later: Run) -> bool:
    """Whether the later run is the earlier one's job, restarted or requeued."""
    before, after = (next(iter(run.sources.values())).process for run in (earlier, later))
    if before.framework != after.framework:
        return False
    if _counts_on(before.job, after.job) or _counts_on(before.scheduler_job, after.scheduler_job):
        return True
    # On several nodes the job's id does not count restarts, but the launchers live on.
    old, new = _launches(earlier), _launches(later)
    return any(old[launcher] != new[launcher] for launcher in old.keys() & new.keys())


def _counts_on(before: str, after: str) -> bool:
    """Whether the second id is the first with another count of restarts or requeues."""
    if before == after or not _AGAIN.search(after):
        return False
    return _AGAIN.sub("", before) == _AGAIN.sub("", after)


def _launches(run: Run) -> dict[tuple[str, str], str]:
    """Each launcher's name for this attempt, by the launcher's host and process."""
    launches = {}
    for source in run.sources.values():
        process = source.process
        if process.launch and len(process.lineage) > 1:
            launches[process.clock, process.lineage[1]] = process.launch
    return launches
