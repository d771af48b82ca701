"""Analyzing a growing trace again and again."""

import time
from dataclasses import dataclass
from pathlib import Path

from colltrace.analyzers.engine import judge
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Report
from colltrace.analyzers.options import Options
from colltrace.trace.loading import Follower

_MIN_PAUSE_S = 0.4
_PAUSE_PER_WORK = 2  # the monitor may share its host with the job


@dataclass(frozen=True)
class Snapshot:
    evidence: Evidence
    report: Report

    @property
    def alarms(self) -> set[tuple[str, tuple[int, ...]]]:
        """What stays the same of each error and warning from one look to the next."""
        return {(finding.kind, finding.culprits) for finding in self.report.alarms}


class Monitor:
    def __init__(self, path: Path, options: Options, run: str | None = None) -> None:
        self._follower = Follower(path, run)
        self._options = options
        self.pause_s = _MIN_PAUSE_S  # until the next look

    def look(self) -> Snapshot:
        """Raises NoTraceError while nothing has been recorded."""
        started = time.monotonic()
        evidence = Evidence(self._follower.load(), self._options)
        report = judge(evidence)
        self.pause_s = max(_MIN_PAUSE_S, (time.monotonic() - started) * _PAUSE_PER_WORK)
        return Snapshot(evidence, report)
