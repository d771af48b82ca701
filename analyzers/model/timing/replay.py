"""The recorded dependencies, run again with other durations, on all ranks at once."""

from functools import cached_property

import numpy as np

from colltrace.analyzers.model.timing.arrays import (
    Floats,
    group_max,
    group_min,
    numbered,
    row_hashes,
)
from colltrace.analyzers.model.timing.calls import EVERYONE, NO_ONE, SharedTimes
from colltrace.analyzers.model.timing.clocks import Clocks
from colltrace.analyzers.model.timing.survey import StepSample
from colltrace.format.segment import Ints, Mask

_SAME_MOMENT_NS = 100_000  # calls that end closer together than the clocks are exact


class Replay:
    """The sampled steps as a graph that can be run with less work or faster transfer.

    A *track* is one rank in one stretch of steps. Its *nodes* are the moments at which it starts a
    call or waits for one; a blocking call is both in one. A rank reaches a node after `work`, is
    held until the calls that it needs have started, and leaves it after `transfer`. Unchanged
    durations give the recorded times back.

    Rank 0 works for 30 ms and rank 1 for 90 ms before an all_reduce that takes 2 ms: two nodes,
    both left at 92. With 60 ms less work for rank 1, both are left at 32, and the saving is 60.
    With 20 ms less for rank 0, it is 0.

    `call`, `row`, `step`, `starts`, `ends`, `work`, `transfer` and `left` have an element for each
    node, in the order of the tracks.
    """

    def __init__(self, sample: StepSample, clocks: Clocks, times: SharedTimes) -> None:
        self.sample, self.times = sample, times
        # A call that ended early could hold the rank no sooner than where that waited for it.
        early_by = sample.calls.early_by
        times = times._replace(wait=times.wait + early_by, done=times.done + early_by)
        track = sample.row * len(sample.window) + sample.window[sample.step]
        self.call, self.starts, self.ends = _nodes(track, times)
        self.row, self.step = sample.row[self.call], sample.step[self.call]
        self._is_last = np.diff(track[self.call], append=-1) != 0
        self._lasts = np.flatnonzero(self._is_last)
        self._firsts = np.append(0, self._lasts[:-1] + 1)[: len(self._lasts)]
        origins = np.array([timing.sampled_from_ns for timing in sample.timings])
        rows, steps = self.row[self._firsts], self.step[self._firsts]
        self._origins = clocks.shared(sample.ranks[rows], origins[rows, steps])
        self._link()
        self._measure(times)

    @cached_property
    def gaps(self) -> tuple[Ints, int]:
        """For each node, a number for the gap between call sites that it ends; and their count."""
        kinds = self.sample.calls.kind[self.call] + self.starts
        before = np.roll(kinds, 1)
        before[self._firsts] = kinds[self._lasts]  # a step follows a step like it
        # Loading lies before a step's first call, also where all of its calls come from one line.
        begins_step = np.diff(self.step, prepend=-1) != 0
        begins_step[self._firsts] = True
        return numbered(row_hashes(kinds, before, begins_step.astype(np.int64)))

    def saving(self, less_work: Floats | float = 0, less_transfer: Floats | float = 0) -> float:
        """By how much sooner the judged steps end, in all, with these changes to each node."""
        left = self._run(self.work - less_work, self.transfer - less_transfer)
        return self._sum_of_ends(self.left) - self._sum_of_ends(left)

    def _sum_of_ends(self, left: Floats) -> float:
        """The sum of the moments at which each stretch's judged steps end."""
        judged = self.sample.judged[self.step]
        windows = self.sample.window[self.step[judged]]
        ends = group_max(windows, left[judged], len(self.sample.window))
        return float(ends[ends > -np.inf].sum())

    def _link(self) -> None:
        """Find the event that each node contributes to, and the one that it awaits.

        Events are numbered: the entry into each node, then the arrival of all calls of each
        operation, then `_at_once`, which has always happened, and last one that nobody awaits.
        """
        nodes, awaited = len(self.call), self.times.awaited[self.call]
        self._at_once = nodes + self.sample.ops
        self._events = self._at_once + 2
        operation = nodes + self.sample.op[self.call]
        start_of = np.empty(len(self.sample.op), np.int64)
        start_of[self.call[self.starts]] = np.flatnonzero(self.starts)
        self._feeds = np.where(self.starts, operation, self._events - 1)
        self._awaits = np.where(awaited == EVERYONE, operation, start_of[np.maximum(awaited, 0)])
        self._awaits[~self.ends | (awaited == NO_ONE)] = self._at_once

    def _measure(self, times: SharedTimes) -> None:
        """Find each node's `work` and `transfer` from the recorded times."""
        call = self.call
        entered = np.where(self.starts, times.start[call], times.wait[call])
        left = np.where(self.ends, times.done[call], entered)
        # Of calls that are awaited together, only the last to be ready holds the rank any longer.
        together = np.flatnonzero(self.ends & ~self._is_last & (np.roll(entered, -1) < left))
        left = self._running_max(left)
        left[together] = np.maximum(times.ready[call[together]], entered[together])
        self.left = self._running_max(left)
        previous = np.roll(self.left, 1)
        previous[self._firsts] = np.minimum(self._origins, entered[self._firsts])
        self._origins = previous[self._firsts]
        entered = np.maximum(entered, previous)
        self.work = entered - previous
        events = group_max(self._feeds, entered, self._events)
        events[: len(call)] = entered
        self._clock_error = np.maximum(events[self._awaits] - self.left, 0)
        ready = events[self._awaits] - self._clock_error
        self._may_overlap = self._held_by_device(entered)
        self.transfer = self.left - np.where(self._may_overlap, ready, np.maximum(entered, ready))

    def _held_by_device(self, entered: Floats) -> Mask:
        """The waits in which a stream stopped for a call that ran beside it.

        Such a call transfers as soon as all have started it, so kernels can hide that. A host's
        call may make no progress until it is waited for.
        """
        is_timed_wait = ~self.starts & (self.sample.calls.slack[self.call] < 0)
        needs_everyone = self.times.awaited[self.call] == EVERYONE
        held: Mask = is_timed_wait & needs_everyone & (self.left - entered > _SAME_MOMENT_NS)
        return held

    def _running_max(self, times: Floats) -> Floats:
        """The latest of these times so far, along each track."""
        track = self._is_last.cumsum() - self._is_last
        # Complex numbers compare by their real part first, so each track starts afresh.
        result: Floats = np.maximum.accumulate(track + 1j * times).imag
        return result

    @cached_property
    def _rounds(self) -> list[tuple[Ints, Ints]]:
        """An order of running: in turn, the nodes that can be entered, and those then left."""
        missing = np.bincount(self._feeds, minlength=self._events)
        missing[: len(self.call)] = 1
        rounds, entering, held = [], self._firsts, self._firsts[:0]
        while len(entering) or len(held):
            missing[entering] = 0
            np.subtract.at(missing, self._feeds[entering], 1)
            held = np.concatenate((held, entering))
            free = missing[self._awaits[held]] == 0
            if not free.any():
                free = self._break_cycle(held)
            leaving, held = held[free], held[~free]
            rounds.append((entering, leaving))
            entering = leaving[~self._is_last[leaving]] + 1
        return rounds

    def _break_cycle(self, held: Ints) -> Mask:
        """Free those of the held nodes that were left first: the job shows they needed nobody."""
        window, left = self.sample.window[self.step[held]], self.left[held]
        earliest = group_min(window, left, len(self.sample.window))[window]
        free: Mask = left <= earliest + _SAME_MOMENT_NS
        self._awaits[held[free]] = self._at_once
        return free

    def _run(self, work: Floats, transfer: Floats) -> Floats:
        """When each node is left, with these durations."""
        events, left = np.full(self._events, -np.inf), np.empty(len(work))
        reached = np.empty(len(work) + 1)
        reached[self._firsts] = self._origins
        least_stay = np.where(self._may_overlap, 0, transfer)  # however early the peers come
        for entering, leaving in self._rounds:
            entered = reached[entering] + work[entering]
            events[entering] = entered
            np.maximum.at(events, self._feeds[entering], entered)
            ready = events[self._awaits[leaving]] - self._clock_error[leaving]
            earliest = events[leaving] + least_stay[leaving]
            left[leaving] = np.maximum(earliest, ready + transfer[leaving])
            reached[leaving + 1] = left[leaving]  # a next track's first node was entered at once
        return left


def _nodes(track: Ints, times: SharedTimes) -> tuple[Ints, Mask, Mask]:
    """Each node's call, whether that starts there and whether it ends there, track by track."""
    calls = np.arange(len(track))
    is_last = np.diff(track, append=-1) != 0
    ends_before_next = is_last | (times.done <= np.roll(times.start, -1))
    in_one = (times.wait == times.start) & ends_before_next
    in_two = np.flatnonzero(~in_one)
    call = np.append(calls, in_two)
    starts = np.arange(len(call)) < len(calls)
    ends = np.append(in_one, np.ones(len(in_two), bool))
    if not len(in_two):
        return call, starts, ends
    moments = np.append(times.start, np.maximum(times.wait, times.ready)[in_two])
    order = np.lexsort((moments, track[call]))
    return call[order], starts[order], ends[order]
