"""Comparing all ranks' new calls as they come, and forgetting each place that all agree on.

This only raises suspicions, and errs towards raising them. The checks decide what is a fault.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from colltrace.format.journal import SLOT_SIZE, Kind
from colltrace.format.segment import SLOT, Ints, Mask
from colltrace.live.definitions import TRAITS, Traits, rows_among
from colltrace.live.lanes import NO_LANE, NOTHING_OPEN, Lanes

MAX_LEAD = 1 << 12  # places by which a rank may be ahead of a partner, and still be compared
_MAX_KNOWN_DISPUTES = 1 << 16
_CALL, _SIZES = int(Kind.CALL), int(Kind.SIZES)
_REF_BITS = 32
_SEQ_BITS = 40  # a million calls a second for twelve days; beyond that, places would be mixed up
_SEQ_MASK = (1 << _SEQ_BITS) - 1
_MIXER = 0x100000001B3  # FNV's prime


class _Places(NamedTuple):
    """Places in lanes, each merged over the `seen` members that have come to it."""

    key: Ints  # the lane's number, above the seq
    lowest: Ints  # of their tokens
    highest: Ints
    balance: Ints
    seen: Ints

    def select(self, rows: Ints | Mask) -> "_Places":
        """Only these places."""
        return _Places(*(column[rows] for column in self))


class Agreement:
    """The places in a run's lanes that some member has yet to reach.

    When ranks 0 to 2 of four have made all_reduce number 7, one row holds the lowest and highest of
    their tokens. Rank 3's call removes the row, and raises a suspicion if the tokens differ.
    """

    def __init__(self, lanes: Lanes) -> None:
        self._lanes = lanes
        self._open = _Places(*np.empty((len(_Places._fields), 0), np.int64))
        self._known_disputes: set[tuple[int, ...]] = set()
        self.unjudged: dict[int, int] = {}  # the first place of a new dispute, by lane

    @property
    def longest_lead(self) -> int:
        """The most places by which a rank is ahead of a partner."""
        return int(np.bincount(self._open.key >> _SEQ_BITS).max(initial=0))

    def compare(self, tables: Sequence[bytes], chunks: Sequence[bytes]) -> bool:
        """Take in a table of TRAITS and new slots for each of some ranks. True on a new dispute."""
        new, _ = _places(tables, chunks)
        if not len(new.key):
            return False
        places = _merged(_Places(*map(np.concatenate, zip(self._open, new, strict=True))))
        is_full = places.seen >= self._lanes.members[places.key >> _SEQ_BITS]
        self._keep_open(places, is_full)
        return self._has_new_dispute(places, is_full)

    def sides(self, tables: Sequence[bytes], chunks: Sequence[bytes]) -> list[int]:
        """For each of some ranks, a number for the calls that it made at the unjudged disputes."""
        places, owners = _places(tables, chunks)
        rows = np.isin(places.key, list(self.unjudged.values()))
        sides = np.zeros(len(chunks), np.int64)
        np.add.at(sides, owners[rows], places.key[rows] * _MIXER ^ places.lowest[rows])
        return list(sides.tolist())

    def _keep_open(self, places: _Places, is_full: Mask) -> None:
        """Keep the places that a member may yet reach."""
        lanes, seq = places.key >> _SEQ_BITS, places.key & _SEQ_MASK
        oldest_open = self._lanes.oldest_open
        passed = np.full(len(oldest_open), -1)
        np.maximum.at(passed, lanes, np.where(is_full, seq, seq - MAX_LEAD))
        is_open = seq > passed[lanes]
        self._open = places.select(is_open)
        oldest_open.fill(NOTHING_OPEN)
        np.minimum.at(oldest_open, lanes[is_open], seq[is_open])

    def _has_new_dispute(self, places: _Places, is_full: Mask) -> bool:
        """Whether tokens differ as never before. A dispute counts again once all have come."""
        is_unbalanced = is_full & (places.balance != 0)
        rows = np.flatnonzero(is_unbalanced | (places.lowest != places.highest))
        columns = (places.key >> _SEQ_BITS, places.lowest, places.highest, is_full, is_unbalanced)
        disputed = np.column_stack([column[rows] for column in columns])
        if len(self._known_disputes) > _MAX_KNOWN_DISPUTES:
            self._known_disputes.clear()
        known = len(self._known_disputes)
        distinct, firsts = np.unique(disputed, axis=0, return_index=True)
        keys = places.key[rows[firsts]].tolist()
        for key, dispute in sorted(zip(keys, map(tuple, distinct.tolist()), strict=True)):
            if dispute not in self._known_disputes:
                self._known_disputes.add(dispute)
                self.unjudged.setdefault(dispute[0], key)
        return len(self._known_disputes) > known


def _places(tables: Sequence[bytes], chunks: Sequence[bytes]) -> tuple[_Places, Ints]:
    """A place for each numbered call in the chunks, and the number of its chunk."""
    slots, owners = np.frombuffer(b"".join(chunks), SLOT), _owners(chunks, SLOT_SIZE)
    kinds = np.ascontiguousarray(slots["kind"])
    at = np.flatnonzero(kinds == _CALL)
    calls, callers = slots.take(at), owners[at]
    traits, seq = _traits(tables, callers, calls["ref"]), calls["value"] - 1
    tokens = traits["token"].astype(np.int64)
    if _SIZES in kinds:
        tokens += _size_digests(slots, owners, at) * traits["by_sizes"]
    keys = traits["lane"].astype(np.int64) << _SEQ_BITS | seq & _SEQ_MASK
    places = _Places(keys, tokens, tokens, traits["balance"].astype(np.int64), np.ones_like(keys))
    is_numbered = (traits["lane"] != NO_LANE) & (seq >= 0)
    return places.select(is_numbered), callers[is_numbered]


def _owners(parts: Sequence[bytes], row_size: int) -> Ints:
    """For each row of these parts laid end to end, the number of its part."""
    return np.repeat(np.arange(len(parts)), [len(part) // row_size for part in parts])


def _traits(tables: Sequence[bytes], owners: Ints, refs: Ints) -> Traits:
    """For each ref, its row in its owner's table."""
    traits = np.frombuffer(b"".join(tables), TRAITS)
    known = _owners(tables, TRAITS.itemsize) << _REF_BITS | traits["ref"]
    return traits.take(rows_among(known, owners << _REF_BITS | refs))


def _size_digests(slots: NDArray[Any], owners: Ints, calls_at: Ints) -> Ints:
    """For each of these calls, a number that depends on its SIZES slots; 0 if it has none."""
    digests = np.zeros(len(calls_at), np.int64)
    at = np.flatnonzero(slots["kind"] == _SIZES)
    if not len(calls_at):
        return digests
    calls = owners[calls_at] << _REF_BITS | slots["call"][calls_at].astype(np.uint32)
    wanted = owners[at] << _REF_BITS | slots["ref"][at]
    order = calls.argsort()
    rows = order.take(calls[order].searchsorted(wanted), mode="clip")
    mixed = (slots["time_ns"][at] * _MIXER + slots["call"][at]) * _MIXER + slots["value"][at]
    np.add.at(digests, rows, mixed * (calls[rows] == wanted))
    return digests


def _merged(places: _Places) -> _Places:
    """One row for each place."""
    places = places.select(places.key.argsort())
    starts = np.flatnonzero(np.diff(places.key, prepend=-1))
    return _Places(
        places.key[starts],
        np.minimum.reduceat(places.lowest, starts),
        np.maximum.reduceat(places.highest, starts),
        np.add.reduceat(places.balance, starts),
        np.add.reduceat(places.seen, starts),
    )
