"""Who makes the others wait, and what does that cost the job?"""

from collections.abc import Iterator

import numpy as np

from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding
from colltrace.analyzers.model.timing.arrays import group_median, group_sizes, numbered, row_hashes
from colltrace.analyzers.model.timing.calls import Needs
from colltrace.analyzers.model.timing.clocks import clock_owners
from colltrace.analyzers.model.timing.delays import Delays, delays
from colltrace.analyzers.model.timing.steps import MIN_JUDGED, MIN_REPEATS
from colltrace.analyzers.model.timing.survey import TimingSurvey, sample
from colltrace.analyzers.model.timing.thresholds import Thresholds
from colltrace.analyzers.rank_names import compact
from colltrace.analyzers.stragglers.no_culprit import imbalance, pause, slow_transfer
from colltrace.analyzers.stragglers.slow_ranks import slow_ranks
from colltrace.analyzers.stragglers.slowdown import slowdown
from colltrace.analyzers.stragglers.wording import straggler_finding
from colltrace.analyzers.text import duration, plural, verb

_LONG_WAIT_NS = 60e9  # so much waiting is a real job's, even in fewer than MIN_JUDGED steps
_RAGGED_END = 0.1  # of the steps: the device of a job that was cut off had yet to reach these
_LATE_ENQUEUE = 5  # times `--min-delay`: hosts that run ahead of their devices drift apart by less


def find(evidence: Evidence) -> Iterator[Finding]:
    """The findings about slowness: of some ranks beside the others, and of the whole job."""
    between_ranks = list(_compare_ranks(evidence))
    yield from between_ranks
    yield from slowdown(evidence, between_ranks)


def _compare_ranks(evidence: Evidence) -> Iterator[Finding]:
    """The findings about stragglers, as far as the trace's times and steps allow any."""
    found, thresholds = evidence.derive(delays), Thresholds.of(evidence.options)
    if len(found.ranks) < 2:
        return
    if found.enqueue_only:
        evidence.unchecked.append(_enqueue_only(evidence))
        yield from _late_enqueue(evidence, thresholds)
        return
    evidence.unchecked += _missing_times(found)
    waited_ns = float(np.nansum(found.waiting_ns[:, 1:], axis=1).max())
    if _has_enough_steps(found, waited_ns):
        yield from filter(None, _compare_steps(evidence, found, thresholds))
    elif thresholds.worth_a_note(waited_ns, 1):
        evidence.unchecked.append("stragglers: the calls repeat too few times to compare steps")


def _has_enough_steps(found: Delays, waited_ns: float) -> bool:
    """Whether a run has enough steps for any claim about how ranks differ."""
    if waited_ns >= _LONG_WAIT_NS:
        return bool(found.judged.sum() >= MIN_REPEATS)
    return bool(found.judged.sum() >= MIN_JUDGED)


def _enqueue_only(evidence: Evidence) -> str:
    """The line for `unchecked` on a trace without times of completion, with how to get them."""
    remedy = evidence.trace.processes[evidence.trace.ranks[0]].shows.timing_remedy
    return (
        "stragglers: the times show only when calls were enqueued, not who waited for whom "
        f"({remedy})"
    )


def _missing_times(found: Delays) -> Iterator[str]:
    """The lines for `unchecked` that say which ranks and steps lack times."""
    if len(found.untimed_ranks):
        ranks = found.untimed_ranks.tolist()
        who = f"{verb(ranks, 'rank', 'ranks')} {compact(ranks)}"
        yield f"stragglers: the trace has no times of completion for {who}"
    missing, judged = int(found.untimed.sum()), int(found.judged.sum())
    if missing >= max(_RAGGED_END * judged, MIN_REPEATS):
        timed, steps = judged * found.pooled, (judged + missing) * found.pooled
        yield (
            f"stragglers: only {timed:,} of {plural(steps, 'step')} are timed on all ranks, "
            "and the rest were not compared"
        )


def _compare_steps(
    evidence: Evidence, found: Delays, thresholds: Thresholds
) -> Iterator[Finding | None]:
    """The result of each check that applies. A culprit would also show as imbalance or a pause."""
    slow = list(slow_ranks(evidence, found, thresholds))
    if not any(finding.culprits for finding in slow):
        yield imbalance(evidence, found, thresholds)
    yield from slow
    if not slow:
        yield pause(found, thresholds)
    yield slow_transfer(evidence, found, thresholds)


def _late_enqueue(evidence: Evidence, thresholds: Thresholds) -> Iterator[Finding]:
    """The note for ranks that enqueue their calls well after others that share their clock.

    Without the ends of calls, no other clocks can be compared.
    """
    owners = clock_owners(evidence)
    if np.bincount(owners).max() < 2:
        return
    sampled = evidence.derive(sample)
    calls = np.flatnonzero(sampled.judged[sampled.step])
    group, groups = numbered(row_hashes(sampled.op[calls], owners[sampled.rank[calls]]))
    start = sampled.calls.start[calls].astype(float)
    lag = start - group_median(group, start, groups)[group]
    compared = (group_sizes(group) > 1) & (sampled.calls.needs[calls] == Needs.ALL)
    lags = group_median(sampled.row[calls][compared], lag[compared], len(sampled.ranks))
    least = max(_LATE_ENQUEUE * thresholds.delay_ns, float(np.nanmax(lags, initial=0)) / 2)
    late = np.flatnonzero(lags > least)
    if not len(late):
        return
    ranks = sampled.ranks[late].tolist()
    summary = (
        f"{evidence.names.subject(ranks)} {verb(ranks, 'enqueues', 'enqueue')} calls "
        f"{duration(float(np.median(lags[late])))} after other ranks of the same host"
    )
    hint = "A host runs ahead of its device, so this may cost nothing. Device timing can tell."
    yield straggler_finding("late_enqueue", "note", summary, hint, None)


ANALYZER = Analyzer(find, [TimingSurvey])
