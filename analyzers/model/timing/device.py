"""What the times of a rank on a device say, beyond how long it worked and waited.

A host enqueues kernels and calls, and runs ahead. The device sets the pace, so work and waiting
are measured there. The host's own times tell whether the device had anything to do.
"""

from typing import Literal

import numpy as np

from colltrace.analyzers.model.timing.arrays import Floats, group_max
from colltrace.analyzers.model.timing.times import Times, queued_calls, reached_ns, timed_waits_ns
from colltrace.format.journal import Reached
from colltrace.format.segment import Ints, Mask
from colltrace.trace.log import ABSENT, RankLog

_BUSIER = 0.05  # of the work in question: less time behind kernels than this is noise
_LAUNCH_NS = 1e6  # a step's calls may take this long to be reached on a device that is idle
PartName = Literal["device", "host", "unclear"]


def timed_on_device(log: RankLog, times: Times) -> Mask:
    """Which calls have times that were taken on the device.

    A dump's do not count: they are moments at which torch's watchdog looked.
    """
    if not (log.process.shows.exact_times and any(s.queued for s in log.signatures)):
        return np.zeros(len(log), bool)
    return queued_calls(log) & ~times.untimed


def as_device_sees(times: Times, on_device: Mask) -> Times:
    """The times with the host's own calls, as on gloo, put after the device's earlier calls.

    A host that waits while its device is still busy loses nothing.
    """
    on_host = ~on_device & ~times.untimed
    if not on_host.any():
        return times
    left = np.where(times.wait == times.start, times.done, times.start)
    busy_until = np.maximum.accumulate(np.where(on_device, left, ABSENT))
    movable = on_host & (times.done != ABSENT)
    start = np.where(on_host, np.maximum(times.start, busy_until), times.start)
    wait = np.where(movable, np.maximum(times.wait, busy_until), times.wait)
    done = np.where(movable, np.maximum(times.done, busy_until), times.done)
    # After an untimed call on the device, nothing says how far that had come.
    positions = np.arange(len(on_host))
    last_queued = np.maximum.accumulate(np.where(on_host, 0, positions))
    return Times(start, wait, done, times.untimed[last_queued])


def busy_ns(log: RankLog, times: Times, on_device: Mask, moments: Ints) -> Floats:
    """For each step, the part of the work in which the next call or wait was already enqueued.

    The device was then busy with kernels. In the rest, it may have been idle for want of them.
    Enqueued at 5 and reached at 90, after a call that ended at 0: 85. Enqueued at 89: 1.
    """
    waits = reached_ns(log, Reached.WAIT)
    has_wait = on_device & (waits != ABSENT) & (log.wait_ns != ABSENT)
    enqueued = np.append(log.calls.issued_ns[on_device], log.wait_ns[has_wait])
    reached = np.append(times.start[on_device], waits[has_wait])
    order = np.argsort(reached, kind="stable")
    enqueued, reached = enqueued[order], reached[order]
    since = np.maximum(enqueued, np.append(0, reached[:-1]))
    busy = np.maximum(times.worked_until(reached) - times.worked_until(since), 0)
    so_far = np.append(0, busy.cumsum())[reached.searchsorted(moments, "right")]
    by_step: Floats = np.maximum(np.diff(so_far), 0).astype(np.float32)
    return by_step


def overlapped_ns(
    log: RankLog, times: Times, on_device: Mask, bounds: Ints, moments: Ints
) -> Floats | None:
    """For each step, the waiting that kernels may have filled; None if no call can overlap any.

    This is about blocking calls on side streams, where nothing shows when the main stream stops for
    them. A rank that leads by 2 ms spends 2 ms longer in each of a hundred such calls, yet waits
    only once. So all but the longest of a step's are in doubt.
    """
    streams = np.array([signature.stream or 0 for signature in log.signatures])[log.calls.signature]
    on_side = on_device & (streams != 0) & (times.wait == times.start)
    if on_side.any():
        on_side &= timed_waits_ns(log, times.done) == ABSENT
    in_loop = slice(bounds[1], bounds[-1])
    if not on_side.any() or len(np.unique(streams[in_loop][on_device[in_loop]])) < 2:
        return None
    without = times._replace(wait=np.where(on_side, times.done, times.wait))
    only_side = np.diff(times.blocked_until(moments) - without.blocked_until(moments))
    calls = np.flatnonzero(on_side)
    step = bounds.searchsorted(calls, "right")  # from 1, as calls may lie before the first bound
    longest = group_max(step, (times.done - times.start)[calls], len(bounds) + 1)[1:-1]
    doubtful: Floats = np.maximum(only_side - longest.clip(0), 0).astype(np.float32)
    return doubtful


def part_name(busy: float, peers_busy: float, work: float, delay: float) -> PartName:
    """The slow part of one rank, from its times in a slow step and its peers' busy time.

    A host can run only so far ahead, and then keeps its device's pace. So a slow device need not
    be busy for all of the delay, only longer in proportion to its work.
    """
    peers_work = max(work - delay, 1)
    in_proportion = peers_busy * delay / peers_work
    if busy - peers_busy >= max(in_proportion / 2, _BUSIER * delay):
        return "device"
    if peers_busy < max(_BUSIER * peers_work, _LAUNCH_NS):
        return "unclear"
    return "host"
