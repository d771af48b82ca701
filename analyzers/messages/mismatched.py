"""Sends and receives that meet, and do not fit each other."""

from collections import defaultdict
from collections.abc import Iterator

from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding, Precedence
from colltrace.analyzers.messages.truncations import Truncation, Truncations
from colltrace.analyzers.messages.wildcards import is_too_large, may_have_gone_elsewhere, oversized
from colltrace.analyzers.model.channels import Channel
from colltrace.analyzers.model.messages import Matching, Unpaired, calls_of, unpaired
from colltrace.analyzers.model.rank_state import RankStates
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.text import verb
from colltrace.analyzers.wording.calls import describe, first_line, payload, place, sides_of
from colltrace.trace.log import ABSENT, Call

_HINT = (
    "A receive must be prepared for the dtype and size that are sent. Where sizes vary, send the "
    "size first. The trace cannot tell which of the two is wrong."
)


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
    explained = {recv.rank for pairs in by_sites.values() for _, recv in pairs}
    unexplained: defaultdict[str, dict[int, Truncation]] = defaultdict(dict)
    for rank, truncation in sorted(evidence.survey(Truncations).items()):
        if rank not in explained:
            unexplained[site(truncation.frames)][rank] = truncation
    for truncations in unexplained.values():
        yield _truncated(evidence, truncations)


def _unfit_pair(
    evidence: Evidence, channel: Channel, fault: Unpaired
) -> Iterator[tuple[Call, Call]]:
    """The first send and receive of a channel that do not fit, if it has such a pair."""
    if fault.mismatch:
        sends = calls_of(evidence, channel.sender, fault.mismatch[:1])
        recvs = calls_of(evidence, channel.receiver, fault.mismatch[1:])
        for send, recv in zip(sends, recvs, strict=False):
            if not may_have_gone_elsewhere(evidence, send, recv):
                yield send, recv
        return
    if pair := oversized(evidence, channel):
        yield pair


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
    details = [where]
    truncation = evidence.survey(Truncations).get(recv.rank)
    is_truncated = truncation is not None and is_too_large(send, recv)
    if truncation and is_truncated:
        details.append(f"MPI says: {first_line(truncation.message)}")
    stopped_at = {}
    if recv.done_ns == ABSENT or (is_truncated and _has_failed(evidence, recv.rank)):
        stopped_at = {rank: call.index for rank, call in calls.items()}
    return Finding(
        kind="argument_mismatch",
        severity="error",
        summary=f"rank {send.rank} sends {payload(send.signature)} to rank {recv.rank}, which "
        f"expects {payload(recv.signature)}",
        hint=_HINT,
        sides=sides_of((rank, describe(c.signature), c.frames) for rank, c in calls.items()),
        details=tuple(details),
        group=send.group.id if send.group else None,
        step=send.step,
        precedence=Precedence.DIVERGENCE,
        call_indices=stopped_at,
    )


def _truncated(evidence: Evidence, truncations: dict[int, Truncation]) -> Finding:
    """The finding for receives at one line that were too small for a send that is not known."""
    ranks = tuple(truncations)
    parties = [(rank, "recv", one.frames) for rank, one in truncations.items()]
    return Finding(
        kind="argument_mismatch",
        severity="error",
        summary=f"{evidence.names.subject(ranks)} {verb(ranks, 'receives', 'receive')} a message "
        "that is larger than its buffer",
        hint=_HINT,
        sides=sides_of(parties),
        details=(f"MPI says: {first_line(truncations[ranks[0]].message)}",),
        precedence=Precedence.DIVERGENCE,
        call_indices={r: one.call for r, one in truncations.items() if _has_failed(evidence, r)},
    )


def _has_failed(evidence: Evidence, rank: int) -> bool:
    """Whether a rank ended with an error."""
    state = evidence.survey(RankStates)[rank]
    return state.crashed or state.failure is not None


ANALYZER = Analyzer(find, [Matching, Truncations])
