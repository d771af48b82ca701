"""The findings whose calls a monitor has dropped, and that would otherwise leave its report."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import get_args

from colltrace.analyzers.finding import Finding, Precedence, Severity
from colltrace.live.following import FollowedJob
from colltrace.live.tail import Tail

_MAX_FINDINGS = 64  # far more than a report shows
_COMPARISONS = (Precedence.GROUPS, Precedence.DIVERGENCE)
_OF_THE_PAST = (Precedence.INVALID, Precedence.LEAK, *_COMPARISONS)
_SEVERITIES = get_args(Severity)  # the gravest first


@dataclass(frozen=True)
class _Entry:
    """A finding, and how many calls each of its parties had made and dropped at the time."""

    finding: Finding
    counts: dict[int, tuple[int, int]]

    def is_outlived(self, tails: Mapping[int, Tail]) -> bool:
        """Whether all its parties have gone on since, and one has dropped calls."""
        has_dropped = False
        for rank, (calls, dropped_calls) in self.counts.items():
            if tails[rank].calls == calls:
                return False
            has_dropped |= tails[rank].dropped_calls > dropped_calls
        return has_dropped


class FindingHistory:
    """One run's faults that the job got through, as they were told while their calls were kept."""

    def __init__(self, job: FollowedJob) -> None:
        self._job = job
        self._lasting: list[Finding] = []
        self._last: list[_Entry] = []
        self._refuted: set[Hashable] = set()  # what windows seemed to show, and whole logs did not

    def begin(self, found: list[Finding]) -> list[Finding]:
        """The findings in whole logs. They last from the start, as their calls may not be kept."""
        self._lasting = [one for one in found if _is_of_the_past(one)]
        return self.complete(found)

    def correct(self, found: list[Finding]) -> None:
        """From now on, tell the faults that the job got through as whole logs have shown them."""
        told = [*self._lasting, *(entry.finding for entry in self._last)]
        self._refuted |= {_identity(one) for one in told if not one.can_stop_a_job}
        self._lasting = [one for one in found if _is_of_the_past(one) and not one.can_stop_a_job]
        self._last = [entry for entry in self._last if entry.finding.can_stop_a_job]

    def complete(self, found: list[Finding]) -> list[Finding]:
        """The lasting findings, and those of this look that do not repeat one of them."""
        self._lasting += [entry.finding for entry in self._last if self._has_passed(entry)]
        del self._lasting[_MAX_FINDINGS:]
        new = self._new(found)
        self._last = [_entry(one, self._job.tails) for one in new if _is_of_the_past(one)]
        return self._lasting + new

    def preview(self, found: list[Finding]) -> list[Finding]:
        """What `complete` would give, for findings that are not to be remembered."""
        return self._lasting + self._new(found)

    def _has_passed(self, entry: _Entry) -> bool:
        """Whether a finding can no longer be made anew. Until then a later look may know better."""
        finding = entry.finding
        if finding.lane_key is None:
            return entry.is_outlived(self._job.tails)
        if not self._is_dropped(finding):
            return False
        return not finding.can_stop_a_job or entry.is_outlived(self._job.tails)

    def _new(self, found: list[Finding]) -> list[Finding]:
        """The findings that are told as they were found."""
        return [one for one in found if not _is_of_the_past(one) or self._is_news(one)]

    def _is_news(self, finding: Finding) -> bool:
        """Whether a finding of the past is to be believed, and says more than the lasting ones."""
        if _identity(finding) in self._refuted or self._is_half_dropped(finding):
            return False
        return not any(_repeats(finding, old) for old in self._lasting)

    def _is_half_dropped(self, finding: Finding) -> bool:
        """Whether a finding compares calls that all got through, and only some ranks still hold."""
        # What was not finite shows in slots that stay, and may prove a fault many steps later.
        if finding.precedence not in _COMPARISONS or finding.kind == "not_finite":
            return False
        return not finding.can_stop_a_job and self._is_dropped(finding)

    def _is_dropped(self, finding: Finding) -> bool:
        """Whether some rank has dropped its call at a finding's place."""
        if finding.group is None or finding.seq is None:
            return False
        return self._job.lanes.is_dropped((finding.group, finding.lane), finding.seq)


def _is_of_the_past(finding: Finding) -> bool:
    """Whether a finding says what ranks did. The others say how they are, and are found anew."""
    if finding.precedence is Precedence.ADVICE:
        return finding.severity != "note" and finding.kind != "straggler"
    return finding.precedence in _OF_THE_PAST


def _repeats(finding: Finding, old: Finding) -> bool:
    """Whether a finding is no graver than an old one, and at its place or the same fault again."""
    if _SEVERITIES.index(finding.severity) < _SEVERITIES.index(old.severity):
        return False
    if finding.lane_key and _place(finding) == _place(old):
        return True
    return _fault(finding) == _fault(old)


def _entry(finding: Finding, tails: Mapping[int, Tail]) -> _Entry:
    """A finding with its parties' present counts."""
    parties = finding.parties & tails.keys()
    return _Entry(finding, {n: (tails[n].calls, tails[n].dropped_calls) for n in parties})


def _identity(finding: Finding) -> Hashable:
    """What is the same only of a finding that is made once more from the same calls."""
    return finding.severity, _place(finding), _fault(finding)


def _place(finding: Finding) -> Hashable:
    """The lane of a finding, and its position there."""
    return finding.lane_key, finding.seq


def _fault(finding: Finding) -> Hashable:
    """What stays the same when a fault recurs in a later step."""
    stacks = frozenset(side.stack for side in finding.sides)
    return finding.kind, finding.group, finding.culprits, finding.can_stop_a_job, stacks
