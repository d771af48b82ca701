"""Judging the whole logs when the windows show a fault, since some checks need older calls."""

from collections.abc import Hashable
from dataclasses import replace

from colltrace.analyzers.engine import judge
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Finding, Report
from colltrace.live.following import FollowedJob
from colltrace.live.history import FindingHistory

MAX_CALLS_AT_ONCE = 500_000  # about a second's work; with more, a hang is told before it is done
MAX_CALLS = 20_000_000  # some ten seconds, in which a monitor sees nothing else
MAX_RANKS = 2048  # the same
OLD_CALLS = "whether this began in calls that were compared and dropped"
_SOON = f"{OLD_CALLS}, for some seconds more"
_NEVER = f"{OLD_CALLS}; `colltrace analyze` reads them all"


class Rereading:
    """Holds the verdict on windows against that on whole logs, whenever the first has changed."""

    def __init__(self, job: FollowedJob, history: FindingHistory) -> None:
        self._job, self._history = job, history
        self._told: Hashable = None  # the last verdict on windows
        self._settled: tuple[Hashable, str | None] = None, None  # one that stands, and its gap
        self.is_owed = False  # the last report has promised it

    def corrected(self, evidence: Evidence, report: Report) -> tuple[Evidence, Report]:
        """This verdict on windows that lack old calls, or that on whole logs if it differs."""
        self.is_owed = False
        if report.running and report.status != "undecided" and not _faults(report):
            self._told, self._settled = None, (None, None)
            return evidence, report
        if report.calls > MAX_CALLS or report.world_size > MAX_RANKS:
            return evidence, _with_gap(report, _NEVER)
        verdict = _essence(report)
        if verdict == self._settled[0]:
            return evidence, _with_gap(report, self._settled[1])
        is_new, self._told = verdict != self._told, verdict
        if is_new and _is_urgent(report) and report.calls > MAX_CALLS_AT_ONCE:
            self.is_owed = True
            return evidence, _with_gap(report, _SOON)
        return self._on_whole_logs(evidence, report)

    def _on_whole_logs(self, evidence: Evidence, report: Report) -> tuple[Evidence, Report]:
        """The verdict of `analyze`, unless it has fewer calls to go by than the windows had."""
        whole = Evidence(self._job.whole(), evidence.options)
        whole_report = judge(whole)
        if whole_report.calls < report.calls:  # a host has left, or the disk cap has dropped calls
            self._settled = _essence(report), _NEVER
            return evidence, _with_gap(report, _NEVER)
        self._history.correct([*whole_report.findings, *whole_report.consequences])
        if report.running:
            self._settled = _essence(whole_report), None
        return whole, whole_report


def _faults(report: Report) -> list[Finding]:
    """A report's alarms, but for stragglers, which are judged on recent steps."""
    return [one for one in report.alarms if one.kind != "straggler"]


def _is_urgent(report: Report) -> bool:
    """Whether a report tells of something that holds a running job's ranks up."""
    return report.running and any(one.can_stop_a_job for one in report.findings)


def _essence(report: Report) -> Hashable:
    """What a report says is wrong, and where."""
    places = [(f.kind, f.severity, f.culprits, f.group, f.seq, f.step) for f in _faults(report)]
    return report.running, report.status == "undecided", tuple(places)


def _with_gap(report: Report, line: str | None) -> Report:
    """The report with one more line of what was not checked, if it finds a fault."""
    if line is None or not _faults(report):
        return report
    return replace(report, unchecked=[*report.unchecked, line])
