"""What a rank's own earlier steps say that it would do next."""

import numpy as np

from colltrace.analyzers.model.signatures import SITE, code, row_codes, signature_codes, stack_code
from colltrace.analyzers.model.sites import site
from colltrace.format.segment import Ints
from colltrace.trace.log import RankLog

_LOOK_BACK = 1 << 16  # calls; an epoch's end recurs within these, and older ones add little
_MAX_CONTEXT = 1 << 11  # calls that are matched to find the same point of an earlier step


def call_tokens(log: RankLog, *, with_sites: bool) -> Ints:
    """A number for each call, equal on any rank for calls that agree, or also share their site."""
    codes = signature_codes(log)
    if not with_sites:
        codes = codes[:, :SITE]
    return row_codes(codes)[log.variants]


def stack_tokens(log: RankLog) -> Ints:
    """A number for each call, equal on any rank for one operation from one whole stack."""
    stacks = {ref: stack_code(stack.frames) for ref, stack in log.stacks.items()}
    codes = [code((signature.op, stacks.get(signature.stack))) for signature in log.signatures]
    return np.array(codes, np.int64)[log.calls.signature]


def continuation(tokens: Ints, position: int) -> Ints:
    """The calls that followed, up to `position`, the last time that the rank came the same way.

    For A B C A B, that is C A B. It is empty after a call that is the first of its kind.
    """
    past = tokens[max(0, position - _LOOK_BACK) : position]
    candidates = np.arange(1, len(past))
    matched = 0
    while matched < min(_MAX_CONTEXT, len(past)):
        deeper = candidates[candidates > matched]
        deeper = deeper[past[deeper - matched - 1] == past[-matched - 1]]
        if not len(deeper):
            break
        candidates, matched = deeper, matched + 1
    if not matched:
        return past[:0]
    return past[candidates[-1] :]


def departs_at(tokens: Ints, position: int) -> bool | None:
    """Whether a call is another than earlier steps had there; None if there are none to go by."""
    expected = continuation(tokens, position)
    if not len(expected):
        return None
    return bool(expected[0] != tokens[position])


def departs(log: RankLog, index: int) -> bool | None:
    """Whether a call breaks the order of the rank's calls on all its groups."""
    groups = np.array([signature.group for signature in log.signatures])[log.calls.signature]
    tokens = call_tokens(log, with_sites=False) ^ stack_tokens(log) ^ (groups << 32)
    return departs_at(tokens, _position(log, index))


def addressed_as_ever(log: RankLog, index: int, *, with_tags: bool) -> bool:
    """Whether a message has the peer and group that it had at this point of earlier steps."""
    addresses = []
    for one in log.signatures:
        tag = one.tag if with_tags else None
        addresses.append(code((one.op, site(log.frames(one.stack)), one.group, one.peer, tag)))
    tokens, position = np.array(addresses, np.int64)[log.calls.signature], _position(log, index)
    if tokens[position] not in tokens[:position]:
        return False
    return not departs_at(tokens, position)


def _position(log: RankLog, index: int) -> int:
    """Where the call with this index is in the log's columns."""
    return int(log.positions_of(np.array([index]))[0])
