"""One rank's time in each call site and each stretch, over some of a run's steps."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from colltrace.analyzers.model.pace.points import Points, collections, points_of, stack_samples
from colltrace.analyzers.model.pace.sites import (
    CallPoint,
    CallSite,
    Sighting,
    Stretch,
    call_site,
    group_size,
    sighting,
)
from colltrace.analyzers.model.timing.arrays import Floats, GroupIndex, group_sum, ratio
from colltrace.analyzers.model.timing.survey import Plan, lacks_times, pace_setting_times
from colltrace.analyzers.model.timing.times import Times, host_times, times_of
from colltrace.format.records import Signature
from colltrace.format.segment import Ints, Mask
from colltrace.trace.log import ABSENT, RankLog
from colltrace.trace.symbols import resolve_frames

# A site's calls may take this many times as long in all steps as in the sampled ones, and still be
# split as those were. Beyond that, the sample has missed something, such as a checkpoint.
_LIKE_THE_SAMPLE = 1.5


class Blocks(NamedTuple):
    """The steps to tally, in a few blocks that show how much a figure varies. One row a step."""

    block: Ints  # ABSENT for a step that is left out
    spans: Ints  # how many steps it stands for
    scale: Floats  # of its times: 0 if it has none, and below 1 where `Pace` cuts it down


class KnownWaits(NamedTuple):
    """Those of a rank's sampled calls whose waiting is known."""

    positions: Ints
    waited_ns: Floats  # from a call's start until the last rank that it needed had come


class CallTally(NamedTuple):
    """One rank's calls at a site. Each array has a figure for each block, for one of its steps."""

    calls: Floats
    nbytes: Floats
    waiting_ns: Floats
    transfer_ns: Floats
    unsplit_ns: Floats  # one or the other
    total: int  # of calls
    first: int  # the position of `example`
    example: Signature
    has_one_size: bool
    members: int

    @property
    def blocked_ns(self) -> Floats:
        """The time in these calls."""
        return self.waiting_ns + self.transfer_ns + self.unsplit_ns

    def divided(self, parts: float) -> "CallTally":
        """The tally for one of so many equal parts of a step."""
        return self._replace(**_divided(self._asdict(), parts))


@dataclass
class StretchTally:
    """One rank's work in a stretch. Each array is as in `CallTally`."""

    work_ns: Floats
    busy_ns: Floats  # on a device: the part in which the stretch's end was already enqueued
    collecting_ns: Floats
    samples: Counter[Sighting] = field(default_factory=Counter)

    def __add__(self, other: "StretchTally") -> "StretchTally":
        """The tally of both stretches as one."""
        return StretchTally(*(own + vars(other)[name] for name, own in vars(self).items()))

    def divided(self, parts: float) -> "StretchTally":
        """The tally for one of so many equal parts of a step."""
        return replace(self, **_divided(vars(self), parts))


def _divided(fields: dict[str, Any], parts: float) -> dict[str, Any]:
    """The arrays among a tally's fields, divided by a number."""
    return {name: value / parts for name, value in fields.items() if isinstance(value, np.ndarray)}


class RankTally(NamedTuple):
    """Where one rank's time goes."""

    calls: dict[CallSite, CallTally]
    stretches: dict[Stretch, StretchTally]
    sampled_ns: Floats  # two rows, by the plan's sampled steps: waiting, and that with transfer


@dataclass(frozen=True)
class TallyFold:
    """The fold that gives each rank's `RankTally`."""

    plan: Plan
    blocks: Blocks
    known_waits: dict[int, KnownWaits]  # by rank
    on_host: bool  # there are only the times at which calls were enqueued

    def map(self, log: RankLog) -> dict[int, RankTally]:
        """One rank's tally."""
        return {log.rank: _RankReading(self, log).tally()}

    def merge(
        self, left: dict[int, RankTally], right: dict[int, RankTally]
    ) -> dict[int, RankTally]:
        """The tallies of both."""
        return left | right


class _RankReading:
    """The working of one rank's tally. Arrays are by call, unless they are by point or by step."""

    def __init__(self, fold: TallyFold, log: RankLog) -> None:
        self._fold, self._log, self._own_times = fold, log, times_of(log)
        self._times, on_device = pace_setting_times(log, self._own_times)
        self._on_device = bool(on_device.any()) and not fold.on_host
        if fold.on_host:
            self._times = host_times(log)
        self._bounds = fold.plan.steps.bounds(log)
        self._step = self._bounds.searchsorted(np.arange(len(log)), "right") - 1
        self._scale = fold.blocks.scale * ~lacks_times(self._times, self._bounds)
        # A call before the first step or after the last takes the row that is added here.
        self._block = np.append(fold.blocks.block, ABSENT)[self._step]
        self._call_scale = np.append(self._scale, 0)[self._step]
        self._block_count = int(fold.blocks.block.max()) + 1
        numbers: dict[CallSite, int] = {}
        table = [numbers.setdefault(call_site(log, one), len(numbers)) for one in log.signatures]
        self._sites, self._site = list(numbers), np.array(table)[log.calls.signature]
        self._point_codes = 2 * len(numbers)  # at each site, a call is made or waited for

    def tally(self) -> RankTally:
        """The result."""
        points = self._points(self._times)
        split = self._sampled_split(points)
        return RankTally(
            self._calls(points, split), self._stretches(points), self._by_sample(split)
        )

    def _points(self, times: Times) -> Points:
        """The points of the tallied steps, and of a step on either side of them."""
        steps = np.flatnonzero(self._fold.blocks.block != ABSENT)
        first, stop = self._bounds.take([steps[0] - 1, steps[-1] + 2], mode="clip")
        return points_of(self._log, times, slice(first, stop))

    def _steps_by_block(self, chosen: Mask) -> Floats:
        """How many of these steps each block has."""
        blocks = self._fold.blocks
        return group_sum(blocks.block[chosen], blocks.spans[chosen], self._block_count)

    def _sums(self, keys: Ints, count: int, calls: Ints, values: NDArray[Any]) -> Floats:
        """The values summed by their keys, and by the blocks of these calls."""
        block = self._block[calls]
        inside = block != ABSENT
        cells = keys[inside] * self._block_count + block[inside]
        return group_sum(cells, values[inside], count * self._block_count).reshape(count, -1)

    def _a_step(self, keys: Ints, count: int, calls: Ints, times: NDArray[Any]) -> Floats:
        """As `_sums`, for one timed step of each block."""
        sums = self._sums(keys, count, calls, times * self._call_scale[calls])
        return ratio(sums, self._steps_by_block(self._scale > 0))

    def _calls(self, points: Points, split: "_Split") -> dict[CallSite, CallTally]:
        """The tally of each site that has calls in the tallied steps."""
        log, count = self._log, len(self._sites)
        made = np.flatnonzero(self._block != ABSENT)
        site, nbytes = self._site[made], np.maximum(log.nbytes[made], 0)
        steps = self._steps_by_block(self._fold.blocks.block != ABSENT)
        calls = ratio(self._sums(site, count, made, np.ones(len(made))), steps)
        volume = ratio(self._sums(site, count, made, nbytes), steps)
        holder = self._site[points.holder]
        blocked = self._a_step(holder, count, points.latest, _blocked_after(self._times, points))
        waiting, transfer = self._shares(holder, split, blocked)
        tallies, index = {}, GroupIndex(site, count)
        for number in np.unique(site).tolist():
            own = index.of_one(number)
            first = int(made[own[0]])
            example = log.signature_at(first)
            tallies[self._sites[number]] = CallTally(
                calls=calls[number],
                nbytes=volume[number],
                waiting_ns=blocked[number] * waiting[number],
                transfer_ns=blocked[number] * transfer[number],
                unsplit_ns=blocked[number] * max(1 - waiting[number] - transfer[number], 0),
                total=len(own),
                first=first,
                example=example,
                has_one_size=bool(np.ptp(nbytes[own]) == 0),
                members=group_size(log, example),
            )
        return tallies

    def _sampled_split(self, points: Points) -> "_Split":
        """The waiting and the transfer after each point, in the calls of the sample."""
        times, (positions, waited_ns) = self._times, self._fold.known_waits[self._log.rank]
        ready, done = times.wait.copy(), times.wait.copy()
        done[positions] = times.done[positions]
        came = self._own_times.start[positions] + waited_ns.astype(np.int64)
        ready[positions] = came.clip(times.wait[positions], times.done[positions])
        waiting = _blocked_after(times._replace(done=ready), points)
        blocked = _blocked_after(times._replace(done=done), points)
        return _Split(points.latest, waiting, np.maximum(blocked - waiting, 0))

    def _shares(self, holder: Ints, split: "_Split", blocked: Floats) -> tuple[Floats, Floats]:
        """For each site, the shares of its time that the sample shows as waiting and transfer."""
        scale, count = self._call_scale[split.calls], len(self._sites)
        waiting = group_sum(holder, split.waiting_ns * scale, count)
        transfer = group_sum(holder, split.transfer_ns * scale, count)
        steps = self._steps_by_block(self._scale > 0)
        sampled = (self._fold.blocks.spans * (self._scale > 0))[self._fold.plan.sample].sum()
        expected = blocked @ steps * sampled / max(float(steps.sum()), 1)
        whole = np.maximum(waiting + transfer, expected / _LIKE_THE_SAMPLE)
        return ratio(waiting, whole), ratio(transfer, whole)

    def _by_sample(self, split: "_Split") -> Floats:
        """`RankTally.sampled_ns`."""
        inside = self._block[split.calls] != ABSENT
        step, count = self._step[split.calls[inside]], len(self._scale)
        waiting = np.bincount(step, split.waiting_ns[inside], count)
        transfer = np.bincount(step, split.transfer_ns[inside], count)
        return np.array([waiting, waiting + transfer])[:, self._fold.plan.sample]

    def _stretches(self, points: Points) -> dict[Stretch, StretchTally]:
        """The tally of each stretch that the rank runs in a timed step."""
        calls = points.latest
        codes, stretch = np.unique(self._stretch_codes(points), return_inverse=True)
        count, worked = len(codes), self._times.worked_until(points.time_ns)
        work = np.maximum(np.diff(worked, prepend=worked[:1]), 0)
        work_ns = self._a_step(stretch, count, calls, work)
        busy_ns = self._a_step(stretch, count, calls, self._busy(points, worked, work))
        tallies = {}
        for index in np.unique(stretch[self._call_scale[calls] > 0]).tolist():
            no_time = np.zeros(self._block_count)
            tallies[int(codes[index])] = StretchTally(work_ns[index], busy_ns[index], no_time)
        self._add_what_the_host_did(tallies, points)
        return {self._stretch(code): tally for code, tally in tallies.items()}

    def _busy(self, points: Points, worked: Ints, work: Ints) -> Ints:
        """The part of the work before each point in which a device already had that enqueued."""
        if not self._on_device:
            return np.zeros_like(work)
        log = self._log
        enqueued = log.calls.issued_ns[points.position]
        awaited = np.maximum(enqueued, log.wait_ns[points.position])
        enqueued = np.where(points.is_wait, awaited, enqueued)
        busy: Ints = (worked - self._times.worked_until(enqueued)).clip(0, work)
        return busy

    def _add_what_the_host_did(self, tallies: dict[int, StretchTally], points: Points) -> None:
        """Add stack samples and collections, which lie on the host's way from call to call."""
        times = self._times
        if self._on_device:
            times = host_times(self._log)
            points = self._points(times)
        calls, codes = points.latest, self._stretch_codes(points)
        for (point, stack), hits in stack_samples(self._log, times, points).items():
            frames = self._log.frames(stack)
            if frames and self._block[calls[point]] != ABSENT and codes[point] in tallies:
                next_call = self._sites[self._site[points.position[point]]].frames
                tallies[codes[point]].samples[sighting(resolve_frames(frames), next_call)] += hits
        distinct, stretch = np.unique(codes, return_inverse=True)
        collecting = self._a_step(stretch, len(distinct), calls, collections(self._log, points))
        for code, times_ns in zip(distinct.tolist(), collecting, strict=True):
            if code in tallies:
                tallies[code].collecting_ns = times_ns

    def _stretch_codes(self, points: Points) -> Ints:
        """For each point, a number for the stretch that it ends."""
        own = 2 * self._site[points.position] + points.is_wait
        codes: Ints = np.roll(own, 1) * self._point_codes + own
        return codes

    def _stretch(self, code: int) -> Stretch:
        """The stretch that has this number."""
        ends = divmod(code, self._point_codes)
        return Stretch(*(CallPoint(self._sites[end // 2], bool(end % 2)) for end in ends))


class _Split(NamedTuple):
    """The time after each point in sampled calls."""

    calls: Ints  # a call of the point's step
    waiting_ns: Ints
    transfer_ns: Ints


def _blocked_after(times: Times, points: Points) -> Ints:
    """How long a rank was blocked from each point to the next."""
    so_far = times.blocked_until(np.append(points.time_ns, times.done.max()))
    return np.maximum(np.diff(so_far), 0)
