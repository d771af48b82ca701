"""Sends and receives that meet, and do not fit each other."""

from collections import defaultdict
from collections.abc import Iterator

from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding, Precedence
from colltrace.analyzers.model.messages import (
    Channel,
    Matching,
    Unpaired,
    are_halves,
    calls_of,
    has_wildcard,
    unpaired,
)
from colltrace.analyzers.model.rank_state import RankStates
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.wording.calls import describe, payload, place, sides_of
from colltrace.trace.log import ABSENT, Call


def find(evidence: Evidence) -> Iterator[Finding]:
    """One finding for each pair of lines at which a send does not fit its receive."""
    by_sites = defaultdict(list)
    for channel, fault in evidence.derive(unpaired).items():
        if fault.unaligned:
            evidence.unchecked.append(
                "some messages were not matched, as their history is incomplete"
            )
        for send, recv in _unfit_pair(evidence, channel, fault):
            by_sites[site(send.frames), site(recv.frames)].append((send, recv))
    for pairs in by_sites.values():
        yield _finding(evidence, pairs)


def _unfit_pair(
    evidence: Evidence, channel: Channel, fault: Unpaired
) -> Iterator[tuple[Call, Call]]:
    """The first send and receive of a channel that do not fit, if it has such a pair."""
    if fault.mismatch:
        sends = calls_of(evidence, channel.sender, fault.mismatch[:1])
        recvs = calls_of(evidence, channel.receiver, fault.mismatch[1:])
        yield from zip(sends, recvs, strict=False)
        return
    # A wildcard that dies of too large a message never says whose it was.
    recv = _wildcard_at_death(evidence, channel.receiver)
    if recv is None:
        return
    for send in calls_of(evidence, channel.sender, fault.sends[:1]):
        if are_halves(send, recv) and _size(send) > _size(recv):
            yield send, recv


def _wildcard_at_death(evidence: Evidence, rank: int) -> Call | None:
    """The wildcard receive that was a rank's only open message when it ended."""
    state = evidence.survey(RankStates).get(rank)
    if state is None or state.running:
        return None
    if not state.complete or len(state.open_messages) != 1:
        return None
    call = state.open_messages[0]
    return call if has_wildcard(call.signature) else None


def _size(call: Call) -> int:
    """The bytes of a call's buffer; 0 if they are not known."""
    return call.signature.nbytes or 0


def _finding(evidence: Evidence, pairs: list[tuple[Call, Call]]) -> Finding:
    """The finding for unfit sends and receives that are all made at the same two lines."""
    send, recv = pairs[0]
    calls = {}  # each rank's first
    for one, other in reversed(pairs):
        calls[one.rank] = one
        calls[other.rank] = other
    where = place(evidence, send)
    if len(pairs) > 1:
        where += f", and {len(pairs) - 1:,} more pairs alike"
    stopped_at = {}
    if recv.done_ns == ABSENT:
        stopped_at = {rank: call.index for rank, call in calls.items()}
    return Finding(
        kind="argument_mismatch",
        severity="error",
        summary=f"rank {send.rank} sends {payload(send.signature)} to rank {recv.rank}, which "
        f"expects {payload(recv.signature)}",
        hint="A receive must be prepared for the dtype and size that are sent. Where sizes vary, "
        "send the size first. The trace cannot tell which of the two is wrong.",
        sides=sides_of((rank, describe(c.signature), c.frames) for rank, c in calls.items()),
        details=(where,),
        group=send.group.id if send.group else None,
        step=send.step,
        precedence=Precedence.DIVERGENCE,
        call_indices=stopped_at,
    )


ANALYZER = Analyzer(find, [Matching])
