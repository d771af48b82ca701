"""Calls as numbers that mean the same on every rank, and who waited for whom in them.

An *operation* is the calls that meet: one collective on all its members, or a send and its receive.
"""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

import numpy as np

from colltrace.analyzers.model.channels import channel_ends
from colltrace.analyzers.model.timing.arrays import Floats, group_max, numbered, row_hashes
from colltrace.analyzers.model.timing.times import Times, slack_ns
from colltrace.format.ops import ANY, Flow, Lane, lane_of, operation, synchronizes
from colltrace.format.records import Signature, Stack
from colltrace.format.segment import Ints, Mask
from colltrace.trace.log import ABSENT, RankLog
from colltrace.trace.memo import by_identity

EVERYONE, NO_ONE = -1, -2  # in `SharedTimes.awaited`
_PER_TAG = 0x2545F4914F6CDD1D  # any large odd number keeps tags apart
# A call may seem to end before a rank that it needed came, by this much and a tenth of its wait.
_CLOCK_ERROR_NS = 20_000


class Needs(IntEnum):
    """Whom a call waits for."""

    ALL = 0  # it cannot end before every member has come
    SENDER = 1  # a receive
    SOME = 2  # it waits for those that came before it ended
    NOBODY = 3  # it only gives, and is held back only where that is seen


class CallTable(NamedTuple):
    """Calls of one rank or of many, as columns. Times are on each rank's own clock.

    The eighth all_reduce of a group of four has `members` 4, `ordinal` 7 and the same `channel` on
    all four ranks, which is how its calls find each other.
    """

    kind: Ints  # a hash of its operation, call site and direction
    channel: Ints  # a hash of the sequence in which it is matched
    members: Ints  # how many calls make up its operation
    needs: Ints
    nbytes: Ints
    ordinal: Ints  # in its channel; ABSENT if it matches nothing
    position: Ints  # in its rank's log
    start: Ints
    wait: Ints
    done: Ints
    slack: Ints  # see `slack_ns`

    @property
    def early_by(self) -> Ints:
        """How much later than `wait` and `done` the rank came to wait, where a call ended first."""
        return self.slack.clip(0)


class SharedTimes(NamedTuple):
    """The times of a `CallTable` on the shared clock, with waiting told from transfer.

    Rank 0 enters an all_reduce at 10, rank 1 at 50, and both leave at 52. `ready` is 50 for both:
    rank 0 waited for 40, and transfer took 2. A call whose end is unknown ends as it starts.
    """

    start: Floats
    wait: Floats
    done: Floats
    ended: Mask
    awaited: Ints  # the call whose start it needed, EVERYONE of its operation, or NO_ONE
    ready: Floats  # when waiting for others ended and transfer began


_SIGNATURE_COLUMNS = CallTable._fields.index("ordinal")  # those that follow from the signature


def call_matrix(log: RankLog, times: Times, positions: Ints) -> Ints:
    """The `CallTable` of some of a rank's calls as one matrix, which is cheap to keep and send."""
    sites = {ref: _site_hash(stack) for ref, stack in log.stacks.items()}
    rows = [_signature_columns(log, signature, sites) for signature in log.signatures]
    table = np.array(rows, np.int64).reshape(-1, _SIGNATURE_COLUMNS).T
    matrix = np.empty((len(CallTable._fields), len(positions)), np.int64)
    matrix[:_SIGNATURE_COLUMNS] = table.take(log.calls.signature[positions], axis=1)
    calls, ordinals = CallTable(*matrix), log.seq
    if log.sizes:
        _add_own_sizes(log, calls, positions)
    is_message = [signature.op in ("send", "recv") for signature in log.signatures]
    if any(is_message):
        channels = table[CallTable._fields.index("channel")][log.calls.signature]
        ordinals = np.where(log.per_call(is_message), ABSENT, log.seq)
        _match_messages(log, channels, ordinals)
        calls.channel[:] = channels[positions]
    calls.ordinal[:] = ordinals[positions]
    calls.position[:] = positions
    calls.start[:] = times.start[positions]
    calls.wait[:] = times.wait[positions]
    calls.done[:] = times.done[positions]
    calls.slack[:] = slack_ns(log, times, positions)
    return matrix


def _add_own_sizes(log: RankLog, calls: CallTable, positions: Ints) -> None:
    """Fill in what follows from the sizes of the calls that share a signature."""
    nbytes = log.nbytes[positions]
    calls.nbytes[:] = np.maximum(nbytes, 0)
    for number in log.sizes:
        is_empty = (nbytes == 0) & (log.calls.signature[positions] == number)
        empty = replace(log.signatures[number], nbytes=0)
        calls.needs[is_empty] = _needs(empty, log.rank == empty.root)


def joined(matrices: Sequence[Ints]) -> tuple[CallTable, Ints]:
    """One table of all these calls, and for each the index of the matrix that it came from."""
    empty = np.empty((len(CallTable._fields), 0), np.int64)
    sizes = np.array([matrix.shape[1] for matrix in matrices], np.int64)
    calls = CallTable(*np.concatenate([empty, *matrices], axis=1))
    return calls, np.repeat(np.arange(len(sizes)), sizes)


def number_operations(calls: CallTable) -> tuple[Ints, int]:
    """The number of each call's operation, and how many operations there are."""
    alone = (calls.ordinal == ABSENT) | (calls.members < 2)
    unique = ~np.arange(len(alone))
    return numbered(row_hashes(calls.channel, np.where(alone, unique, calls.ordinal)))


def split_waiting(
    calls: CallTable, op: Ints, start: Floats, wait: Floats, done: Floats
) -> SharedTimes:
    """Find whom each call waited for, and until when, from its times on the shared clock."""
    ended = calls.done != ABSENT
    done = np.where(ended, np.maximum(done, start), start)
    wait = wait.clip(start, done)
    ready = group_max(op, start, len(op))[op]
    awaited = np.where(ended, EVERYONE, NO_ONE)
    too_late = ready > done + (done - wait) / 10 + _CLOCK_ERROR_NS
    left_early = np.flatnonzero(ended & too_late & (calls.needs >= Needs.SOME))
    if len(left_early):
        awaited[left_early] = _last_to_come(op, start, left_early, done[left_early])
        ready[left_early] = start[awaited[left_early]]
    awaited[(calls.needs == Needs.NOBODY) & (ready <= wait)] = NO_ONE
    return SharedTimes(start, wait, done, ended, awaited, ready.clip(start, done))


def _last_to_come(op: Ints, start: Floats, calls: Ints, deadlines: Floats) -> Ints:
    """For each of these calls, the last call of its operation to start by its deadline."""
    members = np.flatnonzero(np.isin(op, op[calls]))
    # Complex numbers sort by their real part first, so one search serves all operations.
    keys = op[members] + 1j * start[members]
    order = np.argsort(keys)
    return members[order[keys[order].searchsorted(op[calls] + 1j * deadlines, "right") - 1]]


@by_identity
def _site_hash(stack: Stack) -> int:
    """A hash of a stack's lines, which ranks share even where their paths differ."""
    return hash(tuple([frame.line or frame.offset for frame in stack.frames]))


def _signature_columns(
    log: RankLog, signature: Signature, sites: dict[int, int]
) -> tuple[int, ...]:
    """The `kind`, `channel`, `members`, `needs` and `nbytes` of the calls with a signature."""
    rank, group = log.rank, log.groups.get(signature.group)
    columns = _shared_columns(
        signature,
        sites.get(signature.stack, 0),
        _direction(signature, rank),
        rank == signature.root,
    )
    kind, lane, needs, nbytes = columns
    if group is None or lane is Lane.NONE:
        return kind, 0, 1, Needs.NOBODY, nbytes
    if lane < Lane.SEND:
        return kind, _text_hash(group.id) ^ lane, len(group.ranks), needs, nbytes
    return kind, 0, 2, needs, nbytes  # a message's channel may depend on how it ended


@by_identity
def _shared_columns(
    signature: Signature, site: int, direction: int, is_root: bool
) -> tuple[int, Lane, int, int]:
    """The `kind`, lane, `needs` and `nbytes` of a signature, which hold for many ranks."""
    kind = hash((op_code(signature.op), site, direction))
    return kind, lane_of(signature.op), int(_needs(signature, is_root)), signature.nbytes or 0


def _direction(signature: Signature, rank: int) -> int:
    """1 for a message to or from a lower rank, 2 for a higher one, and otherwise 0."""
    if signature.peer is None or signature.peer == ANY:
        return 0
    if signature.peer > rank:
        return 2
    return 1


def _needs(signature: Signature, is_root: bool) -> Needs:
    """Whom a rank waits for in a call."""
    if synchronizes(signature.op, signature.nbytes, signature.uneven):
        return Needs.ALL
    if signature.op == "recv":
        return Needs.SENDER
    if _only_gives(signature, is_root):
        return Needs.NOBODY
    return Needs.SOME


def _only_gives(signature: Signature, is_root: bool) -> bool:
    """Whether a rank may hand over its data and go on, as the root of a broadcast may."""
    if signature.op == "send":
        return signature.send_mode not in (None, "synchronous")
    if signature.root is None:
        return False
    if operation(signature.op).flow is Flow.TO_ROOT:
        return not is_root
    return is_root


@lru_cache(maxsize=1 << 8)
def op_code(op: str) -> int:
    """A number for an operation's name, the same in every process."""
    return zlib.crc32(op.encode())


@lru_cache(maxsize=1 << 12)
def _text_hash(text: str) -> int:
    """A hash of a text that is the same in every process, as Python's own is not."""
    return int.from_bytes(blake2b(text.encode(), digest_size=7).digest(), "little")


def _match_messages(log: RankLog, channels: Ints, ordinals: Ints) -> None:
    """Fill in the channel and the ordinal of each send and receive that can meet another."""
    for end in channel_ends(log):
        group, sender, receiver = end.channel
        hashes = hash((_text_hash(group), sender, receiver)) + end.tags * _PER_TAG
        channels[end.positions] = hashes & np.iinfo(np.int64).max
        ordinals[end.positions] = end.ordinals
