"""The findings whose calls a monitor has dropped, and that would otherwise leave its report."""

from collections.abc import Mapping
from dataclasses import dataclass

from colltrace.analyzers.finding import Finding, Precedence
from colltrace.live.following import FollowedJob
from colltrace.live.tail import Tail

_MAX_FINDINGS = 64  # far more than a report shows
_OF_THE_PAST = (Precedence.INVALID, Precedence.GROUPS, Precedence.DIVERGENCE, Precedence.LEAK)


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

    def begin(self, found: list[Finding]) -> list[Finding]:
        """The findings in whole logs. They last from the start, as their calls may not be kept."""
        self._lasting = [one for one in found if _is_of_the_past(one)]
        return self.complete(found)

    def complete(self, found: list[Finding]) -> list[Finding]:
        """The lasting findings, and those of this look that do not repeat one of them."""
        tails = self._job.tails
        # Where all still hold their calls, this look may know more: a rank may have come since.
        held = {_place(one) for one in found if one.lane_key and not self._is_dropped(one)}
        for entry in self._last:
            if _place(entry.finding) in held:
                continue
            if entry.is_outlived(tails) or self._is_half_dropped(entry.finding):
                self._lasting.append(entry.finding)
        del self._lasting[_MAX_FINDINGS:]
        new = self._new(found)
        self._last = [_entry(one, tails) for one in new if _is_of_the_past(one)]
        return self._lasting + new

    def preview(self, found: list[Finding]) -> list[Finding]:
        """What `complete` would give, for findings that are not to be remembered."""
        return self._lasting + self._new(found)

    def _new(self, found: list[Finding]) -> list[Finding]:
        """The findings that are told as they were found."""
        return [one for one in found if not self._repeats(one) and not self._is_half_dropped(one)]

    def _is_half_dropped(self, finding: Finding) -> bool:
        """Whether a fault that all got through is at a place that only some ranks still hold."""
        if not _is_of_the_past(finding) or finding.can_stop_a_job:
            return False
        return self._is_dropped(finding)

    def _is_dropped(self, finding: Finding) -> bool:
        """Whether some rank has dropped its call at a finding's place."""
        if finding.group is None or finding.seq is None:
            return False
        return self._job.lanes.is_dropped((finding.group, finding.lane), finding.seq)

    def _repeats(self, finding: Finding) -> bool:
        """Whether a finding is at the place of a lasting one, or is the same fault once more."""
        if not _is_of_the_past(finding):
            return False
        for old in self._lasting:
            if finding.lane_key and _place(finding) == _place(old):
                return True
            if _fault(finding) == _fault(old):
                return True
        return False


def _is_of_the_past(finding: Finding) -> bool:
    """Whether a finding says what ranks did. The others say how they are, and are found anew."""
    if finding.precedence is Precedence.ADVICE:
        return finding.severity != "note" and finding.kind != "straggler"
    return finding.precedence in _OF_THE_PAST


def _entry(finding: Finding, tails: Mapping[int, Tail]) -> _Entry:
    """A finding with its parties' present counts."""
    parties = finding.parties & tails.keys()
    return _Entry(finding, {n: (tails[n].calls, tails[n].dropped_calls) for n in parties})


def _place(finding: Finding) -> tuple[object, ...]:
    """The lane of a finding, and its position there."""
    return finding.lane_key, finding.seq


def _fault(finding: Finding) -> tuple[object, ...]:
    """What stays the same when a fault recurs in a later step."""
    stacks = {side.stack for side in finding.sides}
    return finding.kind, finding.group, finding.culprits, finding.can_stop_a_job, stacks
