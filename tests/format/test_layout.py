import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from colltrace.format import journal
from colltrace.format.journal import Kind
from colltrace.format.lines import from_line, to_line
from colltrace.format.ranks import from_ranges, to_ranges
from colltrace.format.records import Frame, Process, Stack
from colltrace.format.segment import decode, last_process

seeded = settings(derandomize=True, database=None, deadline=None)
words = st.integers(0, 2**63 - 1)


@seeded
@given(st.lists(st.integers(0, 40), unique=True))
def test_ranks_keep_their_order(ranks):
    assert list(from_ranges(to_ranges(ranks))) == ranks


@seeded
@given(words, words, words, st.integers(0, 2**32 - 1), st.integers(0, 255))
def test_an_event_reads_back(time_ns, call, value, ref, detail):
    fields = (Kind.DONE, time_ns, call, value, ref, detail)
    assert [column.tolist() for column in decode(journal.event(*fields)).events] == [
        [f] for f in fields
    ]


def test_no_changed_byte_passes_the_check():
    slot = journal.event(Kind.DONE, 123456789, 7)
    for offset in range(journal.SLOT_SIZE):
        for change in (1, 0x80, 0xFF):
            damaged = slot[:offset] + bytes([slot[offset] ^ change]) + slot[offset + 1 :]
            assert not len(decode(damaged).events.kind)


@seeded
@given(st.text())
def test_any_text_survives_the_journal(text):
    stack = Stack(1, (Frame("a.py", 3, source=text),))
    assert [from_line(line) for line in decode(journal.text(to_line(stack))).lines] == [stack]


def test_a_torn_line_does_not_spoil_the_next():
    line = to_line(Stack(1, (Frame("a.py", 3),)))
    assert decode(journal.text(line)[:32] + journal.text(line)).lines[-1] == line


def test_what_a_later_release_adds_is_passed_over():
    assert from_line(b'{"type":"novelty"}') is None
    assert from_line(b'{"type":"stack","ref":1,"frames":[],"novelty":2}') == Stack(1, ())


BAD_LINES = {
    "list indices must be": b"[]",
    "expected int, found str": b'{"type":"stack","ref":"1","frames":[]}',
    "missing 1 required .* 'frames'": b'{"type":"stack","ref":1}',
    "does not fit in 64 bits": b'{"type":"signature","ref":1,"op":"send","nbytes":%d}' % 10**20,
    "ranks must lie between": b'{"type":"group","ref":1,"id":"a","members":[[0,1000000000,1]]}',
    "must lie between": b'{"type":"group","ref":1,"id":"a","members":[[0,4,0]]}',
    "recursion|Stack overflow": b"[" * 100_000,
}


@pytest.mark.parametrize("reason", BAD_LINES)
def test_a_bad_line_is_refused_for_its_own_fault(reason):
    with pytest.raises(ValueError, match=reason):
        from_line(BAD_LINES[reason])


def test_the_order_and_spacing_of_a_records_keys_do_not_matter():
    process = Process("a-r0", "torch", "a", "a", 0, 0, step=7)
    fields = json.loads(to_line(process))
    line = json.dumps(dict(reversed(fields.items())), indent=None).encode()
    segment = decode(journal.text(line) + journal.event(Kind.CALL, 1))
    assert (last_process(segment.lines), segment.calls.step.tolist()) == (process, [7])
