"""Replaying ranks' calls under the strictest rules that MPI allows.

A send waits for its receive, and a collective for all its members.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from colltrace.format.journal import Kind, Release, WaitFor
from colltrace.format.ops import ANY, Lane, lane_of
from colltrace.trace.log import ABSENT, RankLog


class Step(NamedTuple):
    """A rank issues a call, or waits until all parties to it have issued theirs."""

    meeting: Hashable  # the same for the two halves of a message, and for a collective's calls
    position: int
    waits: bool
    wildcard: bool


Scripts = dict[int, list[Step]]


def script_of(log: RankLog, count: int) -> list[Step]:
    waits = log.events_of(Kind.WAIT)
    one_of_many = log.column(waits, waits.detail) == WaitFor.ANY
    wait_ns = np.where(one_of_many, ABSENT, log.wait_ns)[:count].tolist()
    issued_ns = log.calls.issued_ns[:count].tolist()
    buffered = log.per_call([signature.send_mode == "buffered" for signature in log.signatures])
    completed = ((log.done_ns != ABSENT) & ~buffered)[:count].tolist()
    timed = []
    for step in _issuing_steps(log, count):
        at = step.position
        timed.append((issued_ns[at], False, at, step))
        if completed[at] and wait_ns[at] != ABSENT:
            timed.append((wait_ns[at], True, at, Step(step.meeting, at, True, step.wildcard)))
    # A wait after the last kept call may depend on one that is not kept.
    horizon_ns = issued_ns[-1] if count < len(log) and count else log.last_ns + 1
    return [step for time_ns, _, _, step in sorted(timed) if time_ns < horizon_ns]


def _issuing_steps(log: RankLog, count: int) -> Iterator[Step]:
    dones, releases = log.events_of(Kind.DONE), log.events_of(Kind.RELEASE)
    told = dones.value > 0
    sources, tags = log.column(dones, dones.value - 1, told), log.column(dones, dones.ref, told)
    void = (log.column(releases, releases.detail) == Release.CANCELLED) | (log.failure != ABSENT)
    messages: Counter[Hashable] = Counter()
    for at in np.flatnonzero(~void[:count]).tolist():
        signature = log.signatures[log.calls.signature[at]]
        group, lane = log.groups.get(signature.group), lane_of(signature.op)
        if group and lane is Lane.COLLECTIVE and signature.op != "neighbor_exchange":
            yield Step((group.id, int(log.seq[at]), signature.op), at, False, False)
        elif group and lane in (Lane.SEND, Lane.RECV) and signature.peer is not None:
            peer = int(sources[at]) if signature.peer == ANY else signature.peer
            tag = int(tags[at]) if signature.tag == ANY else signature.tag
            pair = (log.rank, peer) if lane is Lane.SEND else (peer, log.rank)
            messages[group.id, pair, tag, lane] += 1
            meeting = group.id, pair, tag, messages[group.id, pair, tag, lane]
            yield Step(meeting, at, False, signature.peer == ANY)


class StrictReplay:
    """Runs every rank as far as it can get. A party with no script is never waited for."""

    def __init__(self, scripts: Scripts) -> None:
        self._scripts = scripts
        self._next = dict.fromkeys(scripts, 0)
        self._absent: defaultdict[Hashable, dict[int, int]] = defaultdict(dict)
        for rank, script in scripts.items():
            for step in script:
                if not step.waits:
                    absent = self._absent[step.meeting]
                    absent[rank] = absent.get(rank, 0) + 1
        self._sleepers: defaultdict[Hashable, list[int]] = defaultdict(list)
        ready = list(scripts)
        while ready:
            ready += self._run(ready.pop())

    def _run(self, rank: int) -> list[int]:
        """Returns the ranks that it wakes."""
        script, woken = self._scripts[rank], []
        while self._next[rank] < len(script):
            step = script[self._next[rank]]
            absent = self._absent[step.meeting]
            if step.waits and absent:
                self._sleepers[step.meeting].append(rank)
                break
            if not step.waits:
                absent[rank] -= 1
                if not absent[rank]:
                    del absent[rank]
                if not absent:
                    woken += self._sleepers.pop(step.meeting, [])
            self._next[rank] += 1
        return woken

    def step_of(self, rank: int) -> Step:
        return self._scripts[rank][self._next[rank]]

    def cycles(self) -> list[list[int]]:
        """A rank with an open receive from any source might have got another message instead."""
        stuck = {rank for ranks in self._sleepers.values() for rank in ranks}
        sure = {rank for rank in stuck if not self._has_open_wildcard(rank)}
        awaited = {
            meeting: min(self._absent[meeting].keys() & sure, default=None)
            for meeting in self._sleepers
        }
        cycles, seen = [], set()
        for start in sorted(sure):
            route: list[int] = []
            rank: int | None = start
            while rank is not None and rank not in seen:
                seen.add(rank)
                route.append(rank)
                rank = awaited[self.step_of(rank).meeting]
            if rank in route:
                cycles.append(route[route.index(rank) :])
        return cycles

    def _has_open_wildcard(self, rank: int) -> bool:
        issued = self._scripts[rank][: self._next[rank]]
        return any(step.wildcard and self._absent[step.meeting] for step in issued)
