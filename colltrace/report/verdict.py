"""The words for a report as a whole, which the terminal and the pages share."""

from colltrace.analyzers.finding import Report
from colltrace.analyzers.text import verb


def checks_in_words(report: Report) -> str:
    """What a report has looked for, such as "order, arguments and waits"."""
    return f"{', '.join(report.checks[:-1])} and {report.checks[-1]}"


def headline(report: Report) -> str:
    """What follows the status of a report that has no alarm."""
    if report.status == "undecided":
        if any(finding.kind == "rank_late" for finding in report.findings):
            return "ranks wait, but no fault is proven"
        return "the job shows no progress, but no fault is proven"
    text = "no fault found"
    if report.unchecked:
        text += " in what could be checked"
    if report.attempts:
        text += " of the last attempt" if report.unchecked else " in the last attempt"
    if report.running:
        text += " so far"
    if any(finding.kind == "slowdown" for finding in report.findings):
        text += ", but the job has slowed down"
    return text


def restart_advice(report: Report) -> tuple[str, str] | None:
    """Words on the hosts to leave out of a restart, and the command for that. None without any."""
    hosts = report.action.exclude_hosts
    if not hosts:
        return None
    words = f"restart without {verb(hosts, 'this host', 'these hosts')}"
    return words, f"sbatch --exclude={','.join(hosts)}"
