"""The Verdict tab: the findings beside a map of all ranks."""

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Report
from colltrace.dashboard.address import Address, Link
from colltrace.dashboard.parts.blocks import Node, box
from colltrace.dashboard.tabs.verdict.findings import finding_cards
from colltrace.dashboard.tabs.verdict.rank_map import rank_map
from colltrace.dashboard.traces import Analysis


def draw(analysis: Analysis, address: Address) -> Node:
    """The tab, with links to the other tabs."""
    return verdict_panels(analysis.evidence, analysis.report, address.fresh_href)


def verdict_panels(evidence: Evidence, report: Report, link: Link) -> Node:
    """The cards of the findings, and the map beside them."""
    findings = box("column", finding_cards(report, evidence.names, link))
    return box("split", findings, rank_map(evidence, report, link))
