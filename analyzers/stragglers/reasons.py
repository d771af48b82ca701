"""Why ranks are slow, as far as times can tell. No word of the source counts."""

from typing import NamedTuple

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.timing.arrays import column_median
from colltrace.analyzers.model.timing.delays import Delays
from colltrace.analyzers.model.timing.device import PartName, part_name
from colltrace.analyzers.model.timing.survey import plan
from colltrace.analyzers.stragglers.places import SlowGap
from colltrace.analyzers.stragglers.suspects import Suspects
from colltrace.trace.log import Call

MOSTLY_GARBAGE = 0.5  # of the delay: garbage collection is then its cause
_OCCASIONAL = 0.6  # calls a step: one in every second step is still occasional
_CALLS_PER_PAUSE = 3  # a call that comes more often than this for each pause has its own purpose


class SlowPart(NamedTuple):
    """Which part of some slow ranks on GPUs is slow, and the times of a step that show it.

    A rank works 90 ms a step and its peers 30 ms, all of it on kernels that were already queued.
    If its `busy_ns` is 90 ms, its kernels take longer: the "device". If it is 30 ms, its device
    had nothing to do for the other 60 ms: the "host". If no rank has kernels queued at its calls,
    it is "unclear": the hosts may be busy, or may just have waited for their devices.
    """

    name: PartName
    busy_ns: float
    peers_busy_ns: float


def slow_part(found: Delays, suspects: Suspects) -> SlowPart | None:
    """The slow part of the suspects; None without times from devices, or if they differ in it."""
    if found.busy_ns is None:
        return None
    peers_busy = column_median(found.busy_ns[found.roles.peers(suspects.rows)])
    parts = []
    for row, slow in zip(suspects.rows, suspects.slow, strict=True):
        figures = found.busy_ns[row], peers_busy, found.work_ns[row], found.delay_ns[row]
        busy, peers, work, delay = column_median(np.array(figures)[:, slow].T) / found.pooled
        if np.isnan(busy + peers):
            return None
        parts.append(SlowPart(part_name(busy, peers, work, delay), float(busy), float(peers)))
    if len({part.name for part in parts}) > 1:
        return None
    return parts[0]


def is_planned(evidence: Evidence, found: Delays, suspects: Suspects, gap: SlowGap) -> bool:
    """Whether the program has all ranks meet just for this delay, as it does for a checkpoint.

    The delay then comes only at times, next to a barrier that most steps lack, or before another
    call that is about as rare as the delay.
    """
    own = suspects.only(found, gap.ranks)
    if own.pattern.name != "intermittent" or gap.collecting >= MOSTLY_GARBAGE:
        return False
    for call in (gap.after, gap.before):
        if call.signature.op == "barrier" and _calls_per_step(evidence, call) <= _OCCASIONAL:
            return True
    pauses_per_step = len(own.pattern.steps) / found.judged.sum()
    most = min(_OCCASIONAL, _CALLS_PER_PAUSE * pauses_per_step)
    return bool(_calls_per_step(evidence, gap.before) <= most)


def _calls_per_step(evidence: Evidence, call: Call) -> float:
    """How often a rank makes calls from this call's site, on average."""
    log, site = evidence.trace.log(call.rank), (call.signature.op, call.signature.stack)
    alike = log.per_call([(signature.op, signature.stack) == site for signature in log.signatures])
    return int(alike.sum()) / len(evidence.derive(plan).steps)
