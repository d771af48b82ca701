"""One rank's calls whose input was not finite, and what came of them."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from colltrace.analyzers.evidence import Survey
from colltrace.format.journal import Health, Kind, NotFinite
from colltrace.format.segment import Events, Ints, Mask
from colltrace.trace.log import ABSENT, RankLog

_REDUCTIONS = ("all_reduce", "reduce", "reduce_scatter")
# A loss scale of 2**32, the highest in use, has overflowed fewer times when it comes down to 1.
_MAX_OVERFLOWS = 40
MAX_BROKEN_LOSSES = 10  # in a row; so many are no bad samples
MAX_SKIPS = 140  # in a row; they halve any float32 to less than a thousandth


class Outcome(IntEnum):
    """What came of values that were not finite, from the worst to the least."""

    BROKEN = 0  # they reached the parameters
    STUCK = 1  # a GradScaler skips every step
    SPREAD = 2  # they were summed, and no optimizer step shows that the job got over it
    WRONG_SUM = 3  # they spoilt some other sum than the gradients'
    SKIPPED = 4  # the job left the step out
    SKIPPED_LOSS = 5  # a GradScaler did, for a loss that was not finite


class Trouble(NamedTuple):
    """The worst that a rank shows, and where that began. The least is the one to report."""

    outcome: Outcome
    step: int
    update: int = 0  # the GradScaler's, where the outcome is one of its
    skips: int = 0  # how many steps it skipped in a row


@dataclass
class Flags:
    """A rank's NOT_FINITE events in the order of their calls, as columns."""

    log: RankLog
    events: Events
    positions: Ints

    @classmethod
    def of(cls, log: RankLog) -> "Flags":
        """The flags of the calls that a log keeps."""
        events = log.events_of(Kind.NOT_FINITE)
        _, rows = np.unique(events.call, return_index=True)
        rows = rows[log.positions_of(events.call[rows]) != ABSENT]
        events = Events(*(column[rows] for column in events))
        return cls(log, events, log.positions_of(events.call))

    @cached_property
    def steps(self) -> Ints:
        """The step of each call."""
        return self.log.calls.step[self.positions]

    @cached_property
    def sites(self) -> Ints:
        """The position of each call's signature."""
        return self.log.calls.signature[self.positions]

    @cached_property
    def are_reductions(self) -> Mask:
        """Which calls combine values. The others only move them, and may carry NaN as padding."""
        return self.with_op(*_REDUCTIONS)

    @cached_property
    def are_gradients(self) -> Mask:
        """Which calls DDP or FSDP made for gradients."""
        return self._by_site([one.purpose == "gradients" for one in self.log.signatures])

    @cached_property
    def are_overflows(self) -> Mask:
        """Which came around a step that a GradScaler skipped, or that it has yet to judge.

        A logged norm comes after the update, and a second scaler's update after the first's.
        """
        updates = np.maximum(self.events.value, 1)
        skipped = health(self.log, Health.SKIPPED).value
        near = np.isin(updates, np.concatenate((skipped - 1, skipped, skipped + 1)))
        judged = max(skipped.max(initial=0), health(self.log, Health.STEPPED).value.max(initial=0))
        is_ahead: Mask = self.events.value > judged
        return near | is_ahead & self.are_gradients

    @cached_property
    def are_cleared(self) -> Mask:
        """After which the parameters were seen to be finite."""
        return self.events.call <= int(
            health(self.log, Health.FINITE_PARAMETERS).call.max(initial=-1)
        )

    @cached_property
    def are_masks(self) -> Mask:
        """Which are infinities from a site that has had them since its first call."""
        _, firsts = np.unique(self.log.calls.signature, return_index=True)
        are_infinite: Mask = self.events.detail == NotFinite.INFINITY
        sites = self.sites[np.isin(self.positions, firsts) & are_infinite]
        return np.isin(self.sites, sites) & are_infinite & ~self.are_gradients & self.are_cleared

    def with_op(self, *ops: str) -> Mask:
        """Which calls are of these operations."""
        return self._by_site([one.op in ops for one in self.log.signatures])

    def _by_site(self, truths: list[bool]) -> Mask:
        """Spread a truth about each signature over the flags."""
        return np.array(truths, bool)[self.sites]


def health(log: RankLog, seen: Health) -> Events:
    """The HEALTH events that say one thing."""
    events = log.events_of(Kind.HEALTH)
    return Events(*(column[events.detail == seen] for column in events))


class Troubles(Survey):
    """The survey that gives the trouble of each rank that has any."""

    def map(self, log: RankLog) -> dict[int, Trouble]:
        if not (log.has_events(Kind.NOT_FINITE) or log.has_events(Kind.HEALTH)):
            return {}
        flags = Flags.of(log)
        found = [_broken(flags), _of_scaler(log), *_of_sums(flags)]
        worst = min(filter(None, found), default=None)
        return {log.rank: worst} if worst else {}

    def merge(self, left: dict[int, Trouble], right: dict[int, Trouble]) -> dict[int, Trouble]:
        left.update(right)
        return left


def _broken(flags: Flags) -> Trouble | None:
    """The step of the first flag since the parameters were last finite, if they then were not."""
    broken = health(flags.log, Health.BROKEN_PARAMETERS).call
    if not len(broken):
        return None
    calls = flags.events.call
    before = calls <= broken.min()
    if not before.any():
        return None
    finite = health(flags.log, Health.FINITE_PARAMETERS).call
    since = before & (calls > finite[finite < calls[before].max()].max(initial=-1))
    for chosen in (since & flags.are_reductions, since):
        if (suspects := chosen & ~flags.are_overflows).any():
            return Trouble(Outcome.BROKEN, int(flags.steps[suspects].min()))
    return Trouble(Outcome.BROKEN, int(flags.steps[since].max()))


def _of_scaler(log: RankLog) -> Trouble | None:
    """A GradScaler that does not recover, or else the first loss that was not finite."""
    losses, skips = health(log, Health.BROKEN_LOSS), health(log, Health.SKIPPED)
    for events, limit in ((losses, MAX_BROKEN_LOSSES), (skips, MAX_SKIPS)):
        updates, rows = np.unique(events.value, return_index=True)
        starts = np.flatnonzero(np.diff(updates, prepend=-1) != 1)
        lengths = np.diff(starts, append=len(updates))
        for start, length in zip(starts[lengths >= limit], lengths[lengths >= limit], strict=True):
            step = _step_after(log, events.call[rows[start]])
            return Trouble(Outcome.STUCK, step, int(updates[start]), int(length))
    for row in np.flatnonzero(np.isin(losses.value, skips.value)):
        step = _step_after(log, losses.call[row])
        return Trouble(Outcome.SKIPPED_LOSS, step, int(losses.value[row]))
    return None


def _step_after(log: RankLog, call: int) -> int:
    """The step of the first call after the one with this index, or else of the last."""
    if not len(log):
        return 0
    return int(log.calls.step[min(int(log.calls.call.searchsorted(call + 1)), len(log) - 1)])


def _of_sums(flags: Flags) -> list[Trouble]:
    """For each outcome short of broken parameters, the first reduction that had it."""
    sums = flags.are_reductions & ~flags.are_overflows & ~flags.are_masks
    if not sums.any():
        return []
    was_skipped = flags.are_gradients | _in_repeated_steps(flags)
    outcomes = {
        Outcome.SPREAD: sums & ~flags.are_cleared & _will_not_be_cleared(flags),
        Outcome.WRONG_SUM: sums & flags.are_cleared & ~was_skipped,
        Outcome.SKIPPED: sums & flags.are_cleared & was_skipped,
    }
    return [
        Trouble(outcome, int(flags.steps[chosen].min()))
        for outcome, chosen in outcomes.items()
        if chosen.any()
    ]


def _in_repeated_steps(flags: Flags) -> Mask:
    """Which flags come from a site that was called more often in their step than in most.

    Steps count the optimizer's, so one that is skipped is tried again under the same number.
    """
    calls, repeated = flags.log.calls, np.zeros(len(flags.sites), bool)
    for site in np.unique(flags.sites[flags.are_reductions & ~flags.are_gradients]):
        steps, counts = np.unique(calls.step[calls.signature == site], return_counts=True)
        repeated |= (flags.sites == site) & np.isin(flags.steps, steps[counts > np.median(counts)])
    return repeated


def _will_not_be_cleared(flags: Flags) -> bool:
    """Whether it is too late for a step that shows the parameters to be finite."""
    log, pending = flags.log, flags.are_reductions & ~flags.are_cleared & ~flags.are_overflows
    if np.bincount(flags.sites[pending]).max(initial=0) >= _MAX_OVERFLOWS:
        return True
    if not log.running:  # unless it ended amid a scaler's overflows, as it got over earlier ones
        return not (flags.are_cleared & flags.are_reductions & ~flags.are_masks).any()
    # A job without an optimizer has had its chance once the same site's input is finite again.
    if log.has_events(Kind.STEP) or not pending.any():
        return False
    newest = flags.positions[pending][-1]
    later = log.calls.signature[newest + 1 :] == log.calls.signature[newest]
    return int(later.sum()) >= _MAX_OVERFLOWS
