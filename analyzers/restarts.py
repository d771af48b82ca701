"""The history of a job that was started again: why each earlier attempt ended, and at what cost."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from colltrace.analyzers.action import cause_of, failing_hosts, hosts_of, processes_of
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Attempt, Finding, Report
from colltrace.analyzers.model.rank_state import RankStates
from colltrace.analyzers.text import duration, plural, verb
from colltrace.trace.trace import Trace

_MAX_ATTEMPTS = 16  # each is a whole analysis
_MAX_KEPT = 256

Judge = Callable[[Evidence], Report]
# An attempt that has ended stays as it is, so a monitor judges it once. With it go the dates of
# its first call and its last progress.
_judged: dict[object, tuple[Attempt, int, int]] = {}


def history(evidence: Evidence, judge: Judge) -> list[Attempt]:
    """The attempts before this one, oldest first."""
    traces = evidence.trace.earlier_attempts
    if len(traces) > _MAX_ATTEMPTS:
        evidence.unchecked.append(
            f"the oldest {len(traces) - _MAX_ATTEMPTS:,} attempts of this job"
        )
    if not traces:
        return []
    judged = [_attempt(trace, evidence, judge) for trace in traces[-_MAX_ATTEMPTS:]]
    next_starts = [began_ns for _, began_ns, _ in judged[1:]] + [_span(evidence)[0]]
    return [
        replace(attempt, lost_s=round(max(0, resumed_ns - stopped_ns) / 1e9, 3))
        for (attempt, _, stopped_ns), resumed_ns in zip(judged, next_starts, strict=True)
    ]


def restarted(evidence: Evidence, attempts: Sequence[Attempt]) -> Finding:
    """The note that tells the history."""
    lost = duration(sum(attempt.lost_s for attempt in attempts) * 1e9)
    summary = f"the job lost {lost} to {plural(len(attempts), 'restart')}"
    hint = f"--run {attempts[-1].run} shows that attempt's whole report."
    if hosts := failing_hosts(evidence, attempts):
        summary += f"; {verb(hosts, 'host', 'hosts')} {','.join(hosts)} failed repeatedly"
        hint = f"Run without it: sbatch --exclude={','.join(hosts)}. {hint}"
    details = tuple(_line(number, attempt) for number, attempt in enumerate(attempts, 1))
    return Finding("restarted", "note", summary, hint, details=details, extra={"hosts": hosts})


def _attempt(trace: Trace, current: Evidence, judge: Judge) -> tuple[Attempt, int, int]:
    """An earlier attempt, and the dates between which it made progress."""
    first = trace.processes[trace.ranks[0]]
    key = (trace.path, first.name, first.started_wall_ns, len(trace.ranks), repr(current.options))
    if key in _judged:
        return _judged[key]
    trace.expect_one_pass()
    evidence = Evidence(trace, current.options)
    report = judge(evidence)
    step = max(state.step for state in evidence.survey(RankStates).values())
    attempt = Attempt(trace.run, "undecided", last_step=step)
    # A straggler or a warning does not end an attempt.
    for finding in report.findings:
        if finding.severity == "error" or finding.kind in ("rank_late", "interrupted"):
            hosts = hosts_of(processes_of(evidence, finding.culprits))
            found = (finding.kind, finding.summary, finding.culprits, hosts)
            attempt = Attempt(trace.run, cause_of(finding), *found, last_step=step)
            break
    result = (attempt, *_span(evidence))
    if len(_judged) >= _MAX_KEPT:
        _judged.clear()
    if not report.running:
        _judged[key] = result
    return result


def _span(evidence: Evidence) -> tuple[int, int]:
    """The dates of a run's first call after start-up, and of the last progress that all made."""
    states = evidence.survey(RankStates).values()
    began_ns = min(state.wall_ns(state.began_ns) for state in states)
    return began_ns, max(began_ns, min(state.wall_ns(state.active_ns) for state in states))


def _line(number: int, attempt: Attempt) -> str:
    """Such as "attempt 1, step 40: rank 3 raised ValueError (host n12); 21 s lost"."""
    when = f", step {attempt.last_step:,}" if attempt.last_step else ""
    where = f" (host {','.join(attempt.hosts)})" if attempt.hosts else ""
    what = attempt.summary or "it ended with no fault in the trace"
    return f"attempt {number}{when}: {what}{where}; {duration(attempt.lost_s * 1e9)} lost"
