"""Where each rank stands when its log ends: the little that is kept of every rank."""

import re
from dataclasses import dataclass, replace

import numpy as np

from colltrace.analyzers.evidence import Evidence, Survey
from colltrace.analyzers.model.mpi_errors import end_by_mpi
from colltrace.analyzers.model.open_calls import Wait, find_waits, open_messages, unfinished
from colltrace.analyzers.model.threads import MAIN, Thread, find_threads, stack_between
from colltrace.analyzers.model.windows import WindowState, window_states
from colltrace.format.journal import Failure, Kind
from colltrace.format.ops import Lane, lane_of
from colltrace.format.records import Cut, End, Frame, Group, Process, Reaped
from colltrace.format.segment import Mask
from colltrace.trace.liveness import Liveness
from colltrace.trace.log import ABSENT, Call, LaneKey, RankLog

# An error of a wait that the recorder cannot see, such as a future's, shows only as an exception.
_TIMEOUT = re.compile(r"Timed out waiting \d+ms for|collective operation timeout")
LOST_PEER = re.compile(
    r"Connection (closed|reset) by (remote )?peer|Broken pipe|communicator was aborted"
)
_FRAMEWORK_ERROR = re.compile(r"RuntimeError|Dist\w*Error")
_STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_PROGRESS = (Kind.DONE, Kind.STEP, Kind.FORWARD, Kind.BACKWARD)


@dataclass(frozen=True)
class RankState:
    """One rank at the end of its log.

    A rank that made ten all_reduces on `default` and hangs in the last has `reached` 10 and
    `completed` 9 in that lane, and one wait. Times are on the rank's own clock.
    """

    process: Process
    device: str | None  # of its newest kind of call that has one
    groups: dict[str, Group]
    calls: int
    ignored_calls: int  # made after its communication had failed
    reached: dict[LaneKey, int]  # how many calls it has issued in each lane
    completed: dict[LaneKey, int]  # the seq of its first unfinished call there, or `reached`
    last_call: Call | None
    step: int
    backward_since_call: bool  # it has finished a backward pass since its last call
    waits: tuple[Wait, ...]  # oldest first
    open_messages: tuple[Call, ...]
    last_open_call: Call | None  # the newest that it left unfinished when it finalized
    threads: dict[str, Thread]
    windows: dict[str, WindowState]  # by the id of the window's group
    longest_pause_ns: int  # that ended well: between two calls, or in a wait
    away_ns: int  # how long it made no call before the one that failed
    away_stack: tuple[Frame, ...]  # where it was meanwhile
    running: bool
    liveness: Liveness
    surely_alive: bool  # by its lock; a fresh heartbeat may have been its last
    end: End | None
    end_stack: tuple[Frame, ...]
    wrote_end: bool  # otherwise only the dump of a fatal SIGTERM tells of the end
    got_sigterm: bool
    reaped: Reaped | None  # how its launcher saw it end
    finalize: Call | None  # the call with which it left all groups, if that was its last
    failure: Failure | None  # how its communication first failed
    broke_ns: int | None
    began_ns: int  # its first call after start-up
    active_ns: int  # its last progress
    ended_ns: int
    last_ns: int  # its last sign of life
    complete: bool  # the log goes back to its first call
    undated: bool  # a snapshot that does not say when it was taken
    why_unknown: str  # why its present state is not known, if it is not
    problems: tuple[str, ...]

    @property
    def rank(self) -> int:
        """Its global rank."""
        return self.process.rank or 0

    @property
    def idle_ns(self) -> int:
        """How long it is known to have lived without progress."""
        return max(0, self.ended_ns - self.active_ns)

    @property
    def stack(self) -> tuple[Frame, ...]:
        """Where the thread that made its last call, or else the main one, was seen since."""
        name = self.last_call.signature.thread if self.last_call else MAIN
        for wait in self.waits:
            if wait.blocks_thread and wait.call.signature.thread == name:
                name = MAIN
        return self.threads.get(name, Thread()).stack or self.threads[MAIN].stack

    @property
    def inside(self) -> Call | None:
        """A call that one of its threads is in, and that does not say whom it waits for."""
        return next((thread.inside for thread in self.threads.values() if thread.inside), None)

    @property
    def is_moving(self) -> bool:
        """Whether a thread still went from line to line in the later half of its idle time."""
        midway_ns = self.active_ns + self.idle_ns // 2
        return any(thread.moved_ns > midway_ns for thread in self.threads.values())

    @property
    def finished(self) -> bool:
        """Whether it has left of its own accord, with no error."""
        if self.failure is not None or self.why_unknown:
            return False
        if self.got_sigterm and self.finalize is None:
            return False
        if self.end is not None and self.wrote_end:
            return self.end.how == "exit" and not self.end.code
        return self.finalize is not None

    @property
    def crashed(self) -> bool:
        """Whether it ended with an error that did not come from its peers."""
        if self.end is None or self.failure is not None:
            return False
        if self.end.how == "exit":
            return bool(self.end.code) and not self.got_sigterm
        return self.end.name not in _STOP_SIGNALS

    @property
    def is_gone(self) -> bool:
        """Whether its process is known to have ended. One that is only silent is not."""
        return self.liveness is Liveness.GONE

    @property
    def interrupted(self) -> bool:
        """Whether it was told to stop."""
        if self.end is not None:
            return self.got_sigterm or self.end.name in _STOP_SIGNALS
        if self.reaped is not None:
            return self.reaped.by_launcher or self.reaped.signal in _STOP_SIGNALS
        return self.got_sigterm

    def made_after_crash(self, call: Call) -> bool:
        """Whether the main thread made a call after an uncaught exception, other than to leave."""
        if self.end is None or self.end.how != "exception" or call.issued_ns < self.end.time_ns:
            return False
        return call.signature.thread == MAIN and call.signature.op != "finalize"

    def wall_ns(self, time_ns: int) -> int:
        """A time of its own clock as a date."""
        return self.process.started_wall_ns + time_ns - self.process.started_ns


States = dict[int, RankState]


class RankStates(Survey):
    """The survey that gives every rank's state."""

    def map(self, log: RankLog) -> States:
        return {log.rank: _state(log)}

    def merge(self, left: States, right: States) -> States:
        left.update(right)
        return left


def all_groups(evidence: Evidence) -> dict[str, Group]:
    """Every group that some rank knows, by id."""
    groups: dict[str, Group] = {}
    for state in evidence.survey(RankStates).values():
        groups.update(state.groups)
    return groups


def exited_in_finalize(log: RankLog) -> bool:
    """Whether MPI ended the process inside MPI_Finalize, as MPICH does over an unread message."""
    end = log.end
    if end is None or end.how != "exit" or not end.code or not len(log):
        return False
    last = log.call(len(log) - 1)
    return last.signature.op == "finalize" and last.done_ns == ABSENT


def _state(log: RankLog) -> RankState:
    """Reduce a log to its state."""
    pending, active_ns, end = unfinished(log), _active_ns(log), end_by_mpi(log) or log.end
    if end and exited_in_finalize(log):
        end = replace(end, code=0)  # it had chosen to leave, and the status is MPI's
    waits = find_waits(log, pending, active_ns)
    last_call, finalize = _last_calls(log)
    failure, broke_ns = _first_failure(log, waits)
    away_ns, away_stack = _absence_before_failure(log, waits)
    reached = {key: int(log.seq.take(calls).max()) + 1 for key, calls in log.lanes.items()}
    step = last_call.step if last_call else 0
    return RankState(
        process=log.process,
        device=next((s.device for s in reversed(log.signatures) if s.device), None),
        groups=log.groups_by_id,
        calls=len(log) + log.dropped_calls,
        ignored_calls=len(log) - log.calls_before_failure,
        reached=reached,
        completed=_completed(log, pending, reached),
        last_call=last_call,
        step=int(log.events_of(Kind.STEP).value.max(initial=step)),
        backward_since_call=_backward_since(log, last_call),
        waits=waits,
        open_messages=open_messages(log, pending),
        last_open_call=_last_open_call(log, pending) if finalize else None,
        threads=find_threads(log),
        windows=window_states(log),
        longest_pause_ns=_longest_pause_ns(log),
        away_ns=away_ns,
        away_stack=away_stack,
        running=log.running,
        liveness=log.liveness,
        surely_alive=log.surely_alive,
        end=end,
        end_stack=log.frames(end.stack) if end else (),
        wrote_end=bool(log.notes_of(End)),
        got_sigterm=log.sigterm is not None,
        reaped=next(iter(log.notes_of(Reaped)), None),
        finalize=finalize,
        failure=failure,
        broke_ns=broke_ns,
        began_ns=_began_ns(log),
        active_ns=active_ns,
        ended_ns=log.ended_ns,
        last_ns=log.last_ns,
        complete=log.complete,
        undated=not (log.process.shows.heartbeats or len(log.events_of(Kind.HEARTBEAT).kind)),
        why_unknown=_why_unknown(log),
        problems=tuple(log.problems),
    )


def _last_calls(log: RankLog) -> tuple[Call | None, Call | None]:
    """The last call that has a line to show, and the finalize if that came last."""
    if not log.calls_before_failure:
        return None, None
    last = log.call(log.calls_before_failure - 1)
    if last.signature.op != "finalize":
        return last, None
    # A library may finalize at exit, from no line of the user's.
    placed = np.flatnonzero(log.per_call([bool(log.frames(s.stack)) for s in log.signatures]))
    if last.frames or not len(placed):
        return last, last
    return log.call(int(placed[-1])), last


def _last_open_call(log: RankLog, pending: Mask) -> Call | None:
    """The newest call before the last one that is not known to be complete."""
    positions = np.flatnonzero(pending[: log.calls_before_failure - 1])
    return log.call(int(positions[-1])) if len(positions) else None


def _began_ns(log: RankLog) -> int:
    """The time of the first call that creates no group; if there is none, the last sign of life."""
    firsts = [calls[0] for key, calls in log.lanes.items() if key.lane is not Lane.CREATION]
    return min(map(log.calls.issued_ns.item, firsts), default=log.last_ns)


def _active_ns(log: RankLog) -> int:
    """The time of the last call, completion or step, up to the first failure."""
    issued_ns = log.calls.issued_ns[: log.calls_before_failure].max(initial=0)
    latest_ns = max(int(issued_ns), log.process.started_ns)
    for kind in filter(log.has_events, _PROGRESS):
        times = log.events_of(kind).time_ns
        if log.broke_ns:
            times = times[times <= log.broke_ns]
        latest_ns = int(times.max(initial=latest_ns))
    return latest_ns


def _backward_since(log: RankLog, call: Call | None) -> bool:
    """Whether a whole backward pass came after a call."""
    if call is None or not log.has_events(Kind.BACKWARD):
        return False
    passes = int((log.events_of(Kind.BACKWARD).time_ns > call.issued_ns).sum())
    if call.signature.purpose == "gradients":  # made inside a pass, which has to end too
        passes -= 1
    return passes > 0


def _first_failure(log: RankLog, waits: tuple[Wait, ...]) -> tuple[Failure | None, int | None]:
    """How and when communication first failed, by a call's record or by the way the rank ended."""
    if log.broke_ns is not None:
        return log.call(int(np.argmax(log.failed_ns == log.broke_ns))).failure, log.broke_ns
    end = log.end
    # An OSError with these words is the job's own, from a file, a pipe or a download.
    if end is not None and _FRAMEWORK_ERROR.fullmatch(end.name):
        if waits and _TIMEOUT.search(end.message):
            return Failure.TIMEOUT, end.time_ns
        if LOST_PEER.search(end.message):
            return Failure.BROKEN, end.time_ns
    return None, None


def _absence_before_failure(log: RankLog, waits: tuple[Wait, ...]) -> tuple[int, tuple[Frame, ...]]:
    """The length of the gap before the call that failed, and where its thread was meanwhile."""
    for wait in waits:
        if wait.call.failure is not None:
            until_ns = wait.call.issued_ns
            times = np.concatenate((log.calls.issued_ns, log.returned_ns))
            since_ns = int(times[times < until_ns].max(initial=log.process.started_ns))
            thread = wait.call.signature.thread
            return until_ns - since_ns, stack_between(log, thread, since_ns, until_ns)
    return 0, ()


def _completed(log: RankLog, pending: Mask, reached: dict[LaneKey, int]) -> dict[LaneKey, int]:
    """For each lane, the seq of the first unfinished call."""
    if not pending.any():
        return reached
    completed = dict(reached)
    for key, calls in log.lanes.items():
        first = calls[pending.take(calls).argmax()]
        if pending[first]:
            completed[key] = int(log.seq[first])
    return completed


def _longest_pause_ns(log: RankLog) -> int:
    """The longest wait, or gap between calls. Start-up says nothing of the job's habits."""
    usual = log.per_call([lane_of(s.op) is not Lane.CREATION for s in log.signatures])
    usual[log.calls_before_failure :] = False
    # A wait that never returned comes out negative.
    waits = (log.returned_ns - log.wait_ns)[usual & (log.wait_ns != ABSENT)]
    # On a device, waits show only as gaps: the host stops wherever it needs a result.
    issued_ns = log.calls.issued_ns[usual]
    gaps = issued_ns[1:] - issued_ns[:-1]
    if not log.complete:  # the time across calls that are gone was no pause
        gone_before = (log.calls.call - np.arange(len(log)))[usual]
        gaps = gaps[gone_before[1:] == gone_before[:-1]]
    return int(max(waits.max(initial=0), gaps.max(initial=log.dropped_pause_ns)))


def _why_unknown(log: RankLog) -> str:
    """Why the log does not show the rank's last moments, if it does not."""
    for cut in log.notes_of(Cut):
        return f"recording stopped early ({cut.reason})"
    return "the end of the trace is lost" if log.lost_end else ""
