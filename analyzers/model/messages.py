"""Which send meets which receive.

`Matching` joins the two ends of every channel, and keeps only what does not fit.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.channels import Channel, channel_ends
from colltrace.analyzers.model.signatures import UNKNOWN, code
from colltrace.format.ops import ANY, Lane
from colltrace.format.records import Signature
from colltrace.format.segment import Ints, Mask
from colltrace.trace.log import ABSENT, Call, RankLog

# Of a channel's spare calls only the first are listed. The rest follow from the same fault.
_MAX_SPARE = 16
_CODEC = pa.Codec("zstd")


@dataclass(frozen=True)
class Unpaired:
    """What is wrong on a channel, by the calls' indices on their own ranks.

    If rank 0 sends as its calls 4, 5 and 6, and rank 1 receives twice, that is `sends=(6,)`.
    """

    mismatch: tuple[int, int] | None = None  # the first send and receive that do not fit
    sends: tuple[int, ...] = ()  # the first that have no receive
    recvs: tuple[int, ...] = ()  # the first that have no send
    unaligned: bool = False  # history is missing, and tags hide which message is which

    def has_paired(self, call: Call) -> bool | None:
        """Whether a call on this channel has met its other half; None where that is not known."""
        if self.unaligned:
            return None
        spare = self.sends if call.signature.op == "send" else self.recvs
        if len(spare) == _MAX_SPARE and call.index > spare[-1]:
            return None
        return call.index not in spare


def unpaired(evidence: Evidence) -> dict[Channel, Unpaired]:
    """The channels on which something is wrong, in order."""
    return evidence.survey(Matching).unpaired()


def calls_of(evidence: Evidence, rank: int, indices: tuple[int, ...]) -> list[Call]:
    """The calls of a rank that have these indices, as far as its log still holds them."""
    calls = []
    for index in indices:
        call = evidence.trace.log(rank).call_by_index(index)
        if call:
            calls.append(call)
    return calls


def has_wildcard(signature: Signature) -> bool:
    """Whether a receive or a probe takes any source or any tag."""
    return ANY in (signature.peer, signature.tag)


def are_halves(one: Call, other: Call) -> bool:
    """Whether one of the calls can receive what the other sends."""
    return disagreements(one, other) == []


def disagreements(one: Call, other: Call) -> list[str] | None:
    """The parts of their addresses, of "tag", "group" and "peer", that keep two calls apart.

    "peer" is there twice if each names a wrong rank. None unless exactly one of them is a send.
    """
    send, recv = one, other
    if recv.signature.op == "send":
        send, recv = other, one
    if send.signature.op != "send" or recv.signature.op == "send":
        return None
    wrong = []
    if recv.signature.tag not in (send.signature.tag, ANY):
        wrong.append("tag")
    if not _share_group(send, recv):
        wrong.append("group")
    if send.signature.peer != recv.rank:
        wrong.append("peer")
    if recv.signature.peer not in (send.rank, ANY):
        wrong.append("peer")
    return wrong


def _share_group(one: Call, other: Call) -> bool:
    """Whether two calls are on the same valid group."""
    if one.group is None or other.group is None:
        return False
    return one.group.id == other.group.id


class _Halves(NamedTuple):
    """What is compared of the calls at one end of a channel. Each field is a column."""

    call: Ints  # its index on its rank
    tag: Ints
    ordinal: Ints
    nbytes: Ints  # ABSENT if not known
    at_most: Ints  # 1 for a receive that may be larger than its message
    first_dtype: Ints  # a code, or UNKNOWN
    mixed_dtypes: Ints  # a code of the whole list where elements are mixed, or UNKNOWN

    def take(self, rows: Ints) -> "_Halves":
        """The same columns, for some of the calls."""
        return _Halves(*(column[rows] for column in self))


class _PackedEnd:
    """One end of a channel, compressed while it waits for the other.

    A pipeline's ends wait for ranks that are a whole stage away, so thousands are held at once.
    The differences between a loop's calls repeat, and compress to next to nothing.
    """

    def __init__(self, halves: _Halves, complete: bool) -> None:
        columns = np.array(halves, np.int64)
        differences = columns.copy()
        differences[:, 1:] -= columns[:, :-1]
        self.complete = complete  # no call of its rank was dropped
        self._data: bytes = _CODEC.compress(differences.tobytes(), asbytes=True)
        self._shape, self._size = columns.shape, columns.nbytes

    def unpacked(self) -> _Halves:
        """The columns as they were given."""
        differences = np.frombuffer(_CODEC.decompress(self._data, self._size), np.int64)
        return _Halves(*differences.reshape(self._shape).cumsum(axis=1))


@dataclass
class MatchedChannels:
    """The channels of some ranks: the ends that await their other, and the faults of the rest."""

    sends: dict[Channel, _PackedEnd] = field(default_factory=dict)
    recvs: dict[Channel, _PackedEnd] = field(default_factory=dict)
    faults: dict[Channel, Unpaired] = field(default_factory=dict)

    def join(self, channels: list[Channel]) -> None:
        """Pair those of the channels whose two ends are here, and let go of the ends."""
        for channel in channels:
            if channel in self.sends and channel in self.recvs:
                fault = _pair(self.sends.pop(channel), self.recvs.pop(channel))
                if fault != Unpaired():
                    self.faults[channel] = fault

    def unpaired(self) -> dict[Channel, Unpaired]:
        """The faults, once all ranks are in: an end that is still alone has only spare calls."""
        found = dict(self.faults)
        for channel, end in self.sends.items():
            found[channel] = Unpaired(sends=_first(end.unpacked().call))
        for channel, end in self.recvs.items():
            found[channel] = Unpaired(recvs=_first(end.unpacked().call))
        return dict(sorted(found.items()))


class Matching:
    """The survey that pairs every send with its receive."""

    def __init__(self, evidence: Evidence) -> None:
        pass

    def map(self, log: RankLog) -> MatchedChannels:
        """The ends of one rank. Its messages to itself are paired at once."""
        matched = MatchedChannels()
        ends = channel_ends(log)
        if not ends:
            return matched
        payloads = np.array(list(map(_payload, log.signatures)), np.int64).T
        for end in ends:
            payload = payloads.take(log.calls.signature[end.positions], axis=1)
            calls, nbytes = log.calls.call[end.positions], log.nbytes[end.positions]
            halves = _Halves(calls, end.tags, end.ordinals, nbytes, *payload)
            waiting = matched.sends if end.lane is Lane.SEND else matched.recvs
            waiting[end.channel] = _PackedEnd(halves, log.complete)
        matched.join(list(matched.sends))
        return matched

    def merge(self, left: MatchedChannels, right: MatchedChannels) -> MatchedChannels:
        """The channels of two sets of ranks, with those between them paired."""
        left.sends.update(right.sends)
        left.recvs.update(right.recvs)
        left.faults.update(right.faults)
        left.join([*right.sends, *right.recvs])
        return left


def _payload(signature: Signature) -> tuple[int, int, int]:
    """The last three columns of `_Halves`, which follow from a call's signature."""
    if signature.dtype is None or "," not in signature.dtype:
        return signature.at_most, code(signature.dtype), UNKNOWN
    return signature.at_most, code(signature.dtype.partition(",")[0]), code(signature.dtype)


def _pair(send_end: _PackedEnd, recv_end: _PackedEnd) -> Unpaired:
    """What is wrong between the two ends of a channel."""
    sends, recvs = send_end.unpacked(), recv_end.unpacked()
    complete = send_end.complete and recv_end.complete
    if not complete and not _can_align(sends, recvs):
        return Unpaired(unaligned=True)
    send_keys, recv_keys = _keys(sends), _keys(recvs)
    if np.array_equal(send_keys, recv_keys) and not _do_not_fit(sends, recvs).any():
        return Unpaired()
    sent, received = _rows_that_meet(send_keys, recv_keys)
    oldest = 0
    if not complete:  # a call before the other end's oldest may have met one that was dropped
        oldest = np.concatenate((sends.ordinal[:1], recvs.ordinal[:1])).max()
    return Unpaired(
        mismatch=_first_mismatch(sends.take(sent), recvs.take(received)),
        sends=_spare(sends, sent, oldest),
        recvs=_spare(recvs, received, oldest),
    )


def _can_align(sends: _Halves, recvs: _Halves) -> bool:
    """Whether ordinals tell the messages apart in spite of dropped history: all have one tag."""
    if (sends.ordinal == ABSENT).any() or (recvs.ordinal == ABSENT).any():
        return False
    tags = np.concatenate((sends.tag, recvs.tag))
    return bool((tags == tags[:1]).all())


def _keys(halves: _Halves) -> Ints:
    """Tag and ordinal as one number, which is equal for the two halves of a message."""
    return (halves.tag & 0x7FFFFFFF) << 32 | halves.ordinal


def _rows_that_meet(send_keys: Ints, recv_keys: Ints) -> tuple[Ints, Ints]:
    """The rows of the sends that have a receive, and the rows of those receives."""
    count = min(len(send_keys), len(recv_keys))
    if np.array_equal(send_keys[:count], recv_keys[:count]):  # the usual case, which needs no sort
        return np.arange(count), np.arange(count)
    _, sent, received = np.intersect1d(send_keys, recv_keys, return_indices=True)
    return sent, received


def _first_mismatch(sends: _Halves, recvs: _Halves) -> tuple[int, int] | None:
    """Of sends and receives that meet row by row, the first pair to be received that is unfit."""
    unfit = np.flatnonzero(_do_not_fit(sends, recvs))
    if not len(unfit):
        return None
    row = unfit[np.argmin(recvs.call[unfit])]
    return int(sends.call[row]), int(recvs.call[row])


def _do_not_fit(sends: _Halves, recvs: _Halves) -> Mask:
    """Row by row, whether the receive is not prepared for the size or the dtype that is sent."""
    sizes_known = (sends.nbytes != ABSENT) & (recvs.nbytes != ABSENT)
    wrong_size = np.where(recvs.at_most, sends.nbytes > recvs.nbytes, sends.nbytes != recvs.nbytes)
    dtypes_known = (sends.first_dtype != UNKNOWN) & (recvs.first_dtype != UNKNOWN)
    wrong_dtype = sends.first_dtype != recvs.first_dtype
    # A message may fill only the start of a list of mixed elements, so the whole list is compared
    # only where it fills the buffer.
    wrong_dtype |= (sends.nbytes == recvs.nbytes) & (sends.mixed_dtypes != recvs.mixed_dtypes)
    has_data = sends.nbytes != 0
    unfit: Mask = (sizes_known & wrong_size) | (dtypes_known & has_data & wrong_dtype)
    return unfit


def _spare(halves: _Halves, paired_rows: Ints, oldest_ordinal: int) -> tuple[int, ...]:
    """The indices of an end's first calls, from an ordinal on, that met no other."""
    is_spare = halves.ordinal >= oldest_ordinal
    is_spare[paired_rows] = False
    return _first(halves.call[is_spare])


def _first(indices: Ints) -> tuple[int, ...]:
    """As many of the indices as `Unpaired` lists."""
    return tuple(indices[:_MAX_SPARE].tolist())
