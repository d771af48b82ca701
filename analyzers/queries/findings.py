"""What screens ask of a report's findings: their names, their culprits and their main sides."""

from collections import Counter

from colltrace.analyzers.finding import Finding, Report, Side
from colltrace.analyzers.kinds import KINDS


def findings_by_key(report: Report) -> dict[str, Finding]:
    """The findings and then the consequences, each under a name such as "rank_stuck-3".

    The name holds the kind and the first culprit, so it lasts while a running job's report changes.
    """
    keyed = {}
    taken: Counter[str] = Counter()
    for finding in [*report.findings, *report.consequences]:
        key = finding.kind
        if finding.culprits:
            key += f"-{min(finding.culprits)}"
        taken[key] += 1
        if taken[key] > 1:
            key += f".{taken[key]}"
        keyed[key] = finding
    return keyed


def blamed_ranks(report: Report) -> set[int]:
    """The culprits of all errors and warnings."""
    blamed: set[int] = set()
    for finding in report.alarms:
        blamed.update(finding.culprits)
    return blamed


def holding_findings(report: Report) -> list[Finding]:
    """The findings that say why the job does not go on, or that it may not."""
    holding = []
    for finding in report.findings:
        if finding.can_stop_a_job or KINDS[finding.kind].view == "waits":
            holding.append(finding)
    return holding


def main_sides(finding: Finding, limit: int) -> tuple[Side, ...]:
    """At most `limit` sides: the culprits' first, then by size, and always the largest."""
    sides, culprits = finding.sides, set(finding.culprits)
    if len(sides) <= limit:
        return sides
    ranked = sorted(sides, key=lambda side: (culprits.isdisjoint(side.ranks), -len(side.ranks)))
    largest = max(sides, key=lambda side: len(side.ranks))
    kept = {*ranked[: limit - 1], largest}
    return tuple(side for side in sides if side in kept)
