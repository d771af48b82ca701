"""A backend whose calls return at enqueue, and that gives no completion. tests/gpu has NCCL."""

import pytest

import colltrace
from support.recorded import Recorded

pytestmark = pytest.mark.job


@pytest.fixture(scope="module")
def trace(run_once, on_path):
    return run_once("late_backend", 2, **on_path).trace


def test_a_return_is_not_taken_for_completion(trace):
    rank0 = Recorded(trace)
    blocking = rank0.one("blocking")
    assert (blocking.queued, blocking.backend) == (True, "latenccl")
    assert blocking.story == ["DONE ENQUEUED"]
    assert rank0.one("awaited").story == ["WAIT", "DONE ENQUEUED"]


def test_tags_are_left_out_and_a_barrier_is_complete(trace):
    rank0 = Recorded(trace)
    assert (rank0.one("p2p").tag, rank0.one("p2p").story[0]) == (None, "DONE ENQUEUED")
    assert rank0.one("barrier").story == ["DONE OBSERVED"]


def test_the_report_says_that_there_is_no_completion(trace):
    report = colltrace.analyze(trace)
    assert not report.findings
    assert any("latenccl" in line and "no completion" in line for line in report.unchecked)
