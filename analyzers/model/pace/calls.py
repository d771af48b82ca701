"""The calls that were added, dropped, resized or made more or less often."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from colltrace.analyzers.model.pace.breakdown import Breakdown
from colltrace.analyzers.model.pace.noise import Contrast
from colltrace.analyzers.model.pace.sites import CallSite
from colltrace.analyzers.model.timing.arrays import Floats
from colltrace.analyzers.model.timing.steps import MIN_REPEATS
from colltrace.format.records import Signature

CallChangeKind = Literal["added", "dropped", "resized", "frequency", "regrouped"]

_VARYING = 0.05  # where counts or sizes vary from step to step, a smaller change is the data's
_RATE_CHANGED = 1.5  # times as often: a rare call's rate is too rough to show less


@dataclass(frozen=True)
class SiteUse:
    """What the mean rank of those that have a site does there in a step."""

    site: CallSite
    ranks: tuple[int, ...]
    calls: float
    nbytes: float  # of one call
    blocked_ns: float
    example: Signature
    has_one_size: bool
    members: int
    total: int  # the most calls that a rank made in all
    calls_by_block: Floats
    nbytes_by_block: Floats  # of those that have calls


@dataclass(frozen=True)
class CallChange:
    """A site whose calls differ. It lacks `before` if they were added, and `after` if dropped."""

    kind: CallChangeKind
    before: SiteUse | None
    after: SiteUse | None

    @property
    def use(self) -> SiteUse:
        """The later use of the site, if there is one."""
        use = self.after or self.before
        assert use is not None
        return use

    @property
    def change_ns(self) -> float:
        """By how much the time in these calls has grown."""
        was, now = (use.blocked_ns if use else 0 for use in (self.before, self.after))
        return now - was

    @property
    def weight(self) -> tuple[float, float]:
        """A sort key: the size of the change in time, and then in the bytes of a step."""
        was, now = (use.calls * use.nbytes if use else 0 for use in (self.before, self.after))
        return abs(self.change_ns), abs(now - was)


def site_use(found: Breakdown, site: CallSite) -> SiteUse:
    """The use of a site in a breakdown that has it."""
    by_rank = found.calls[site]
    first = next(iter(by_rank.values()))
    calls = found.among({rank: tally.calls for rank, tally in by_rank.items()})
    nbytes = found.among({rank: tally.nbytes for rank, tally in by_rank.items()})
    blocked = found.among({rank: tally.blocked_ns for rank, tally in by_rank.items()})
    sizes = {tally.example.nbytes for tally in by_rank.values()}
    return SiteUse(
        site=site,
        ranks=tuple(by_rank),
        calls=found.a_step(calls),
        nbytes=found.a_step(nbytes) / found.a_step(calls),
        blocked_ns=found.a_step(blocked),
        example=first.example,
        has_one_size=len(sizes) == 1 and all(tally.has_one_size for tally in by_rank.values()),
        members=first.members,
        total=max(tally.total for tally in by_rank.values()),
        calls_by_block=calls,
        nbytes_by_block=nbytes[calls > 0] / calls[calls > 0],
    )


def call_changes(
    before: Breakdown, after: Breakdown, sites: Mapping[CallSite, CallSite]
) -> list[CallChange]:
    """All changes in the calls, the costliest first."""
    return sorted(_changes(before, after, sites), key=lambda change: change.weight, reverse=True)


def _changes(
    before: Breakdown, after: Breakdown, sites: Mapping[CallSite, CallSite]
) -> Iterator[CallChange]:
    """What `call_changes` sorts."""
    for site in after.calls:
        new = site_use(after, site)
        if site in sites:
            old = site_use(before, sites[site])
            kind = _kind_of_change(old, new, before, after)
            if kind is not None:
                yield CallChange(kind, old, new)
        elif _is_missed(new, before):
            yield CallChange("added", None, new)
    matched = set(sites.values())
    for site in before.calls:
        if site not in matched and _is_missed(old := site_use(before, site), after):
            yield CallChange("dropped", old, None)


def _is_missed(use: SiteUse, other: Breakdown) -> bool:
    """Whether the other run would have had these calls too. It may end before a checkpoint."""
    if not len(other.pace):
        return True
    steps = other.pace.last_step - other.pace.steps[0] + 1
    return bool(min(use.total, use.calls * steps + 1) >= MIN_REPEATS)


def _kind_of_change(
    old: SiteUse, new: SiteUse, before: Breakdown, after: Breakdown
) -> CallChangeKind | None:
    """How the calls of one site differ, if they do."""
    if _is_resized(old, new):
        return "resized"
    if _has_other_rate(old, new, min(before.pace.count, after.pace.count)):
        return "frequency"
    if before.world_size == after.world_size and old.members != new.members:
        return "regrouped"
    return None


def _is_resized(old: SiteUse, new: SiteUse) -> bool:
    """Whether a site's calls carry more or less than they did."""
    if old.example.nbytes is None or new.example.nbytes is None:
        return False
    if old.has_one_size and new.has_one_size:
        return old.example.nbytes != new.example.nbytes
    return _differs(Contrast(old.nbytes_by_block, new.nbytes_by_block, 0))


def _has_other_rate(old: SiteUse, new: SiteUse, steps: int) -> bool:
    """Whether a site has more or fewer calls in a step, by the steps of the shorter run."""
    fewer, more = sorted((old.calls, new.calls))
    if not np.ptp(old.calls_by_block) and not np.ptp(new.calls_by_block):
        return not np.isclose(fewer, more)
    if old.total == new.total:  # as in the first steps of runs of any length
        return False
    if more >= _RATE_CHANGED * fewer and (more - fewer) * steps >= MIN_REPEATS:
        return True
    return _differs(Contrast(old.calls_by_block, new.calls_by_block, 0))


def _differs(contrast: Contrast) -> bool:
    """Whether a figure that varies has changed by more than its variation."""
    return contrast.is_significant and abs(contrast.change) > _VARYING * float(
        contrast.before.mean()
    )
