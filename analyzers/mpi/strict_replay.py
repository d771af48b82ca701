"""Replaying ranks' calls under the strictest rules that MPI allows.

A send waits for its receive, and a collective for all its members.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from colltrace.analyzers.model.channels import channel_ends
from colltrace.format.journal import Kind, Release, WaitFor
from colltrace.format.ops import ANY, Lane
from colltrace.format.segment import Ints
from colltrace.trace.log import ABSENT, RankLog


class ScriptStep(NamedTuple):
    """One thing that a rank does in the replay: it issues a call, or waits for one.

    A wait ends once all parties to the call have issued theirs. `MPI_Send` is an issue and then a
    wait; `MPI_Isend` is the issue alone, and the `MPI_Wait` for its request is the wait.
    """

    meeting: Hashable  # the same for the two halves of a message, and for a collective's calls
    position: int  # of the call in the rank's log
    waits: bool
    any_source: bool


Scripts = dict[int, list[ScriptStep]]  # by rank


def script_of(log: RankLog, count: int) -> list[ScriptStep]:
    """What a rank did with its first `count` calls, in the order in which it did so."""
    issued_ns = log.calls.issued_ns[:count].tolist()
    wait_ns = _binding_waits_ns(log)[:count].tolist()
    any_source = log.per_call([s.peer == ANY for s in log.signatures])[:count].tolist()
    timed = []
    for at, meeting in _meetings(log, count).items():
        timed.append((issued_ns[at], False, at, ScriptStep(meeting, at, False, any_source[at])))
        if wait_ns[at] != ABSENT:
            timed.append((wait_ns[at], True, at, ScriptStep(meeting, at, True, any_source[at])))
    horizon_ns = log.last_ns + 1
    if 0 < count < len(log):  # a wait after the last kept call may depend on one that is not kept
        horizon_ns = issued_ns[-1]
    return [action for time_ns, _, _, action in sorted(timed) if time_ns < horizon_ns]


def _binding_waits_ns(log: RankLog) -> Ints:
    """When the rank began a wait for each call that strict rules could have kept from ending.

    ABSENT for a wait that never ended, that another call could end, or that is for a buffered send.
    """
    waits = log.events_of(Kind.WAIT)
    one_of_many = log.column(waits, waits.detail) == WaitFor.ANY
    buffered = log.per_call([signature.send_mode == "buffered" for signature in log.signatures])
    return np.where(one_of_many | buffered | (log.done_ns == ABSENT), ABSENT, log.wait_ns)


def _meetings(log: RankLog, count: int) -> dict[int, Hashable]:
    """By position, the meeting of each of the first `count` calls that must meet others."""
    releases = log.events_of(Kind.RELEASE)
    cancelled = log.column(releases, releases.detail) == Release.CANCELLED
    wanted = ~cancelled & (log.failure == ABSENT)
    wanted[count:] = False
    meetings: dict[int, Hashable] = {}
    for key, positions in log.lanes.items():
        if key.lane is not Lane.COLLECTIVE:
            continue
        for at in positions[wanted[positions]].tolist():
            op = log.signatures[log.calls.signature[at]].op
            if op != "neighbor_exchange":  # which waits for its neighbours only
                meetings[at] = (key.group, int(log.seq[at]), op)
    for end in channel_ends(log):
        rows = np.array([end.positions, end.tags, end.ordinals])[:, wanted[end.positions]]
        for at, tag, ordinal in rows.T.tolist():
            meetings[at] = (end.channel, tag, ordinal)
    return meetings


class StrictReplay:
    """Every rank's script, run as far as it can get. A party with no script is never waited for."""

    def __init__(self, scripts: Scripts) -> None:
        self._scripts = scripts
        self._next = dict.fromkeys(scripts, 0)
        # For each meeting, the calls that each rank has yet to issue, and the ranks that wait.
        self._absent: defaultdict[Hashable, Counter[int]] = defaultdict(Counter)
        self._waiting: defaultdict[Hashable, list[int]] = defaultdict(list)
        for rank, script in scripts.items():
            for action in script:
                if not action.waits:
                    self._absent[action.meeting][rank] += 1
        ready = list(scripts)
        while ready:
            ready += self._run(ready.pop())

    def action_of(self, rank: int) -> ScriptStep:
        """The wait at which a rank is stuck."""
        return self._scripts[rank][self._next[rank]]

    def cycles(self) -> list[list[int]]:
        """The ranks of each deadlock, in the order in which they wait for each other."""
        awaited = self._awaited_ranks()
        cycles, seen = [], set()
        for start in sorted(awaited):
            route: list[int] = []
            rank: int | None = start
            while rank is not None and rank not in seen:
                seen.add(rank)
                route.append(rank)
                rank = awaited[rank]
            if rank in route:
                cycles.append(route[route.index(rank) :])
        return cycles

    def _run(self, rank: int) -> list[int]:
        """Advance a rank until it must wait, and return the ranks that this wakes."""
        script, woken = self._scripts[rank], []
        while self._next[rank] < len(script):
            action = script[self._next[rank]]
            if not action.waits:
                woken += self._arrive(rank, action.meeting)
            elif self._absent[action.meeting]:
                self._waiting[action.meeting].append(rank)
                break
            self._next[rank] += 1
        return woken

    def _arrive(self, rank: int, meeting: Hashable) -> list[int]:
        """Issue a rank's call, and return the ranks that waited for nothing else."""
        absent = self._absent[meeting]
        absent[rank] -= 1
        if not absent[rank]:
            del absent[rank]
        if absent:
            return []
        return self._waiting.pop(meeting, [])

    def _awaited_ranks(self) -> dict[int, int | None]:
        """For each rank that is sure to be stuck, the lowest such rank that it waits for."""
        stuck: set[int] = set()
        for ranks in self._waiting.values():
            stuck.update(rank for rank in ranks if not self._could_take_another_message(rank))
        awaited: dict[int, int | None] = {}
        for meeting, ranks in self._waiting.items():
            lowest = min(self._absent[meeting].keys() & stuck, default=None)
            awaited.update(dict.fromkeys(stuck.intersection(ranks), lowest))
        return awaited

    def _could_take_another_message(self, rank: int) -> bool:
        """Whether a rank has a receive from any source open, which another sender might end."""
        issued = self._scripts[rank][: self._next[rank]]
        return any(self._absent[action.meeting] for action in issued if action.any_source)
