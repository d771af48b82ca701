"""Pairs of ranks that disagree on how many bytes one sends to the other in a collective.

Checking all pairs of every call would take the square of the group's size. Instead a rank adds
what it sends and subtracts what it expects, each under a weight for the pair. Over all ranks that
balance comes to zero if they agree, and otherwise to something else but for a chance of about one
in 2**60. Only a call that does not balance is examined pair by pair.
"""

import hashlib
from collections import Counter
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from colltrace.analyzers.divergence.dispute import Calls, calls_at
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Finding, Precedence
from colltrace.analyzers.text import plural
from colltrace.analyzers.wording.calls import describe, place, sides_of
from colltrace.format.ranks import Ranges, from_ranges
from colltrace.format.records import Group, Signature
from colltrace.format.sizes import SizeTable
from colltrace.trace.log import ABSENT, Call, LaneKey
from colltrace.trace.memo import by_identity

_MODULUS = 1 << 64
_MAX_PAIRS = 1 << 12  # once so many disagree, the rest add nothing
_MAX_PAIRS_SHOWN = 4
_MAX_SPLITS_SHOWN = 8

# Bytes: the same for every member, one for each member in the group's order, or for some ranks.
_Shares = int | tuple[int, ...] | dict[int, int]
_Words = NDArray[np.uint64]  # their arithmetic is under _MODULUS


class _Account(NamedTuple):
    """What one rank says that it sends to the members of a group, and expects of them."""

    sends: _Shares
    expects: _Shares


class _Source(Enum):
    """Which of a call's sizes say what a rank sends, or what it expects."""

    NOTHING = auto()
    DIVIDED = auto()  # its buffer, by its splits or else in equal parts
    TO_EACH = auto()  # its whole buffer, for each member
    ROOT_ONLY = auto()  # its whole buffer, for the root alone


# By operation, and whether the rank is the root: what it sends, and what it expects.
_SOURCES = {
    ("all_to_all", False): (_Source.DIVIDED, _Source.DIVIDED),
    ("all_gather", False): (_Source.TO_EACH, _Source.DIVIDED),
    ("reduce_scatter", False): (_Source.DIVIDED, _Source.TO_EACH),
    ("gather", True): (_Source.ROOT_ONLY, _Source.DIVIDED),
    ("gather", False): (_Source.ROOT_ONLY, _Source.NOTHING),
    ("scatter", True): (_Source.DIVIDED, _Source.ROOT_ONLY),
    ("scatter", False): (_Source.NOTHING, _Source.ROOT_ONLY),
}
OPS_WITH_SHARES = frozenset(op for op, _ in _SOURCES)


@dataclass(frozen=True)
class _Pair:
    """Two ranks' accounts of the bytes that go from one to the other."""

    sender: int
    receiver: int
    sent: int
    expected: int


def balance(call: Signature, group: Group, rank: int) -> int | None:
    """A rank's part of the sum that is zero if all pairs agree; None if its call does not say."""
    if group.inter:
        return None
    totals = _totals(call, group.members, rank == call.root)
    if totals is None:
        return None
    return (_weight(rank, "sender") * totals[0] - _weight(rank, "receiver") * totals[1]) % _MODULUS


@by_identity
def _totals(call: Signature, members: Ranges, is_root: bool) -> tuple[int, int] | None:
    """The weighted sums of what a member sends and expects, which are the same for most members."""
    account = _account(call, Group(0, "", members), is_root)
    if account is None:
        return None
    return (
        _weighted(account.sends, members, "receiver") % _MODULUS,
        _weighted(account.expects, members, "sender") % _MODULUS,
    )


def balances(call: Signature, table: SizeTable, group: Group | None, rank: int) -> _Words:
    """A row for each call of a shared signature: its `balance` and 1, or two zeros."""
    rows = np.zeros((len(table.positions), 2), np.uint64)
    sources = _sources(call, group, rank == call.root)
    if group is None or sources is None:
        return rows
    sizes = table.columns()
    inputs = sizes.get("in_splits"), sizes.get("nbytes")
    outputs = sizes.get("out_splits"), sizes.get("out_nbytes")
    sends, sends_known = _weighted_rows(call, sources[0], *inputs, group, "receiver")
    expects, expects_known = _weighted_rows(call, sources[1], *outputs, group, "sender")
    rows[:, 0] += sends * np.array([_weight(rank, "sender")], np.uint64)
    rows[:, 0] -= expects * np.array([_weight(rank, "receiver")], np.uint64)
    rows[:, 1] = sends_known & expects_known
    rows[:, 0] *= rows[:, 1]
    return rows


def _weighted_rows(
    call: Signature, source: _Source, splits: Any, total: Any, group: Group, role: str
) -> tuple[Any, Any]:
    """`_weighted` of `_shares` for many calls at once, and which of those say their shares."""
    unknown, size = (np.uint64(0), False), len(group.ranks)
    if source is _Source.NOTHING:
        return np.uint64(0), True
    if source is _Source.DIVIDED and splits is not None:
        if splits.shape[1] != size:
            return unknown
        weights = np.array([_weight(rank, role) for rank in group.ranks], np.uint64)
        return splits.astype(np.uint64) @ weights, True
    if total is None:
        return unknown
    total = total.astype(np.uint64)
    if source is _Source.ROOT_ONLY:
        if call.root is None:
            return unknown
        return total * np.uint64(_weight(call.root, role)), True
    everyone = np.uint64(_total_weight(group.members, role) % _MODULUS)
    if source is _Source.TO_EACH:
        return total * everyone, True
    if call.uneven:
        return unknown
    share, rest = np.divmod(total, np.uint64(size))
    return share * everyone, rest == 0


def _sources(call: Signature, group: Group | None, is_root: bool) -> tuple[_Source, _Source] | None:
    """What says how much a rank sends and expects; None for a call that has no shares."""
    if group is None or group.inter or not group.ranks:
        return None
    return _SOURCES.get((call.op, is_root)) or _SOURCES.get((call.op, False))


def _account(call: Signature, group: Group, is_root: bool) -> _Account | None:
    """A rank's account of a call; None if the call has no shares, or they are not known."""
    sources = _sources(call, group, is_root)
    if sources is None:
        return None
    sends = _shares(call, sources[0], call.in_splits, call.nbytes, group)
    expects = _shares(call, sources[1], call.out_splits, call.out_nbytes, group)
    if sends is None or expects is None:
        return None
    return _Account(sends, expects)


def _shares(
    call: Signature,
    source: _Source,
    splits: tuple[int, ...] | None,
    total: int | None,
    group: Group,
) -> _Shares | None:
    """The shares of a call's input or output, if they are known."""
    match source:
        case _Source.NOTHING:
            return 0
        case _Source.TO_EACH:
            return total
        case _Source.ROOT_ONLY:
            return _root_only(call, total)
        case _Source.DIVIDED:
            return _divided(call, splits, total, len(group.ranks))


def _divided(
    call: Signature, splits: tuple[int, ...] | None, total: int | None, size: int
) -> _Shares | None:
    """A buffer's shares: its splits if it has any, else equal parts."""
    if splits is not None:
        return splits if len(splits) == size else None
    if call.uneven or total is None or total % size:
        return None
    return total // size


def _root_only(call: Signature, nbytes: int | None) -> _Shares | None:
    """Shares in which the root has all."""
    if call.root is None or nbytes is None:
        return None
    return {call.root: nbytes}


def _share_of(shares: _Shares, position: int, rank: int) -> int:
    """The share of one member, given by its place in the group and by its global rank."""
    if isinstance(shares, dict):
        return shares.get(rank, 0)
    if isinstance(shares, tuple):
        return shares[position]
    return shares


def _weighted(shares: _Shares, members: Ranges, role: str) -> int:
    """The sum of the shares, each times its member's weight in a role."""
    if isinstance(shares, int):
        return shares * _total_weight(members, role)
    if isinstance(shares, tuple):
        shares = dict(zip(from_ranges(members), shares, strict=True))
    return sum(nbytes * _weight(rank, role) for rank, nbytes in shares.items())


@lru_cache(maxsize=1 << 12)
def _total_weight(members: Ranges, role: str) -> int:
    """The sum of all members' weights in a role."""
    return sum(_weight(rank, role) for rank in from_ranges(members))


@lru_cache(maxsize=1 << 16)
def _weight(rank: int, role: str) -> int:
    """An odd 64-bit number that looks random, and is the same in every process."""
    digest = hashlib.blake2b(f"{rank} {role}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") | 1


def examine_splits(evidence: Evidence, key: LaneKey, seq: int) -> Finding | None:
    """The finding for a call that does not balance."""
    calls = calls_at(evidence, key, seq)
    first = next(iter(calls.values()), None)
    if first is None or first.group is None:
        return None
    pairs = _disagreeing_pairs(calls, first.group)
    if not pairs:
        return None
    counts: Counter[int] = Counter()
    for pair in pairs:
        counts.update({pair.sender, pair.receiver})
    culprits = _blame(evidence, calls, [rank for rank in counts if counts[rank] == len(pairs)])
    who = evidence.names.subject(culprits or counts)
    whom = "what the others pass" if culprits else "each other"
    parties, indices = [], {}
    for rank, call in calls.items():
        parties.append((rank, _what(call, rank in counts), call.frames))
        indices[rank] = call.index
    failed = any(call.done_ns == ABSENT for call in calls.values())
    return Finding(
        kind="argument_mismatch",
        severity="error",
        summary=f"the {first.signature.op} splits of {who} do not match {whom}",
        hint="What each rank sends to a peer must be what that peer expects of it. Exchange the "
        "counts after the last change to them, and derive both sets of splits from those.",
        culprits=culprits,
        sides=sides_of(parties),
        details=(place(evidence, first), *_pairs_in_words(pairs)),
        group=key.group,
        seq=seq,
        step=first.step,
        precedence=Precedence.DIVERGENCE,
        call_indices=indices if failed else {},
    )


def _disagreeing_pairs(calls: Calls, group: Group) -> list[_Pair]:
    """The pairs whose accounts differ, up to the sender with which they pass `_MAX_PAIRS`."""
    accounts = []
    for position, rank in enumerate(group.ranks):
        if rank in calls:
            call = calls[rank].signature
            account = _account(call, group, rank == call.root)
            if account is not None:
                accounts.append((position, rank, account))
    pairs = []
    for row, sender, (sends, _) in accounts:
        for column, receiver, (_, expects) in accounts:
            sent, expected = _share_of(sends, column, receiver), _share_of(expects, row, sender)
            if sent != expected:
                pairs.append(_Pair(sender, receiver, sent, expected))
        if len(pairs) > _MAX_PAIRS:
            break
    return pairs


def _blame(evidence: Evidence, calls: Calls, in_every_pair: list[int]) -> tuple[int, ...]:
    """The one rank that is in every pair; of two such, the one whose splits are new."""
    if len(in_every_pair) > 1:
        in_every_pair = [rank for rank in in_every_pair if _is_first_use(evidence, calls[rank])]
    if len(in_every_pair) != 1:
        return ()
    return tuple(in_every_pair)


def _is_first_use(evidence: Evidence, call: Call) -> bool:
    """Whether a rank had never before made a call with this signature."""
    log = evidence.trace.log(call.rank)
    return bool(log.calls.call[log.calls_like(call.signature)][0] == call.index)


def _pairs_in_words(pairs: list[_Pair]) -> list[str]:
    """A line for each of the first few pairs, and one that counts the rest."""
    lines = []
    for pair in pairs[:_MAX_PAIRS_SHOWN]:
        sent = f"rank {pair.sender} sends {plural(pair.sent, 'byte')} to rank {pair.receiver}"
        lines.append(f"{sent}, which expects {pair.expected:,}")
    rest = len(pairs) - len(lines)
    if len(pairs) > _MAX_PAIRS:
        lines.append(f"and at least {plural(rest, 'more pair')}")
    elif rest:
        lines.append(f"and {plural(rest, 'more pair')}")
    return lines


def _what(call: Call, disagrees: bool) -> str:
    """A rank's call in words, with its splits if they matter and are few."""
    signature = call.signature
    if not disagrees:
        return f"{signature.op}, with splits that agree"
    parts = [describe(signature)]
    for way, splits in (("sends", signature.in_splits), ("expects", signature.out_splits)):
        if splits and len(splits) <= _MAX_SPLITS_SHOWN:
            parts.append(f"{way} {list(splits)} bytes")
    return ", ".join(parts)
