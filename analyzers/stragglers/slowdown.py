"""The note for a whole job that turns slow in mid-run, where no rank need stand out."""

from collections.abc import Iterator

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Finding, Side
from colltrace.analyzers.model.pace.breakdown import breakdown_of
from colltrace.analyzers.model.pace.changes import Changes, TimeChange, compare
from colltrace.analyzers.model.pace.onset import SlowPhase, first_step_on_host, slow_phase
from colltrace.analyzers.model.timing.thresholds import Thresholds
from colltrace.analyzers.text import duration
from colltrace.analyzers.wording.changes import ChangeWords, signed, stack_of

_MAX_LINES = 3  # of further times, and of calls
_MOSTLY_GARBAGE = 0.5
_HINTS = {
    "work": "Look there for what changes as the run goes on: a cache or a prefetch queue that runs "
    "dry, slower storage, larger inputs, or another process on the hosts.",
    "garbage": "Look for objects that pile up, or call gc.freeze() after start-up.",
    "device": "Look for larger inputs, and check the GPUs' clocks and temperature with "
    "`nvidia-smi -q`.",
    "calls": "See whether the program means to make other calls from then on.",
    "waiting": "The ranks reach that call less evenly. Look for inputs of uneven size, and for "
    "other processes on the hosts.",
    "transfer": "Look for other traffic on the network, a link that has degraded, or other "
    "processes on the hosts.",
    "diffuse": "No one place has it. `colltrace stats` shows a step's parts over time.",
}


def slowdown(evidence: Evidence, stragglers: list[Finding]) -> Iterator[Finding]:
    """The note, unless the slowdown is noise or one of these findings already tells of it."""
    phase = evidence.derive(slow_phase)
    if phase is None or any(_explains(finding, phase) for finding in stragglers):
        return
    before, during = breakdown_of(evidence, phase.before), breakdown_of(evidence, phase.during)
    changes = compare(before, during, Thresholds.of(evidence.options))
    if changes.direction == "slower":
        yield _note(evidence, phase, changes)


def _explains(finding: Finding, phase: SlowPhase) -> bool:
    """Whether a finding names ranks that turn slow, and that cost most of the added time."""
    if finding.extra["pattern"] not in ("late_onset", "intermittent"):
        return False
    lost_ns: float = finding.extra["step_ns"] - finding.extra["mended_step_ns"]
    if finding.extra["pattern"] == "intermittent":  # its figures are of the whole run
        lost_ns *= (phase.before.count + phase.during.count) / phase.during.count
        if finding.extra["slow_steps"][0] < phase.before.last_step:
            return False
    return lost_ns >= phase.contrast.change / 2


def _note(evidence: Evidence, phase: SlowPhase, changes: Changes) -> Finding:
    """The note on a phase that is slower beyond noise."""
    words = ChangeWords(changes, evidence.names)
    grown = [change for change in changes.times if change.change_ns > 0]
    before_ns, during_ns = changes.before.pace.mean_ns, changes.after.pace.mean_ns
    step, when = _when(evidence, phase)
    details = [f"steps take {duration(during_ns)}, against {duration(before_ns)} before"]
    if phase.is_gradual:
        details = [f"the last steps take {duration(during_ns)}, the first {duration(before_ns)}"]
    for change in grown[1 : _MAX_LINES + 1]:
        details.append(f"also {signed(change.change_ns)} of {words.time_and_ranks(change)}")
    details += [f"{call.kind}: {words.call(call)}" for call in changes.calls[:_MAX_LINES]]
    if len(changes.after.weights) < evidence.trace.world_size:
        details.append(f"places come from {len(changes.after.weights):,} of the ranks")
    if not phase.before.marked:
        details.append("the job marks no steps, so these count the repeats of its calls from 0")
    if phase.before.basis == "enqueue":
        details.append("the times show only when calls were enqueued, so the place is the host's")
    extra = {
        "slowdown": round(changes.slowdown, 3),
        "step_ns": round(during_ns),
        "mended_step_ns": round(before_ns),
        "last_step": phase.during.last_step if phase.has_ended else None,
        "gradual": phase.is_gradual,
        "part": words.part(grown[0]) if grown else None,
        "slow_part": grown[0].slow_part if grown else None,
    }
    return Finding(
        "slowdown",
        "note",
        f"the whole job is {changes.slowdown:.3g}x slower {when}",
        _HINTS[_cause(changes, grown)],
        sides=tuple(_side(evidence, words, change) for change in grown[:1]),
        details=tuple(details),
        step=step,
        extra=extra,
    )


def _when(evidence: Evidence, phase: SlowPhase) -> tuple[int, str]:
    """The first slow step, and the words for the phase, such as "from step 50 on"."""
    step, is_exact = phase.first_step, phase.is_exact
    if phase.is_gradual:
        return step, f"than at first, little by little from about step {step:,} on"
    if phase.before.basis == "device":
        on_host = first_step_on_host(evidence, phase)
        if on_host is not None and on_host != step:
            step, is_exact = on_host, False
    first = f"step {step:,}" if is_exact else f"about step {step:,}"
    if phase.has_ended:
        return step, f"from {first} to step {phase.during.last_step:,}, and then recovers"
    return step, f"from {first} on"


def _side(evidence: Evidence, words: ChangeWords, change: TimeChange) -> Side:
    """The ranks that have the largest change, and where."""
    ranks = change.ranks if words.ranks(change.ranks) else tuple(evidence.trace.ranks)
    was, now = duration(change.before_ns), duration(change.after_ns)
    what = f"{words.time(change)} takes {now} a step, against {was}"
    reasons = words.reasons(change)
    if change.line is None and change.part == "work":
        reasons.append("it ends at:")
    return Side(ranks, "; ".join([what, *reasons]), stack_of(change))


def _cause(changes: Changes, grown: list[TimeChange]) -> str:
    """The key of the hint that fits best."""
    if not grown:
        return "diffuse"
    largest = grown[0]
    if largest.slow_part == "device":
        return "device"
    if largest.collecting_ns >= _MOSTLY_GARBAGE * largest.change_ns:
        return "garbage"
    if any(call.use.site == largest.place for call in changes.calls):
        return "calls"
    if largest.part == "blocked":
        return "transfer"
    return largest.part
