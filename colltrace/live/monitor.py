"""Analyzing a growing trace again and again."""

import time
from dataclasses import dataclass
from pathlib import Path

from colltrace.analyzers.engine import judge
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Finding, Report
from colltrace.analyzers.options import Options
from colltrace.trace.loading import Follower

_MIN_PAUSE_S = 0.4  # ranks that make no calls write a heartbeat about this often
_PAUSE_PER_WORK = 2  # the monitor may share its host with the job

FindingKey = tuple[str, tuple[int, ...]]


@dataclass(frozen=True)
class Snapshot:
    """A trace as it was at one moment, and the report on it."""

    evidence: Evidence
    report: Report


def finding_keys(findings: list[Finding]) -> set[FindingKey]:
    """What stays the same of these findings from one snapshot to the next."""
    return {(finding.kind, finding.culprits) for finding in findings}


class Monitor:
    """Takes snapshots of the trace at a path, and says how long to pause between them."""

    def __init__(self, path: Path, options: Options, run: str | None = None) -> None:
        self._follower = Follower(path, run)
        self._options = options
        self.pause_s = _MIN_PAUSE_S

    def snapshot(self) -> Snapshot:
        """Read what is new and judge the trace. Raises NoTraceError while nothing is recorded."""
        started = time.monotonic()
        evidence = Evidence(self._follower.load(), self._options)
        report = judge(evidence)
        self.pause_s = max(_MIN_PAUSE_S, (time.monotonic() - started) * _PAUSE_PER_WORK)
        return Snapshot(evidence, report)
