"""What the trace does not show, and a job that stopped in mid-run."""

from collections import defaultdict
from collections.abc import Iterator

from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding
from colltrace.analyzers.model.open_calls import MAX_MESSAGES
from colltrace.analyzers.model.rank_state import RankState, RankStates
from colltrace.analyzers.wording.unrecorded import unrecorded_lines

OLDER_CALLS_LOST = "older calls were dropped or lost, so only the newest are compared"
_MAX_LINES = 12  # more would bury the verdict


def find(evidence: Evidence) -> Iterator[Finding]:
    """Add the trace's gaps to `unchecked`, and give a note if the job was stopped."""
    lines = _gap_lines(evidence)
    if len(lines) > _MAX_LINES:
        lines[_MAX_LINES:] = [f"and {len(lines) - _MAX_LINES:,} more such gaps"]
    evidence.unchecked += lines
    if stopped := list(filter(_was_stopped, evidence.survey(RankStates).values())):
        yield _interrupted(stopped)


def _gap_lines(evidence: Evidence) -> list[str]:
    """One line for each gap, with the ranks that have it unless all do."""
    states, trace, names = evidence.survey(RankStates), evidence.trace, evidence.names
    lines = []
    if absent := sorted(set(range(trace.world_size)) - states.keys()):
        lines.append(f"{names.label(absent)}: no readable file")
    ranks_with = defaultdict(list)
    for rank, state in states.items():
        for gap in _gaps(state):
            ranks_with[gap].append(rank)
    for gap, ranks in ranks_with.items():
        is_on_all = len(ranks) == len(states) > 1
        lines.append(gap if is_on_all else f"{names.label(ranks)}: {gap}")
    lines += trace.problems
    if trace.twin:
        lines.append(f"these processes use two frameworks; for the other, --run {trace.twin}")
    return lines


def _gaps(state: RankState) -> Iterator[str]:
    """What one rank's log lacks."""
    yield from state.problems
    if state.why_unknown and not state.problems:
        yield state.why_unknown
    if not state.complete:
        yield OLDER_CALLS_LOST
    if state.ignored_calls > 1:  # one is the usual finalize
        yield "calls made after communication had failed are not compared"
    if len(state.open_messages) == MAX_MESSAGES:
        yield f"only the newest {MAX_MESSAGES} open messages are followed"
    yield from state.process.limits
    yield from unrecorded_lines(state.process)


def _was_stopped(state: RankState) -> bool:
    """Whether a recorded rank was ended from outside before it had finished."""
    if not state.process.shows.heartbeats:
        return False
    if state.running or state.finished or state.why_unknown:
        return False
    return state.end is None or state.interrupted


def _interrupted(stopped: list[RankState]) -> Finding:
    """The note that the job did not run to its end."""
    signals = set()
    for state in stopped:
        if state.end and state.end.how == "signal":
            signals.add(state.end.name)
    how = f"by {' and '.join(sorted(signals))}" if signals else "from outside"
    return Finding(
        kind="interrupted",
        severity="note",
        summary=f"the job was stopped {how} before it finished",
        hint="Ranks that are stopped end at different calls, which is no fault.",
    )


ANALYZER = Analyzer(find)
