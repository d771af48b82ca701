"""Putting causes first, and folding their consequences away."""

from collections.abc import Sequence
from dataclasses import replace

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Finding, Precedence
from colltrace.analyzers.kinds import KINDS
from colltrace.analyzers.model.wait_graph import wait_graph

_SEVERITIES = ("error", "warning", "note")
_MAX_CAUSES = 64


def is_silenced(finding: Finding, ignore: Sequence[str]) -> bool:
    """A pattern is a kind, the end of a file's path, or that with a line number."""
    frames = [frame for side in finding.sides for frame in side.stack if frame.file]
    places = [place for f in frames for place in (f"/{f.file}", f"/{f.file}:{f.line}")]
    return any(
        pattern == finding.kind or any(place.endswith(f"/{pattern}") for place in places)
        for pattern in ignore
    )


def rank_findings(found: list[Finding], evidence: Evidence) -> tuple[list[Finding], list[Finding]]:
    """The causes in order, and what follows from them."""
    graph = evidence.derive(wait_graph)
    causes: list[tuple[Finding, set[int]]] = []
    findings, consequences = [], []
    for finding in sorted(found, key=_order):
        if KINDS[finding.kind].only_alone and causes:
            continue
        if any(_explains(cause, reach, finding) for cause, reach in causes):
            consequences.append(finding)
            continue
        if finding.can_stop_a_job and len(causes) < _MAX_CAUSES:
            reach = graph.behind(finding.parties)
            causes.append((finding, reach))
            finding = replace(finding, blocked=tuple(sorted(reach - finding.parties)))
        findings.append(finding)
    return findings, consequences


def _order(finding: Finding) -> tuple[object, ...]:
    first_call = min(finding.at.values(), default=0)
    severity = _SEVERITIES.index(finding.severity)
    when = (finding.step or 0, not finding.culprits, first_call, finding.seq or 0)
    return severity, finding.precedence, not finding.sides, *when, finding.culprits, finding.summary


def _explains(cause: Finding, reach: set[int], later: Finding) -> bool:
    if later.precedence is Precedence.ADVICE:
        return False
    if later.precedence is Precedence.LEAK:
        return any(cause.at.get(rank, index + 1) <= index for rank, index in later.at.items())
    if later.precedence > Precedence.LEAK:
        return not reach.isdisjoint(later.at or later.parties)
    if cause.precedence > Precedence.DIVERGENCE:
        if not later.culprits:
            return not later.parties.isdisjoint(cause.culprits)
        return set(later.culprits) <= set(cause.culprits)
    if later.precedence is Precedence.ABSENCE and later.culprits:
        return reach.issuperset(later.culprits)
    if later.precedence is Precedence.INVALID:
        return set(later.culprits) <= set(cause.culprits)
    # Ranks that went on in step were not thrown off by anything earlier.
    suspects = set(later.culprits or later.parties)
    return bool(later.at) and not suspects.isdisjoint(cause.parties)
