"""Judging the whole logs of a job that has stopped, since its fault may lie before the windows."""

from collections.abc import Callable, Hashable
from dataclasses import replace

from colltrace.analyzers.engine import judge
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Report
from colltrace.trace.trace import Trace

MAX_CALLS_AT_ONCE = 500_000  # about a second's work; with more, the windows' verdict is told first
MAX_CALLS = 20_000_000  # some ten seconds, in which a monitor sees nothing else
MAX_RANKS = 2048  # the same
OLD_CALLS = "whether this began in calls that were compared and dropped"
_SOON = f"{OLD_CALLS}, for some seconds more"
_NEVER = f"{OLD_CALLS}; `colltrace analyze` reads them all"


class Rereading:
    """Holds the verdict on windows against that on whole logs, whenever the first has changed."""

    def __init__(self, whole: Callable[[], Trace]) -> None:
        self._whole = whole
        self._told: Hashable = None  # the last verdict on windows
        self._settled: tuple[Hashable, str | None] = None, None  # one that stands, and its gap
        self.is_owed = False  # the last report has promised it

    def corrected(self, evidence: Evidence, report: Report) -> tuple[Evidence, Report]:
        """This verdict on windows that lack old calls, or that on whole logs if it differs."""
        self.is_owed = False
        if report.running and not _is_stopped(report):
            self._told, self._settled = None, (None, None)
            return evidence, report
        if report.calls > MAX_CALLS or report.world_size > MAX_RANKS:
            return evidence, _with_gap(report, _NEVER)
        verdict = _essence(report)
        if verdict == self._settled[0]:
            return evidence, _with_gap(report, self._settled[1])
        is_new, self._told = verdict != self._told, verdict
        if is_new and report.running and report.calls > MAX_CALLS_AT_ONCE:
            self.is_owed = True
            return evidence, _with_gap(report, _SOON)
        whole = Evidence(self._whole(), evidence.options)
        whole_report = judge(whole)
        if whole_report.calls < report.calls:  # a host has left, or the disk cap has dropped calls
            self._settled = verdict, _NEVER
            return evidence, _with_gap(report, _NEVER)
        if report.running and _essence(whole_report) == verdict:
            self._settled = verdict, None
        return whole, whole_report


def _is_stopped(report: Report) -> bool:
    """Whether a report tells of something that holds ranks up, or may."""
    return report.status == "undecided" or any(one.can_stop_a_job for one in report.findings)


def _essence(report: Report) -> Hashable:
    """What a report says is wrong, and where. Stragglers are judged on recent steps."""
    alarms = [one for one in report.alarms if one.kind != "straggler"]
    places = tuple((one.kind, one.culprits, one.group, one.seq, one.step) for one in alarms)
    return report.running, report.action.cause, places


def _with_gap(report: Report, line: str | None) -> Report:
    """The report with one more line of what was not checked, unless it finds nothing wrong."""
    if line is None or report.status == "ok":
        return report
    return replace(report, unchecked=[*report.unchecked, line])
