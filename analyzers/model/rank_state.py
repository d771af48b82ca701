"""Where each rank stands when its log ends: the little that is kept of every rank."""

import re
from dataclasses import dataclass, replace

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.open_calls import Wait, find_waits, open_messages, unfinished
from colltrace.format.journal import Failure, Kind
from colltrace.format.ops import Lane
from colltrace.format.records import Cut, End, Frame, Group, Process, Sample
from colltrace.format.segment import Ints, Mask
from colltrace.trace.log import ABSENT, Call, LaneKey, RankLog

# An error of a wait that the recorder cannot see, such as a future's, shows only as an exception.
_TIMEOUT = re.compile(r"Timed out waiting \d+ms for|collective operation timeout")
LOST_PEER = re.compile(
    r"Connection (closed|reset) by (remote )?peer|Broken pipe|communicator was aborted"
)
_FRAMEWORK_ERROR = re.compile(r"RuntimeError|Dist\w*Error")
_STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")
_SAMPLED_GAP_NS = 1_000_000_000
_PROGRESS = np.isin(np.arange(256), [Kind.DONE, Kind.STEP, Kind.FORWARD, Kind.BACKWARD])


@dataclass(frozen=True)
class RankState:
    process: Process
    groups: dict[str, Group]
    calls: int
    ignored_calls: int  # made after its communication had failed
    reached: dict[LaneKey, int]  # how many calls it has issued in each lane
    unfinished_from: dict[LaneKey, int]
    last_call: Call | None
    step: int
    backward_since_call: bool  # it has finished a backward pass since its last call
    waits: tuple[Wait, ...]
    open_messages: tuple[Call, ...]
    free_threads: bool  # a thread that communicates is not blocked, and may yet release the others
    user_threads: bool  # other threads run the user's code, and might yet communicate
    main_is_free: bool  # only other threads wait, and it does not wait for them
    longest_wait_ns: int  # of those that ended well
    stack: tuple[Frame, ...]  # where it was last seen outside a call
    running: bool
    end: End | None
    end_stack: tuple[Frame, ...]
    wrote_end: bool  # otherwise only the dump of a fatal SIGTERM tells of it
    got_sigterm: bool
    finalized: bool
    failure: Failure | None  # how its communication first failed
    broke_ns: int | None
    away_ns: int  # how long it made no call before the one that failed
    active_ns: int  # its last progress
    ended_ns: int
    last_ns: int
    complete: bool
    is_dump: bool
    timed_dump: bool  # a dump that says which calls its device has started
    undated: bool  # a dump of a standstill, which does not say how long that had lasted
    blind: str  # why its present state is unknown, if it is
    problems: tuple[str, ...]

    @property
    def rank(self) -> int:
        return self.process.rank or 0

    @property
    def idle_ns(self) -> int:
        """How long it is known to have lived without progress."""
        return max(0, self.ended_ns - self.active_ns)

    @property
    def finished(self) -> bool:
        """It has left of its own accord, with no error."""
        if self.failure is not None or self.blind or (self.got_sigterm and not self.finalized):
            return False
        if self.end is not None and self.wrote_end:
            return self.end.how == "exit" and not self.end.code
        return self.finalized

    @property
    def crashed(self) -> bool:
        """It ended with an error that did not come from its peers."""
        end = self.end
        if end is None or self.failure is not None or end.name in _STOP_SIGNALS:
            return False
        return end.how != "exit" or bool(end.code and not self.got_sigterm)

    @property
    def interrupted(self) -> bool:
        return self.got_sigterm or bool(self.end and self.end.name in _STOP_SIGNALS)

    def wall_ns(self, time_ns: int) -> int:
        return self.process.started_wall_ns + time_ns - self.process.started_ns


States = dict[int, RankState]


class RankStates:
    def __init__(self, evidence: Evidence) -> None:
        pass

    def map(self, log: RankLog) -> States:
        return {log.rank: _state(log)}

    def merge(self, left: States, right: States) -> States:
        left.update(right)
        return left


def all_groups(evidence: Evidence) -> dict[str, Group]:
    groups: dict[str, Group] = {}
    for state in evidence.survey(RankStates).values():
        groups.update(state.groups)
    return groups


def _state(log: RankLog) -> RankState:
    pending, active_ns, end = unfinished(log), _active_ns(log), log.end
    if end and exited_in_finalize(log):
        end = replace(end, code=0)  # it had chosen to leave, and the status is MPI's
    waits = find_waits(log, pending, active_ns)
    last_call, finalized = _last_call(log)
    failure, broke_ns = _first_failure(log, waits)
    away_ns, away_from_ns = _absence_before_failure(log, waits)
    backwards = log.events_of(Kind.BACKWARD).time_ns
    return RankState(
        process=log.process,
        groups=log.groups_by_id,
        calls=len(log),
        ignored_calls=len(log) - log.calls_before_failure,
        reached={key: int(log.seq[where].max()) + 1 for key, where in log.lanes.items()},
        unfinished_from=_unfinished_from(log, pending),
        last_call=last_call,
        step=int(log.events_of(Kind.STEP).value.max(initial=last_call.step if last_call else 0)),
        backward_since_call=_backward_since(log, last_call, backwards),
        waits=waits,
        open_messages=open_messages(log, pending),
        free_threads=_has_free_threads(log, waits),
        user_threads=_has_idle_user_threads(log, waits),
        main_is_free=_main_is_free(log, waits),
        longest_wait_ns=_longest_wait_ns(log) if waits else 0,
        stack=_last_stack(log, waits, away_from_ns, away_ns),
        running=log.running,
        end=end,
        end_stack=log.frames(end.stack) if end else (),
        wrote_end=bool(log.notes_of(End)),
        got_sigterm=log.sigterm is not None,
        finalized=finalized,
        failure=failure,
        broke_ns=broke_ns,
        away_ns=away_ns,
        active_ns=active_ns,
        ended_ns=log.ended_ns,
        last_ns=log.last_ns,
        complete=log.complete,
        is_dump=log.is_dump,
        timed_dump=log.is_dump and bool(len(log.events_of(Kind.DEVICE_START).kind)),
        undated=log.is_snapshot and not len(log.events_of(Kind.HEARTBEAT).kind),
        blind=_why_blind(log),
        problems=tuple(log.problems),
    )


def exited_in_finalize(log: RankLog) -> bool:
    """As MPICH does on finding a message that was never received."""
    end = log.end
    if not (end and end.how == "exit" and end.code and len(log)):
        return False
    last = log.call(len(log) - 1)
    unfinished_then = last.done_ns == ABSENT and last.issued_ns <= end.time_ns
    return last.signature.op == "finalize" and unfinished_then


def _last_call(log: RankLog) -> tuple[Call | None, bool]:
    """And whether it has finalized. Calls that a library made at exit have no line to show."""
    last = log.call(log.calls_before_failure - 1) if log.calls_before_failure else None
    if last is None or last.signature.op != "finalize":
        return last, False
    if last.frames:
        return last, True
    placed = log.per_call([bool(log.frames(signature.stack)) for signature in log.signatures])
    return next((log.call(int(at)) for at in np.flatnonzero(placed)[::-1]), last), True


def _active_ns(log: RankLog) -> int:
    limit = log.broke_ns or log.last_ns
    times = log.events.time_ns[_PROGRESS[log.events.kind & 0xFF]]
    issued = log.calls.issued_ns[: log.calls_before_failure]
    return int(
        max(times[times <= limit].max(initial=log.process.started_ns), issued.max(initial=0))
    )


def _backward_since(log: RankLog, call: Call | None, ends_ns: Ints) -> bool:
    if call is None or not len(ends_ns):
        return False
    own = call.signature.purpose == "gradients"  # made inside a pass, which has to end too
    return int((ends_ns > call.issued_ns).sum()) > own


def _first_failure(log: RankLog, waits: tuple[Wait, ...]) -> tuple[Failure | None, int | None]:
    if log.broke_ns is not None:
        return log.call(int(np.argmax(log.failed_ns == log.broke_ns))).failure, log.broke_ns
    end = log.end
    # An OSError with these words is the job's own, from a file, a pipe or a download.
    if end is not None and end.how == "exception" and _FRAMEWORK_ERROR.fullmatch(end.name):
        if waits and _TIMEOUT.search(end.message):
            return Failure.TIMEOUT, end.time_ns
        if LOST_PEER.search(end.message):
            return Failure.BROKEN, end.time_ns
    return None, None


def _absence_before_failure(log: RankLog, waits: tuple[Wait, ...]) -> tuple[int, int]:
    """The length and the start of the gap before the call that failed."""
    issued = [wait.call.issued_ns for wait in waits if wait.call.failure is not None]
    if not issued:
        return 0, 0
    times = np.concatenate((log.calls.issued_ns, log.returned_ns))
    before = int(times[times < min(issued)].max(initial=log.process.started_ns))
    if min(issued) - before < _SAMPLED_GAP_NS and _main_is_free(log, waits):
        return 0, 0  # a side thread's call, which says nothing of where the main thread stayed
    return min(issued) - before, before


def _unfinished_from(log: RankLog, pending: Mask) -> dict[LaneKey, int]:
    if not pending.any():
        return {}
    lanes = ((key, where[pending[where]]) for key, where in log.lanes.items())
    return {key: int(log.seq[where[0]]) for key, where in lanes if len(where)}


def _has_free_threads(log: RankLog, waits: tuple[Wait, ...]) -> bool:
    blocked = {wait.call.signature.thread for wait in waits}
    ended = {sample.thread for sample in log.notes_of(Sample) if not sample.stack}
    return bool(waits and {s.thread for s in log.signatures} - blocked - ended)


def _main_is_free(log: RankLog, waits: tuple[Wait, ...]) -> bool:
    if not waits or not all(wait.call.signature.thread for wait in waits):
        return False
    main = _thread_stacks(log).get("", ())
    return bool(main) and not any(f.library and f.function in ("join", "result") for f in main)


def _thread_stacks(log: RankLog) -> dict[str, tuple[Frame, ...]]:
    """Where each thread was last seen since the last call; nowhere, if it has ended."""
    since = int(log.calls.issued_ns.max(initial=0))
    return {s.thread: log.frames(s.stack) for s in log.notes_of(Sample) if s.time_ns >= since}


def _has_idle_user_threads(log: RankLog, waits: tuple[Wait, ...]) -> bool:
    blocked = {"", "callback", *(wait.call.signature.thread for wait in waits)}
    stacks = (stack for name, stack in _thread_stacks(log).items() if name not in blocked)
    return bool(waits) and any(not frame.library for stack in stacks for frame in stack)


def _longest_wait_ns(log: RankLog) -> int:
    """Waits for groups to form are start-up, and say nothing of the job's habits."""
    since = np.where(log.wait_ns == ABSENT, log.calls.issued_ns, log.wait_ns)
    lengths = np.where(log.returned_ns == ABSENT, 0, log.returned_ns - since)
    lanes = (where for key, where in log.lanes.items() if key.lane is not Lane.CREATION)
    return max((int(lengths[where].max()) for where in lanes), default=0)


def _last_stack(
    log: RankLog, waits: tuple[Wait, ...], away_from_ns: int, away_ns: int
) -> tuple[Frame, ...]:
    """Of the thread that made the last call; for a rank that failed, from before that call."""
    since = away_from_ns if away_ns else int(log.calls.issued_ns.max(initial=0))
    until = away_from_ns + away_ns if away_ns else log.ended_ns
    callers = {log.signatures[n].thread for n in log.calls.signature[-1:]}
    for thread in (*callers - {wait.call.signature.thread for wait in waits}, ""):
        for sample in reversed(log.notes_of(Sample)):
            if sample.thread == thread and sample.stack and since <= sample.time_ns <= until:
                return log.frames(sample.stack)
    return ()


def _why_blind(log: RankLog) -> str:
    for cut in log.notes_of(Cut):
        return f"recording stopped early ({cut.reason})"
    return "the end of the trace is lost" if log.lost_end else ""
