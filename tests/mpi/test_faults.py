"""Each faulty program and its correct twin, on MPICH and on Open MPI."""

from pathlib import Path

import pytest

import colltrace
from support.mpi import (
    MPICH,
    OPEN_MPI,
    MpiJob,
    assert_healthy,
    build,
    line_of,
    lines_in,
    on,
    run_mpi,
)

pytestmark = [pytest.mark.job, on(MPICH, OPEN_MPI)]

WEIGHTS = Path(colltrace.__file__).parent / "demos/mpi_weights.c"
ALL = (0, 1, 2)
# The kind, the culprits, and words that the finding must hold.
ENDING = {
    "overwritten": ("invalid_request", (1,), "overwrites"),
    "never_completed": ("invalid_request", (1,), "never waits"),
    "no_finalize": ("invalid_request", (1,), "MPI_Finalize"),
    "collective_type": ("argument_mismatch", (1,), "int32"),
    "message_type": ("argument_mismatch", (), "int32,int64"),
    "truncated": ("argument_mismatch", (), "float64[4]"),
    "bad_count": ("invalid_request", (1,), "the count is -1"),
    "bad_root": ("invalid_request", (1,), "the root is 3"),
    "bad_peer": ("invalid_request", (1,), "the destination is 3"),
    "bad_tag": ("invalid_request", (1,), "the tag is -7"),
    "null_comm": ("invalid_request", (1,), "MPI_COMM_NULL"),
    "null_type": ("invalid_request", (1,), "MPI_DATATYPE_NULL"),
    "null_op": ("invalid_request", (1,), "MPI_OP_NULL"),
    "buffered_sends": ("deadlock", ALL, "a send was buffered"),
    "unsynchronized": ("deadlock", (0, 1), "a collective did not synchronize"),
    "never_received": ("missing_call", (), "a message that rank 1 never received"),
    "segfault": ("rank_failed", (1,), "SIGSEGV"),
    "aborts": ("rank_failed", (1,), "MPI_Abort"),
}
MAY_HANG = {
    "never_issued": ("invalid_request", (1,), "never issued"),
    "completed_twice": ("invalid_request", (1,), "already completed"),
    "wait_after_free": ("invalid_request", (1,), "already freed"),
    "probe_cycle": ("deadlock", ALL, "wait for each other"),
    # How far the ranks get past the crossed calls is up to MPI.
    "skipped_dup": ("missing_call or order_mismatch", (1,), "MPI_Comm_dup"),
}


def check(report, name, kind, culprits, words):
    (finding,) = report.alarms
    assert finding.kind in kind.split(" or ")
    assert finding.culprits == culprits
    assert words in str(finding.to_dict())
    assert line_of("faults.c", f"@{name} ") in lines_in(finding)


@pytest.mark.parametrize("name", ENDING)
def test_fault_that_ends(mpi, name, tmp_path):
    run_mpi(mpi, [build(mpi.compiler, "faults.c"), name], 3, tmp_path)
    check(colltrace.analyze(tmp_path), name, *ENDING[name])


@pytest.mark.parametrize("name", MAY_HANG)
def test_fault_that_may_hang(mpi, name, tmp_path):
    with MpiJob(mpi, [build(mpi.compiler, "faults.c"), name], 3, tmp_path) as job:
        job.wait_for_report()
    check(colltrace.analyze(tmp_path), name, *MAY_HANG[name])


def test_correct_twins(mpi, tmp_path):
    ended = run_mpi(mpi, [build(mpi.compiler, "faults.c")], 3, tmp_path)
    assert "buffered" not in str(assert_healthy(ended, tmp_path).unchecked)


def test_128_requests_with_skipped_calls(mpi, tmp_path):
    with MpiJob(mpi, [build(mpi.compiler, WEIGHTS)], 4, tmp_path) as job:
        report = job.wait_for_report(lambda report: report.alarms and report.calls == 502)
    finding = report.alarms[0]
    assert finding.kind in ("missing_call", "order_mismatch")
    assert sorted(side.ranks for side in finding.sides) == [(0, 2), (1, 3)]
    assert line_of(WEIGHTS, "start_reconciling(&") in lines_in(finding)


def test_128_requests_with_garbage(mpi, tmp_path):
    run_mpi(mpi, [build(mpi.compiler, WEIGHTS), "garbage"], 4, tmp_path)
    finding = colltrace.analyze(tmp_path).alarms[0]
    assert finding.kind == "invalid_request"
    assert set() < set(finding.culprits) <= {1, 3}
    wait, caller = line_of(WEIGHTS, "MPI_Wait(&"), line_of(WEIGHTS, "finish_reconciling(&")
    assert {wait, caller} <= lines_in(finding)


def test_128_requests_when_all_skip_alike(mpi, tmp_path):
    assert_healthy(run_mpi(mpi, [build(mpi.compiler, WEIGHTS), "healthy"], 4, tmp_path), tmp_path)
