"""What a rank's own earlier steps say that it would do next."""

import numpy as np

from colltrace.analyzers.model.signatures import SITE, code, signature_codes
from colltrace.analyzers.model.sites import site
from colltrace.format.segment import Ints
from colltrace.trace.log import RankLog

_LOOK_BACK = 1 << 16
_MAX_CONTEXT = 1 << 11


def call_tokens(log: RankLog, *, with_sites: bool) -> Ints:
    """A number for each call, equal for calls that agree, on any rank."""
    rows = signature_codes(log)[:, : SITE + with_sites].tolist()
    return np.array([code(row) for row in rows], np.int64)[log.calls.signature]


def continuation(tokens: Ints, position: int) -> Ints:
    """What followed, up to now, the last time that the rank had come the same way."""
    past = tokens[max(0, position - _LOOK_BACK) : position]
    candidates = np.arange(1, len(past))
    matched = 0
    while matched < min(_MAX_CONTEXT, len(past)):
        deeper = candidates[candidates > matched]
        deeper = deeper[past[deeper - matched - 1] == past[-matched - 1]]
        if not len(deeper):
            break
        candidates, matched = deeper, matched + 1
    return past[candidates[-1] :] if matched else past[:0]


def departs_at(tokens: Ints, position: int) -> bool | None:
    """None where there is no earlier step to go by."""
    expected = continuation(tokens, position)
    return bool(expected[0] != tokens[position]) if len(expected) else None


def departs(log: RankLog, index: int) -> bool | None:
    """Whether a call breaks the order of the rank's calls on all its groups."""
    position = int(log.positions_of(np.array([index]))[0])
    groups = np.array([signature.group for signature in log.signatures])[log.calls.signature]
    return departs_at(call_tokens(log, with_sites=True) ^ (groups << 32), position)


def addressed_as_ever(log: RankLog, index: int, *, with_tags: bool) -> bool:
    """Whether a message has the peer and group that it had at this point of earlier steps."""
    position = int(log.positions_of(np.array([index]))[0])
    addresses = [
        code((s.op, site(log.frames(s.stack)), s.group, s.peer, s.tag if with_tags else None))
        for s in log.signatures
    ]
    tokens = np.array(addresses, np.int64)[log.calls.signature]
    return tokens[position] in tokens[:position] and not departs_at(tokens, position)
