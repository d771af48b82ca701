"""Asking the members of a group what they did at one position."""

from collections import defaultdict
from dataclasses import dataclass, field

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.rank_state import RankStates, all_groups
from colltrace.analyzers.model.signatures import UNKNOWN, aspect_codes
from colltrace.trace.log import Call, LaneKey, RankLog

Calls = dict[int, Call]

_MAX_CAMPS = 64


@dataclass(frozen=True)
class _CallsAt:
    key: LaneKey
    seq: int

    def map(self, log: RankLog) -> Calls:
        position = log.position_of(self.key, self.seq)
        return {} if position is None else {log.rank: log.call(position)}

    def merge(self, left: Calls, right: Calls) -> Calls:
        left.update(right)
        return left


def calls_at(evidence: Evidence, key: LaneKey, seq: int) -> Calls:
    """At a hang most ranks are still in the call, and need not be read again."""
    states = evidence.survey(RankStates)
    calls, unread = {}, []
    for rank in evidence.derive(all_groups)[key.group].ranks:
        if rank in states and states[rank].reached.get(key, 0) > seq:
            waits = (wait for wait in states[rank].waits if wait.key == key)
            if call := next((wait.call for wait in waits if wait.call.seq == seq), None):
                calls[rank] = call
            else:
                unread.append(rank)
    if unread:
        calls |= evidence.trace.fold(_CallsAt(key, seq), unread)
    return dict(sorted(calls.items()))


@dataclass
class Camp:
    """Ranks whose calls at a position agree."""

    calls: Calls = field(default_factory=dict)

    @property
    def ranks(self) -> list[int]:
        return sorted(self.calls)

    @property
    def call(self) -> Call:
        return next(iter(self.calls.values()))


def camps_of(calls: Calls) -> list[Camp]:
    """The largest first. A call with unknown parts joins the largest camp that it fits."""
    by_codes: defaultdict[tuple[int, ...], Calls] = defaultdict(dict)
    for rank, call in sorted(calls.items()):
        by_codes[aspect_codes(call.signature, bool(call.group and call.group.inter))][rank] = call
    camps: list[tuple[tuple[int, ...], Camp]] = []
    for codes in sorted(by_codes, key=lambda c: (c.count(UNKNOWN), -len(by_codes[c]))):
        fitting = [camp for known, camp in camps[:_MAX_CAMPS] if _fit(codes, known)]
        if fitting:
            max(fitting, key=lambda camp: len(camp.calls)).calls.update(by_codes[codes])
        else:
            camps.append((codes, Camp(by_codes[codes])))
    return sorted((camp for _, camp in camps), key=lambda c: (-len(c.calls), min(c.calls)))


def witness(evidence: Evidence, key: LaneKey, camp: Camp) -> int:
    """The rank that got furthest, and so shows the most of what its camp did next."""
    states, codes = evidence.survey(RankStates), aspect_codes(camp.call.signature)
    alike = (rank for rank, call in camp.calls.items() if aspect_codes(call.signature) == codes)
    return max(alike, key=lambda rank: states[rank].reached.get(key, 0))


def _fit(one: tuple[int, ...], other: tuple[int, ...]) -> bool:
    return all(a == b or UNKNOWN in (a, b) for a, b in zip(one, other, strict=True))
