"""A rank that hangs in wildcard receives, one of which may be too small for its message."""

import pytest

import colltrace
from colltrace.format.journal import Kind
from colltrace.format.ops import ANY
from support import programs as p

SECOND = 10**9


def mismatches(sends, receives, waited_s=9):
    """`sends` has the sizes that each of ranks 1, ... sends. `receives` has sources and sizes."""
    ranks = list(range(1 + len(sends)))
    builders = [p.builder_for(rank, len(ranks)) for rank in ranks]
    groups = [builder.group("default", ranks) for builder in builders]
    for builder, group, sizes in zip(builders[1:], groups[1:], sends, strict=True):
        for index, size in enumerate(sizes):
            signature = builder.signature("send", group=group, peer=0, tag=0, nbytes=size)
            builder.call(signature, 10 * index + 1, seq=index, index=index)
            builder.event(Kind.DONE, 10 * index + 2, index)
    fields = {"group": groups[0], "tag": ANY, "mode": "handle", "at_most": True}
    for index, (peer, size, *tag) in enumerate(receives):
        own = fields | {"peer": peer, "nbytes": size} | ({"tag": tag[0]} if tag else {})
        builders[0].call(builders[0].signature("recv", **own), index + 1, seq=index, index=index)
    for index in range(len(receives)):
        builders[0].event(Kind.WAIT, 100, index)
    for builder in builders:
        builder.event(Kind.HEARTBEAT, waited_s * SECOND, 0)
    findings = colltrace.analyze(p.trace_of(builders)).findings
    return [finding.parties for finding in findings if finding.kind == "argument_mismatch"]


@pytest.mark.parametrize("source", [1, ANY])
def test_wildcards_take_one_senders_messages_in_order(source):
    assert mismatches([[4, 16]], [(source, 8), (source, 8)]) == [{0, 1}]
    assert mismatches([[4, 16]], [(source, 8), (source, 16)]) == []


def test_a_short_wait_decides_nothing():
    assert mismatches([[4, 16]], [(1, 8), (1, 8)], waited_s=1) == []


def test_another_senders_message_may_have_taken_the_small_one():
    assert mismatches([[16], [4]], [(ANY, 8), (ANY, 16)]) == []


def test_a_later_receive_is_not_paired_past_a_wildcard():
    assert mismatches([[4, 16]], [(1, 4), (1, 16, 0)]) == []
    assert mismatches([[16, 4]], [(1, 16), (1, 4, 0)]) == []
