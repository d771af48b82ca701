"""Comparing two runs: which of their steps are compared, and what cannot be."""

import os
from collections.abc import Iterator

from colltrace.analyzers.diff.environment import environment_differences, records_settings
from colltrace.analyzers.diff.result import ComparedRun, Diff, Difference, DiffStatus
from colltrace.analyzers.diff.steps import call_differences, time_differences
from colltrace.analyzers.engine import examine
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Report
from colltrace.analyzers.model.pace.breakdown import breakdown_of, whole_run
from colltrace.analyzers.model.pace.changes import Changes, compare, compare_calls
from colltrace.analyzers.model.pace.onset import slow_phase
from colltrace.analyzers.model.pace.series import Pace, enqueue_pace, pace
from colltrace.analyzers.model.timing.delays import delays
from colltrace.analyzers.model.timing.steps import MIN_JUDGED
from colltrace.analyzers.model.timing.thresholds import Thresholds
from colltrace.analyzers.options import Options
from colltrace.analyzers.queries.step_time import step_time_of
from colltrace.analyzers.text import plural
from colltrace.errors import ColltraceError
from colltrace.trace.loading import load
from colltrace.trace.trace import Trace

_Source = Trace | str | os.PathLike[str]
_MIN_STEPS = 2  # one would not show how much they vary


def diff(
    good: _Source,
    bad: _Source,
    *,
    max_slowdown: float | None = None,
    min_slowdown: float = Options.min_slowdown,
    min_delay: float = Options.min_delay,
) -> Diff:
    """Compare a run with a good one. Each is a trace, or the path of one."""
    options = Options(min_slowdown=min_slowdown, min_delay=min_delay)
    runs = _Run("good", good, options), _Run("bad", bad, options)
    return _RunComparison(*runs, max_slowdown).result()


class _Run:
    """One of the two runs, analyzed, and the steps of it that are compared."""

    def __init__(self, name: str, source: _Source, options: Options) -> None:
        self.name = f"the {name} run"
        self.trace = source if isinstance(source, Trace) else load(source)
        self.shows = self.trace.processes[self.trace.ranks[0]].shows
        if not self.shows.history:
            raise ColltraceError(
                f"{self.trace.path} is a {self.shows.noun}, which holds no calls to compare. "
                "Give traces, dumps or profiles."
            )
        self.evidence = Evidence(self.trace, options)
        self.report: Report = examine(self.evidence, None)
        errors = (finding for finding in self.report.findings if finding.severity == "error")
        self.error = next(errors, None)
        self.steps = self.evidence.derive(pace)

    def described(self, steps: Pace) -> ComparedRun:
        """The run as the result has it."""
        trace, first, last = self.trace, None, None
        if len(steps):
            first, last = int(self.steps.steps[0]), self.steps.last_step
        time = step_time_of(steps)
        return ComparedRun(str(trace.path), trace.run, trace.world_size, time, first, last)


class _RunComparison:
    """The working of `diff`."""

    def __init__(self, good: _Run, bad: _Run, max_slowdown: float | None) -> None:
        self._good, self._bad, self._max_slowdown = good, bad, max_slowdown
        self._unchecked: list[str] = []
        self._remarks: list[str] = []

    def result(self) -> Diff:
        """The comparison."""
        good, bad = self._good, self._bad
        differences = list(self._faults())
        status: DiffStatus = "undecided"
        paces = good.steps.part(slice(0)), bad.steps.part(slice(0))
        if self._have_steps():
            changes = self._compare_steps()
            status, paces = changes.direction, (changes.before.pace, changes.after.pace)
            differences += time_differences(changes, bad.evidence)
            differences += call_differences(changes, bad.evidence, "step")
        else:
            changes = compare_calls(whole_run(good.evidence), whole_run(bad.evidence))
            differences += call_differences(changes, bad.evidence, "run")
        differences += environment_differences(good.evidence, bad.evidence)
        self._unchecked += _gaps(good, bad)
        if any(one.section == "faults" and one.bad for one in differences):
            status = "fault"
        runs = good.described(paces[0]), bad.described(paces[1])
        return Diff(status, *runs, differences, self._unchecked, self._remarks)

    def _faults(self) -> Iterator[Difference]:
        """Each run's first error, unless both have it: steps as fast as ever may end in a hang."""
        good, bad = self._good.error, self._bad.error
        if good and bad and good.kind == bad.kind:
            self._remarks.append(f"Both runs have an error. In the bad one, {bad.summary}.")
            return
        if bad:
            summary = f"in the bad run, {bad.summary}"
            yield Difference("faults", "fault", summary, bad=bad.kind, ranks=bad.culprits)
        if good:
            summary = f"in the good run, {good.summary}"
            yield Difference("faults", "fault", summary, good=good.kind, ranks=good.culprits)

    def _have_steps(self) -> bool:
        """Whether both runs have steps to compare. Says so of one that has not."""
        lacking = [run for run in (self._good, self._bad) if len(run.steps) < _MIN_STEPS]
        for run in lacking:
            self._unchecked.append(
                f"times: the calls of {run.name} repeat too few times to show steps, so calls are "
                "counted over the whole run"
            )
        return not lacking

    def _compare_steps(self) -> Changes:
        """The changes between the steps of the two runs."""
        good, bad = self._good, self._bad
        self._take_one_basis()
        self._take_slow_phase()
        before, after = (breakdown_of(run.evidence, run.steps) for run in (good, bad))
        changes, limit = (
            compare(before, after, Thresholds.of(bad.evidence.options)),
            self._max_slowdown,
        )
        if changes.direction == "same" and limit is not None and changes.slowdown > limit:
            # The user has said how much is too much, so only the runs' own variation is noise.
            changes = compare(before, after, Thresholds(limit, delay_ns=0))
        self._remarks += _remarks_on(changes, good, bad)
        return changes

    def _take_one_basis(self) -> None:
        """Compare the times of enqueueing in both runs, if one has no others."""
        runs = self._good, self._bad
        for run in runs:
            if run.steps.basis == "enqueue":
                self._unchecked.append(
                    f"waiting and transfer: {run.name} shows only when calls were enqueued, so the "
                    f"times are the hosts' ({run.shows.timing_remedy})"
                )
        if any(run.steps.basis == "enqueue" for run in runs):
            for run in runs:
                on_host = run.evidence.derive(enqueue_pace)
                if run.steps.basis != "enqueue" and len(on_host) >= _MIN_STEPS:
                    run.steps = on_host

    def _take_slow_phase(self) -> None:
        """Compare only the slow steps of a run that turns slow, with the same steps if possible."""
        good, bad = self._good, self._bad
        note = next((one for one in bad.report.findings if _is_an_onset(one.extra)), None)
        phase = bad.evidence.derive(slow_phase)
        if note is None or phase is None or phase.during.basis != bad.steps.basis:
            return
        if phase.has_ended:  # the run as a whole may be no slower
            self._remarks.append(f"In the bad run, {note.summary}.")
            return
        bad.steps = phase.during
        alike = good.steps.part(good.steps.steps >= phase.during.steps[0])
        if len(alike) >= MIN_JUDGED:
            good.steps = alike
        self._remarks.append(
            f"In the bad run, {note.summary}. Only its steps from {bad.steps.steps[0]:,} on are "
            "compared."
        )


def _is_an_onset(extra: dict[str, object]) -> bool:
    """Whether a finding's fields tell of a job, or of ranks, that turn slow in mid-run."""
    return "gradual" in extra or extra.get("pattern") == "late_onset"


def _remarks_on(changes: Changes, good: _Run, bad: _Run) -> Iterator[str]:
    """What a reader must know to take the figures rightly."""
    if changes.repeats != 1:
        longer = bad if changes.repeats > 1 else good
        parts = max(changes.repeats, 1 / changes.repeats)
        yield f"One repeat of the calls of {longer.name} is taken for {parts:.3g} steps."
    if good.trace.world_size != bad.trace.world_size:
        yield "Times and sizes are one rank's. A step of more ranks may well do more work."
    if any(run.evidence.derive(delays).exposed < 1 for run in (good, bad)):
        yield "Calls on side streams overlap work, so some of their time is work."
    paths = [run.trace.processes[run.trace.ranks[0]].capture for run in (good, bad)]
    if changes.direction != "same" and sorted(paths) == ["native", "python"]:
        slower = (good, bad)[paths.index("python")]
        yield f"Only {slower.name} was recorded on the Python path, which costs more for each call."


def _gaps(good: _Run, bad: _Run) -> Iterator[str]:
    """The lines of `unchecked` on what the runs' files lack."""
    for run in (good, bad):
        if absent := run.trace.world_size - len(run.trace.ranks):
            yield f"{run.name} has no file of {plural(absent, 'rank')}"
    lacking = [run.name for run in (good, bad) if not records_settings(run.trace)]
    if lacking:
        yield f"settings: they were not recorded for {' and '.join(lacking)}"
