"""Messages that have met their other half, in a wait for several that has not returned.

MPI_Waitall and MPI_Sendrecv say nothing until all are done, so each of theirs looks pending.
"""

from collections import Counter
from collections.abc import Iterator

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.matching import Channel, Misfit, misfits
from colltrace.analyzers.states import RankState, States
from colltrace.format.ops import ANY
from colltrace.trace.log import Call


def delivered(evidence: Evidence, states: States) -> set[tuple[int, int]]:
    """Each as its rank and its index."""
    several = (state for state in states.values() if len(state.waits) > 1)
    return {(call.rank, call.index) for state in several for call in _of_rank(evidence, state)}


def _of_rank(evidence: Evidence, state: RankState) -> Iterator[Call]:
    wildcards: Counter[Channel] = Counter()
    for wait in state.waits:
        call, signature, peer = wait.call, wait.call.signature, wait.key.peer
        if signature.op not in ("send", "recv") or signature.queued or peer is None or peer == ANY:
            continue
        pair = (call.rank, peer) if signature.op == "send" else (peer, call.rank)
        channel = Channel(wait.key.group, *pair)
        misfit = evidence.derive(misfits).get(channel, Misfit())
        if signature.tag == ANY:  # such receives take the spare messages, in order
            wildcards[channel] += 1
            if wildcards[channel] <= len(misfit.sends):
                yield call
        elif misfit.has_paired(call):
            yield call
