"""A wait for several messages blames only the neighbour whose message is missing."""

import pytest

import colltrace
from support.mpi import MPICH, OPEN_MPI, MpiJob, build, on

pytestmark = [pytest.mark.job, on(MPICH, OPEN_MPI)]


def findings_of(mpi, arguments, trace):
    """A stuck rank is left for long enough that a false cycle among the others would count."""
    with MpiJob(mpi, [build(mpi.compiler, "ring.c"), *arguments], 6, trace) as job:
        job.wait_for_report(
            lambda report: any(2 in f.culprits for f in report.alarms), stall_limit=2
        )
    report = colltrace.analyze(trace, stall_limit=1)
    assert "call_stalled" not in [finding.kind for finding in report.consequences]
    return [(finding.kind, finding.culprits) for finding in report.alarms]


@pytest.mark.parametrize(
    "arguments",
    [
        "sendrecv sleeps 3 barrier",
        "waitall sleeps 3 barrier",
        "any_tag sleeps 5",
        "any_tag sleeps 1",
        "testall sleeps 5",
    ],
)
def test_a_stuck_neighbour_is_the_only_cause(mpi, arguments, tmp_path):
    assert findings_of(mpi, arguments.split(), tmp_path) == [("rank_stuck", (2,))]


@pytest.mark.parametrize(
    "arguments", ["sendrecv leaves 5", "waitall leaves 5", "any_tag leaves 1", "waitany leaves 1"]
)
def test_a_neighbour_that_left_is_the_only_cause(mpi, arguments, tmp_path):
    assert findings_of(mpi, arguments.split(), tmp_path) == [("missing_call", (2,))]
