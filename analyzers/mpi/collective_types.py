"""Gathers, scatters and all-to-alls in which data is received as another type than it is sent as.

The comparison of sequences already holds the members to one dtype each. That leaves the calls in
which a rank's two sides are not of one known dtype, and those are examined pair by pair.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from colltrace.analyzers.evidence import Analyzer, Evidence, Survey
from colltrace.analyzers.finding import Finding, Precedence
from colltrace.analyzers.model.signatures import differences
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.text import plural, verb
from colltrace.analyzers.wording.calls import place, sides_of
from colltrace.format.ops import Lane
from colltrace.format.records import Group, Signature
from colltrace.trace.log import ABSENT, Call, LaneKey, RankLog

_OPS = ("gather", "scatter", "all_gather", "all_to_all", "neighbor_exchange")
_MAX_RANKS_READ = 4096  # over all the calls that are examined, but for the first
_MAX_PAIRS_SHOWN = 4


class _Suspect(NamedTuple):
    """The first call from one line with one set of dtypes. The likeliest faults sort first."""

    may_agree: bool  # the rank itself does not name two different dtypes
    seq: int
    group: str


class _Suspects(Survey):
    """The survey that finds the calls to examine."""

    def map(self, log: RankLog) -> dict[_Suspect, Group]:
        if log.process.framework != "mpi":
            return {}
        chosen = log.per_call([_is_suspect(signature, log.rank) for signature in log.signatures])
        positions = np.flatnonzero(chosen & (log.seq >= 0))
        _, firsts = np.unique(log.calls.signature[positions], return_index=True)
        alike = {}
        for call in map(log.call, np.sort(positions[firsts])[::-1].tolist()):
            if call.group:
                own = call.signature
                suspect = _Suspect(not (own.dtype and own.out_dtype), call.seq, call.group.id)
                dtypes = own.dtype, own.out_dtype, own.in_dtypes, own.out_dtypes
                alike[own.stack, own.group, dtypes] = suspect, call.group
        return dict(alike.values())

    def merge(
        self, left: dict[_Suspect, Group], right: dict[_Suspect, Group]
    ) -> dict[_Suspect, Group]:
        left.update(right)
        return left


def _is_suspect(signature: Signature, rank: int) -> bool:
    """Whether a call has two sides on this rank, which are not of one dtype."""
    if signature.op not in _OPS or signature.root not in (None, rank):
        return False
    return signature.dtype != signature.out_dtype or signature.in_dtypes is not None


class _CallsAt:
    """The fold that takes each rank's call at one position of a group."""

    def __init__(self, suspect: _Suspect) -> None:
        self._key, self._seq = LaneKey(suspect.group, Lane.COLLECTIVE), suspect.seq

    def map(self, log: RankLog) -> dict[int, Call]:
        """One rank's call, if it made it."""
        position = log.position_of(self._key, self._seq)
        return {} if position is None else {log.rank: log.call(position)}

    def merge(self, left: dict[int, Call], right: dict[int, Call]) -> dict[int, Call]:
        """The calls of two sets of ranks."""
        left.update(right)
        return left


class _Pair(NamedTuple):
    """Two ranks that differ on the dtype of what goes from one to the other."""

    sender: int | None  # None if the trace does not say who sends to whom
    receiver: int
    sent: str
    expected: str


def find(evidence: Evidence) -> Iterator[Finding]:
    """One finding for each line at which dtypes do not fit."""
    by_site: dict[str, tuple[dict[int, Call], list[_Pair]]] = {}
    for group, calls in _examined(evidence):
        if pairs := _unfit_pairs(calls, group) or _unsent_dtypes(calls, group):
            by_site.setdefault(site(calls[pairs[0].receiver].frames), (calls, pairs))
    for calls, pairs in by_site.values():
        yield _finding(evidence, calls, pairs)


def _examined(evidence: Evidence) -> Iterator[tuple[Group, dict[int, Call]]]:
    """The members' calls at each suspect position, unless they differ in more than that."""
    suspects, read = evidence.survey(_Suspects), 0
    seen: set[tuple[str, int]] = set()
    for suspect in sorted(suspects):
        if (suspect.group, suspect.seq) in seen:
            continue
        if read >= _MAX_RANKS_READ:
            evidence.unchecked.append(
                f"the dtypes between pairs of ranks, beyond the first {plural(len(seen), 'kind')} "
                "of collective that have several"
            )
            return
        seen.add((suspect.group, suspect.seq))
        group = suspects[suspect]
        ranks = [rank for rank in group.ranks if rank in evidence.trace.processes]
        read += len(ranks)
        calls = evidence.trace.fold(_CallsAt(suspect), ranks)
        if calls and _agree([call.signature for call in calls.values()], group):
            yield group, calls


def _agree(signatures: list[Signature], group: Group) -> bool:
    """Whether calls are alike in all that the comparison of sequences looks at."""
    if group.inter:
        return len({signature.op for signature in signatures}) == 1
    typed = max(signatures, key=lambda signature: signature.dtype is not None)
    return not any(differences(typed, signature) for signature in signatures)


def _dtype(call: Call, receiving: bool, member: int) -> str | None:
    """The dtype that a call sends to a member, or expects of it. None: no data, or raw bytes."""
    own = call.signature
    dtype, dtypes, splits = own.dtype, own.in_dtypes, own.in_splits
    if receiving:
        dtype, dtypes, splits = own.out_dtype, own.out_dtypes, own.out_splits
    if dtypes is not None and member < len(dtypes):
        return dtypes[member] or None
    if splits is not None and member < len(splits):
        return dtype if splits[member] else None
    if own.uneven and own.op == "all_to_all":
        return None  # it is not known which shares are empty
    return dtype


def _has_known_routes(calls: dict[int, Call], group: Group) -> bool:
    """Whether it is known who sends to whom, which a topology or the halves of a group decide."""
    return not group.inter and next(iter(calls.values())).signature.op != "neighbor_exchange"


def _routes(calls: dict[int, Call]) -> Iterator[tuple[int, int]]:
    """The senders and receivers to compare."""
    first = next(iter(calls.values())).signature
    if first.root is not None and first.root not in calls:
        return
    if first.root is not None:
        for rank in calls:
            yield (rank, first.root) if first.op == "gather" else (first.root, rank)
        return
    senders = list(calls)
    if first.op == "all_gather" or not first.uneven:  # all send one dtype, so a few stand for all
        senders = [rank for rank in calls if calls[rank].signature.dtype][:_MAX_PAIRS_SHOWN]
    yield from itertools.product(senders, calls)


def _unfit_pairs(calls: dict[int, Call], group: Group) -> list[_Pair]:
    """The pairs that differ on a dtype."""
    if not _has_known_routes(calls, group):
        return []
    members = {rank: at for at, rank in enumerate(group.ranks)}
    pairs = []
    for sender, receiver in _routes(calls):
        sent = _dtype(calls[sender], False, members[receiver])
        expected = _dtype(calls[receiver], True, members[sender])
        if sent and expected and sent != expected:
            pairs.append(_Pair(sender, receiver, sent, expected))
    return pairs


def _unsent_dtypes(calls: dict[int, Call], group: Group) -> list[_Pair]:
    """Where routes are unknown, the ranks that expect a dtype which no member sends."""
    if _has_known_routes(calls, group) or len(calls) < len(group.ranks):
        return []
    sent = [call.signature.dtype for call in calls.values() if call.signature.nbytes]
    if not sent or None in sent:  # raw bytes fit any
        return []
    dtypes = dict.fromkeys(filter(None, sent))
    expected = {rank: call.signature.out_dtype for rank, call in calls.items()}
    return [
        _Pair(None, rank, " or ".join(dtypes), dtype)
        for rank, dtype in expected.items()
        if dtype and dtype not in dtypes
    ]


def _blame(pairs: list[_Pair]) -> tuple[int, ...]:
    """The one rank that is in every pair, if there is one."""
    common = set.intersection(*({pair.sender, pair.receiver} for pair in pairs))
    return tuple(rank for rank in common if rank is not None and len(common) == 1)


def _what(call: Call) -> str:
    """Such as "gather, sends float32, receives int32"."""
    own = call.signature
    parts = [own.op]
    sides = ("sends", own.dtype, own.in_dtypes), ("receives", own.out_dtype, own.out_dtypes)
    for way, dtype, dtypes in sides:
        if names := list(filter(None, dict.fromkeys(dtypes or [dtype]))):
            parts.append(f"{way} {' or '.join(names)}")
    return ", ".join(parts)


def _finding(evidence: Evidence, calls: dict[int, Call], pairs: list[_Pair]) -> Finding:
    """The finding for one call."""
    first = pairs[0]
    call = calls[first.receiver]
    receivers = {p.receiver for p in pairs if (p.sent, p.expected) == (first.sent, first.expected)}
    details = [place(evidence, call)]
    if call.signature.uneven and first.sender is not None:
        for sender, receiver, sent, expected in pairs[:_MAX_PAIRS_SHOWN]:
            details.append(
                f"rank {sender} sends {sent} to rank {receiver}, which expects {expected}"
            )
    failed = any(one.done_ns == ABSENT for one in calls.values())
    return Finding(
        kind="argument_mismatch",
        severity="error",
        summary=f"{evidence.names.subject(receivers)} {verb(receivers, 'receives', 'receive')} "
        f"{first.sent} as {first.expected} in {call.signature.op}",
        hint="MPI copies the bytes, and converts nothing. Receive the data with the datatype that "
        "it is sent with.",
        culprits=_blame(pairs),
        sides=sides_of((rank, _what(one), one.frames) for rank, one in calls.items()),
        details=tuple(details),
        group=call.group.id if call.group else None,
        seq=call.seq,
        step=call.step,
        precedence=Precedence.DIVERGENCE,
        call_indices={rank: one.index for rank, one in calls.items()} if failed else {},
    )


ANALYZER = Analyzer(find, [_Suspects])
