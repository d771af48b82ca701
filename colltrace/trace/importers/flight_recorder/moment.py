"""Whether dumps show a job at a standstill, or one that was running when it was asked for them.

A dump does not say when it was taken, and a healthy job in mid-step also has ranks that wait for
others. So a job counts as moving, or as standing still, only on evidence. With evidence of neither,
it may be moving. docs/dumps.md lists the signs.
"""

from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from statistics import median_low

import numpy as np

from colltrace.format.segment import Ints
from colltrace.trace.importers.flight_recorder.counters import StatusFacts
from colltrace.trace.importers.flight_recorder.dump import (
    UNKNOWN,
    Dump,
    DumpCalls,
    Dumps,
    DumpWriter,
)
from colltrace.trace.importers.flight_recorder.groups import (
    JobGroup,
    JobGroups,
    distinct_groups,
    world_size,
)

_SECOND = 1_000_000_000
_NEVER = np.iinfo(np.int64).max
_WATCHDOG_PERIOD_NS = _SECOND // 10  # how often ProcessGroupNCCL looks for completed calls
_BRIEF_WAIT_NS = _SECOND  # no news in any job
_LONG_WAIT_NS = 60 * _SECOND  # beyond this, a file's time says nothing in favour of the job
_TIMES_USUAL_PAUSE = 3  # pauses vary, so up to this many times the usual one is no news either
_RECURRING = 3  # a pause counts as usual from its third time: start-up makes one or two long ones
_FILE_CLOCK_SLACK_NS = 2 * _SECOND  # archives keep whole seconds, or even ones
_TIMEOUT_SLACK = 0.05  # of a timeout, which does not run from quite the time of the entry
_DUMP_RETRY_NS = 15 * _SECOND  # a watchdog tries so long for a dump with stacks, then without


class _Overrun(Enum):
    """Why a rank has finished calls that another member never issued."""

    TIMED_OUT = auto()
    MAY_HAVE_FAILED = auto()  # its backend retires a call that fails like one that succeeds
    DUMPED_LATER = auto()


@dataclass
class DumpMoment:
    """How one rank's dump is to be read. With none of the first three set, the job stood still."""

    alive_ns: int = 0  # the time of the snapshot, where it is known or the job was moving
    is_moving: bool = False
    may_be_moving: bool = False
    overdue_from_ns: int = 0  # the time of issue of a call that was unfinished at its timeout
    doubted_from: dict[str, int] = field(default_factory=dict)  # by group: not done from this seq
    doubted_timed_out: bool = False  # whether those calls are known to have failed so
    settled_to: dict[str, int] = field(default_factory=dict)  # by group: done up to this seq

    @property
    def timed_out(self) -> bool:
        """Whether some call is known to have waited for as long as its group allows."""
        return self.doubted_timed_out or bool(self.overdue_from_ns)


class JobMoment:
    """The dumps of one launch side by side, as evidence of how the job stood at the time."""

    def __init__(self, dumps: Dumps, groups: JobGroups, facts: dict[int, StatusFacts]) -> None:
        self._dumps, self._groups, self._facts = dumps, groups, facts
        self._newest_ns = max(dump.newest_ns for dump in dumps.values())
        self._reached: dict[JobGroup, dict[int, int]] = {}  # each member's newest seq, if known
        self._finished: dict[JobGroup, int] = {}  # the newest seq that any member has finished
        for rank in dumps:
            self._note_progress(rank)
        self._issued_by_all = {group: min(seqs.values()) for group, seqs in self._reached.items()}
        self._overruns: dict[int, _Overrun] = {}
        for rank in dumps:
            overrun = self._overrun(rank)
            if overrun is not None:
                self._overruns[rank] = overrun

    @cached_property
    def waiting_ranks(self) -> set[int]:
        """The ranks with a call that is unfinished, or that cannot have succeeded yet."""
        ranks = set(self._overruns)
        for rank, dump in self._dumps.items():
            if dump.has_unfinished or not all(call.finished for call in self._facts[rank].calls):
                ranks.add(rank)
        return ranks

    @cached_property
    def lacks_dumps(self) -> bool:
        """Whether some rank of the job left no dump."""
        return any(group.lacks_dumps for group in distinct_groups(self._groups))

    def outdated(self) -> list[int]:
        """The few ranks whose dumps contradict the rest and are much older, so are left over."""
        ahead = {rank for rank, why in self._overruns.items() if why is _Overrun.DUMPED_LATER}
        suspects = set(ahead)
        for group, seqs in self._reached.items():
            met = UNKNOWN
            for rank in ahead & group.uses.keys():
                met = max(met, group.uses[rank].last_meeting)
            suspects.update(rank for rank, seq in seqs.items() if seq < met)
        limit_ns = self._newest_ns - _LONG_WAIT_NS
        old = sorted(rank for rank in suspects if 0 < self._dumps[rank].newest_ns < limit_ns)
        if 2 * len(old) >= len(self._dumps):
            return []
        return old

    def by_rank(self) -> dict[int, DumpMoment]:
        """How each rank's dump is to be read."""
        if self._was_moving():
            return {rank: self._in_motion(dump) for rank, dump in self._dumps.items()}
        moments = {rank: self._as_found(rank) for rank in self._dumps}
        taken = [dump.taken_ns for dump in self._dumps.values() if dump.taken_ns]
        if taken:
            usual_ns = median_low(taken)
            for rank, moment in moments.items():
                moment.alive_ns = self._dumps[rank].taken_ns or usual_ns
            return moments
        if any(moment.timed_out for moment in moments.values()) or self._looks_at_standstill():
            return moments
        for moment in moments.values():
            moment.may_be_moving = True
        return moments

    def _note_progress(self, rank: int) -> None:
        """Note how far a rank has come in each of its groups."""
        counted: dict[str, int] = {}
        for call in self._facts[rank].calls:
            counted[call.group] = max(call.seq, counted.get(call.group, UNKNOWN))
        for name, group in self._groups[rank].items():
            use = group.uses[rank]
            seq = max(use.highest, counted.get(name, UNKNOWN))
            if seq != UNKNOWN or self._dumps[rank].is_whole:
                self._reached.setdefault(group, {})[rank] = seq
            self._finished[group] = max(self._finished.get(group, UNKNOWN), use.last_finished)

    def _overrun(self, rank: int) -> _Overrun | None:
        """Why a rank has finished calls that another member never issued, if it has."""
        limits = {}
        for name, group in self._groups[rank].items():
            limit = self._issued_by_all.get(group, _NEVER)
            if group.uses[rank].last_finished > limit:
                limits[name] = limit
        if not limits:
            return None
        dump = self._dumps[rank]
        calls = dump.calls.unpack()
        beyond = calls.seq > calls.per_call([limits.get(kind.group, _NEVER) for kind in dump.kinds])
        return _explain_overrun(dump, calls, np.flatnonzero(beyond & calls.finished))

    def _was_moving(self) -> bool:
        """Whether the dumps are from different moments, or were written right after a call."""
        reasons = set(self._overruns.values())
        if _Overrun.TIMED_OUT in reasons:
            return False
        if _Overrun.DUMPED_LATER in reasons:
            return True
        if self.lacks_dumps:  # the others' calls may have failed at once, on a lost peer
            return False
        limit_ns = _TIMES_USUAL_PAUSE * (self._usual_pause_ns or 0)
        if not reasons:
            limit_ns = max(limit_ns, _BRIEF_WAIT_NS)
        return self._files_follow_within(min(limit_ns, self._shortest_timeout_ns // 2))

    def _in_motion(self, dump: Dump) -> DumpMoment:
        """How to read a dump of a moving job: as taken at the time of the newest call."""
        alive_ns = self._newest_ns
        if dump.newest_ns and _Overrun.DUMPED_LATER in self._overruns.values():
            alive_ns = dump.newest_ns
        return DumpMoment(alive_ns, is_moving=True)

    def _as_found(self, rank: int) -> DumpMoment:
        """What the other dumps correct in a rank's own, if all are from one moment."""
        dump, overrun = self._dumps[rank], self._overruns.get(rank)
        moment = DumpMoment(doubted_timed_out=overrun is _Overrun.TIMED_OUT)
        if rank in self.waiting_ranks:
            moment.overdue_from_ns = _overdue_from_ns(dump)
        for name, group in self._groups[rank].items():
            if group not in self._issued_by_all:
                continue
            issued_by_all = self._issued_by_all[group]
            if overrun is not None:
                moment.doubted_from[name] = issued_by_all + 1
            if not dump.queued:  # a caller may get to its dump before gloo retires the call
                moment.settled_to[name] = min(issued_by_all, self._finished[group])
        if overrun is None and not dump.shows_success:
            self._doubt_last_call(rank, moment)
        return moment

    def _doubt_last_call(self, rank: int, moment: DumpMoment) -> None:
        """Mark a rank's last call as timed out, if a member has no dump and the file time fits."""
        dump = self._dumps[rank]
        if not self.lacks_dumps or not dump.newest_ns:
            return
        calls = dump.calls.unpack()
        kind = dump.kinds[calls.kind[-1]]
        if not self._groups[rank][kind.group].lacks_dumps:
            return
        if _written_on_timeout(dump, dump.newest_ns, kind.timeout_ns):
            moment.doubted_timed_out = True
            moment.doubted_from[kind.group] = int(calls.seq[-1])

    def _looks_at_standstill(self) -> bool:
        """Whether undated dumps look as a hang leaves them, and as this job's pauses do not."""
        if not self.waiting_ranks:
            return False
        if all(dump.writer is DumpWriter.NCCL for dump in self._dumps.values()):
            is_before_timeout = self._files_follow_within(self._shortest_timeout_ns)
            return not is_before_timeout and self._watchdogs_have_caught_up()
        # The hook keeps a group's first timeout, which the job may have lowered since.
        is_brief = self._files_follow_within(_BRIEF_WAIT_NS)
        return not is_brief and self._only_waiting_ranks_dumped()

    def _watchdogs_have_caught_up(self) -> bool:
        """Whether no watchdog trails its device, in a job too brisk to allow that while it runs."""
        if self._usual_pause_ns is None or self._usual_pause_ns >= _WATCHDOG_PERIOD_NS:
            return False
        return not any(map(_watchdog_trails, self._dumps.values()))

    def _only_waiting_ranks_dumped(self) -> bool:
        """Whether each dump is of a waiting rank and a few left none, as on `nccl2`'s timeout.

        A request for dumps reaches all ranks. That backend's own failure dumps only its rank.
        Where half the dumps are absent, the rest may simply be all that was copied.
        """
        if not all(dump.queued for dump in self._dumps.values()):
            return False
        if len(self.waiting_ranks) < len(self._dumps):
            return False
        absent = world_size(self._dumps) - len(self._dumps)
        return absent == 1 or 0 < absent < len(self._dumps)

    @cached_property
    def _usual_pause_ns(self) -> int | None:
        """How long the job has been used to pause where it stands, if its dumps show that.

        What counts is the habit of the ranks that are in no call, since the others wait for them.
        """
        for ranks in (self._dumps.keys() - self.waiting_ranks, self.waiting_ranks):
            dumps = [self._dumps[rank] for rank in ranks]
            pauses = [pause for pause in map(_pause_after_last_call, dumps) if pause is not None]
            if pauses:
                return max(pauses)
        return None

    @cached_property
    def _shortest_timeout_ns(self) -> int:
        """The shortest timeout of any call."""
        timeouts = {_NEVER}
        for dump in self._dumps.values():
            timeouts.update(kind.timeout_ns for kind in dump.kinds)
        return min(timeouts - {0})

    def _files_follow_within(self, limit_ns: int) -> bool:
        """Whether all files were written so soon after the newest call. No copy can fake that."""
        quiet_ns = max(dump.modified_ns for dump in self._dumps.values()) - self._newest_ns
        return -_FILE_CLOCK_SLACK_NS < quiet_ns < min(limit_ns, _LONG_WAIT_NS)


def _explain_overrun(dump: Dump, calls: DumpCalls, rows: Ints) -> _Overrun | None:
    """Why these calls are finished although a member never issued them. None if they may be."""
    kinds = [dump.kinds[number] for number in calls.kind[rows]]
    timeout_ns = kinds[0].timeout_ns or _NEVER
    if calls.finished_after_ns[rows[0]] >= timeout_ns:  # an abort completes NCCL's kernels
        return _Overrun.TIMED_OUT
    meetings = sum(kind.synchronizes for kind in kinds)
    if dump.shows_success:
        return _Overrun.DUMPED_LATER if meetings else None
    if np.diff(calls.issued_ns[rows[0] :]).max(initial=0) >= timeout_ns:
        return _Overrun.TIMED_OUT
    if _written_on_timeout(dump, dump.newest_ns, kinds[0].timeout_ns):
        return _Overrun.TIMED_OUT
    # A job ends at its first failed call. But calls that are retired at issue can pile up.
    if meetings > 1 and not dump.lacks_completion:
        return _Overrun.DUMPED_LATER
    if meetings or rows[-1] == len(calls.call) - 1:
        return _Overrun.MAY_HAVE_FAILED
    return None


def _overdue_from_ns(dump: Dump) -> int:
    """When the first call that was still unfinished at its timeout was issued; 0 if none was."""
    calls = dump.calls.unpack()
    latest_ns = (calls.issued_ns + np.maximum(calls.finished_after_ns, 0)).max(
        initial=dump.taken_ns
    )
    seen = set()
    for row in np.flatnonzero(~calls.finished).tolist():
        kind, since_ns = dump.kinds[calls.kind[row]], int(calls.issued_ns[row])
        if kind.group in seen or not kind.timeout_ns:  # a group's oldest call times out first
            continue
        if kind.is_message and not dump.queued:  # it times out only while it is waited for
            since_ns = dump.newest_ns
        else:
            seen.add(kind.group)
        is_outlasted = latest_ns - since_ns >= kind.timeout_ns
        if is_outlasted or _written_on_timeout(dump, since_ns, kind.timeout_ns):
            return int(calls.issued_ns[row])
    return 0


def _written_on_timeout(dump: Dump, issued_ns: int, timeout_ns: int) -> bool:
    """Whether a file's time is so close to a call's timeout as a copy's would hardly be."""
    if not timeout_ns:
        return False
    slack_ns = timeout_ns * _TIMEOUT_SLACK
    writing_ns = _FILE_CLOCK_SLACK_NS
    if dump.queued:
        writing_ns += min(timeout_ns, _DUMP_RETRY_NS)
    late_ns = dump.modified_ns - issued_ns - timeout_ns
    return -slack_ns <= late_ns < writing_ns + slack_ns


def _watchdog_trails(dump: Dump) -> bool:
    """Whether the device had completed a call that ProcessGroupNCCL's watchdog had yet to see.

    A dump of only unfinished entries shows that as a call that it lacks and its status awaits.
    """
    if dump.has_unretired:
        return True
    calls = dump.calls.unpack()
    if (calls.finished_after_ns >= 0).any():  # so it is a dump of all entries
        return False
    unfinished = calls.select(~calls.finished)
    oldest = {}  # by local id: the seq of the group's oldest unfinished call, if that compares
    for name, rows in unfinished.rows_by_group(dump.kinds).items():
        use = dump.groups[name]
        oldest[use.local_id] = UNKNOWN if use.has_messages else int(unfinished.seq[rows[0]])
    for local_id, status in dump.status.items():
        if local_id not in oldest:
            if status.completed != status.enqueued:
                return True
        elif oldest[local_id] > max(status.completed, 0):
            return True
    return False


def _pause_after_last_call(dump: Dump) -> int | None:
    """How long a rank is used to pause after a call like its last one; None if nothing shows it.

    Where it has made no such call before, its pauses after any call count. A host that runs ahead
    hardly pauses, so the time that its device takes for such a call counts too.
    """
    calls = dump.calls.unpack()
    if dump.writer is DumpWriter.NCCL:  # what is left of finished batches shows no habit
        calls = calls.select(calls.finished_after_ns != UNKNOWN)
    if len(calls.call) < 2:
        return None
    alike = calls.kind[:-1] == calls.kind[-1]
    if not alike.any():
        alike[:] = True
    on_host = np.sort(np.diff(calls.issued_ns)[alike])
    pause_ns = int(on_host[-_RECURRING:][0])
    is_noticed = calls.finished_after_ns >= 0
    between_noticed = alike & is_noticed[:-1] & is_noticed[1:]
    on_device = np.diff(calls.issued_ns + calls.finished_after_ns)[between_noticed]
    if len(on_device):  # the median, since a watchdog notices many calls at once
        pause_ns = max(pause_ns, median_low(on_device.tolist()))
    return pause_ns
