"""Telling the ranks that made a NaN from those that were given one."""

from dataclasses import dataclass

import numpy as np

from colltrace.analyzers.values.flags import Flags, Outcome, Trouble, health
from colltrace.format.journal import Health, Kind, NotFinite
from colltrace.format.ops import Flow, Lane, operation
from colltrace.format.records import ParameterNames
from colltrace.format.segment import Mask
from colltrace.trace.log import ABSENT, Call, LaneKey, RankLog


@dataclass(frozen=True)
class Suspect:
    """A rank's first call with such an input in the steps of some trouble."""

    call: Call
    found: NotFinite
    bucket: ParameterNames | None
    has_broken_loss: bool
    sent: dict[LaneKey, int]  # the seq of its first such call in each lane that others hear
    heard: dict[LaneKey, int]  # the seq of the newest call in each lane that ended before `call`


@dataclass(frozen=True)
class SuspectsOf:
    """The fold that gives each rank that has a part in some trouble."""

    trouble: Trouble
    excuses_overflows: bool = True

    def map(self, log: RankLog) -> dict[int, Suspect]:
        flags = Flags.of(log)
        rows = np.flatnonzero(self._concerned(flags))
        if not len(rows):
            return {}
        first, positions = rows[0], flags.positions[rows]
        losses = health(log, Health.BROKEN_LOSS).value
        suspect = Suspect(
            call=log.call(int(positions[0])),
            found=NotFinite(bool(flags.events.detail[first])),
            bucket=log.parameter_names.get(int(flags.events.ref[first])),
            has_broken_loss=max(flags.events.value[first], 1) in losses,
            sent=_sent(log, positions.tolist()),
            heard=_heard(log, int(positions[0])),
        )
        return {log.rank: suspect}

    def merge(self, left: dict[int, Suspect], right: dict[int, Suspect]) -> dict[int, Suspect]:
        left.update(right)
        return left

    def _concerned(self, flags: Flags) -> Mask:
        """The flags that may have a part in the trouble."""
        outcome, step, update, _ = self.trouble
        if update:
            in_pass: Mask = np.maximum(flags.events.value, 1) == update
            return in_pass & (flags.are_reductions | flags.with_op("send"))
        unexcused = ~flags.are_masks & ~(flags.are_overflows & self.excuses_overflows)
        in_step: Mask = flags.steps == step
        if outcome is not Outcome.BROKEN:
            return in_step & unexcused & flags.are_reductions
        in_step |= (flags.steps < step) & flags.are_reductions & ~flags.are_cleared
        # The NaN of the step before may have gone to other ranks' shards alone.
        in_step |= (flags.steps == step - 1) & flags.with_op("reduce_scatter", "reduce")
        habits = flags.sites[flags.are_cleared & (flags.steps < step) & ~flags.are_reductions]
        return in_step & unexcused & ~np.isin(flags.sites, habits)


@dataclass(frozen=True)
class FiniteAt:
    """The fold that gives the ranks that made a call, and flagged nothing of it."""

    key: LaneKey
    seq: int

    def map(self, log: RankLog) -> list[int]:
        position = log.position_of(self.key, self.seq)
        if position is None or log.calls.call[position] in log.events_of(Kind.NOT_FINITE).call:
            return []
        return [log.rank]

    def merge(self, left: list[int], right: list[int]) -> list[int]:
        left += right
        return left


def first_ranks(suspects: dict[int, Suspect]) -> list[int]:
    """The suspects of the earliest step that had heard no other's NaN before their own."""
    first_sent: dict[tuple[LaneKey, int | None], int] = {}  # a message's also by its receiver
    for rank, suspect in suspects.items():
        for key, seq in suspect.sent.items():
            heard_as: tuple[LaneKey, int | None] = key, None
            if key.lane is Lane.SEND:
                heard_as = LaneKey(key.group, Lane.RECV, rank), key.peer
            first_sent[heard_as] = min(seq, first_sent.get(heard_as, seq))

    def was_given_one(rank: int) -> bool:
        for key, seq in suspects[rank].heard.items():
            if first_sent.get((key, rank if key.lane is Lane.RECV else None), seq + 1) <= seq:
                return True
        return False

    makers = [rank for rank in suspects if not was_given_one(rank)] or list(suspects)
    step = min((suspects[rank].call.step for rank in makers), default=0)
    return sorted(rank for rank in makers if suspects[rank].call.step == step)


def _sent(log: RankLog, positions: list[int]) -> dict[LaneKey, int]:
    """For each lane, the seq of the first of these calls."""
    _, firsts = np.unique(log.calls.signature[positions], return_index=True)
    sent: dict[LaneKey, int] = {}
    for position in sorted(positions[row] for row in firsts):
        signature = log.signatures[log.calls.signature[position]]
        is_kept = operation(signature.op).flow is Flow.TO_ROOT and signature.root == log.rank
        if (key := log.lane_key(signature)) and not is_kept:
            sent.setdefault(key, int(log.seq[position]))
    return sent


def _heard(log: RankLog, position: int) -> dict[LaneKey, int]:
    """For each lane, the newest call before this one. A receive counts once it is waited for."""
    heard = {}
    for key, positions in log.lanes.items():
        earlier = positions[positions < position]
        if key.lane is Lane.RECV:
            returned_ns = log.returned_ns[earlier]
            earlier = earlier[
                (returned_ns != ABSENT) & (returned_ns <= log.calls.issued_ns[position])
            ]
        if key.lane in (Lane.COLLECTIVE, Lane.RECV) and len(earlier):
            heard[key] = int(log.seq[earlier].max())
    return heard
