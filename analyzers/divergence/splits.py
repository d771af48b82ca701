"""Pairs of ranks that disagree on how much one sends to the other in a collective."""

from collections import Counter
from dataclasses import dataclass

from colltrace.analyzers.divergence.flows import flows, share_of
from colltrace.analyzers.divergence.sides import Calls, calls_at
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Finding, Precedence
from colltrace.analyzers.text import plural
from colltrace.analyzers.wording.calls import describe, place, sides_of
from colltrace.format.records import Group
from colltrace.trace.log import ABSENT, Call, LaneKey

_MAX_PAIRS_SHOWN = 4
_MAX_PAIRS = 1 << 12
_MAX_SPLITS_SHOWN = 8


@dataclass(frozen=True)
class _Pair:
    sender: int
    receiver: int
    sent: int
    expected: int


def examine_splits(evidence: Evidence, key: LaneKey, seq: int) -> Finding | None:
    calls = calls_at(evidence, key, seq)
    first = next(iter(calls.values()), None)
    pairs = _disagreeing(calls, first.group) if first and first.group else []
    if first is None or not pairs:
        return None
    culprits = _blame(evidence, calls, pairs)
    involved = {rank for pair in pairs for rank in (pair.sender, pair.receiver)}
    lines = [_tell(pair) for pair in pairs[:_MAX_PAIRS_SHOWN]]
    if len(pairs) > _MAX_PAIRS_SHOWN:
        lines.append(f"and {plural(len(pairs) - _MAX_PAIRS_SHOWN, 'more pair')}")
    who = evidence.names.subject(culprits or involved)
    failed = any(call.done_ns == ABSENT for call in calls.values())
    return Finding(
        kind="argument_mismatch",
        severity="error",
        summary=f"the {first.signature.op} splits of {who} do not match "
        + ("what the others pass" if culprits else "each other"),
        hint="What each rank sends to a peer must be what that peer expects of it. Exchange the "
        "counts after the last change to them, and derive both sets of splits from those.",
        culprits=culprits,
        sides=sides_of(
            (rank, _what(call, rank in involved), call.frames) for rank, call in calls.items()
        ),
        details=(place(evidence, first), *lines),
        group=key.group,
        seq=seq,
        step=first.step,
        precedence=Precedence.DIVERGENCE,
        at={rank: call.index for rank, call in calls.items() if failed},
    )


def _disagreeing(calls: Calls, group: Group) -> list[_Pair]:
    accounts = [
        (position, rank, account)
        for position, rank in enumerate(group.ranks)
        if rank in calls and (account := flows(calls[rank].signature, group, rank))
    ]
    pairs = []
    for row, sender, (sends, _) in accounts:
        for column, receiver, (_, expects) in accounts:
            sent, expected = share_of(sends, column, receiver), share_of(expects, row, sender)
            if sent != expected:
                pairs.append(_Pair(sender, receiver, sent, expected))
        if len(pairs) > _MAX_PAIRS:
            break
    return pairs


def _blame(evidence: Evidence, calls: Calls, pairs: list[_Pair]) -> tuple[int, ...]:
    """The one rank that is in every pair; of two such, the one whose splits are new."""
    counts = Counter(rank for pair in pairs for rank in {pair.sender, pair.receiver})
    common = [rank for rank, count in counts.items() if count == len(pairs)]
    if len(common) > 1:
        common = [rank for rank in common if _is_first_use(evidence, calls[rank])]
    return tuple(common) if len(common) == 1 else ()


def _is_first_use(evidence: Evidence, call: Call) -> bool:
    log = evidence.trace.log(call.rank)
    same = log.per_call([signature == call.signature for signature in log.signatures])
    return bool(log.calls.call[same][0] == call.index)


def _tell(pair: _Pair) -> str:
    sent = f"rank {pair.sender} sends {plural(pair.sent, 'byte')} to rank {pair.receiver}"
    return f"{sent}, which expects {pair.expected:,}"


def _what(call: Call, involved: bool) -> str:
    signature = call.signature
    if not involved:
        return f"{signature.op}, with splits that agree"
    parts = [describe(signature)]
    for way, splits in (("sends", signature.in_splits), ("expects", signature.out_splits)):
        if splits and len(splits) <= _MAX_SPLITS_SHOWN:
            parts.append(f"{way} {list(splits)} bytes")
    return ", ".join(parts)
