"""Pairing each send with its receive, and keeping only what does not fit."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.signatures import code
from colltrace.format.journal import Kind, Release
from colltrace.format.ops import ANY, Lane
from colltrace.format.records import Signature
from colltrace.format.segment import Ints, Mask
from colltrace.trace.log import ABSENT, Call, RankLog

_INDEX, _SEQ, _TAG, _NBYTES, _DTYPE, _AT_MOST, _MIXED = range(7)  # of an end's rows
_MAX_UNMATCHED = 16
_CODEC = pa.Codec("zstd")


class Channel(NamedTuple):
    group: str
    sender: int
    receiver: int


@dataclass(frozen=True)
class Unpaired:
    """What is wrong on a channel, by the calls' indices on their own ranks."""

    mismatch: tuple[int, int] | None = None  # the first send and receive that do not fit
    sends: tuple[int, ...] = ()  # the first that have no receive
    recvs: tuple[int, ...] = ()
    unaligned: bool = False  # history is missing, and tags hide which message is which

    def has_paired(self, call: Call) -> bool | None:
        """None where that is not known."""
        spare = self.sends if call.signature.op == "send" else self.recvs
        beyond_the_list = len(spare) == _MAX_UNMATCHED and call.index > spare[-1]
        return None if self.unaligned or beyond_the_list else call.index not in spare


@dataclass(frozen=True)
class _End:
    rows: Ints
    complete: bool


class _PackedEnd:
    """A pipeline's ends wait for ranks that are a whole stage away, so thousands are held at once.

    The differences between a loop's rows repeat, and compress to next to nothing.
    """

    def __init__(self, end: _End) -> None:
        differences = end.rows.copy()
        differences[1:] -= end.rows[:-1]
        self._data: bytes = _CODEC.compress(differences.tobytes("F"), asbytes=True)
        self._shape, self._size, self._complete = end.rows.shape, end.rows.nbytes, end.complete

    def unpacked(self) -> _End:
        differences = np.frombuffer(_CODEC.decompress(self._data, self._size), np.int64)
        return _End(differences.reshape(self._shape, order="F").cumsum(axis=0), self._complete)


@dataclass
class Messages:
    sends: dict[Channel, _PackedEnd] = field(default_factory=dict)  # the other end is yet to come
    recvs: dict[Channel, _PackedEnd] = field(default_factory=dict)
    settled: dict[Channel, Unpaired] = field(default_factory=dict)

    def settle(self, channels: list[Channel]) -> None:
        for channel in channels:
            if channel in self.sends and channel in self.recvs:
                misfit = _pair(*(ends.pop(channel).unpacked() for ends in (self.sends, self.recvs)))
                if misfit != Unpaired():
                    self.settled[channel] = misfit

    def unpaired(self) -> dict[Channel, Unpaired]:
        lone = {key: Unpaired(sends=_first(end.unpacked().rows)) for key, end in self.sends.items()}
        lone |= {
            key: Unpaired(recvs=_first(end.unpacked().rows)) for key, end in self.recvs.items()
        }
        return dict(sorted((self.settled | lone).items()))


class Matching:
    def __init__(self, evidence: Evidence) -> None:
        pass

    def map(self, log: RankLog) -> Messages:
        messages = Messages()
        if any(key.lane >= Lane.SEND for key in log.lanes):
            _add_ends(log, messages)
            messages.settle(list(messages.sends))
        return messages

    def merge(self, left: Messages, right: Messages) -> Messages:
        left.sends.update(right.sends)
        left.recvs.update(right.recvs)
        left.settled.update(right.settled)
        left.settle([*right.sends, *right.recvs])
        return left


def unpaired(evidence: Evidence) -> dict[Channel, Unpaired]:
    return evidence.survey(Matching).unpaired()


def are_halves(one: Call, other: Call) -> bool:
    """Whether one of the calls can receive what the other sends."""
    send, recv = (one, other) if one.signature.op == "send" else (other, one)
    return (
        send.signature.op == "send" != recv.signature.op
        and bool(send.group and recv.group and send.group.id == recv.group.id)
        and send.signature.peer == recv.rank
        and recv.signature.peer in (send.rank, ANY)
        and recv.signature.tag in (send.signature.tag, ANY)
    )


def calls_of(evidence: Evidence, rank: int, indices: tuple[int, ...]) -> list[Call]:
    calls = (evidence.trace.log(rank).call_by_index(index) for index in indices)
    return [call for call in calls if call]


def _add_ends(log: RankLog, messages: Messages) -> None:
    table = np.array([_arguments(signature) for signature in log.signatures], np.int64)
    sources, tags = _wildcard_matches(log)
    cancelled = _cancelled(log)
    parts: defaultdict[tuple[Lane, Channel], list[Ints]] = defaultdict(list)
    for (group, lane, peer), positions in log.lanes.items():
        if lane < Lane.SEND or peer is None:
            continue
        positions = positions[~cancelled[positions]]
        peers = np.unique(sources[positions]).tolist() if peer == ANY else [peer]
        for other in (rank for rank in peers if rank >= 0):
            pair = (log.rank, other) if lane is Lane.SEND else (other, log.rank)
            own = positions[sources[positions] == other] if peer == ANY else positions
            parts[lane, Channel(group, *pair)].append(own)
    for (lane, channel), found in parts.items():
        own = found[0] if len(found) == 1 else np.sort(np.concatenate(found))
        rows = table.take(log.calls.signature[own], 0)
        rows[:, _INDEX], rows[:, _SEQ] = log.calls.call[own], log.seq[own]
        if len(tags):
            rows[:, _TAG] = np.where(rows[:, _TAG] == ANY, tags[own], rows[:, _TAG])
            rows = rows[rows[:, _TAG] != ANY]
        ends = messages.sends if lane is Lane.SEND else messages.recvs
        ends[channel] = _PackedEnd(_End(rows, log.complete))


def _arguments(signature: Signature) -> tuple[int, ...]:
    nbytes = ABSENT if signature.nbytes is None else signature.nbytes
    # A message may fill only the start of a list of mixed elements, so the whole list is compared
    # only where it fills the buffer.
    dtype = signature.dtype and signature.dtype.partition(",")[0]
    whole = code(signature.dtype) if dtype != signature.dtype else 0
    return 0, 0, signature.tag or 0, nbytes, code(dtype), signature.at_most, whole


def _wildcard_matches(log: RankLog) -> tuple[Ints, Ints]:
    """The source and the tag that each receive turned out to have; ANY while it has none."""
    if not any(ANY in (signature.peer, signature.tag) for signature in log.signatures):
        return np.empty(0, np.int64), np.empty(0, np.int64)
    dones = log.events_of(Kind.DONE)
    told = dones.value > 0
    return log.column(dones, dones.value - 1, told), log.column(dones, dones.ref, told)


def _cancelled(log: RankLog) -> Mask:
    releases = log.events_of(Kind.RELEASE)
    cancelled: Mask = log.column(releases, releases.call, releases.detail == Release.CANCELLED) >= 0
    return cancelled


def _pair(sends: _End, recvs: _End) -> Unpaired:
    keys = _keys(sends, recvs)
    if keys is None:
        return Unpaired(unaligned=True)
    count = min(map(len, keys))
    if np.array_equal(*keys) and not _do_not_fit(sends.rows, recvs.rows).any():
        return Unpaired()
    if np.array_equal(keys[0][:count], keys[1][:count]):
        sent = received = np.arange(count)
    else:
        _, sent, received = np.intersect1d(*keys, return_indices=True)
    unfit = np.flatnonzero(_do_not_fit(sends.rows[sent], recvs.rows[received]))
    first = unfit[np.argmin(received[unfit])] if len(unfit) else None
    # What lies before the other end's oldest kept call may have met a call that was dropped.
    oldest = 0 if sends.complete and recvs.complete else max(key[:1].sum() for key in keys)
    spare_sends, spare_recvs = [
        _first(np.delete(end.rows, paired, 0)[np.delete(key, paired) >= oldest])
        for end, key, paired in ((sends, keys[0], sent), (recvs, keys[1], received))
    ]
    if first is None:
        return Unpaired(None, spare_sends, spare_recvs)
    indices = int(sends.rows[sent[first], _INDEX]), int(recvs.rows[received[first], _INDEX])
    return Unpaired(indices, spare_sends, spare_recvs)


def _keys(sends: _End, recvs: _End) -> tuple[Ints, Ints] | None:
    """Numbers that are equal for the two halves of a message."""
    if sends.complete and recvs.complete:
        return _by_tag(sends.rows[:, _TAG]), _by_tag(recvs.rows[:, _TAG])
    rows = np.concatenate((sends.rows, recvs.rows))
    if (rows[:, _SEQ] < 0).any() or (rows[:, _TAG] != rows[:1, _TAG]).any():
        return None
    return sends.rows[:, _SEQ], recvs.rows[:, _SEQ]


def _by_tag(tags: Ints) -> Ints:
    """The tag, and how many messages had it before."""
    counts = np.arange(len(tags))
    if (tags != tags[:1]).any():
        order = np.argsort(tags, kind="stable")
        counts[order] = counts - np.searchsorted(tags[order], tags[order])
    return (tags & 0x7FFFFFFF) << 32 | counts


def _do_not_fit(sends: Ints, recvs: Ints) -> Mask:
    sent, room = sends[:, _NBYTES], recvs[:, _NBYTES]
    sizes = np.where(recvs[:, _AT_MOST], sent > room, sent != room) & (sent >= 0) & (room >= 0)
    known = (sends[:, _DTYPE] != 0) & (recvs[:, _DTYPE] != 0) & (sent != 0)
    mixed = (sends[:, _MIXED] != recvs[:, _MIXED]) & (sent == room)
    unfit: Mask = sizes | (known & (mixed | (sends[:, _DTYPE] != recvs[:, _DTYPE])))
    return unfit


def _first(rows: Ints) -> tuple[int, ...]:
    return tuple(rows[:_MAX_UNMATCHED, _INDEX].tolist())
