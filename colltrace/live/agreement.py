"""Comparing all ranks' new calls as they come, and forgetting each place that all agree on.

This only raises suspicions, and errs towards raising them. The checks decide what is a fault.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from colltrace.format.journal import SLOT_SIZE, Kind
from colltrace.format.segment import SLOT, Ints
from colltrace.live.records import Comparison, SharedLane

NO_LANE = -1
MAX_LEAD = 1 << 12  # places by which a rank may be ahead of a partner, and still be compared
_MAX_KNOWN_DISPUTES = 1 << 16
_NOTHING_OPEN = np.iinfo(np.int64).max
_REF_BITS = 32
_MIXER = 0x100000001B3  # FNV's prime

# One place in a lane, merged over the `seen` of its `members` that have come to it.
_PLACE = np.dtype(
    [
        (name, np.int64)
        for name in ("lane", "members", "lowest", "highest", "balance", "by_sizes", "seq", "seen")
    ]
)
Places = NDArray[Any]
Row = tuple[int, ...]  # the fields of a place before `seq`, for one signature
NO_ROW: Row = (NO_LANE, 0, 0, 0, 0, 0)


class Caller(Protocol):
    """A process whose calls are compared."""

    def row(self, ref: int) -> Row:
        """What `Agreement.row` gave for one of its signatures."""


class Agreement:
    """The places in a run's lanes that some member has yet to reach.

    When ranks 0 to 2 of four have made all_reduce number 7, one row holds the lowest and highest of
    their tokens. Rank 3's call removes the row, and raises a suspicion if the tokens differ.
    """

    def __init__(self) -> None:
        self._lanes: dict[SharedLane, int] = {}
        self._rows: dict[Comparison, Row] = {}
        self._open: Places = np.empty(0, _PLACE)
        self._oldest_open = np.empty(0, np.int64)  # a seq for each lane
        self._dropped: dict[int, int] = {}  # the highest seq, by lane
        self._known_disputes: set[tuple[int, ...]] = set()

    def row(self, comparison: Comparison | None) -> Row:
        """A comparison as numbers."""
        if comparison is None:
            return NO_ROW
        if len(self._rows) > _MAX_KNOWN_DISPUTES:
            self._rows.clear()
        if comparison not in self._rows:
            lane = self._lanes.setdefault(comparison.lane, len(self._lanes))
            balance = int(np.uint64(comparison.balance).astype(np.int64))
            token = comparison.token
            row = lane, comparison.members, token, token, balance, comparison.by_sizes
            self._rows[comparison] = row
        return self._rows[comparison]

    def oldest_open(self, lane: int) -> int:
        """The seq of a lane's first place that some member has yet to reach."""
        if 0 <= lane < len(self._oldest_open):
            return int(self._oldest_open[lane])
        return _NOTHING_OPEN

    def note_dropped(self, lane: int, seq: int) -> None:
        """Remember that some rank keeps no call at this place."""
        self._dropped[lane] = max(seq, self._dropped.get(lane, seq))

    def is_dropped(self, lane: SharedLane, seq: int) -> bool:
        """Whether some rank has dropped its call at this place, or at a later one."""
        return lane in self._lanes and seq <= self._dropped.get(self._lanes[lane], -1)

    def compare(self, callers: Sequence[Caller], chunks: Sequence[bytes]) -> bool:
        """Take in a chunk of slots for each caller. True if calls differ in a way that is new."""
        new = _places(callers, chunks)
        if not len(new):
            return False
        places = _merged(np.concatenate((self._open, new)))
        is_full = places["seen"] >= places["members"]
        self._keep_open(places, is_full)
        return self._has_new_dispute(places, is_full)

    def _keep_open(self, places: Places, is_full: NDArray[np.bool_]) -> None:
        """Keep the places that a member may yet reach."""
        lanes, seq = places["lane"], places["seq"]
        passed = np.full(len(self._lanes), -1)
        np.maximum.at(passed, lanes, np.where(is_full, seq, seq - MAX_LEAD))
        self._open = places[seq > passed[lanes]]
        self._oldest_open = np.full(len(self._lanes), _NOTHING_OPEN)
        np.minimum.at(self._oldest_open, self._open["lane"], self._open["seq"])

    def _has_new_dispute(self, places: Places, is_full: NDArray[np.bool_]) -> bool:
        """Whether tokens differ as never before. A dispute counts again once all have come."""
        is_unbalanced = is_full & (places["balance"] != 0)
        columns = (places["lane"], places["lowest"], places["highest"], is_full, is_unbalanced)
        disputed = np.column_stack(columns)[is_unbalanced | (columns[1] != columns[2])]
        if len(self._known_disputes) > _MAX_KNOWN_DISPUTES:
            self._known_disputes.clear()
        known = len(self._known_disputes)
        self._known_disputes.update(map(tuple, np.unique(disputed, axis=0).tolist()))
        return len(self._known_disputes) > known


def _places(callers: Sequence[Caller], chunks: Sequence[bytes]) -> Places:
    """A place for each numbered call in the chunks."""
    slots = np.frombuffer(b"".join(chunks), SLOT)
    owners = np.repeat(np.arange(len(chunks)), [len(chunk) // SLOT_SIZE for chunk in chunks])
    numbered = np.flatnonzero((slots["kind"] == Kind.CALL) & (slots["value"] > 0))
    keys = owners[numbered] << _REF_BITS | slots["ref"][numbered]
    distinct, which = np.unique(keys, return_inverse=True)
    pairs = (divmod(key, 1 << _REF_BITS) for key in distinct.tolist())
    rows = [(*callers[owner].row(ref), 0, 1) for owner, ref in pairs]
    places: Places = np.array(rows, _PLACE).take(which)
    places["seq"] = slots["value"][numbered] - 1
    digests = _size_digests(slots, owners, numbered) * places["by_sizes"]
    places["lowest"] += digests
    places["highest"] += digests
    return places.compress(places["lane"] != NO_LANE)


def _size_digests(slots: NDArray[Any], owners: Ints, calls_at: Ints) -> Ints:
    """For each of these calls, a number that depends on its SIZES slots; 0 if it has none."""
    digests = np.zeros(len(calls_at), np.int64)
    at = np.flatnonzero(slots["kind"] == Kind.SIZES)
    if not len(at) or not len(calls_at):
        return digests
    calls = owners[calls_at] << _REF_BITS | slots["call"][calls_at].astype(np.uint32)
    wanted = owners[at] << _REF_BITS | slots["ref"][at]
    order = calls.argsort()
    rows = order.take(calls[order].searchsorted(wanted), mode="clip")
    mixed = (slots["time_ns"][at] * _MIXER + slots["call"][at]) * _MIXER + slots["value"][at]
    np.add.at(digests, rows, mixed * (calls[rows] == wanted))
    return digests


def _merged(places: Places) -> Places:
    """One row for each place."""
    places = places.take(np.lexsort((places["seq"], places["lane"])))
    begins = np.ones(len(places), bool)
    begins[1:] = (np.diff(places["lane"]) != 0) | (np.diff(places["seq"]) != 0)
    starts = np.flatnonzero(begins)
    merged = places[starts]
    merged["lowest"] = np.minimum.reduceat(places["lowest"], starts)
    merged["highest"] = np.maximum.reduceat(places["highest"], starts)
    merged["balance"] = np.add.reduceat(places["balance"], starts)
    merged["seen"] = np.add.reduceat(places["seen"], starts)
    return merged
