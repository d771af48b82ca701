"""One rank's calls in one lane, for a close comparison with another rank's."""

from functools import cached_property

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.history import call_tokens, stack_tokens
from colltrace.analyzers.model.signatures import UNKNOWN, site_code, thread_code
from colltrace.format.journal import Kind
from colltrace.format.records import Frame, Signature
from colltrace.format.segment import Ints
from colltrace.trace.log import ABSENT, Call, LaneKey, RankLog
from colltrace.trace.symbols import resolve_frames

# A rank that lived this long after its last call was not cut off before its next.
_BURST_NS = 1_000_000_000
_ENDS_OF_BURSTS = (Kind.WAIT, Kind.POLL, Kind.FAILED, Kind.BACKWARD, Kind.STEP)


class LaneCalls:
    """A rank's consecutive calls in one lane. A call's `index` here is its `seq - first`.

    Of a history with gaps it holds the stretch around the seq `near`, from the seq `first` on.
    A token is a number for a call, the same on every rank that makes that call.
    """

    def __init__(self, log: RankLog, key: LaneKey, near: int, first: int = 0) -> None:
        self.log = log
        self.positions = _stretch_around(log, key, near, first)
        self.first = int(log.seq[self.positions[0]]) if len(self.positions) else near

    def __len__(self) -> int:
        return len(self.positions)

    def call(self, index: int) -> Call:
        """The call at an index, with all that explains it."""
        return self.log.call(int(self.positions[index]))

    @cached_property
    def tokens(self) -> Ints:
        """Tokens by what all ranks must agree on."""
        return call_tokens(self.log, with_sites=False)[self.positions]

    @cached_property
    def site_tokens(self) -> Ints:
        """Tokens by that and by the user's lines, apart from a barrier's."""
        return call_tokens(self.log, with_sites=True)[self.positions]

    @cached_property
    def stacks(self) -> Ints:
        """Tokens by the operation and the whole stack, whatever the arguments."""
        return stack_tokens(self.log)[self.positions]

    @cached_property
    def stack_tokens(self) -> Ints:
        """Tokens by what all ranks must agree on and by the whole stack."""
        return self.tokens << 32 | self.stacks

    def is_from_new_stack(self, index: int) -> bool:
        """Whether the rank had never before called in this lane from a call's stack."""
        return self.stacks[index] not in self.stacks[:index]

    @cached_property
    def steps(self) -> Ints:
        """The step of each call; all 0 in a job that marks none."""
        return self.log.calls.step[self.positions]

    def sites(self, depth: int | None) -> Ints:
        """For each call, its `site_at_depth`."""
        log = self.log
        table = [site_at_depth(one, log.frames(one.stack), depth) for one in log.signatures]
        return np.array(table, np.int64)[log.calls.signature[self.positions]]

    def work_before(self, kind: Kind) -> Ints:
        """For each call, how many passes, steps or calls in other lanes the rank had made."""
        if kind is Kind.CALL:
            return self.positions - np.arange(len(self))
        times = np.sort(self.log.events_of(kind).time_ns)
        return np.searchsorted(times, self.log.calls.issued_ns[self.positions], "right")

    def passes_before(self, kind: Kind, index: int) -> int:
        """The passes or steps between a call and the one before; past the last call, since that."""
        made = [0, *self.work_before(kind).tolist(), len(self.log.events_of(kind).time_ns)]
        index = min(index, len(self))
        return int(made[index + 1] - made[index])

    def breaks_off_after(self, index: int) -> bool:
        """Whether the record ends in a burst of asynchronous calls that began here or before."""
        log, since = self.log, int(self.positions[index])
        issued = log.calls.issued_ns
        if log.end or not log.process.shows.heartbeats:
            return False
        if log.last_ns - issued[-1] > _BURST_NS:
            return False
        for kind in _ENDS_OF_BURSTS:
            if (log.events_of(kind).time_ns >= issued[since]).any():
                return False
        return bool((log.wait_ns[since:] == ABSENT).all())


def _stretch_around(log: RankLog, key: LaneKey, near: int, first: int) -> Ints:
    """The positions of the last run of consecutive seqs that begins at or before `near`."""
    positions = log.lanes.get(key, np.empty(0, np.int64))
    positions = positions[np.argsort(log.seq[positions], kind="stable")]
    positions = positions[log.seq[positions] >= first]
    seq = log.seq[positions]
    missing_before = seq - np.arange(len(seq))  # constant within a run
    earlier = missing_before[seq <= near]
    if not len(earlier):
        return positions[:0]
    stretch: Ints = positions[missing_before == earlier[-1]]
    return stretch


def side_by_side(
    evidence: Evidence, key: LaneKey, near: int, one: int, other: int
) -> tuple[LaneCalls, LaneCalls]:
    """Two ranks' calls around the seq `near`, cut so that equal indices are equal seqs."""
    one_log, other_log = evidence.trace.log(one), evidence.trace.log(other)
    first = max(LaneCalls(one_log, key, near).first, LaneCalls(other_log, key, near).first)
    return LaneCalls(one_log, key, near, first), LaneCalls(other_log, key, near, first)


def site_at_depth(signature: Signature, frames: tuple[Frame, ...], depth: int | None) -> int:
    """A code for the user's `depth` innermost lines; with None, for all and for the thread."""
    if signature.op == "barrier":
        return UNKNOWN
    site = site_code(resolve_frames(frames), depth)
    if depth is None:
        return site ^ thread_code(signature)
    return site
