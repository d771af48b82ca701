"""A missing MPI_Finalize, as the ends of a rank tell it."""

import pytest

import colltrace
from colltrace.format.journal import Kind
from colltrace.format.records import End
from support import programs as p

PYTHONS = End(10, "exit", code=0)


@pytest.mark.parametrize(
    ("ends", "is_missing"),
    [
        ([End(20, "exit", code=0, finalized=False)], True),
        ([PYTHONS, End(20, "exit", code=0, finalized=False)], True),
        ([End(20, "exit", code=0, message="MPI_Finalize was not called")], True),  # an older trace
        ([PYTHONS, End(20, "exit", code=0, finalized=True)], False),
        ([PYTHONS], False),
    ],
)
def test_only_the_librarys_end_says_that_finalize_is_missing(ends, is_missing):
    builder = p.builder_for(0, 1, framework="mpi")
    builder.call(builder.signature("barrier", group=builder.group("world", [0])), 1)
    builder.event(Kind.DONE, 2, 0)
    for end in ends:
        builder.note(end)
    summaries = [alarm.summary for alarm in colltrace.analyze(p.trace_of([builder])).alarms]
    assert summaries == ["rank 0 exits without calling MPI_Finalize"] * is_missing
