"""Misused calls and handles, on traces written call by call."""

import pytest

import colltrace
from colltrace.analyzers.requests.scan import MAX_SITES
from colltrace.format.journal import Failure, Kind
from colltrace.format.records import End
from support import programs as p


class Rank:
    """The only rank of a job."""

    def __init__(self):
        self.builder, self.now = p.builder_for(0, 1), 0

    def call(self, op, line, group="default", outcome=Kind.DONE, detail=0, **fields):
        builder = self.builder
        where = {"group": builder.group(group, [0]), "stack": builder.stack(p.frames_at(line))}
        self.now += 10
        index = builder.call(builder.signature(op, **where, **fields), self.now)
        if outcome:
            builder.event(outcome, self.now + 1, index, detail=detail)

    def report(self):
        self.builder.note(End(self.now + 10, "exit"))
        return colltrace.analyze(p.trace_of([self.builder]))


@pytest.mark.parametrize("lines", [MAX_SITES, MAX_SITES + 1])
def test_lines_beyond_the_cap_are_said_to_be_unchecked(lines):
    rank = Rank()
    for line in range(lines):
        rank.call("barrier", line + 1, outcome=Kind.FAILED, detail=Failure.REFUSED)
    report = rank.report()
    assert len(report.findings) + len(report.consequences) == MAX_SITES
    assert ("invalid calls" in str(report.unchecked)) == (lines > MAX_SITES)


def test_a_call_on_a_destroyed_group_is_found_however_many_are_destroyed_later():
    rank = Rank()
    rank.call("destroy", 1, "first")
    rank.call("barrier", 2, "first")
    for number in range(50):
        rank.call("barrier", 3, f"later{number}")
        rank.call("destroy", 4, f"later{number}")
    finding = p.only_alarm(rank.report())
    assert finding.summary == "rank 0 calls barrier on a group that was destroyed"
    assert p.lines_of(finding) == {2}


def test_a_group_that_is_made_after_all_were_destroyed_is_valid():
    rank = Rank()
    for group in ("first", "second"):
        rank.call("barrier", 1, group)
        rank.call("finalize", 2, group)
    assert rank.report().findings == []
