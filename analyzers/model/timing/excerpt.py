"""Some of a rank's calls, as numbers that mean the same on every rank."""

import zlib
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

import numpy as np

from colltrace.analyzers.model.timing.arrays import mixed
from colltrace.analyzers.model.timing.times import Times
from colltrace.format.journal import Kind
from colltrace.format.ops import ANY, Flow, Lane, lane_of, operation, synchronizes
from colltrace.format.records import Signature
from colltrace.format.segment import Ints
from colltrace.trace.log import ABSENT, RankLog

_PER_TAG = 0x2545F4914F6CDD1D


class Needs(IntEnum):
    """Whom a call waits for."""

    ALL = 0  # it cannot end before every member has come
    SENDER = 1  # a receive
    SOME = 2  # it waits for those that came before it ended
    NOBODY = 3  # it only gives, and is held back only where that is seen


class Excerpt(NamedTuple):
    """A row for each call."""

    kind: Ints  # a hash of its operation, call site and direction
    channel: Ints  # a hash of the sequence in which it is matched
    members: Ints  # how many calls make up its operation
    needs: Ints
    nbytes: Ints
    ordinal: Ints  # in its channel; ABSENT if it matches nothing
    position: Ints
    start: Ints
    wait: Ints
    done: Ints


_OF_SIGNATURE = Excerpt._fields.index("ordinal")


def excerpt(log: RankLog, times: Times, positions: Ints) -> Ints:
    """The columns of an `Excerpt` as one matrix, which is cheaper to keep and to send."""
    sites = {
        ref: hash(tuple([frame.line or frame.offset for frame in stack.frames]))
        for ref, stack in log.stacks.items()
    }
    rows = [_describe(log, signature, sites) for signature in log.signatures]
    table = np.array(rows, np.int64).reshape(-1, _OF_SIGNATURE).T
    matrix = np.empty((len(Excerpt._fields), len(positions)), np.int64)
    matrix[:_OF_SIGNATURE] = table[:, log.calls.signature[positions]]
    calls, ordinals = Excerpt(*matrix), log.seq
    if _needs_counting(log):
        channels, ordinals = _count_messages(log, table[1])
        calls.channel[:] = channels[positions]
    calls.position[:] = positions
    matrix[-3:] = times.start[positions], times.wait[positions], times.done[positions]
    calls.ordinal[:] = ordinals[positions]
    return matrix


def joined(matrices: Sequence[Ints]) -> tuple[Excerpt, Ints]:
    """All calls, and for each the index of the matrix that it came from."""
    empty = np.empty((len(Excerpt._fields), 0), np.int64)
    sizes = np.array([matrix.shape[1] for matrix in matrices], np.int64)
    calls = Excerpt(*np.concatenate([empty, *matrices], axis=1))
    return calls, np.repeat(np.arange(len(sizes)), sizes)


def _describe(log: RankLog, signature: Signature, sites: dict[int, int]) -> tuple[int, ...]:
    group, lane, peer = log.groups.get(signature.group), lane_of(signature.op), signature.peer
    direction = 0 if peer in (None, ANY) else 1 + ((peer or 0) > log.rank)
    kind = hash((op_code(signature.op), sites.get(signature.stack, 0), direction))
    nbytes = signature.nbytes or 0
    if group is None or lane is Lane.NONE:
        return kind, 0, 1, Needs.NOBODY, nbytes
    if lane < Lane.SEND:
        members = len(group.ranks)
        return kind, _text_hash(group.id) ^ lane, members, _needs(signature, log.rank), nbytes
    ends = (log.rank, peer or 0) if lane is Lane.SEND else (peer or 0, log.rank)
    channel = _message_channel(group.id, *ends, signature.tag or 0)
    return kind, channel, 2, _needs(signature, log.rank), nbytes


def _needs(signature: Signature, rank: int) -> Needs:
    op = signature.op
    if synchronizes(op, signature.nbytes, signature.uneven):
        return Needs.ALL
    if op == "recv":
        return Needs.SENDER
    if op == "send":
        gives = signature.send_mode not in (None, "synchronous")
    else:
        gives = signature.root is not None and (signature.root == rank) != (
            operation(op).flow is Flow.TO_ROOT
        )
    return Needs.NOBODY if gives else Needs.SOME


@lru_cache(maxsize=1 << 8)
def op_code(op: str) -> int:
    return zlib.crc32(op.encode())


@lru_cache(maxsize=1 << 12)
def _text_hash(text: str) -> int:
    """The same in every process, as `hash` is only for numbers."""
    return int.from_bytes(blake2b(text.encode(), digest_size=7).digest(), "little")


def _message_channel(group: str, sender: int, receiver: int, tag: int) -> int:
    return (hash((_text_hash(group), sender, receiver)) + tag * _PER_TAG) % (1 << 63)


def _needs_counting(log: RankLog) -> bool:
    """`seq` counts the messages of a pair, which is enough where they all have one tag."""
    tags = {s.tag for s in log.signatures if s.peer is not None}
    wild = ANY in tags or any(signature.peer == ANY for signature in log.signatures)
    return log.complete and (wild or len(tags) > 1)


def _count_messages(log: RankLog, table: Ints) -> tuple[Ints, Ints]:
    """The k-th send on a channel meets the k-th receive."""
    channels, ordinals = table[log.calls.signature], log.seq.copy()
    is_send, is_recv = (
        log.per_call([s.op == op for s in log.signatures]) for op in ("send", "recv")
    )
    wild = is_recv & log.per_call([ANY in (s.peer, s.tag) for s in log.signatures])
    counted = (is_send | is_recv) & ~wild & (ordinals != ABSENT)
    ordinals[wild] = ABSENT
    if wild.any():
        counted[_resolve_wildcards(log, np.flatnonzero(wild), channels)] = True
    messages = np.flatnonzero(counted)
    keys = mixed(channels[messages], is_send[messages].astype(np.int64))
    order = np.argsort(keys, kind="stable")
    ordinals[messages[order]] = np.arange(len(order)) - keys[order].searchsorted(keys[order])
    return channels, ordinals


def _resolve_wildcards(log: RankLog, wild: Ints, channels: Ints) -> Ints:
    """Put in the channels of the receives whose completion names one, and give their positions."""
    dones = log.events_of(Kind.DONE)
    sources, tags = (log.column(dones, values)[wild] for values in (dones.value - 1, dones.ref))
    known = sources >= 0
    facts = np.array([log.calls.signature[wild], sources, tags])[:, known]
    distinct, which = np.unique(facts, axis=1, return_inverse=True)
    found = []
    for signature, source, tag in distinct.T.tolist():
        group = log.groups.get(log.signatures[signature].group)
        found.append(_message_channel(group.id, source, log.rank, tag) if group else 0)
    channels[wild[known]] = np.array(found, np.int64)[which.ravel()]
    return wild[known]
