"""The steps in which a whole job is slower than it was before them."""

from dataclasses import dataclass

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.pace.noise import Contrast
from colltrace.analyzers.model.pace.series import Pace, enqueue_pace, pace
from colltrace.analyzers.model.timing.arrays import Floats
from colltrace.analyzers.model.timing.steps import MIN_JUDGED, MIN_REPEATS
from colltrace.analyzers.model.timing.survey import plan
from colltrace.analyzers.model.timing.thresholds import Thresholds
from colltrace.format.segment import Mask

_PARTS = 8  # of a run, whose medians show whether it slows at once or little by little
_GRADUAL = 0.4  # of the whole rise: none between neighbouring parts is larger
_RISEN = 0.1  # of the whole rise: from there on a gradual one counts as begun
_RUN_AHEAD = 1024  # calls: a host is quick until CUDA's queue of launches, about so long, is full
_QUIET_GAPS = 2  # a delay that comes at times must have been absent for so many of its pauses


@dataclass(frozen=True)
class SlowPhase:
    """Steps that take longer than those before them. Whether that is noise is yet to be seen.

    If steps take 20 ms up to step 49 and 90 ms in the other 50, `before` has steps 1 to 49 and
    `during` steps 50 to 98. Of a gradual slowdown, `during` has only the last steps.
    """

    before: Pace
    during: Pace
    first_step: int
    is_exact: bool  # False where steps are pooled, untimed or only at times slow
    is_gradual: bool = False
    has_ended: bool = False

    @property
    def contrast(self) -> Contrast:
        """The times of the steps before and during it."""
        return Contrast.of_steps(self.before.step_ns, self.during.step_ns, self.during.count)


def slow_phase(evidence: Evidence) -> SlowPhase | None:
    """The phase that costs the job most, if one is slower than chance and the thresholds allow."""
    whole, thresholds = evidence.derive(pace), Thresholds.of(evidence.options)
    if whole.basis == "enqueue":
        whole = whole.part(whole.counts.cumsum() * evidence.derive(plan).steps.calls > _RUN_AHEAD)
    if len(whole) < 2 * MIN_JUDGED:
        return None
    candidates = _gradual(whole), _sudden(whole, steady=True), _sudden(whole, steady=False)
    return next((phase for phase in candidates if phase and _could_matter(phase, thresholds)), None)


def first_step_on_host(evidence: Evidence, phase: SlowPhase) -> int | None:
    """The step from which the host has issued its calls at the slower pace, if it shows one.

    A device is timed only in some steps, and feels a slow host only once it has caught up.
    """
    host = evidence.derive(enqueue_pace)
    host = host.part(host.steps <= phase.during.last_step)
    is_slow = host.step_ns > (phase.before.mean_ns + phase.during.mean_ns) / 2
    onset = _onset(is_slow, 1.0)
    is_sudden = is_slow[onset:].mean() > 1 / 2 and onset > 0
    if not is_sudden or host.steps[onset] > phase.first_step:
        return None
    return int(host.steps[onset])


def _could_matter(phase: SlowPhase, thresholds: Thresholds) -> bool:
    """Whether a phase is worth reading ranks again for."""
    contrast = phase.contrast
    if phase.during.mean_ns < thresholds.slowdown * phase.before.mean_ns:
        return False
    if not thresholds.lost_steadily(contrast.change * contrast.steps):
        return False
    if not contrast.is_significant_if_searched:
        return False
    # A busy machine's bursts end by themselves too.
    return not phase.has_ended or contrast.is_large(thresholds, phase.before.mean_ns)


def _slowest_range(step_ns: Floats) -> tuple[int, int]:
    """The range of columns that is furthest above the mean, in all."""
    logs = np.log(step_ns)
    sums = np.append(0, (logs - logs.mean()).cumsum())
    stop = int((sums - np.minimum.accumulate(sums)).argmax())
    return int(sums[: stop + 1].argmin()), stop


def _without_pauses(step_ns: Floats) -> Floats:
    """The median of each time and its two neighbours. That keeps the edge of a phase in place."""
    padded = np.pad(step_ns, 1, "reflect")
    medians: Floats = np.median([padded[:-2], step_ns, padded[2:]], axis=0)
    return medians


def _sudden(whole: Pace, *, steady: bool) -> SlowPhase | None:
    """The slowest phase, if enough steps before it were not slow. `steady` overlooks pauses."""
    step_ns = _without_pauses(whole.usual_ns) if steady else whole.usual_ns
    start, stop = _slowest_range(step_ns)
    if start < MIN_REPEATS and len(whole) - stop >= 2 * MIN_JUDGED:  # a start-up hides the rest
        whole, step_ns = whole.part(slice(stop, None)), step_ns[stop:]
        start, stop = _slowest_range(step_ns)
    if start < MIN_REPEATS or stop - start < MIN_REPEATS:
        return None
    is_slow = _slow_columns(step_ns, start, stop)
    slow = start + np.flatnonzero(is_slow[start:stop])
    if len(slow) < MIN_REPEATS:
        return None
    share, longest_gap = len(slow) / (stop - start), int(np.diff(slow).max())
    start = _onset(is_slow[:stop], share)
    stop = len(whole) - _onset(is_slow[start:][::-1], share)
    has_ended = len(whole) - stop >= max(MIN_JUDGED, _QUIET_GAPS * longest_gap)
    if not has_ended:
        stop = len(whole)
    if start < max(MIN_JUDGED, _QUIET_GAPS * longest_gap + 1) or stop - start < MIN_JUDGED:
        return None
    before, during = whole.part(slice(start)), whole.part(slice(start, stop))
    first = int(during.steps[0])
    is_exact = before.last_step + 1 == first and during.counts[0] == 1 and share > 1 / 2
    return SlowPhase(before, during, first, bool(is_exact), has_ended=has_ended)


def _slow_columns(step_ns: Floats, start: int, stop: int) -> Mask:
    """The columns with over half of a slow one's delay, weighted by the time lost."""
    usual = np.median(step_ns[:start])
    delay = np.maximum(step_ns[start:stop] - usual, 0).astype(float)
    is_slow: Mask = step_ns > usual + (delay**2).sum() / max(delay.sum(), 1) / 2
    return is_slow


def _onset(is_slow: Mask, share: float) -> int:
    """The index from which about this share of the elements are slow, and before which few are."""
    lead_from_end = (is_slow - share / 2)[::-1].cumsum()
    return len(is_slow) - 1 - int(lead_from_end.argmax())


def _gradual(whole: Pace) -> SlowPhase | None:
    """The phase of a run whose steps grow longer little by little, up to its end."""
    if len(whole) < _PARTS * MIN_REPEATS:
        return None
    parts = np.array_split(np.arange(len(whole)), _PARTS)
    medians = np.array([np.median(whole.step_ns[part]) for part in parts])
    rise = medians[-1] - medians[0]
    # A jump in the middle of a part may show in two steps between parts, but not in three.
    jumps = np.sort(np.diff(medians))
    if rise <= 0 or jumps[-2:].sum() > 2 * _GRADUAL * rise or jumps[0] < -_GRADUAL * rise / 2:
        return None
    risen = medians > medians[0] + _RISEN * rise
    start = int(parts[int(risen.argmax()) - 1][0])
    before = whole.part(slice(max(start, len(parts[0]), MIN_JUDGED)))
    during = whole.part(slice(-max(len(parts[-1]), MIN_JUDGED), None))
    return SlowPhase(before, during, int(whole.steps[start]), is_exact=False, is_gradual=True)
