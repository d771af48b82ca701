"""The words for a report as a whole, which the terminal and the pages share."""

from colltrace.analyzers.finding import Report
from colltrace.analyzers.kinds import CHECKS

CHECKS_IN_WORDS = f"{', '.join(CHECKS[:-1])} and {CHECKS[-1]}"


def headline(report: Report) -> str:
    """What follows the status of a report that has no alarm."""
    if report.status == "undecided":
        return "ranks wait, but no fault is proven"
    text = "no fault found"
    if report.unchecked:
        text += " in what could be checked"
    if report.running:
        text += " so far"
    return text
