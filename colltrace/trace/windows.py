"""Lining up ranks whose imported calls are windows that start and end a few calls apart.

A recorder numbers each call as it is made. `TraceWriter` and most profiles have only each rank's
calls in order, and a profiler seldom starts or stops between the same two calls on every rank.

At the start, each lane is tried at several offsets, and the simplest account wins: the one that
needs the fewest faults, where an offset that the clocks do not suggest counts as part of one. At
the end, a call that completed on one rank shows that the others went on, also if they lack it.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from colltrace.format.ops import ANY, Lane, synchronizes
from colltrace.format.records import End, Process, Signature
from colltrace.format.segment import Ints, Mask
from colltrace.trace.log import ABSENT, LaneKey, RankLog
from colltrace.trace.runs import Run
from colltrace.trace.sources import Source

_MAX_OFFSET = 16  # tried each way, beside the offsets that the clocks and the lengths suggest
_MIN_OVERLAP = 4  # with fewer calls, swapped ones look like windows that are shifted at both ends

# What an account costs, in faults. One pair of differing calls is 1, however often it recurs.
_SKIPPED_CALL = 1.5  # after which the rest agrees
_PLAUSIBLE = 0.5  # windows that start or end together: better than any fault
_DOUBTFUL = 1.25  # worse than one differing call, and better than two
_AGAINST_CLOCKS = 4.5  # a longer loop must agree to outweigh them
_PER_UNSHARED_CALL = 0.25  # so that no fault is explained away by sliding it out of sight


@dataclass(frozen=True)
class _Window:
    """One rank's calls in one lane, a column each."""

    rank: int
    key: LaneKey
    clock: str
    is_numbered: bool  # its seqs are the library's own, since they do not count from 0
    tokens: Ints  # equal for calls whose arguments are equal
    synchronizing: Mask  # it cannot end before its partners have begun
    steps: Ints
    issued_ns: Ints
    done_ns: Ints

    def __len__(self) -> int:
        return len(self.tokens)


class _Overlap(NamedTuple):
    """The rows of two windows that hold the same calls, at some offset between them."""

    first: slice
    second: slice

    @property
    def size(self) -> int:
        """How many calls both windows hold."""
        return int(self.first.stop - self.first.start)


@dataclass
class _Placing:
    """How one rank's windows lie among those of the others."""

    offsets: dict[LaneKey, int] = field(default_factory=dict)  # calls before its window
    starts_late: bool = False
    ends_early: bool = False


@dataclass(frozen=True)
class _PlacedSource:
    """A rank whose log is given the numbers that the other ranks have for its calls."""

    source: Source
    placing: _Placing

    @property
    def process(self) -> Process:
        """Who wrote it."""
        return self.source.process

    def read(self) -> RankLog:
        """The log, which claims nothing about the time outside its window."""
        log = self.source.read()
        seq = log.calls.seq.copy()
        for key, offset in self.placing.offsets.items():
            seq[log.lanes[key]] += offset
        log = replace(log, calls=log.calls._replace(seq=seq), lost_start=self.placing.starts_late)
        if self.placing.ends_early:
            log.notes = [note for note in log.notes if not isinstance(note, End)]
            log.lost_end = True
            log.problems.append("its calls end before the last that other ranks completed with it")
        return log


def line_up(run: Run) -> Run:
    """The run with its ranks' windows lined up, unless their calls are numbered already."""
    if any(source.process.shows.numbered for source in run.sources.values()):
        return run
    windows: dict[tuple[int, LaneKey], _Window] = {}
    members: dict[str, tuple[int, ...]] = {}
    tokens: dict[tuple[object, ...], int] = {}
    for rank, source in run.sources.items():
        log = source.read()
        for window in _windows(log, tokens):
            windows[rank, window.key] = window
        for group in log.groups.values():
            members[group.id] = group.ranks
    placings: defaultdict[int, _Placing] = defaultdict(_Placing)
    _place_collectives(windows, members, placings)
    _place_messages(windows, placings)
    sources = dict(run.sources)
    for rank in placings.keys() & sources.keys():
        sources[rank] = _PlacedSource(sources[rank], placings[rank])
    return replace(run, sources=sources)


def _windows(log: RankLog, tokens: dict[tuple[object, ...], int]) -> Iterator[_Window]:
    """A rank's window in each of its lanes. `tokens` numbers the arguments seen on any rank."""
    log = log.spelt_out()
    numbers, synchronizing = [], []
    for signature in log.signatures:
        numbers.append(tokens.setdefault(_arguments(signature), len(tokens)))
        waits_for_all = synchronizes(signature.op, signature.nbytes, signature.uneven)
        synchronizing.append(waits_for_all or signature.op == "recv")
    # A call that one rank completed is also taken to differ from one that another did not.
    call_tokens = np.array(numbers, np.int64)[log.calls.signature] * 2 + (log.done_ns == ABSENT)
    call_synchronizes = log.per_call(synchronizing)
    for key, rows in log.lanes.items():
        yield _Window(
            rank=log.rank,
            key=key,
            clock=log.process.clock,
            is_numbered=bool(log.calls.seq[rows[-1]] >= len(rows)),
            tokens=call_tokens[rows],
            synchronizing=call_synchronizes[rows],
            steps=log.calls.step[rows],
            issued_ns=log.calls.issued_ns[rows],
            done_ns=log.done_ns[rows],
        )


def _arguments(signature: Signature) -> tuple[object, ...]:
    """What a call shares with its partners on other ranks."""
    if signature.peer is not None:
        return signature.nbytes, signature.dtype, signature.tag
    return signature.op, signature.nbytes, signature.dtype, signature.reduce_op, signature.root


def _place_collectives(
    windows: dict[tuple[int, LaneKey], _Window],
    members: dict[str, tuple[int, ...]],
    placings: defaultdict[int, _Placing],
) -> None:
    """Place the members of each group among each other."""
    lanes = defaultdict(list)
    for window in windows.values():
        if window.key.lane <= Lane.CREATION:
            lanes[window.key].append(window)
    for key, parties in lanes.items():
        if any(window.is_numbered for window in parties):
            continue
        completed = _place(parties, placings)
        absent = set(members.get(key.group, ())) - {window.rank for window in parties}
        if completed:
            for rank in absent:
                placings[rank].ends_early = True


def _place_messages(
    windows: dict[tuple[int, LaneKey], _Window], placings: defaultdict[int, _Placing]
) -> None:
    """Place the two ends of each channel beside each other."""
    for (rank, key), receives in windows.items():
        if key.lane is not Lane.RECV or key.peer is None:
            continue
        if (rank, LaneKey(key.group, Lane.RECV, ANY)) in windows:
            if key.peer == ANY:
                _place_wildcards(receives, windows, placings)
            continue
        sends = windows.get((key.peer, LaneKey(key.group, Lane.SEND, rank)))
        if sends is not None:
            _place([sends, receives], placings)
        elif (receives.done_ns != ABSENT).any():
            placings[key.peer].ends_early = True


def _place_wildcards(
    wildcards: _Window,
    windows: dict[tuple[int, LaneKey], _Window],
    placings: defaultdict[int, _Placing],
) -> None:
    """Where receives name no sender only totals compare: if those differ, neither end is known."""
    group, receiver = wildcards.key.group, wildcards.rank
    parties, balance = {receiver}, 0
    for (rank, key), window in windows.items():
        completed = int((window.done_ns != ABSENT).sum())
        if key == LaneKey(group, Lane.SEND, receiver):
            parties.add(rank)
            balance += completed
        elif (rank, key.group, key.lane) == (receiver, group, Lane.RECV):
            balance -= completed
    if balance:
        for rank in parties:
            placings[rank].starts_late = placings[rank].ends_early = True


def _place(parties: list[_Window], placings: defaultdict[int, _Placing]) -> int:
    """Place windows on one sequence of calls. Gives how far it is known to have completed."""
    longest = max(parties, key=len)
    offsets = np.array([_offset(longest, window) for window in parties])
    offsets -= offsets.min()
    completed = 0
    for window, offset in zip(parties, offsets.tolist(), strict=True):
        done = np.flatnonzero(window.done_ns != ABSENT)
        if len(done):
            completed = max(completed, offset + int(done[-1]) + 1)
    for window, offset in zip(parties, offsets.tolist(), strict=True):
        if offset:
            placings[window.rank].offsets[window.key] = offset
            placings[window.rank].starts_late = True
        if offset + len(window) < completed and (window.done_ns != ABSENT).all():
            placings[window.rank].ends_early = True
    return completed


def _offset(first: _Window, second: _Window) -> int:
    """By how many calls the second window starts after the first, which is at least as long."""
    if first is second:
        return 0
    fits_at_0 = _fits_clocks(first, second, 0)
    if fits_at_0 is not False and not _faults(first, second, 0):
        return 0
    fits = {offset: _fits_clocks(first, second, offset) for offset in _candidates(first, second)}
    costs = {}
    for offset in fits:
        costs[offset] = _doubt(first, second, offset, fits) + _faults(first, second, offset)
    return min(costs, key=costs.__getitem__)


def _doubt(first: _Window, second: _Window, offset: int, fits: dict[int, bool | None]) -> float:
    """What an offset costs in itself. `fits` has the clocks' word on each, smallest first."""
    expected = next(filter(fits.get, fits), 0)
    if offset == expected:
        return 0
    if offset == 0:
        return _PLAUSIBLE
    if offset == len(first) - len(second):
        return _DOUBTFUL if fits[offset] is False else _PLAUSIBLE
    shared = _overlap(first, second, offset).size
    if shared < _MIN_OVERLAP:
        return math.inf
    unshared = _PER_UNSHARED_CALL * max(0, len(second) - shared - 1)
    # A message may wait for any time, so the clocks allow a channel many offsets.
    is_allowed = fits[offset] and first.key.lane >= Lane.SEND
    if fits[expected] and not is_allowed:
        return _AGAINST_CLOCKS + unshared
    return _DOUBTFUL + unshared


def _candidates(first: _Window, second: _Window) -> list[int]:
    """The offsets to try, smallest first. Each leaves out only calls that completed."""
    offsets = {*range(-_MAX_OFFSET, _MAX_OFFSET + 1), len(first) - len(second)}
    if first.clock == second.clock:
        offsets.add(int((first.done_ns < second.issued_ns[0]).sum()))
        offsets.add(-int((second.done_ns < first.issued_ns[0]).sum()))
    possible = []
    for offset in sorted(offsets, key=abs):
        overlap = _overlap(first, second, offset)
        before = first.done_ns[: overlap.first.start], second.done_ns[: overlap.second.start]
        if overlap.size > 0 and ABSENT not in np.concatenate(before):
            possible.append(offset)
    return possible


def _overlap(first: _Window, second: _Window, offset: int) -> _Overlap:
    """The calls that two windows share if the second starts `offset` calls later."""
    start, stop = max(0, offset), min(len(first), len(second) + offset)
    return _Overlap(slice(start, stop), slice(start - offset, stop - offset))


def _fits_clocks(first: _Window, second: _Window, offset: int) -> bool | None:
    """Whether the calls' steps and times allow an offset. None where they say nothing."""
    ours, theirs = _overlap(first, second, offset)
    has_steps = first.steps.any() and second.steps.any()
    steps_fit = None
    if has_steps and first.key.lane <= Lane.CREATION:
        steps_fit = np.array_equal(first.steps[ours], second.steps[theirs])
    slack_ns = np.concatenate(
        (_slack_ns(first, ours, second, theirs), _slack_ns(second, theirs, first, ours))
    )
    if not len(slack_ns):
        return steps_fit
    times_fit = bool(slack_ns.min() >= 0)
    if first.clock == second.clock:
        return times_fit and steps_fit is not False
    # Other hosts' clocks may be off by whole calls, so they can only confirm the obvious offset.
    if steps_fit is None and offset == 0 and first.key.lane <= Lane.CREATION:
        return times_fit or None
    return steps_fit


def _slack_ns(window: _Window, rows: slice, partner: _Window, partner_rows: slice) -> Ints:
    """How long after its partner had begun each synchronizing call ended; never less than 0."""
    done_ns = window.done_ns[rows]
    known = window.synchronizing[rows] & (done_ns != ABSENT)
    slack_ns: Ints = (done_ns - partner.issued_ns[partner_rows])[known]
    return slack_ns


def _faults(first: _Window, second: _Window, offset: int) -> float:
    """What it takes to explain the differences between two windows at an offset."""
    overlap = _overlap(first, second, offset)
    ours, theirs = first.tokens[overlap.first], second.tokens[overlap.second]
    differing = np.flatnonzero(ours != theirs)
    if not len(differing):
        return 0
    cost: float = _distinct_differences(ours, theirs)
    at = differing[0]
    if at:  # a skip of the first call is another offset
        for longer, shorter in ((ours, theirs), (theirs, ours)):
            after_skip = _distinct_differences(longer[at + 1 :], shorter[at:-1])
            cost = min(cost, _SKIPPED_CALL + after_skip)
    return cost


def _distinct_differences(ours: Ints, theirs: Ints) -> int:
    """How many distinct pairs of differing calls two sequences have."""
    return len(np.unique((ours << 32 | theirs)[ours != theirs]))
