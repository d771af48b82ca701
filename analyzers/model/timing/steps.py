"""Cutting every rank's calls into the same steps, by its marks or by the period of its calls."""

import math
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colltrace.analyzers.evidence import Evidence
from colltrace.format.ops import WHEN_LASTING, Lane, lane_of
from colltrace.format.records import Signature
from colltrace.format.segment import Ints, Mask
from colltrace.trace.log import RankLog
from colltrace.trace.memo import by_identity

_Codes = NDArray[np.unsignedinteger[Any]]

MIN_REPEATS = 3  # what happens once or twice, as a compilation or a checkpoint, is an exception
_MIN_STEPS = MIN_REPEATS + 1  # the first step is start-up
MIN_JUDGED = 5  # in fewer steps, a test's few sleeps or a warm-up look just like a straggler
_SHORT_RUN = MIN_JUDGED + 1  # a run of no more steps cannot spare its last one
_PARTS = 16  # into how many equal parts a run without steps is cut, for sampling
_MAX_CALLS_TRIED = 256  # as the mark of a loop's turns; a real loop is found by the first few
_MAX_MICROBATCHES = 256  # how often a step's rarest call may come in it
_SCALAR_BYTES = 64  # a collective this small carries a loss or a flag, which not every step logs
_SAME_COUNT = 1.34  # counts of steps differ by more than 4 to 3 only if they count other things
_MAX_REMEMBERED_CALLS = 1 << 17  # of a rank, so that what is remembered stays small
_MIN_LOOP_SHARE = 1 / 4  # of a rank's calls lie in its main loop; a smaller loop is set-up


class _Trust(IntEnum):
    """How well the repeats of a call show the steps of a job."""

    NEVER = 0  # set-up
    OCCASIONAL = 1  # barriers, gathers and objects, as around a checkpoint
    SCALAR = 2  # such as a logged loss
    PAYLOAD = 3


@dataclass(frozen=True)
class Steps:
    """The steps of a run, which are the same on all ranks.

    A job whose optimizer steps 100 times has `numbers` 0 to 99, and is `marked`. One that only
    repeats its calls 100 times has the same numbers, and is not. Steps 1 to 98 are `judged`.
    """

    numbers: Ints
    marked: bool = False
    periodic: bool = True  # False: these are only equal parts of the run
    calls: int = 1  # of one rank in one step

    def __len__(self) -> int:
        return len(self.numbers)

    @cached_property
    def judged(self) -> Mask:
        """The steps that can be compared: not start-up, nor the last, which may be ragged."""
        judged = np.full(len(self), self.periodic)
        judged[0] = False
        if len(self) > _SHORT_RUN:
            judged[-1] = False
        return judged

    def bounds(self, log: RankLog) -> Ints:
        """The position of each step's first call in a log, and the one at which the last ends."""
        count = log.calls_before_failure
        if self._has_same_marks(log):
            edges = np.append(self.numbers, self.numbers[-1] + 1)
            return np.maximum.accumulate(log.calls.step[:count]).searchsorted(edges)
        if self.periodic:
            starts = _loop_starts(log)
            if len(starts):
                return np.append(starts, count).take(self._turns(log, len(starts)), mode="clip")
        return np.linspace(0, count, len(self) + 1).astype(np.int64)

    def _has_same_marks(self, log: RankLog) -> bool:
        """Whether a rank's marks count these steps. With two optimizers, they run twice as fast."""
        marks = log.calls.step
        if not self.marked or marks[-1] <= marks[0]:
            return False
        return bool(marks[-1] <= _SAME_COUNT * self.numbers[-1] + 2)

    def _turns(self, log: RankLog, count: int) -> Ints:
        """Which of the `count` turns of a rank's loop begins each step, and which ends the last."""
        turns = np.arange(len(self) + 1)
        if max(count, len(self)) > _SAME_COUNT * min(count, len(self)):
            return turns * count // len(self)
        if not log.complete:  # the newest steps are those that all ranks have kept
            return turns + count - len(self)
        return turns


def reference_log(evidence: Evidence) -> RankLog:
    """The log by which a run is planned: the longest of its first, middle and last rank's."""
    trace = evidence.trace
    logs = [trace.log(trace.ranks[n]) for n in (0, len(trace.ranks) // 2, -1)]
    return max(logs, key=lambda log: log.calls_before_failure)


def find_steps(log: RankLog) -> Steps:
    """The run's steps, as one rank has them."""
    marks = np.maximum.accumulate(log.calls.step[: log.calls_before_failure])
    numbers = marks[np.flatnonzero(np.diff(marks, prepend=-1))]
    marked = len(numbers) >= _MIN_STEPS
    if not marked:
        numbers = np.arange(len(_loop_starts(log)))
    periodic = len(numbers) > 0
    if not periodic:
        numbers = np.arange(_PARTS)
    calls = max(1, math.ceil(log.calls_before_failure / len(numbers)))
    return Steps(numbers, marked, periodic, calls)


def _loop_starts(log: RankLog) -> Ints:
    """The position at which each turn of a rank's main loop begins; none if it has no loop."""
    for least in (_Trust.PAYLOAD, _Trust.SCALAR, _Trust.OCCASIONAL):
        codes = _call_codes(log, least)
        starts = _starts_among(codes)
        if len(starts) and starts[-1] - starts[0] >= _MIN_LOOP_SHARE * len(codes):
            return starts
    return np.arange(0)


def _starts_among(codes: _Codes) -> Ints:
    """The position at which each turn of a loop begins, by the calls whose code is not 0."""
    if len(codes) <= _MAX_REMEMBERED_CALLS:
        return _remembered_starts(codes.tobytes(), codes.dtype)
    return _find_starts(codes)


@lru_cache(maxsize=64)
def _remembered_starts(codes: bytes, dtype: np.dtype[Any]) -> Ints:
    """`_find_starts`, once for all the ranks that made the same calls in the same order."""
    return _find_starts(np.frombuffer(codes, dtype))


def _find_starts(codes: _Codes) -> Ints:
    """What `_starts_among` gives."""
    positions = np.flatnonzero(codes)
    return positions[_turn_starts(codes[positions].astype(np.int64))]


def _call_codes(log: RankLog, least: _Trust) -> _Codes:
    """For each call, a number that its repeats share; 0 if it is trusted less than `least`."""
    codes: dict[object, int] = {}
    table = np.zeros(len(log.signatures), np.min_scalar_type(len(log.signatures)))
    for index, signature in enumerate(log.signatures):
        if _trust(signature) >= least:
            key = signature.op, signature.group, signature.peer, signature.stack
            table[index] = codes.setdefault(key, len(codes) + 1)
    by_call: _Codes = table.take(log.calls.signature)
    for number, sizes in log.sizes.items():
        if least is _Trust.PAYLOAD and lane_of(log.signatures[number].op) is Lane.COLLECTIVE:
            by_call[sizes.positions[log.nbytes[sizes.positions] <= _SCALAR_BYTES]] = 0
    return by_call[: log.calls_before_failure]


@by_identity
def _trust(signature: Signature) -> _Trust:
    """How well a call's repeats show the job's steps."""
    lane = lane_of(signature.op)
    if lane is Lane.CREATION or signature.purpose == "setup":
        return _Trust.NEVER
    if signature.op in WHEN_LASTING:
        return _Trust.NEVER
    if signature.op in ("barrier", "gather") or signature.purpose == "object":
        return _Trust.OCCASIONAL
    if lane is not Lane.COLLECTIVE or signature.layout:  # then each call's own size decides
        return _Trust.PAYLOAD
    if signature.nbytes is None or signature.nbytes <= _SCALAR_BYTES:
        return _Trust.SCALAR
    return _Trust.PAYLOAD


def _turn_starts(codes: Ints) -> Ints:
    """Where each turn of a loop begins, by the rarest code that goes on through half of it."""
    counts = np.bincount(codes)
    frequent = np.flatnonzero(counts >= _MIN_STEPS)
    rarest_first = frequent[np.argsort(counts[frequent], kind="stable")]
    for code in rarest_first[:_MAX_CALLS_TRIED]:
        repeats = np.flatnonzero(codes == code)
        if 2 * (repeats[-1] - repeats[0] + 1) >= len(codes):
            repeats = repeats[:: _repeats_per_step(np.diff(repeats))]
            if not _joins_late(codes, int(repeats[0]), int(repeats[1])):
                return repeats - _offset_in_turn(codes, int(repeats[0]), int(repeats[1]))
    return np.arange(0)


def _joins_late(codes: Ints, first: int, second: int) -> bool:
    """Whether the loop had run many turns without the call that comes at `first` and `second`."""
    in_turn = np.bincount(codes[first + 1 : second])
    others = np.flatnonzero(in_turn)
    earlier = np.bincount(codes[:first], minlength=len(in_turn))
    return bool(len(others) and (earlier[others] > MIN_JUDGED * in_turn[others]).all())


def _offset_in_turn(codes: Ints, first: int, second: int) -> int:
    """How many calls of the loop's body precede the one that comes at `first` and `second`."""
    room = min(first, second - first - 1)
    alike = codes[first - room : first] == codes[second - room : second]
    return int(np.logical_and.accumulate(alike[::-1]).sum())


def _repeats_per_step(gaps: Ints) -> int:
    """How often a call comes in a step, by the period of the gaps between its repeats.

    A pipeline makes every call once for each microbatch, at uneven but repeating distances.
    """
    if (gaps == gaps[0]).all():
        return 1
    longest = min((len(gaps) + 1) // _MIN_STEPS, _MAX_MICROBATCHES)
    for period in range(2, longest + 1):
        if (gaps[period:] == gaps[:-period]).all():
            return period
    return 1
