"""The first screen."""

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Report
from colltrace.report.page.blocks import Link, Node, box
from colltrace.report.page.findings import finding_cards
from colltrace.report.page.rank_map import rank_map


def verdict(evidence: Evidence, report: Report, link: Link) -> Node:
    findings = box("column", finding_cards(report, evidence.names, link))
    return box("split", findings, rank_map(evidence, report, link))
