"""Cycles that began when one rank left out a send or a receive that it makes in every step."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding, Precedence
from colltrace.analyzers.model.history import call_tokens, continuation, departs
from colltrace.analyzers.model.open_calls import Wait
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.model.waits.cycles import Cycle, cycles
from colltrace.analyzers.text import verb
from colltrace.analyzers.wording.calls import located
from colltrace.analyzers.wording.waits import call_indices, wait_fields, waiting_sides
from colltrace.trace.log import Call, LaneKey, RankLog

_MAX_WAITS = 256  # each costs a reading of two ranks
_LOOK_BACK = 32  # calls that a rank may have completed between the skip and the cycle


@dataclass(frozen=True)
class _Skip:
    """A message that a rank left out."""

    usual: Call  # the same message, in an earlier step
    own: Wait  # where the rank waits instead
    peers: Wait  # the wait for the message


def find(evidence: Evidence) -> Iterator[Finding]:
    """One finding for the skips at each line."""
    awaited = []
    for cycle in evidence.derive(cycles):
        awaited += [(cycle, wait) for wait in cycle.waits.values() if wait.is_message]
    if len(awaited) > _MAX_WAITS:
        evidence.unchecked.append(
            f"only {_MAX_WAITS} of a cycle's messages were checked for a skip"
        )
    by_line = defaultdict(list)
    for cycle, wait in awaited[:_MAX_WAITS]:
        if skip := _skip(evidence, cycle, wait):
            by_line[site(skip.usual.frames)].append(skip)
    for skips in by_line.values():
        yield _finding(evidence, skips)


def _skip(evidence: Evidence, cycle: Cycle, wait: Wait) -> _Skip | None:
    """The skip that explains a wait: the waiter keeps to its habit, and its peer does not."""
    if wait.key.peer not in cycle.gates or wait.call.seq < 1:
        return None
    own = cycle.gates[wait.key.peer].waits[wait.key.peer]
    usual = _message_due(evidence.trace.log(own.call.rank), own.call, wait.peer_key)
    if usual is None or departs(evidence.trace.log(wait.call.rank), wait.call.index):
        return None
    return _Skip(usual, own, wait)


def _message_due(log: RankLog, now: Call, key: LaneKey) -> Call | None:
    """An earlier step's message in a lane, whose turn the rank passed over on its way to `now`."""
    head = int(log.positions_of(np.array([now.index]))[0])
    sent = log.lanes.get(key, np.empty(0, np.int64))
    sent = sent[sent < head]
    if not len(sent):
        return None
    peers = np.array([signature.peer or 0 for signature in log.signatures])[log.calls.signature]
    tokens = call_tokens(log, with_sites=True) ^ (peers << 32)
    for position in range(max(int(sent[-1]) + 1, head - _LOOK_BACK), head + 1):
        expected = continuation(tokens, position)
        earlier = position - len(expected)
        # A call that the rank never made before is an addition, and no sign of a skip.
        if earlier in sent and tokens[position] in tokens[:position]:
            return log.call(earlier)
    return None


def _finding(evidence: Evidence, skips: list[_Skip]) -> Finding:
    """The finding for ranks that skip the same message."""
    own = {skip.own.call.rank: skip.own for skip in skips}
    peers = {skip.peers.call.rank: skip.peers for skip in skips}
    usual = skips[0].usual
    who, others = evidence.names.subject(own), evidence.names.subject(peers)
    what = "send" if usual.signature.op == "send" else "receive"
    habit = f"at this point of earlier steps rank {usual.rank} made {located(usual)}"
    return Finding(
        kind="missing_call",
        severity="error",
        summary=f"{who} {verb(own, 'skips', 'skip')} a {what} that {others} "
        f"{verb(peers, 'waits', 'wait')} for",
        hint=f"Look for a condition around that {what}. If one side leaves a message out, the "
        "other must too.",
        culprits=tuple(sorted(own)),
        sides=waiting_sides(evidence, peers | own),
        precedence=Precedence.DIVERGENCE,
        call_indices=call_indices(peers | own),
        **wait_fields(evidence, peers, habit),
    )


ANALYZER = Analyzer(find)
