"""What a scheduler should do about a report: whether to restart, and without which hosts."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Action, Attempt, Finding, RankProcess
from colltrace.analyzers.kinds import KINDS, Cause
from colltrace.analyzers.model.rank_state import RankStates

# A name from a trace goes into a command line, so anything else is left out.
_HOST_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")
_REPEATEDLY = 2  # attempts that failed on one host, for no reason in the program


def decide(evidence: Evidence, findings: Sequence[Finding], earlier: Sequence[Attempt]) -> Action:
    """The action that the first alarm calls for. Every host that is proven faulty is excluded."""
    alarms = [finding for finding in findings if finding.severity != "note"]
    if not alarms:
        is_undecided = any(KINDS[finding.kind].undecided for finding in findings)
        return Action("undecided" if is_undecided else "none")
    cause = cause_of(alarms[0])
    culprits = processes_of(evidence, alarms[0].culprits)
    faulty: set[str] = set()
    for finding in alarms:
        if cause_of(finding) == "host":
            faulty.update(hosts_of(processes_of(evidence, finding.culprits)))
    if cause == "undecided" and alarms[0].severity == "error":
        now = Attempt(evidence.trace.run, cause, hosts=hosts_of(culprits))
        if again := set(failing_hosts(evidence, [*earlier, now])) & set(now.hosts):
            cause, faulty = "host", faulty | again
    if cause == "host" and not faulty:
        cause = "undecided"  # the trace names no host
    return Action(cause, tuple(sorted(faulty)), culprits)


def cause_of(finding: Finding) -> Cause:
    """Where the fault behind an alarm lies: by its check, or else by its kind."""
    if finding.cause is not None:
        return finding.cause
    is_slow_device = finding.extra.get("slow_part") == "device"
    if is_slow_device and finding.extra.get("scope") != "stage":  # a heavy stage is the program's
        return "host"
    cause = KINDS[finding.kind].cause
    if finding.severity == "warning" and cause == "program":
        return "none"  # the job gets through it
    return cause


def failing_hosts(evidence: Evidence, attempts: Iterable[Attempt]) -> list[str]:
    """The hosts on which several attempts failed. A failure on most hosts shows nothing."""
    hosts = len({process.host for process in evidence.trace.processes.values()})
    failures: Counter[str] = Counter()
    for attempt in attempts:
        if attempt.cause != "program" and 2 * len(attempt.hosts) <= hosts:
            failures.update(attempt.hosts)
    return sorted(host for host, count in failures.items() if count >= _REPEATEDLY)


def processes_of(evidence: Evidence, ranks: Iterable[int]) -> tuple[RankProcess, ...]:
    """Where these ranks ran, as far as they left a file."""
    states, found = evidence.survey(RankStates), []
    for rank in sorted(states.keys() & set(ranks)):
        process = states[rank].process
        host = process.scheduler_host or process.host
        found.append(RankProcess(rank, host or None, process.pid or None, states[rank].device))
    return tuple(found)


def hosts_of(processes: Iterable[RankProcess]) -> tuple[str, ...]:
    """The hosts of these processes, by the names that a scheduler takes."""
    names = {process.host or "" for process in processes}
    return tuple(sorted(filter(_HOST_NAME.fullmatch, names)))
