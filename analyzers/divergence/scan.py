"""Laying all ranks' sequences over each other, to find the positions at which they differ.

A lane keeps one row for each position, however many ranks have been merged into it, and gives
even that up once all its members have been seen.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from colltrace.analyzers.divergence.flows import balance
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.signatures import SITE, UNKNOWN, Codes, signature_codes
from colltrace.format.ops import Lane
from colltrace.format.segment import Ints
from colltrace.trace.log import LaneKey, RankLog

_Number = TypeVar("_Number", np.int32, np.uint64)

_DISPUTED = -1
_BLOCK = 4096  # positions; ranks whose histories were cut far apart then cost nothing in between
_MAX_GAPS = 64
_MAX_POSITIONS = 1 << 16


@dataclass(frozen=True)
class Differences:
    """The positions of a lane at which ranks differ, in rising order."""

    calls: Ints  # in something that must agree
    flows: Ints  # only in what pairs of them send and expect
    sites: Ints  # only in where they call from


@dataclass
class _Block:
    codes: Codes
    sums: NDArray[np.uint64]  # for each position, the balances' sum and their number

    def absorb(self, other: "_Block") -> "_Block":
        long, short = (self, other) if len(self.codes) >= len(other.codes) else (other, self)
        count = len(short.codes)
        mine, theirs = long.codes[:count], short.codes
        if not np.array_equal(mine, theirs):
            known = np.where(mine == UNKNOWN, theirs, mine)
            mine[:] = np.where((theirs == UNKNOWN) | (theirs == known), known, _DISPUTED)
        long.sums[:count] += short.sums
        return long


@dataclass
class _Overlay:
    size: int
    seen: int
    blocks: dict[int, _Block]

    def absorb(self, other: "_Overlay") -> None:
        self.seen += other.seen
        for number, block in other.blocks.items():
            mine = self.blocks.get(number)
            self.blocks[number] = block if mine is None else mine.absorb(block)

    def differences(self) -> Differences | None:
        found: list[list[Ints]] = [[], [], []]
        for number, block in sorted(self.blocks.items()):
            unbalanced = (block.sums[:, 0] != 0) & (block.sums[:, 1] == self.size)
            if unbalanced.any() or block.codes.min() == _DISPUTED:
                calls = (block.codes[:, :SITE] == _DISPUTED).any(axis=1)
                sites = block.codes[:, SITE] == _DISPUTED
                masks = (calls, unbalanced & ~calls, sites & ~calls)
                for parts, mask in zip(found, masks, strict=True):
                    parts.append(np.flatnonzero(mask) + number * _BLOCK)
        if not found[0]:
            return None
        return Differences(*(np.concatenate(parts)[:_MAX_POSITIONS] for parts in found))


@dataclass
class Overlays:
    open: dict[LaneKey, _Overlay] = field(default_factory=dict)
    settled: dict[LaneKey, Differences] = field(default_factory=dict)

    def differences(self) -> dict[LaneKey, Differences]:
        partial = {key: overlay.differences() for key, overlay in self.open.items()}
        return self.settled | {key: found for key, found in partial.items() if found}


class Consensus:
    def __init__(self, evidence: Evidence) -> None:
        pass

    def map(self, log: RankLog) -> Overlays:
        codes, sums = signature_codes(log), _signature_balances(log)
        overlays = Overlays()
        for key, positions in log.lanes.items():
            size = len(log.groups_by_id[key.group].ranks)
            if key.lane <= Lane.CREATION and size > 1:
                blocks = _blocks(log.seq[positions], log.calls.signature[positions], codes, sums)
                overlays.open[key] = _Overlay(size, 1, dict(blocks))
        return overlays

    def merge(self, left: Overlays, right: Overlays) -> Overlays:
        left.settled.update(right.settled)
        for key, overlay in right.open.items():
            merged = left.open.setdefault(key, overlay)
            if merged is not overlay:
                merged.absorb(overlay)
            if merged.seen == merged.size and (found := left.open.pop(key).differences()):
                left.settled[key] = found
        return left


def _signature_balances(log: RankLog) -> NDArray[np.uint64]:
    rows = []
    for signature in log.signatures:
        group = log.groups.get(signature.group)
        value = balance(signature, group, log.rank) if group else None
        rows.append((value or 0, value is not None))
    return np.array(rows, np.uint64).reshape(-1, 2)


def _blocks(
    seq: Ints, signatures: Ints, codes: Codes, sums: NDArray[np.uint64]
) -> Iterator[tuple[int, _Block]]:
    if seq[0] < 0 or not (seq[1:] > seq[:-1]).all():
        seq, first = np.unique(seq, return_index=True)
        seq, signatures = seq[seq >= 0], signatures[first][seq >= 0]
    end = len(seq)
    # From the newest back, so that numbers scattered by damage cannot claim a block each.
    for _ in range(len(seq) // _BLOCK + _MAX_GAPS):
        if not end:
            return
        number = int(seq[end - 1]) // _BLOCK
        start = int(np.searchsorted(seq, number * _BLOCK))
        offsets, own = seq[start:end] - number * _BLOCK, signatures[start:end]
        yield (
            number,
            _Block(_placed(codes.take(own, 0), offsets), _placed(sums.take(own, 0), offsets)),
        )
        end = start


def _placed(rows: NDArray[_Number], offsets: Ints) -> NDArray[_Number]:
    if offsets[-1] + 1 == len(rows):
        return rows
    placed = np.zeros((offsets[-1] + 1, rows.shape[1]), rows.dtype)
    placed[offsets] = rows
    return placed
