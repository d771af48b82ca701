"""Faults that MPI lets pass. One job commits them all, and another runs their correct twins."""

import sys

import pytest

import colltrace
from colltrace.format.journal import Kind
from support.mpi import (
    MPICH,
    OPEN_MPI,
    PROGRAMS,
    STANDARD_ABI,
    assert_healthy,
    build,
    line_of,
    on,
    run_alone,
    run_mpi,
    stand_in,
)

pytestmark = pytest.mark.job

CHECK_SENDS = {"COLLTRACE_CHECK_SENDS": "1"}
# The kind, the culprits, and words of the summary.
MISREAD = "argument_mismatch", (1,), "rank 1 receives float32 as int32"
OVERLAP = "invalid_request", (1,), "into memory that a pending receive is still to fill"
CHANGED = "invalid_request", (1,), "changes the data of an asynchronous"
BY_DEFAULT = {
    **dict.fromkeys(["gather", "gatherv", "allgather", "alltoall", "alltoallw"], MISREAD),
    "scatter": ("argument_mismatch", (1,), "receive int32 as float32"),
    # Either end of one link may be wrong.
    "alltoallv": ("argument_mismatch", (), "rank 1 receives float32 as int32"),
    "neighbors": ("argument_mismatch", (), "rank 1 receives float32 as int32"),
    "halves": ("argument_mismatch", (), "as int32"),
    **dict.fromkeys(["overlap", "blocking_overlap", "persistent_overlap"], OVERLAP),
    **dict.fromkeys(["columns", "blocks", "results"], OVERLAP),
    "freed": ("invalid_request", (1,), "frees the request of a receive"),
    "claimed": ("argument_mismatch", (), "sends float32[2] to rank 1, which expects int32[2]"),
}
ON_REQUEST = dict.fromkeys(
    ["changed", "unmapped", "changed_reduction", "changed_persistent"], CHANGED
)


def check_faults(mpi, trace, expected, env):
    ended = run_mpi(mpi, [build(mpi.compiler, "silent.c"), "wrong"], 3, trace, env=env)
    assert ended.code == 0, ended.output
    names = {line_of("silent.c", f"@{name} "): name for name in BY_DEFAULT | ON_REQUEST}
    found = {}
    for alarm in colltrace.analyze(trace).alarms:
        if alarm.kind != "straggler":
            (own,) = (side for side in alarm.sides if 1 in side.ranks)
            found[names.get(own.stack[0].line, alarm.summary)] = alarm
    assert found.keys() == expected.keys()
    for name, (kind, culprits, words) in expected.items():
        assert (found[name].kind, found[name].culprits) == (kind, culprits), name
        assert words in found[name].summary


@on(MPICH, OPEN_MPI, STANDARD_ABI)
def test_each_fault_is_found_at_its_line(mpi, tmp_path):
    check_faults(mpi, tmp_path, BY_DEFAULT | ON_REQUEST, CHECK_SENDS)


def test_the_data_of_sends_is_read_only_on_request(tmp_path):
    check_faults(MPICH, tmp_path, BY_DEFAULT, {})


@on(MPICH, OPEN_MPI, STANDARD_ABI)
def test_correct_twins(mpi, tmp_path):
    ended = run_mpi(mpi, [build(mpi.compiler, "silent.c")], 3, tmp_path, env=CHECK_SENDS)
    assert_healthy(ended, tmp_path)


def test_receives_overlap_exactly_where_mpi_would_fill_a_byte_twice(tmp_path):
    ended = run_alone([sys.executable, PROGRAMS / "random_types.py"], tmp_path)
    assert ended.returncode == 0, ended.stderr
    log = colltrace.load(tmp_path).log(0)
    found = [log.call_by_index(call).signature.tag for call in log.events_of(Kind.BUFFER).call]
    assert found == list(map(int, ended.stdout.split()))
    assert 100 < len(found) < 300  # of 400


def test_the_requests_of_mpichs_streams_are_valid(tmp_path):
    program = build(MPICH.compiler, "stand_ins.c", "-DUSES_STREAMS")
    assert run_alone([program], tmp_path, preload=[stand_in("STREAMS")]).returncode == 0
    report = colltrace.analyze(tmp_path)
    assert (report.alarms, report.calls) == ([], 2)
