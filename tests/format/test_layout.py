import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from colltrace.format import journal
from colltrace.format.journal import Kind
from colltrace.format.lines import from_line, to_line
from colltrace.format.ranks import from_ranges, to_ranges
from colltrace.format.records import Frame, Stack
from colltrace.format.segment import decode
from colltrace.format.source import enclosing_branch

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


@pytest.mark.parametrize(
    "line",
    [
        b"[]",
        b'{"type":"stack","ref":"1","frames":[]}',
        b'{"type":"stack","ref":1}',
        b'{"type":"signature","ref":1,"op":"send","nbytes":99999999999999999999}',
        b'{"type":"group","ref":1,"id":"a","members":[[0,1000000000,1]]}',
        b'{"type":"group","ref":1,"id":"a","members":[[0,4,0]]}',
        b"[" * 100_000,
    ],
    ids=lambda line: line[:60],
)
def test_a_bad_line_is_refused(line):
    with pytest.raises(ValueError, match=r"\w"):
        from_line(line)


def test_the_arms_of_an_if_are_told_apart():
    lines = [
        "a()",
        "if x:",
        "    b()",
        "elif y:",
        "    for z in w:",
        "        c()",
        "else:",
        "    d()",
        "e()",
    ]
    assert [enclosing_branch(lines, n) for n in (1, 3, 6, 8, 9)] == [(), (2, 2), (2, 4), (2, 7), ()]
