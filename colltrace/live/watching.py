"""Watching a job that something else has launched, through its restarts."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from colltrace.analyzers.model.rank_state import RankStates
from colltrace.analyzers.text import plural
from colltrace.live.ending import HangHandler, HangPolicy
from colltrace.live.job import has_living_launcher
from colltrace.live.monitor import Monitor
from colltrace.live.snapshot import Snapshot

# A launcher that is called from a program which lives on, such as a notebook, never seems to end.
_RESTART_WITHIN_NS = 180 * 10**9


def watch(
    monitor: Monitor, first: Snapshot, policy: HangPolicy | None, say: Callable[[str], None]
) -> Iterator[Snapshot]:
    """A job's snapshots until it has ended. With a policy, a hopeless run's workers are ended."""
    handler = HangHandler(policy, say) if policy else None
    snapshot, hung = first, None
    while True:
        if hung and hung.report.run == snapshot.report.run:
            # The last word on an ended run is why it was, not how its ranks took the signal.
            snapshot = replace(hung, report=replace(hung.report, running=_is_heard(snapshot)))
        yield snapshot
        if not snapshot.report.running and not (monitor.may_restart or _may_restart_here(snapshot)):
            return
        was_ended = hung is not None and hung.evidence is snapshot.evidence
        if handler and not was_ended and handler.wants_end(snapshot, time.monotonic()):
            hung, workers = snapshot, plural(snapshot.report.world_size, "worker")
            say(f"the job could not go on: {monitor.end_workers():,} of {workers} ended.")
        time.sleep(monitor.pause_s)
        snapshot = monitor.snapshot()


def _may_restart_here(snapshot: Snapshot) -> bool:
    """Whether a run has just failed under a launcher that still runs on this host."""
    if snapshot.report.status == "ok":
        return False
    states = snapshot.evidence.survey(RankStates).values()
    if time.time_ns() - max(state.wall_ns(state.last_ns) for state in states) > _RESTART_WITHIN_NS:
        return False
    return any(has_living_launcher(state.process) for state in states)


def _is_heard(snapshot: Snapshot) -> bool:
    """Whether some rank is seen to run. One on a lost host is not waited for."""
    states = snapshot.evidence.survey(RankStates).values()
    return any(state.running and not state.why_unknown for state in states)
