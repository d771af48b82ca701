"""What differs between the steps of two runs, or of two parts of one run."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Literal

import numpy as np

from colltrace.analyzers.model.pace.breakdown import Breakdown
from colltrace.analyzers.model.pace.calls import CallChange, call_changes
from colltrace.analyzers.model.pace.matching import StretchMatch, match_sites, match_stretches
from colltrace.analyzers.model.pace.noise import Contrast
from colltrace.analyzers.model.pace.samples import SampledLine, slower_line
from colltrace.analyzers.model.pace.sites import CallSite, Stretch
from colltrace.analyzers.model.pace.tally import CallTally, StretchTally
from colltrace.analyzers.model.timing.arrays import Floats
from colltrace.analyzers.model.timing.device import PartName, part_name
from colltrace.analyzers.model.timing.steps import MIN_REPEATS
from colltrace.analyzers.model.timing.thresholds import Thresholds
from colltrace.format.segment import Mask

# "blocked" is waiting and transfer, where they cannot be told apart.
Part = Literal["work", "waiting", "transfer", "blocked"]
Direction = Literal["slower", "faster", "same"]

_ByRank = dict[int, Floats]
_WORTH_LISTING = 0.1  # of the change in a step's time
_MAJOR = 1 / 3  # of that change: such a part is listed even if it might by itself be noise
_MOSTLY_SPLIT = 0.25  # of a site's time may be unsplit, for its waiting and transfer to be compared
_CAUSE_FIRST = 1.25  # work goes before waiting that is up to so many times as large
_APART = 4  # times the change of the other ranks: then it is only some ranks' change
_OTHER_UNIT = 1.34  # times as many calls at every site: then two runs' repeats are not one step


@dataclass(frozen=True)
class TimeChange:
    """A part of a step that takes longer or less long, on the mean one of some ranks."""

    part: Part
    place: Stretch | CallSite
    before_ns: float
    after_ns: float
    ranks: tuple[int, ...]  # among those read
    is_real: bool  # it is beyond noise by itself
    line: SampledLine | None = None  # in the slower of the two
    collecting_ns: float = 0  # the change in garbage collection
    slow_part: PartName | None = None  # on a GPU

    @property
    def change_ns(self) -> float:
        """By how much it has grown."""
        return self.after_ns - self.before_ns


@dataclass(frozen=True)
class Changes:
    """Two breakdowns, in steps of one length, and what differs between them beyond noise."""

    before: Breakdown
    after: Breakdown
    direction: Direction  # of a step's time
    times: list[TimeChange]  # the largest first
    calls: list[CallChange]
    repeats: float  # how many repeats of the calls of `before` make one of `after`

    @property
    def slowdown(self) -> float:
        """How many times as long a step takes."""
        return self.after.pace.mean_ns / self.before.pace.mean_ns


def compare(before: Breakdown, after: Breakdown, thresholds: Thresholds) -> Changes:
    """What has changed from one breakdown to another. Both have times."""
    sites = match_sites(before, after)
    repeats = _repeats(before, after, sites)
    if repeats > 1:
        after = after.in_parts(repeats)
    elif repeats < 1:
        before = before.in_parts(1 / repeats)
    calls = call_changes(before, after, sites)
    changed = {call.use.site for call in calls}
    comparison = _Comparison(before, after, sites, changed, thresholds)
    times = sorted(comparison.all_parts(), key=_order)
    direction = comparison.direction(times)
    listed = [change for change in times if comparison.is_listed(change, direction)]
    return Changes(before, after, direction, listed, calls, repeats)


def compare_calls(before: Breakdown, after: Breakdown) -> Changes:
    """What has changed in the calls of two breakdowns that have no times."""
    calls = call_changes(before, after, match_sites(before, after))
    return Changes(before, after, "same", [], calls, 1.0)


def _order(change: TimeChange) -> float:
    """A sort key: the largest first, and a rank's work before the waiting that it causes."""
    if change.part == "work":
        return -abs(change.change_ns) * _CAUSE_FIRST
    return -abs(change.change_ns)


def _repeats(before: Breakdown, after: Breakdown, sites: Mapping[CallSite, CallSite]) -> float:
    """`Changes.repeats`. Without marks, one call in every fifth step makes a repeat five steps."""
    if (before.pace.marked and after.pace.marked) or not sites:
        return 1.0
    ratios = np.array([_rate(after, new) / _rate(before, old) for new, old in sites.items()])
    nearest = float(ratios[abs(np.log(ratios)).argmin()])
    if 1 / _OTHER_UNIT < nearest < _OTHER_UNIT:
        return 1.0
    return nearest


def _rate(found: Breakdown, site: CallSite) -> float:
    """The most calls that a rank makes at a site in a step."""
    return max(found.a_step(tally.calls) for tally in found.calls[site].values())


@dataclass(frozen=True)
class _Comparison:
    """The working of `compare`."""

    before: Breakdown
    after: Breakdown
    sites: Mapping[CallSite, CallSite]
    changed_sites: set[CallSite]
    thresholds: Thresholds

    @property
    def _step_ns(self) -> float:
        """The shorter of the two steps."""
        return min(self.before.pace.mean_ns, self.after.pace.mean_ns)

    @property
    def _change_ns(self) -> float:
        """By how much a step has grown."""
        return self.after.pace.mean_ns - self.before.pace.mean_ns

    def direction(self, times: list[TimeChange]) -> Direction:
        """How a step has changed. An erratic change may be steady in its parts."""
        change = self._change_ns
        if not change or abs(change) < (self.thresholds.slowdown - 1) * self._step_ns:
            return "same"
        explained = sum(part.change_ns / change for part in times if part.is_real)
        if explained < 1 / 2 and not self._is_real_as_a_whole():
            return "same"
        return "slower" if change > 0 else "faster"

    def _is_real_as_a_whole(self) -> bool:
        """Whether the time of a step has changed beyond noise."""
        old, new = self.before.pace, self.after.pace
        slower = max(old, new, key=attrgetter("mean_ns"))
        contrast = Contrast.of_steps(old.step_ns, new.step_ns, slower.count)
        if contrast.change * self._change_ns <= 0:
            return False
        if not contrast.is_significant and contrast.pauses < MIN_REPEATS:
            return False
        return contrast.beats_a_busy_machine(self.thresholds, self._step_ns)

    def is_listed(self, part: TimeChange, direction: Direction) -> bool:
        """Whether a part's change is worth telling."""
        size = abs(part.change_ns)
        if direction == "same":
            least = max(self.thresholds.slowdown - 1, _WORTH_LISTING) * self._step_ns
            return part.is_real and size >= least
        if part.is_real:
            return size >= _WORTH_LISTING * abs(self._change_ns)
        return part.change_ns / self._change_ns >= _MAJOR

    def all_parts(self) -> Iterator[TimeChange]:
        """The change in every piece of code and at every site."""
        for match in match_stretches(self.before, self.after, self.sites):
            yield self._work_change(match)
        for site, new in self.after.calls.items():
            old = self.before.calls[self.sites[site]] if site in self.sites else {}
            yield from self._call_changes(site, old, new)
        matched = set(self.sites.values())
        for site, old in self.before.calls.items():
            if site not in matched:
                yield from self._call_changes(site, old, {})

    def _work_change(self, match: StretchMatch) -> TimeChange:
        """The change in one piece of code, with the line and the part of the rank that has it."""
        old, new = _joined(self.before, match.before), _joined(self.after, match.after)
        place = match.whole or self._longest(match)
        change = self._change("work", place, _field(old, "work_ns"), _field(new, "work_ns"))
        if not old or not new:
            return change
        pairs = self._pairs(list(old), list(new))
        old = {pairs[rank]: old[pairs[rank]] for rank in change.ranks}
        new = {rank: new[rank] for rank in change.ranks}
        collecting, busy = (
            (_mean(self.before, _field(old, name)), _mean(self.after, _field(new, name)))
            for name in ("collecting_ns", "busy_ns")
        )
        change = replace(change, collecting_ns=collecting[1] - collecting[0])
        if change.change_ns < 0:
            line = slower_line(new.values(), change.after_ns, old.values(), change.before_ns)
            return replace(change, line=line)
        if self.before.pace.basis == self.after.pace.basis == "device":
            slow_part = part_name(busy[1], busy[0], change.after_ns, change.change_ns)
            change = replace(change, slow_part=slow_part)
        if change.slow_part == "device":  # the host was ahead, and elsewhere
            return replace(change, collecting_ns=0)
        line = slower_line(old.values(), change.before_ns, new.values(), change.after_ns)
        return replace(change, line=line)

    def _longest(self, match: StretchMatch) -> Stretch:
        """The stretch of a piece of code that takes most time, in the later run if that has one."""
        found, stretches = (self.after, match.after) if match.after else (self.before, match.before)
        return max(
            stretches, key=lambda one: found.of_mean_rank(_field(found.stretches[one], "work_ns"))
        )

    def _call_changes(
        self, site: CallSite, old: Mapping[int, CallTally], new: Mapping[int, CallTally]
    ) -> Iterator[TimeChange]:
        """The changes in the waiting and the transfer at a site, or else in their sum."""
        parts: tuple[Part, ...] = ("blocked",)
        if self._is_split(self.before, old) and self._is_split(self.after, new):
            parts = ("waiting", "transfer")
        for part in parts:
            yield self._change(part, site, _field(old, f"{part}_ns"), _field(new, f"{part}_ns"))

    def _is_split(self, found: Breakdown, tallies: Mapping[int, CallTally]) -> bool:
        """Whether nearly all of a site's time is known to be waiting or transfer."""
        unsplit = found.of_mean_rank(_field(tallies, "unsplit_ns"))
        return unsplit <= _MOSTLY_SPLIT * found.of_mean_rank(_field(tallies, "blocked_ns"))

    def _change(
        self, part: Part, place: Stretch | CallSite, old: _ByRank, new: _ByRank
    ) -> TimeChange:
        """A figure's change on the ranks that have it, or on those of them that stand apart."""
        ranks = list(new or old)
        pairs = self._pairs(list(old or new), ranks)
        old = {rank: old[pairs[rank]] if old else 0 * self.before.block_steps for rank in ranks}
        weights = [(self.after if new else self.before).weights[rank] for rank in ranks]
        new = new or dict.fromkeys(ranks, 0 * self.after.block_steps)
        growth = np.array([self.after.a_step(new[n]) - self.before.a_step(old[n]) for n in ranks])
        chosen = np.flatnonzero(_standing_apart(growth))
        was, now = (
            np.average(np.array(list(each.values()))[chosen], 0, np.take(weights, chosen))
            for each in (old, new)
        )
        slower = self.after if now.mean() > was.mean() else self.before
        contrast = Contrast(was, now, slower.pace.count)
        counts = contrast.beats_a_busy_machine(
            self.thresholds, self._step_ns, is_work=part == "work"
        )
        if place in self.changed_sites:  # then a busy machine is not the likely cause
            counts |= abs(contrast.change) >= self.thresholds.delay_ns
        is_real = counts and contrast.is_significant
        those = tuple(ranks[index] for index in chosen)
        return TimeChange(
            part, place, self.before.a_step(was), self.after.a_step(now), those, is_real
        )

    def _pairs(self, old: list[int], new: list[int]) -> dict[int, int]:
        """For each rank of the later run, the one nearest to its place in the earlier."""
        scale = (self.before.world_size - 1) / max(self.after.world_size - 1, 1)
        nearest = abs(np.subtract.outer(np.array(new) * scale, old)).argmin(axis=1)
        return {rank: old[index] for rank, index in zip(new, nearest.tolist(), strict=True)}


def _standing_apart(growth: Floats) -> Mask:
    """The ranks whose change is far larger than that of the rest; all, if there are none such."""
    growth = growth * np.sign(growth[abs(growth).argmax()])
    large: Mask = growth >= growth.max() / 2
    if large.all() or _APART * growth[~large].mean() > growth[large].mean():
        return np.ones(len(growth), bool)
    return large


def _joined(found: Breakdown, stretches: list[Stretch]) -> dict[int, StretchTally]:
    """Each rank's tally of some stretches as one."""
    by_rank = defaultdict(list)
    for stretch in stretches:
        for rank, tally in found.stretches[stretch].items():
            by_rank[rank].append(tally)
    return {rank: sum(tallies[1:], tallies[0]) for rank, tallies in sorted(by_rank.items())}


def _field(tallies: Mapping[int, CallTally | StretchTally], name: str) -> _ByRank:
    """One figure of each rank's tally."""
    return dict(zip(tallies, map(attrgetter(name), tallies.values()), strict=True))


def _mean(found: Breakdown, by_rank: _ByRank) -> float:
    """A figure's mean over all blocks, and over the ranks that have it."""
    return found.a_step(found.among(by_rank))
