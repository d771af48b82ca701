"""Sends and receives that meet, and do not fit each other."""

from collections import defaultdict
from collections.abc import Iterator

from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding, Precedence
from colltrace.analyzers.model.messages import Matching, are_halves, calls_of, unpaired
from colltrace.analyzers.model.rank_state import RankState, RankStates
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.wording.calls import describe, payload, place, sides_of
from colltrace.format.ops import ANY
from colltrace.trace.log import ABSENT, Call


def find(evidence: Evidence) -> Iterator[Finding]:
    if any(misfit.unaligned for misfit in evidence.derive(unpaired).values()):
        evidence.unchecked.append("some messages were not matched, as their history is incomplete")
    pairs = defaultdict(list)
    for send, recv in _mismatches(evidence):
        pairs[site(send.frames), site(recv.frames)].append((send, recv))
    yield from (_mismatch(evidence, alike) for alike in pairs.values())


def _mismatches(evidence: Evidence) -> Iterator[tuple[Call, Call]]:
    states = evidence.survey(RankStates)
    for channel, misfit in evidence.derive(unpaired).items():
        if misfit.mismatch:
            sends = calls_of(evidence, channel.sender, misfit.mismatch[:1])
            recvs = calls_of(evidence, channel.receiver, misfit.mismatch[1:])
            yield from zip(sends, recvs, strict=False)
        elif misfit.sends and (recv := _failed_wildcard(states.get(channel.receiver))):
            room = recv.signature.nbytes or 0
            for send in calls_of(evidence, channel.sender, misfit.sends[:1]):
                if are_halves(send, recv) and (send.signature.nbytes or 0) > room:
                    yield send, recv


def _failed_wildcard(state: RankState | None) -> Call | None:
    """A receive that dies of too large a message never says whose it was."""
    if state is None or state.running or len(state.open_messages) != 1 or not state.complete:
        return None
    call = state.open_messages[0]
    return call if ANY in (call.signature.peer, call.signature.tag) else None


def _mismatch(evidence: Evidence, pairs: list[tuple[Call, Call]]) -> Finding:
    send, recv = pairs[0]
    calls = {call.rank: call for pair in reversed(pairs) for call in pair}
    more = f", and {len(pairs) - 1:,} more pairs alike" if len(pairs) > 1 else ""
    return Finding(
        kind="argument_mismatch",
        severity="error",
        summary=f"rank {send.rank} sends {payload(send.signature)} to rank {recv.rank}, which "
        f"expects {payload(recv.signature)}",
        hint="A receive must be prepared for the dtype and size that are sent. Where sizes vary, "
        "send the size first. The trace cannot tell which of the two is wrong.",
        sides=sides_of((rank, describe(c.signature), c.frames) for rank, c in calls.items()),
        details=(place(evidence, send) + more,),
        group=send.group.id if send.group else None,
        step=send.step,
        precedence=Precedence.DIVERGENCE,
        at={rank: call.index for rank, call in calls.items()} if recv.done_ns == ABSENT else {},
    )


ANALYZER = Analyzer(find, [Matching])
