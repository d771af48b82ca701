"""Whether dumps show a job at a standstill, or one that was running when it was asked for them.

A dump does not say when it was taken. Dumps are mostly made because of a hang, so they are read as
one unless something in them, or the time of their files, shows that the job was moving.
"""

from dataclasses import dataclass, field
from enum import Enum, auto
from statistics import median_low

import numpy as np

from colltrace.trace.flight_recorder.dump import UNFINISHED, UNKNOWN, Dump, Dumps
from colltrace.trace.flight_recorder.groups import JobGroup, JobGroups
from colltrace.trace.flight_recorder.status import Counted

_SECOND = 1_000_000_000
_WRITING_NS = 4 * _SECOND // 10  # from taking a dump to closing its file
_TIMES_PACE = 3
_LONGEST_PAUSE_NS = 60 * _SECOND
_FILE_CLOCK_SLACK_NS = 2 * _SECOND  # archives keep whole seconds, or even ones


class _Lead(Enum):
    """Why a rank has finished calls that another member never issued."""

    TIMED_OUT = auto()
    FAILED = auto()  # gloo retires a call that fails like one that succeeds
    DUMPED_LATER = auto()


@dataclass
class Moment:
    """How one rank's dump is to be read."""

    alive_ns: int = 0  # the time of the snapshot, where it is known or the job was moving
    is_moving: bool = False
    timed_out: bool = False  # how the calls below failed, if it is known
    failed_from: dict[str, int] = field(default_factory=dict)  # by group: a seq, and all after it
    settled_to: dict[str, int] = field(default_factory=dict)  # by group: finished up to this seq


class DumpSummary:
    def __init__(self, dumps: Dumps, groups: JobGroups, counted: dict[int, Counted]) -> None:
        self._dumps, self._groups = dumps, groups
        self._newest_ns = max(dump.newest_ns for dump in dumps.values())
        self._reached: dict[JobGroup, dict[int, int]] = {}  # each member's newest seq, if known
        self._finished: dict[JobGroup, int] = {}
        for rank, by_name in groups.items():
            for name, group in by_name.items():
                use, told = group.uses[rank], counted[rank].stand_ins
                seq = max([use.highest, *(one.seq for one in told if one.group == name)])
                if seq != UNKNOWN or dumps[rank].is_whole:
                    self._reached.setdefault(group, {})[rank] = seq
                self._finished[group] = max(self._finished.get(group, UNKNOWN), use.last_finished)
        self._common = {group: min(seqs.values()) for group, seqs in self._reached.items()}
        self._leads = {rank: lead for rank in dumps if (lead := self._lead(rank))}

    @property
    def is_in_mid_call(self) -> bool:
        uses = (use for dump in self._dumps.values() for use in dump.groups.values())
        return bool(self._leads) or any(use.is_open for use in uses)

    def outdated(self) -> list[int]:
        """A few dumps that contradict the rest and are much older: left from an earlier time."""
        ahead = {rank for rank, lead in self._leads.items() if lead is _Lead.DUMPED_LATER}
        suspects = set(ahead)
        for group, seqs in self._reached.items():
            met = max((use.last_meeting for r, use in group.uses.items() if r in ahead), default=-1)
            suspects.update(rank for rank, seq in seqs.items() if seq < met)
        limit = self._newest_ns - _LONGEST_PAUSE_NS
        old = sorted(rank for rank in suspects if 0 < self._dumps[rank].newest_ns < limit)
        return old if 2 * len(old) < len(self._dumps) else []

    def moments(self) -> dict[int, Moment]:
        leads = set(self._leads.values())
        if _Lead.TIMED_OUT not in leads:
            if _Lead.DUMPED_LATER in leads:
                times = {rank: d.newest_ns or self._newest_ns for rank, d in self._dumps.items()}
                return {rank: Moment(time_ns, is_moving=True) for rank, time_ns in times.items()}
            if self._files_are_fresh(0 if leads else _WRITING_NS):
                return {rank: Moment(self._newest_ns, is_moving=True) for rank in self._dumps}
        taken = [dump.taken_ns for dump in self._dumps.values() if dump.taken_ns]
        usual = median_low(taken) if taken else 0
        return {rank: self._at_standstill(rank, usual) for rank in self._dumps}

    def _at_standstill(self, rank: int, taken_ns: int) -> Moment:
        dump = self._dumps[rank]
        moment = Moment(dump.taken_ns or taken_ns)
        moment.timed_out = self._leads.get(rank) is _Lead.TIMED_OUT
        for name, group in self._groups[rank].items():
            common = self._common.get(group, UNKNOWN)
            if rank in self._leads and group in self._common:
                moment.failed_from[name] = common + 1
            if not dump.queued:  # a caller may get to its dump before gloo retires the call
                moment.settled_to[name] = min(common, self._finished[group])
        if not dump.queued and rank not in self._leads:
            self._doubt_last_call(rank, moment)
        return moment

    def _doubt_last_call(self, rank: int, moment: Moment) -> None:
        """With a member that left no dump, only the time of the file can show a timeout."""
        dump = self._dumps[rank]
        if all(len(group.uses) == group.size for group in self._groups[rank].values()):
            return
        calls = dump.calls.unpack()
        if len(calls.call):
            kind = dump.kinds[calls.kind[-1]]
            group = self._groups[rank][kind.group]
            if len(group.uses) < group.size and _dumped_on_timeout(dump, kind.timeout_ns):
                moment.timed_out, moment.failed_from[kind.group] = True, int(calls.seq[-1])

    def _lead(self, rank: int) -> _Lead | None:
        dump = self._dumps[rank]
        common = {name: self._common.get(group) for name, group in self._groups[rank].items()}
        uses = {name: group.uses[rank] for name, group in self._groups[rank].items()}
        passed = {n: seq for n, seq in common.items() if seq is not None and uses[n].highest > seq}
        if not any(uses[name].last_finished > seq for name, seq in passed.items()):
            return None
        calls, never = dump.calls.unpack(), np.iinfo(np.int64).max
        limits = np.array([passed.get(kind.group, never) for kind in dump.kinds])[calls.kind]
        rows = np.flatnonzero((calls.seq > limits) & (calls.finished_after_ns != UNFINISHED))
        kinds = [dump.kinds[kind] for kind in calls.kind[rows]]
        timeout_ns = kinds[0].timeout_ns or never
        if calls.finished_after_ns[rows[0]] >= timeout_ns:  # an abort completes NCCL's kernels
            return _Lead.TIMED_OUT
        meetings = sum(kind.synchronizes for kind in kinds)
        if dump.queued:
            return _Lead.DUMPED_LATER if meetings else None
        pauses = np.diff(calls.issued_ns[rows[0] :])
        if pauses.max(initial=0) >= timeout_ns or _dumped_on_timeout(dump, timeout_ns):
            return _Lead.TIMED_OUT
        if meetings > 1:
            return _Lead.DUMPED_LATER
        return _Lead.FAILED if meetings or rows[-1] == len(calls.call) - 1 else None

    def _files_are_fresh(self, floor_ns: int) -> bool:
        """Copying only makes a file look later, so its time can show movement but never a hang."""
        dumps = self._dumps.values()
        quiet_ns = max(dump.modified_ns for dump in dumps) - self._newest_ns
        timeouts = {kind.timeout_ns for dump in dumps for kind in dump.kinds[:1]} - {0}
        usual_ns = max(floor_ns, _TIMES_PACE * median_low(dump.pace_ns for dump in dumps))
        limit_ns = min(usual_ns, _LONGEST_PAUSE_NS, *(timeout // 2 for timeout in timeouts))
        return -_FILE_CLOCK_SLACK_NS < quiet_ns < limit_ns


def _dumped_on_timeout(dump: Dump, timeout_ns: int) -> bool:
    """The margin is narrow, since a copy may be made at any time."""
    late_ns = dump.modified_ns - dump.newest_ns - timeout_ns
    return timeout_ns > 0 and -timeout_ns // 20 <= late_ns < _FILE_CLOCK_SLACK_NS + timeout_ns // 20
