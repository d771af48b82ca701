"""Laying all ranks' sequences over each other, to find the positions at which they differ.

A lane keeps one row for each position, however many ranks have been merged into it, and gives
even that up once all its members have been seen.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from colltrace.analyzers.divergence.splits import OPS_WITH_SHARES, balance, balances
from colltrace.analyzers.evidence import Survey
from colltrace.analyzers.model.signatures import (
    SITE,
    UNKNOWN,
    Codes,
    signature_codes,
    subject_codes,
)
from colltrace.format.ops import Lane
from colltrace.format.segment import Ints, Mask
from colltrace.trace.log import LaneKey, RankLog

_Number = TypeVar("_Number", np.int32, np.uint64)
_Sums = NDArray[np.uint64]

MAX_POSITIONS = 1 << 16  # of each kind of difference in a lane, so that memory stays bounded
_DISPUTED = -1  # in place of a code on which ranks differ
_SUBJECT = SITE + 1  # the column after those of `signature_codes`
_BLOCK = 4096  # positions; ranks whose histories were cut far apart then cost nothing in between
_MAX_SHARED_VARIANTS = 256  # so that a byte numbers them
_MAX_GAPS = 64  # in one rank's numbers; only damage makes more, and the reader reports that


def _no_positions() -> Ints:
    return np.empty(0, np.int64)


@dataclass(frozen=True)
class Differences:
    """The positions of a lane at which ranks differ, in rising order."""

    calls: Ints = field(default_factory=_no_positions)  # in something that must agree
    splits: Ints = field(default_factory=_no_positions)  # only in what pairs send and expect
    sites: Ints = field(default_factory=_no_positions)  # only in where they call from
    subjects: Ints = field(default_factory=_no_positions)  # only in the name of their data

    @property
    def cut_short(self) -> bool:
        """Whether there may be more than are listed."""
        return MAX_POSITIONS in (len(self.calls), len(self.sites), len(self.subjects))

    def before(self, seq: int) -> "Differences":
        """The differences at earlier positions than `seq`."""
        kinds = (self.calls, self.splits, self.sites, self.subjects)
        return Differences(*(one[one < seq] for one in kinds))


@dataclass
class _Block:
    """A row for each of up to `_BLOCK` consecutive positions, merged over some ranks."""

    codes: Codes  # never changed: ranks that made the same calls share one array
    sums: _Sums | None  # the sum of the ranks' balances, and how many have one; None for zeros
    last_absorbed: Codes | None = None  # to absorb these again would change nothing

    def absorb(self, other: "_Block") -> "_Block":
        """The merger of two blocks, made in the longer one."""
        long, short = self, other
        if len(short.codes) > len(long.codes):
            long, short = short, long
        if short.codes is not long.codes and short.codes is not long.last_absorbed:
            long.codes = _overlaid(long.codes, short.codes)
            long.last_absorbed = short.codes
        if short.sums is not None:
            if long.sums is None:
                long.sums = np.zeros((len(long.codes), 2), np.uint64)
            long.sums[: len(short.sums)] += short.sums
        return long

    def unbalanced(self, size: int) -> Mask:
        """The positions at which all of a group's ranks have a balance, and those do not cancel."""
        if self.sums is None:
            return np.zeros(len(self.codes), bool)
        unbalanced: Mask = (self.sums[:, 0] != 0) & (self.sums[:, 1] == size)
        return unbalanced


def _overlaid(long: Codes, short: Codes) -> Codes:
    """The codes of two blocks as one: what either knows, and `_DISPUTED` where they differ."""
    shared = long[: len(short)]
    if np.array_equal(shared, short):
        return long
    known = np.where(shared == UNKNOWN, short, shared)
    merged = np.where((short == UNKNOWN) | (short == known), known, _DISPUTED)
    return np.concatenate((merged, long[len(short) :]))


@dataclass
class _Overlay:
    """One lane's blocks, merged over `seen` of its group's `size` ranks."""

    size: int
    seen: int
    blocks: dict[int, _Block]

    def absorb(self, other: "_Overlay") -> None:
        """Merge in the same lane of other ranks."""
        self.seen += other.seen
        for number, block in other.blocks.items():
            if number in self.blocks:
                block = self.blocks[number].absorb(block)
            self.blocks[number] = block

    def differences(self) -> Differences | None:
        """Where the ranks seen so far differ; None if nowhere."""
        found: list[list[Ints]] = [[], [], [], []]
        for number, block in sorted(self.blocks.items()):
            unbalanced = block.unbalanced(self.size)
            if unbalanced.any() or block.codes.min() == _DISPUTED:
                calls = (block.codes[:, :SITE] == _DISPUTED).any(axis=1)
                sites = block.codes[:, SITE] == _DISPUTED
                subjects = block.codes[:, _SUBJECT] == _DISPUTED
                masks = (calls, unbalanced & ~calls, sites & ~calls, subjects & ~sites & ~calls)
                for parts, mask in zip(found, masks, strict=True):
                    parts.append(np.flatnonzero(mask) + number * _BLOCK)
        if not found[0]:
            return None
        return Differences(*(np.concatenate(parts)[:MAX_POSITIONS] for parts in found))


@dataclass
class Overlays:
    """The lanes that still lack some members, and the differences in those that have all."""

    open: dict[LaneKey, _Overlay] = field(default_factory=dict)
    settled: dict[LaneKey, Differences] = field(default_factory=dict)

    def differences(self) -> dict[LaneKey, Differences]:
        """The differences of every lane that has any."""
        differences = dict(self.settled)
        for key, overlay in self.open.items():
            found = overlay.differences()
            if found is not None:
                differences[key] = found
        return differences


class Consensus(Survey):
    """The survey that lays the ranks' collectives and group creations over each other."""

    def map(self, log: RankLog) -> Overlays:
        """One rank's lanes, each as an overlay of its own."""
        codes = np.column_stack([signature_codes(log), subject_codes(log)])
        sums = _variant_balances(log)
        overlays = Overlays()
        for key, positions in log.lanes.items():
            size = len(log.groups_by_id[key.group].ranks)
            if key.lane <= Lane.CREATION and size > 1:
                blocks = _blocks(log.seq.take(positions), log.variants.take(positions), codes, sums)
                overlays.open[key] = _Overlay(size, 1, dict(blocks))
        return overlays

    def merge(self, left: Overlays, right: Overlays) -> Overlays:
        """Both sets of overlays in one, with each lane that is now whole settled."""
        left.settled.update(right.settled)
        for key, overlay in right.open.items():
            merged = left.open.setdefault(key, overlay)
            if merged is not overlay:
                merged.absorb(overlay)
            if merged.seen != merged.size:
                continue
            found = left.open.pop(key).differences()
            if found is not None:
                left.settled[key] = found
        return left


def _variant_balances(log: RankLog) -> _Sums | None:
    """A row for each of a log's variants: its balance and 1, or two zeros. None if all are zero."""
    if not any(signature.op in OPS_WITH_SHARES for signature in log.signatures):
        return None
    rows = np.zeros((len(log.signatures), 2), np.uint64)
    rank, known = log.rank, {}
    for number, signature in enumerate(log.signatures):
        if signature.op in OPS_WITH_SHARES and signature.group in log.groups:
            value = balance(signature, log.groups[signature.group], rank)
            if value is not None:
                known[number] = value
    numbers = np.fromiter(known, np.intp)
    rows[numbers, 0], rows[numbers, 1] = np.fromiter(known.values(), np.uint64), 1
    if not log.sizes:
        return rows
    parts = [rows]
    for number, table in log.sizes.items():
        signature = log.signatures[number]
        parts.append(balances(signature, table, log.groups.get(signature.group), log.rank))
    return np.concatenate(parts)


def _blocks(
    seq: Ints, variants: Ints, codes: Codes, sums: _Sums | None
) -> Iterator[tuple[int, _Block]]:
    """One rank's calls in one lane, as numbered blocks."""
    if seq[0] < 0 or not (seq[1:] > seq[:-1]).all():
        seq, first = np.unique(seq, return_index=True)
        seq, variants = seq[seq >= 0], variants[first][seq >= 0]
    end = len(seq)
    # From the newest back, so that numbers scattered by damage cannot claim a block each.
    for _ in range(len(seq) // _BLOCK + _MAX_GAPS):
        if not end:
            return
        number = int(seq[end - 1]) // _BLOCK
        start = int(seq.searchsorted(number * _BLOCK))
        offsets, own = seq[start:end] - number * _BLOCK, variants[start:end]
        block = _Block(_placed(_rows(codes, own), offsets), None)
        if sums is not None:
            block.sums = _placed(sums.take(own, 0), offsets)
        yield number, block
        end = start


def _rows(codes: Codes, variants: Ints) -> Codes:
    """The codes of some calls, as the array that an earlier rank with the same calls got."""
    if len(codes) > _MAX_SHARED_VARIANTS:
        return codes.take(variants, 0)
    return _shared_rows(codes.tobytes(), codes.shape[1], variants.astype(np.uint8).tobytes())


@lru_cache(maxsize=64)
def _shared_rows(codes: bytes, width: int, variants: bytes) -> Codes:
    """What `_rows` gives, from its arguments as bytes."""
    table = np.frombuffer(codes, np.int32).reshape(-1, width)
    return table.take(np.frombuffer(variants, np.uint8), 0)


def _placed(rows: NDArray[_Number], offsets: Ints) -> NDArray[_Number]:
    """Rows moved to their offsets in a block, with zeros in the gaps."""
    if offsets[-1] + 1 == len(rows):
        return rows
    placed = np.zeros((offsets[-1] + 1, rows.shape[1]), rows.dtype)
    placed[offsets] = rows
    return placed
