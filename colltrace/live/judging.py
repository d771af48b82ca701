"""Running the checks on what a monitor holds of a run."""

from collections.abc import Callable
from dataclasses import replace

from colltrace.analyzers.divergence import crossed_order
from colltrace.analyzers.engine import ANALYZERS, judge
from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding, Report
from colltrace.analyzers.gaps import OLDER_CALLS_LOST
from colltrace.analyzers.options import Options
from colltrace.analyzers.stragglers import find as stragglers
from colltrace.live.following import FollowedJob
from colltrace.live.history import FindingHistory
from colltrace.live.rereading import Rereading
from colltrace.live.sampling import RankSample

# On more ranks, the checks that give only advice would delay a hang's verdict by many seconds.
MAX_RANKS_FOR_ADVICE = 2048
_ADVICE = (stragglers.ANALYZER, crossed_order.ANALYZER)


class RunJudge:
    """Judges one run again and again, and keeps the findings whose calls are dropped meanwhile."""

    def __init__(self, job: FollowedJob, options: Options) -> None:
        self._job, self._options = job, options
        self._history = FindingHistory(job)
        self._rereading = Rereading(job, self._history)
        self._covered_calls: int | None = None  # of those skipped, by a reading of whole logs

    @property
    def is_provisional(self) -> bool:
        """Whether the last report has promised a closer look."""
        return self._rereading.is_owed

    def judge(self) -> tuple[Evidence, Report]:
        """The evidence and the report. A monitor that came too late to keep up reads all once."""
        job = self._job
        is_whole = self._covered_calls is None and job.skipped_calls > 0
        if self._covered_calls is None:
            self._covered_calls = job.skipped_calls
        evidence = Evidence(job.whole() if is_whole else job.windows(), self._options)
        if skipped := job.skipped_calls - self._covered_calls:
            evidence.unchecked.append(f"{skipped:,} calls came faster than they could be checked")
        report = self._report(evidence, self._history.begin if is_whole else self._history.complete)
        job.note_judged()
        report = self._without_own_gaps(report)
        if is_whole or not job.has_dropped_calls:
            return evidence, report
        return self._rereading.corrected(evidence, report)

    def judge_sample(self, sample: RankSample) -> tuple[Evidence, Report]:
        """The evidence and the report on some of the ranks."""
        evidence = Evidence(self._job.windows(sample.ranks), self._options)
        report = self._report(evidence, self._history.preview)
        line = (
            f"all but {len(sample.ranks):,} ranks, for some seconds more: "
            "this verdict is of those that stand out, and of a sample of the others"
        )
        return evidence, replace(report, unchecked=[line], running=True)

    def _report(
        self, evidence: Evidence, with_history: Callable[[list[Finding]], list[Finding]]
    ) -> Report:
        """What all checks find, and found in calls that are gone."""
        analyzers = self._analyzers(evidence)

        def find(evidence: Evidence) -> list[Finding]:
            """The findings of all checks as those of one."""
            return with_history([found for one in analyzers for found in one.find(evidence)])

        surveys = [survey for analyzer in analyzers for survey in analyzer.surveys]
        return judge(evidence, [Analyzer(find, surveys)])

    def _analyzers(self, evidence: Evidence) -> list[Analyzer]:
        """The checks that a run of this size gets while it is followed."""
        if evidence.trace.world_size <= MAX_RANKS_FOR_ADVICE:
            return ANALYZERS
        evidence.unchecked.append(
            f"stragglers and crossed orders, while more than {MAX_RANKS_FOR_ADVICE:,} ranks run; "
            "`colltrace analyze` looks for them"
        )
        return [analyzer for analyzer in ANALYZERS if analyzer not in _ADVICE]

    def _without_own_gaps(self, report: Report) -> Report:
        """The report without the line about lost calls, if the monitor has seen them all."""
        if any(tail.lacks_calls for tail in self._job.tails.values()):
            return report
        lines = [line for line in report.unchecked if not line.endswith(OLDER_CALLS_LOST)]
        return replace(report, unchecked=lines)
