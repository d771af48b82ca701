"""Cutting every rank's calls into the same steps, by its marks or by the period of its calls."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.format.ops import Lane, lane_of
from colltrace.format.records import Signature
from colltrace.format.segment import Ints, Mask
from colltrace.trace.log import RankLog

MIN_REPEATS = 3  # what happens less often is no habit
_MIN_STEPS = MIN_REPEATS + 1  # the first is start-up
_PARTS = 16  # of a run that has no steps
_MAX_BEATS = 256  # how often a step's rarest call may come in it
_SCALAR_BYTES = 64
_ALIKE = 1.34  # two ranks' counts of steps that differ by more count different things


@dataclass(frozen=True)
class Steps:
    numbers: Ints
    marked: bool = False
    periodic: bool = True  # False: these are only equal parts of the run
    calls: int = 1  # of one rank in one step

    def __len__(self) -> int:
        return len(self.numbers)

    @cached_property
    def judged(self) -> Mask:
        """Not start-up, nor the last step, which may be ragged or an epilogue."""
        judged = np.full(len(self), self.periodic)
        judged[0] = False
        judged[-1] &= len(self) <= _MIN_STEPS + 1
        return judged

    def bounds(self, log: RankLog) -> Ints:
        """The position at which each step begins, and the one at which the last ends."""
        count, marks = log.calls_before_failure, log.calls.step
        if self.marked and marks[-1] > marks[0] and self._counts_alike(log):
            edges = np.append(self.numbers, self.numbers[-1] + 1)
            return np.maximum.accumulate(marks[:count]).searchsorted(edges)
        starts = _period_starts(log) if self.periodic else np.arange(0)
        if not len(starts):
            return np.linspace(0, count, len(self) + 1).astype(np.int64)
        known, wanted = np.append(starts, count), np.arange(len(self) + 1)
        if max(len(starts), len(self)) > _ALIKE * min(len(starts), len(self)):
            wanted = wanted * len(starts) // len(self)
        elif not log.complete:  # the newest steps are those that all ranks have kept
            wanted += len(starts) - len(self)
        return known.take(wanted, mode="clip")

    def _counts_alike(self, log: RankLog) -> bool:
        """A rank with two optimizers counts twice as fast. One that died early only counts less."""
        return bool(log.calls.step[-1] <= _ALIKE * self.numbers[-1] + 2)


def find_steps(evidence: Evidence) -> Steps:
    """As the longest of three ranks has them."""
    trace = evidence.trace
    logs = [trace.log(trace.ranks[n]) for n in (0, len(trace.ranks) // 2, -1)]
    log = max(logs, key=lambda log: log.calls_before_failure)
    marks = np.maximum.accumulate(log.calls.step[: log.calls_before_failure])
    numbers = marks[np.flatnonzero(np.diff(marks, prepend=-1))]
    marked = len(numbers) >= _MIN_STEPS
    count = len(numbers) if marked else len(_period_starts(log))
    calls = max(1, -(-log.calls_before_failure // (count or _PARTS)))
    return Steps(numbers if marked else np.arange(count or _PARTS), marked, count > 0, calls)


def _period_starts(log: RankLog) -> Ints:
    """A logged loss, or else a checkpoint's barrier, sets the pace only if all else fails."""
    for tier in range(3):
        keys: dict[object, int] = {None: 0}
        table = [keys.setdefault(_beat_key(s, tier), len(keys)) for s in log.signatures]
        codes = np.array(table, np.int64)[log.calls.signature[: log.calls_before_failure]]
        positions = np.flatnonzero(codes)
        beats = _beats(codes[positions])
        if len(beats) and 4 * (positions[beats[-1]] - positions[beats[0]]) >= len(codes):
            return positions[beats]
    return np.arange(0)


def _beat_key(signature: Signature, tier: int) -> object:
    lane = lane_of(signature.op)
    if lane is Lane.CREATION or signature.purpose == "setup":
        return None
    is_chore = signature.op in ("barrier", "gather") or signature.purpose == "object"
    is_scalar = lane is Lane.COLLECTIVE and (signature.nbytes or 0) <= _SCALAR_BYTES
    if tier < (2 if is_chore else int(is_scalar)):
        return None
    return signature.op, signature.group, signature.peer, signature.stack


def _beats(codes: Ints) -> Ints:
    """Where each turn of the loop begins, by the rarest call that goes on through the run."""
    counts = np.bincount(codes)
    frequent = np.flatnonzero(counts >= _MIN_STEPS)
    rarest_first = frequent[np.argsort(counts[frequent], kind="stable")]
    for code in rarest_first[:_MAX_BEATS]:
        beats = np.flatnonzero(codes == code)
        if 2 * (beats[-1] - beats[0] + 1) >= len(codes):
            beats = beats[:: _beats_per_step(np.diff(beats))]
            return beats - _lead(codes, int(beats[0]), int(beats[1]))
    return np.arange(0)


def _lead(codes: Ints, first: int, second: int) -> int:
    """How many calls of the loop's body come before the beat."""
    room = min(first, second - first - 1)
    alike = codes[first - room : first] == codes[second - room : second]
    return int(np.logical_and.accumulate(alike[::-1]).sum())


def _beats_per_step(gaps: Ints) -> int:
    """A pipeline makes every call once for each microbatch, at uneven but repeating distances."""
    if (gaps != gaps[0]).any():
        for period in range(2, min((len(gaps) + 1) // _MIN_STEPS, _MAX_BEATS) + 1):
            if (gaps[period:] == gaps[:-period]).all():
                return period
    return 1
