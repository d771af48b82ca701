"""A position at which a group's ranks differ, and the sides that they form there."""

from collections import defaultdict
from dataclasses import dataclass, field

from colltrace.analyzers.divergence.classify import Diagnosis
from colltrace.analyzers.divergence.origin import UnequalWork
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.rank_state import RankState, RankStates, all_groups
from colltrace.analyzers.model.signatures import UNKNOWN, aspect_codes, codes_fit
from colltrace.format.journal import Kind
from colltrace.trace.log import Call, LaneKey, RankLog

Calls = dict[int, Call]  # by rank

# A call with unknown parts is tried against this many sides, and else makes a side of its own.
_MAX_SIDES_TRIED = 64


@dataclass
class DisputeSide:
    """Ranks whose calls at one position agree."""

    calls: Calls = field(default_factory=dict)

    @property
    def ranks(self) -> list[int]:
        return sorted(self.calls)

    @property
    def call(self) -> Call:
        """One of the calls, to stand for all."""
        return next(iter(self.calls.values()))

    def among(self, calls: Calls) -> "DisputeSide":
        """The same ranks with their calls at another position, if they made one."""
        return DisputeSide({rank: calls[rank] for rank in self.calls if rank in calls})


@dataclass(frozen=True)
class Dispute:
    """One position of a lane at which ranks differ, with all that is known of how and why.

    Say that rank 1 of three leaves out the backward pass of step 3, and so one all_reduce:

        seq          ...  9           ...  12          13
        ranks 0,2         all_reduce       all_reduce  all_reduce
        rank 1            all_reduce       all_reduce  barrier

    The dispute is at `seq` 13. Its usual side is ranks 0 and 2, its deviant side and its culprit
    rank 1, and its diagnosis a skip of one call. `unequal_work` says that before call 9, which is
    `began_with`, rank 1 made two forward passes and the others one.
    """

    key: LaneKey
    seq: int
    sides: list[DisputeSide]  # the usual one, the deviant one, then any others
    culprits: tuple[int, ...]
    diagnosis: Diagnosis
    swapped_with: tuple[Call, ...] = ()  # in a swap, the other call of each of the two sides
    unequal_work: UnequalWork | None = None
    began_with: Call | None = None  # the usual side's call that followed the unequal work
    # The two sides' forward passes, backward passes and steps just before that call, or this one.
    work_done: dict[Kind, tuple[int, int]] = field(default_factory=dict)
    from_new_stack: bool = False  # the culprits call from a stack that the job had never used
    showed_at: int | None = None  # the later seq at which a skip among look-alike calls showed
    silent: bool = False  # all ranks got through, and stayed in step
    agreed: int = 0  # calls before it that were seen to agree
    groups: int = 1  # on how many groups the same happened

    @property
    def usual(self) -> DisputeSide:
        """The side from which the diagnosis is told."""
        return self.sides[0]

    @property
    def deviant(self) -> DisputeSide:
        """The side that the diagnosis is about."""
        return self.sides[1]

    @property
    def calls(self) -> Calls:
        """The calls of all sides."""
        calls: Calls = {}
        for side in self.sides:
            calls.update(side.calls)
        return calls


@dataclass(frozen=True)
class _CallsAt:
    """A fold that reads each rank's call at one position."""

    key: LaneKey
    seq: int

    def map(self, log: RankLog) -> Calls:
        position = log.position_of(self.key, self.seq)
        if position is None:
            return {}
        return {log.rank: log.call(position)}

    def merge(self, left: Calls, right: Calls) -> Calls:
        left.update(right)
        return left


def calls_at(evidence: Evidence, key: LaneKey, seq: int) -> Calls:
    """The call that each member of a group made at one position, if it got that far."""
    states = evidence.survey(RankStates)
    calls, unread = {}, []
    for rank in evidence.derive(all_groups)[key.group].ranks:
        if rank not in states or states[rank].reached.get(key, 0) <= seq:
            continue
        # At a hang most ranks are still in the call, and need not be read again.
        call = _awaited_call(states[rank], key, seq)
        if call is None:
            unread.append(rank)
        else:
            calls[rank] = call
    if unread:
        calls |= evidence.trace.fold(_CallsAt(key, seq), unread)
    return dict(sorted(calls.items()))


def _awaited_call(state: RankState, key: LaneKey, seq: int) -> Call | None:
    """A rank's call at a position, if the rank still waits in it."""
    for wait in state.waits:
        if (wait.key, wait.call.seq) == (key, seq):
            return wait.call
    return None


def sides_by_agreement(calls: Calls) -> list[DisputeSide]:
    """Calls sorted into sides, the largest first. Unknown parts join the largest side they fit."""
    by_codes: defaultdict[tuple[int, ...], Calls] = defaultdict(dict)
    for rank, call in sorted(calls.items()):
        inter = call.group is not None and call.group.inter
        by_codes[aspect_codes(call.signature, inter)][rank] = call
    sides: list[tuple[tuple[int, ...], DisputeSide]] = []
    for codes in sorted(by_codes, key=lambda one: (one.count(UNKNOWN), -len(by_codes[one]))):
        fitting = [side for known, side in sides[:_MAX_SIDES_TRIED] if codes_fit(codes, known)]
        if fitting:
            max(fitting, key=lambda side: len(side.calls)).calls.update(by_codes[codes])
        else:
            sides.append((codes, DisputeSide(by_codes[codes])))
    return sorted((side for _, side in sides), key=lambda side: (-len(side.calls), min(side.calls)))


def furthest_rank(evidence: Evidence, key: LaneKey, side: DisputeSide) -> int:
    """The rank of a side that made the most calls, and so shows best what its side did next."""
    states, codes = evidence.survey(RankStates), aspect_codes(side.call.signature)
    alike = [rank for rank, call in side.calls.items() if aspect_codes(call.signature) == codes]
    return max(alike, key=lambda rank: states[rank].reached.get(key, 0))
