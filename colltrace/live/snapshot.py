"""What a monitor gives at each look."""

from dataclasses import dataclass

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Finding, Report

FindingKey = tuple[str, tuple[int, ...]]


@dataclass(frozen=True)
class Snapshot:
    """The report on a job at one moment, and the evidence when the checks last ran on all ranks."""

    evidence: Evidence
    report: Report
    whole: Evidence  # reads whole logs on demand; `evidence` itself, unless that lacks old calls


def finding_keys(findings: list[Finding]) -> set[FindingKey]:
    """What stays the same of these findings from one snapshot to the next."""
    return {(finding.kind, finding.culprits) for finding in findings}
