"""One rank's calls in one lane, for a close comparison with another's."""

from functools import cached_property

import numpy as np

from colltrace.analyzers.model.history import call_tokens
from colltrace.analyzers.model.signatures import UNKNOWN, site_code, thread_code
from colltrace.format.journal import Kind
from colltrace.format.records import Frame, Signature
from colltrace.format.segment import Ints
from colltrace.trace.log import ABSENT, Call, LaneKey, RankLog
from colltrace.trace.symbols import resolve_frames

# What a rank may do between two calls, each with its singular and plural.
PASSES = {
    Kind.FORWARD: ("forward pass", "forward passes"),
    Kind.BACKWARD: ("backward pass", "backward passes"),
    Kind.STEP: ("optimizer step", "optimizer steps"),
    Kind.CALL: ("call on other groups", "calls on other groups"),
}
_BURST_NS = 1_000_000_000
_ENDS_OF_BURSTS = (Kind.WAIT, Kind.POLL, Kind.FAILED, Kind.BACKWARD, Kind.STEP)


class Sequence:
    """Indexed by `seq - first`. Of a history with gaps it holds the stretch around `near`."""

    def __init__(self, log: RankLog, key: LaneKey, near: int, first: int = 0) -> None:
        positions = log.lanes.get(key, np.empty(0, np.int64))
        positions = positions[np.argsort(log.seq[positions], kind="stable")]
        positions = positions[log.seq[positions] >= first]
        seq = log.seq[positions]
        stretch = seq - np.arange(len(seq))
        before = stretch[seq <= near]
        self.log = log
        self.positions = positions[stretch == before[-1]] if len(before) else positions[:0]
        self.first = int(log.seq[self.positions[0]]) if len(self.positions) else near

    def __len__(self) -> int:
        return len(self.positions)

    def call(self, at: int) -> Call:
        return self.log.call(int(self.positions[at]))

    @cached_property
    def tokens(self) -> Ints:
        return call_tokens(self.log, with_sites=False)[self.positions]

    @cached_property
    def sited(self) -> Ints:
        return call_tokens(self.log, with_sites=True)[self.positions]

    @cached_property
    def steps(self) -> Ints:
        return self.log.calls.step[self.positions]

    def sites(self, depth: int | None) -> Ints:
        """Call sites by their innermost frames, or by all their frames and their thread."""
        log = self.log
        table = [site_at_depth(s, log.frames(s.stack), depth) for s in log.signatures]
        return np.array(table, np.int64)[log.calls.signature[self.positions]]

    def done_before(self, kind: Kind) -> Ints:
        """For each call, how many of these the rank had made before it."""
        if kind is Kind.CALL:
            return self.positions - np.arange(len(self))
        times = np.sort(self.log.events_of(kind).time_ns)
        return np.searchsorted(times, self.log.calls.issued_ns[self.positions], "right")

    def breaks_off_after(self, at: int) -> bool:
        """Whether the record ends in a burst of asynchronous calls that began here or before."""
        log, since = self.log, int(self.positions[at])
        issued = log.calls.issued_ns
        if log.end or log.is_snapshot or log.last_ns - issued[-1] > _BURST_NS:
            return False
        waited = any((log.events_of(k).time_ns >= issued[since]).any() for k in _ENDS_OF_BURSTS)
        return not waited and bool((log.wait_ns[since:] == ABSENT).all())


def side_by_side(
    one: RankLog, other: RankLog, key: LaneKey, near: int
) -> tuple[Sequence, Sequence]:
    """Two sequences that start at the same position."""
    first = max(Sequence(log, key, near).first for log in (one, other))
    return Sequence(one, key, near, first), Sequence(other, key, near, first)


def site_at_depth(signature: Signature, frames: tuple[Frame, ...], depth: int | None) -> int:
    if signature.op == "barrier":
        return UNKNOWN
    return site_code(resolve_frames(frames), depth) ^ (0 if depth else thread_code(signature))
