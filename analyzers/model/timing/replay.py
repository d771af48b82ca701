"""The recorded dependencies, run again with other durations, on all ranks at once.

A track is one rank in one stretch of steps. Its nodes are the moments at which it starts a call
or waits for one; a blocking call is both. Unchanged durations give the recorded times back.
"""

from functools import cached_property

import numpy as np

from colltrace.analyzers.model.timing.arrays import Floats, group_max, mixed, numbered
from colltrace.analyzers.model.timing.clocks import Clocks
from colltrace.analyzers.model.timing.sample import StepSample
from colltrace.analyzers.model.timing.waiting import EVERYONE, NO_ONE, Waits
from colltrace.format.segment import Ints, Mask


class Replay:
    """`call`, `row`, `step`, `starts`, `ends`, `work` and `transfer` have a row for each node."""

    def __init__(self, sample: StepSample, clocks: Clocks, waits: Waits) -> None:
        self.sample, self.waits = sample, waits
        track = sample.row * len(sample.window) + sample.window[sample.step]
        self.call, self.starts, self.ends = _nodes(track, waits)
        self.row, self.step = sample.row[self.call], sample.step[self.call]
        self._is_last = np.diff(track[self.call], append=-1) != 0
        self._lasts = np.flatnonzero(self._is_last)
        self._firsts = np.append(0, self._lasts[:-1] + 1)[: len(self._lasts)]
        origins = np.array([timing.sampled_from_ns for timing in sample.timings])
        rows, steps = self.row[self._firsts], self.step[self._firsts]
        self._origins = clocks.shared(sample.ranks[rows], origins[rows, steps])
        self._link()
        self._measure()

    @cached_property
    def slot(self) -> tuple[Ints, int]:
        """Nodes between the same two call sites share a number. A step follows on its like."""
        kinds = self.sample.calls.kind[self.call] + self.starts
        before = np.roll(kinds, 1)
        before[self._firsts] = kinds[self._lasts]
        return numbered(mixed(kinds, before))

    def saving(self, less_work: Floats | float = 0, less_transfer: Floats | float = 0) -> float:
        """By how much sooner the judged steps end, in all."""
        left = self._run(self.work - less_work, self.transfer - less_transfer)
        judged = self.sample.judged[self.step]
        windows = self.sample.window[self.step[judged]]
        count = len(self.sample.window)
        before, after = (group_max(windows, t[judged], count) for t in (self.left, left))
        return float(before[before > -np.inf].sum() - after[after > -np.inf].sum())

    def _link(self) -> None:
        """Gates are numbered: a start of each node, then each operation, then one always open."""
        nodes, awaited = len(self.call), self.waits.awaited[self.call]
        self._open = nodes + self.sample.ops
        operation = nodes + self.sample.op[self.call]
        start_of = np.empty(len(self.sample.op), np.int64)
        start_of[self.call[self.starts]] = np.flatnonzero(self.starts)
        self._feeds = np.where(self.starts, operation, self._open + 1)
        self._awaits = np.where(awaited == EVERYONE, operation, start_of[np.maximum(awaited, 0)])
        self._awaits[~self.ends | (awaited == NO_ONE)] = self._open

    def _measure(self) -> None:
        call, waits = self.call, self.waits
        entered = np.where(self.starts, waits.start[call], waits.wait[call])
        left = np.where(self.ends, waits.done[call], entered)
        # Of calls that are awaited together, only the last to be ready holds the rank any longer.
        together = np.flatnonzero(self.ends & ~self._is_last & (np.roll(entered, -1) < left))
        reached = self._running_max(left)
        left = reached.copy()
        left[together] = np.maximum(waits.ready[call[together]], entered[together])
        self.left = self._running_max(left)
        previous = np.roll(self.left, 1)
        previous[self._firsts] = np.minimum(self._origins, entered[self._firsts])
        self._origins = previous[self._firsts]
        entered = np.maximum(entered, previous)
        self.work = entered - previous
        gates = group_max(self._feeds, entered, self._open + 2)
        gates[: len(call)] = entered
        self._slack = np.maximum(gates[self._awaits] - self.left, 0)  # the clocks' errors
        self.transfer = self.left - np.maximum(entered, gates[self._awaits] - self._slack)

    def _running_max(self, times: Floats) -> Floats:
        """Along each track."""
        keyed = (self._is_last.cumsum() - self._is_last) + 1j * times
        result: Floats = np.maximum.accumulate(keyed).imag
        return result

    @cached_property
    def _waves(self) -> list[tuple[Ints, Ints]]:
        """In turn, the nodes that tracks can enter, and those that they can then leave."""
        missing = np.bincount(self._feeds, minlength=self._open + 2)
        missing[: len(self.call)] = 1
        waves, entering, held = [], self._firsts, self._firsts[:0]
        while len(entering) or len(held):
            missing[entering] = 0
            np.subtract.at(missing, self._feeds[entering], 1)
            held = np.concatenate((held, entering))
            free = missing[self._awaits[held]] == 0
            if not free.any():
                free = self._break_cycle(held)
            leaving, held = held[free], held[~free]
            waves.append((entering, leaving))
            entering = leaving[~self._is_last[leaving]] + 1
        return waves

    def _break_cycle(self, held: Ints) -> Mask:
        """The job did go on, so those that left first in each window had not needed the others."""
        window, left = self.sample.window[self.step[held]], self.left[held]
        free: Mask = left <= -group_max(window, -left, len(self.sample.window))[window] + 1e5
        self._awaits[held[free]] = self._open
        return free

    def _run(self, work: Floats, transfer: Floats) -> Floats:
        gates, left = np.full(self._open + 2, -np.inf), np.empty(len(work))
        reached = np.empty(len(work) + 1)
        reached[self._firsts] = self._origins
        for entering, leaving in self._waves:
            gates[entering] = entered = reached[entering] + work[entering]
            np.maximum.at(gates, self._feeds[entering], entered)
            ready = gates[self._awaits[leaving]] - self._slack[leaving]
            left[leaving] = np.maximum(gates[leaving], ready) + transfer[leaving]
            reached[leaving + 1] = left[leaving]  # a next track's first node was entered at once
        return left


def _nodes(track: Ints, waits: Waits) -> tuple[Ints, Mask, Mask]:
    """Each node's call, and whether that starts and ends there, in the order of the tracks."""
    calls = np.arange(len(track))
    is_last = np.diff(track, append=-1) != 0
    whole = (waits.wait == waits.start) & (is_last | (waits.done <= np.roll(waits.start, -1)))
    apart = np.flatnonzero(~whole)
    call = np.append(calls, apart)
    starts = np.arange(len(call)) < len(calls)
    ends = np.append(whole, np.ones(len(apart), bool))
    if not len(apart):
        return call, starts, ends
    times = np.append(waits.start, np.maximum(waits.wait, waits.ready)[apart])
    order = np.lexsort((times, track[call]))
    return call[order], starts[order], ends[order]
