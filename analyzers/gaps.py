"""What the trace does not show, and a job that stopped in mid-run."""

from collections import defaultdict
from collections.abc import Iterator

from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding
from colltrace.analyzers.model.rank_state import RankState, RankStates

_MAX_LINES = 12


def find(evidence: Evidence) -> Iterator[Finding]:
    states, trace, names = evidence.survey(RankStates), evidence.trace, evidence.names
    lines = []
    if absent := [rank for rank in range(trace.world_size) if rank not in states]:
        lines.append(f"{names.label(absent)}: no readable file")
    gaps = defaultdict(list)
    for rank, state in states.items():
        for gap in _gaps(state):
            gaps[gap].append(rank)
    for gap, ranks in gaps.items():
        lines.append(gap if len(ranks) == len(states) > 1 else f"{names.label(ranks)}: {gap}")
    lines += trace.problems
    if trace.twin:
        lines.append(f"these processes use both torch and MPI; for the other, --run {trace.twin}")
    if len(lines) > _MAX_LINES:
        lines[_MAX_LINES:] = [f"and {len(lines) - _MAX_LINES:,} more such gaps"]
    evidence.unchecked += lines
    stopped = [s for s in states.values() if not s.running and (s.end is None or s.interrupted)]
    if any(not state.finished and not state.why_unknown and state.process.pid for state in stopped):
        yield _interrupted(stopped)


def _gaps(state: RankState) -> Iterator[str]:
    yield from state.problems
    if state.why_unknown and not state.problems:
        yield state.why_unknown
    if not state.complete:
        yield "older calls were dropped or lost, so only the newest are compared"
    if state.ignored_calls > 1:
        yield "calls made after communication had failed are not compared"
    yield from state.process.limits


def _interrupted(stopped: list[RankState]) -> Finding:
    signals = sorted({s.end.name for s in stopped if s.end and s.end.how == "signal"})
    how = f"by {' and '.join(signals)}" if signals else "from outside"
    return Finding(
        kind="interrupted",
        severity="note",
        summary=f"the job was stopped {how} before it finished",
        hint="Ranks that are stopped end at different calls, which is no fault.",
    )


ANALYZER = Analyzer(find)
