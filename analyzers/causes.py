"""Putting causes first, and folding their consequences away."""

from collections.abc import Sequence
from dataclasses import replace

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Finding, Precedence
from colltrace.analyzers.kinds import KINDS
from colltrace.analyzers.model.waits.graph import wait_graph

_SEVERITIES = ("error", "warning", "note")
_MAX_CAUSES = 64  # each is followed through the graph; further ones are listed, and explain nothing


def is_silenced(finding: Finding, ignore: Sequence[str]) -> bool:
    """Whether a pattern names the finding's kind, one of its files, or a file and line."""
    if finding.kind in ignore:
        return True
    endings = tuple(f"/{pattern}" for pattern in ignore)
    for side in finding.sides:
        for frame in side.stack:
            places = (f"/{frame.file}", f"/{frame.file}:{frame.line}")
            if frame.file and any(place.endswith(endings) for place in places):
                return True
    return False


def order_by_cause(found: list[Finding], evidence: Evidence) -> tuple[list[Finding], list[Finding]]:
    """The findings that stand on their own, cause first, and those that follow from them."""
    graph = evidence.derive(wait_graph)
    causes: list[tuple[Finding, set[int]]] = []
    findings, consequences = [], []
    for finding in sorted(found, key=_order):
        says_no_more = KINDS[finding.kind].only_alone or finding.precedence is Precedence.STANDSTILL
        if causes and says_no_more:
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
    """A sort key: the gravest first, then by precedence, then the earliest."""
    gravity = (_SEVERITIES.index(finding.severity), finding.precedence, not finding.sides)
    first_call = min(finding.call_indices.values(), default=0)
    when = (finding.step or 0, not finding.culprits, first_call, finding.seq or 0)
    return *gravity, *when, finding.culprits, finding.summary


def _explains(cause: Finding, reach: set[int], later: Finding) -> bool:
    """Whether a finding follows from a cause. `reach` holds the ranks that the cause holds up."""
    if later.precedence is Precedence.ADVICE:
        return False
    if later.precedence is Precedence.LEAK:  # a rank leaked after the cause had thrown it off
        shared = cause.call_indices.keys() & later.call_indices.keys()
        return any(cause.call_indices[rank] <= later.call_indices[rank] for rank in shared)
    if later.precedence > Precedence.LEAK:  # calls that stall behind it
        return not reach.isdisjoint(later.call_indices or later.parties)
    same_culprits = set(later.culprits) <= set(cause.culprits)
    if cause.precedence > Precedence.DIVERGENCE:  # an absence explains only its own ranks
        return same_culprits if later.culprits else not later.parties.isdisjoint(cause.culprits)
    if later.precedence is Precedence.ABSENCE and later.culprits:
        return reach.issuperset(later.culprits)
    if later.precedence is Precedence.INVALID:
        return same_culprits
    if not later.call_indices:  # ranks that went on in step were not thrown off by anything earlier
        return False
    return not cause.parties.isdisjoint(later.culprits or later.parties)
