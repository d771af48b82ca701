"""Who makes the others wait, and what would mending it gain?"""

from collections.abc import Iterator

import numpy as np

from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding
from colltrace.analyzers.model.timing.arrays import group_median, mixed, numbered
from colltrace.analyzers.model.timing.clocks import clock_owners
from colltrace.analyzers.model.timing.delays import Delays, delays, habitual
from colltrace.analyzers.model.timing.excerpt import Needs
from colltrace.analyzers.model.timing.sample import sample
from colltrace.analyzers.model.timing.steps import MIN_REPEATS
from colltrace.analyzers.model.timing.survey import timing_survey
from colltrace.analyzers.stragglers.blameless import imbalance, slow_transfer
from colltrace.analyzers.stragglers.culprits import blame
from colltrace.analyzers.stragglers.thresholds import Thresholds
from colltrace.analyzers.stragglers.wording import slowness
from colltrace.analyzers.text import duration, verb

_ENQUEUE_ONLY = (
    "stragglers: the times show only when calls were enqueued, not who waited for whom "
    "(on GPUs, record with COLLTRACE_DEVICE_TIMING=1)"
)


def find(evidence: Evidence) -> Iterator[Finding]:
    found, bars = evidence.derive(delays), Thresholds.of(evidence.options)
    if len(found.ranks) < 2:
        return
    if found.enqueue_only:
        evidence.unchecked.append(_ENQUEUE_ONLY)
        yield from _late_enqueuers(evidence, bars)
    elif found.judged.sum() >= MIN_REPEATS:
        first = blame(evidence, found, bars)
        if first is None or first.severity == "note":
            yield from filter(None, [imbalance(evidence, found, bars)])
        yield from filter(
            None, [first or _pause(found, bars), slow_transfer(evidence, found, bars)]
        )
    elif bars.worth_a_note(float(np.nansum(found.waiting_ns[:, 1:], axis=1).max()), 1):
        evidence.unchecked.append("stragglers: the calls repeat too few times to compare steps")


def _pause(found: Delays, bars: Thresholds) -> Finding | None:
    """One long delay, such as a checkpoint."""
    delay = found.delay_ns * found.judged
    row, column = np.unravel_index(delay.argmax(), delay.shape)
    lost, total = float(delay[row, column]), float(found.step_ns[found.judged].sum())
    is_rare = lost > MIN_REPEATS * habitual(delay.max(axis=0)).max()
    if not (is_rare and bars.worth_a_note(lost, 1) and bars.could_matter(lost, total)):
        return None
    step = f"{'about ' * (found.pooled > 1)}step {found.steps[column]}"
    summary = f"rank {found.ranks[row]} kept the others waiting for {duration(lost)} in {step}"
    hint = "Nothing, if that was a checkpoint, an evaluation or a compilation."
    return slowness("pause", "note", summary, hint, None)


def _late_enqueuers(evidence: Evidence, bars: Thresholds) -> Iterator[Finding]:
    """Without ends of calls no clock can be set, so only ranks that share one are compared."""
    owners = clock_owners(evidence)
    if np.bincount(owners).max() < 2:
        return
    sampled = evidence.derive(sample)
    calls = np.flatnonzero(sampled.judged[sampled.step])
    group, groups = numbered(mixed(sampled.op[calls], owners[sampled.rank[calls]]))
    start = sampled.calls.start[calls].astype(float)
    lag = start - group_median(group, start, groups)[group]
    compared = (np.bincount(group)[group] > 1) & (sampled.calls.needs[calls] == Needs.ALL)
    lags = group_median(sampled.row[calls][compared], lag[compared], len(sampled.ranks))
    late = np.flatnonzero(lags > max(5 * bars.delay_ns, float(np.nanmax(lags, initial=0)) / 2))
    if len(late):
        ranks = sampled.ranks[late].tolist()
        summary = (
            f"{evidence.names.subject(ranks)} {verb(ranks, 'enqueues', 'enqueue')} calls "
            f"{duration(float(np.median(lags[late])))} after other ranks of the same host"
        )
        hint = "A host runs ahead of its device, so this may cost nothing. Device timing can tell."
        yield slowness("late_enqueue", "note", summary, hint, None)


ANALYZER = Analyzer(find, [timing_survey])
