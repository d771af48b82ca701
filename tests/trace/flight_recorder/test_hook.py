"""Dumps of FlightRecorderHook, which serves nccl2 and the backends that record nothing."""

from functools import partial

import pytest

import colltrace
from colltrace.format.ops import ANY
from support.dumps import DAY_MS, TIMEOUT_MS, NcclJob, as_hook, hung_job, undecided, verdict

pytestmark = pytest.mark.usefixtures("parsing_in_process")
as_mpi = partial(as_hook, backend="mpi", completes=False)


def signatures(log):
    return [log.call(position).signature for position in range(len(log))]


@pytest.mark.parametrize(
    ("backend", "queued"), [("nccl2", True), ("nccl-lazy", True), ("gloo", False), ("ucc", False)]
)
def test_a_call_names_its_backend(tmp_path, backend, queued):
    trace = colltrace.load(hung_job().write(tmp_path, encode=partial(as_hook, backend=backend)))
    assert {(s.backend, s.queued) for s in signatures(trace.log(0))} == {(backend, queued)}
    assert verdict(colltrace.analyze(trace)) == [("rank_stuck", [2])]


def test_the_status_counts_op_ids_from_zero(tmp_path):
    trace = colltrace.load(hung_job().write(tmp_path, encode=as_hook, only_active=True))
    assert [trace.log(rank).seq.tolist() for rank in (0, 2)] == [[6], [5]]
    assert signatures(trace.log(2))[0].backend == "nccl2"
    assert verdict(colltrace.analyze(trace)) == [("rank_stuck", [2])]


@pytest.mark.parametrize("ring", [2000, 3])
@pytest.mark.parametrize("after_ms", [10, TIMEOUT_MS, DAY_MS])
def test_a_backend_without_completion_raises_no_alarm(tmp_path, ring, after_ms):
    job = NcclJob(4, [0, 1], [2, 3])
    job.call(group="1")
    for _ in range(5):
        job.call()
    report = colltrace.analyze(job.write(tmp_path, encode=as_mpi, ring=ring, after_ms=after_ms))
    assert report.findings == []
    assert any("completion is missing: the mpi backend" in line for line in report.unchecked)


@pytest.mark.parametrize("calls", [1, 3])
def test_without_completion_a_call_that_a_member_never_made_is_unfinished(tmp_path, calls):
    job = NcclJob(4)
    job.steps(2)
    for _ in range(calls):
        job.call(ranks=[0, 1, 3])
    assert verdict(colltrace.analyze(job.write(tmp_path, encode=as_mpi))) == [("rank_stuck", [2])]
    copied = job.write(tmp_path, encode=as_mpi, after_ms=DAY_MS)
    assert undecided(colltrace.analyze(copied)) == [[2], [0, 1, 3]]


def test_messages_with_tags_may_overtake_each_other(tmp_path):
    job = NcclJob(2)
    job.message(0, "send", 1, shape=[1])
    job.message(0, "send", 1, shape=[9])
    job.message(1, "recv", 0, shape=[9])
    job.message(1, "recv", 0, shape=[1])
    on_nccl = colltrace.analyze(job.write(tmp_path, encode=as_hook))
    assert [kind for kind, _ in verdict(on_nccl)] == ["argument_mismatch"]
    job.entries[1][-1]["profiling_name"] = "nccl:recv 1<-?"
    trace = colltrace.load(job.write(tmp_path, encode=partial(as_hook, backend="gloo")))
    assert [signature.peer for signature in signatures(trace.log(1))] == [0, ANY]
    assert colltrace.analyze(trace).findings == []


def ring_exchange(job, **fields):
    for rank in range(job.world):
        job.message(rank, "send", (rank + 1) % job.world, **fields)
        job.message(rank, "recv", (rank - 1) % job.world, **fields)


@pytest.mark.parametrize(
    ("function", "earlier", "kind"),
    [
        ("batch_isend_irecv", 0, "call_stalled"),
        ("train", 1, "deadlock"),
        (None, 1, "call_stalled"),
        (None, 0, "deadlock"),
    ],
)
def test_a_batch_is_known_by_its_stack_or_else_by_its_past(tmp_path, function, earlier, kind):
    frames = [{"name": function, "filename": "/job/a.py", "line": 1}] if function else []
    job = NcclJob(3)
    for _ in range(earlier):
        ring_exchange(job, frames=frames)
    ring_exchange(job, frames=frames, done=False)
    report = colltrace.analyze(job.write(tmp_path, encode=as_hook))
    assert report.alarms[0].kind == kind
    is_in_doubt = not function and not earlier
    assert any("may be taken for single" in line for line in report.unchecked) == is_in_doubt


def job_with_two_backends(gloo_call_before):
    """A hung job whose counter also counted one gloo call, before each rank's given entry."""
    job = hung_job()
    for entries, place in zip(job.entries, gloo_call_before, strict=True):
        for entry in entries[place:]:
            entry["collective_seq_id"] += 1
    return job


@pytest.mark.parametrize(
    ("places", "ring"), [([4, 4, 4, 4], 5), ([0, 3, 4, 5], 2000), ([4, 9, 9, 9], 2000)]
)
def test_the_calls_of_a_second_backend_are_taken_out_of_the_count(tmp_path, places, ring):
    job = job_with_two_backends(places)
    report = colltrace.analyze(job.write(tmp_path, encode=as_hook, ring=ring))
    assert verdict(report) == [("rank_stuck", [2])]
    assert report.findings[0].seq == 6


def test_where_that_count_cannot_be_mended_nobody_is_blamed(tmp_path):
    job = job_with_two_backends([3, 4, 4, 5])
    report = colltrace.analyze(job.write(tmp_path, encode=as_hook, ring=5))
    assert verdict(report) == [("call_stalled", [])]
    assert any("two backends" in line for line in report.unchecked)


def test_the_making_of_a_group_is_no_unfinished_call(tmp_path):
    job = NcclJob(2)
    job.call()
    job.call("split", pending=True)
    job.call()
    trace = colltrace.load(job.write(tmp_path, encode=as_hook))
    assert trace.log(0).seq.tolist() == [0, 1]
    assert colltrace.analyze(trace).findings == []
