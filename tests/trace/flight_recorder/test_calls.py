"""What becomes of a dump's entries."""

import pytest

import colltrace
from colltrace.format.journal import Done
from support.dumps import MS, NcclJob, as_json, verdict

pytestmark = pytest.mark.usefixtures("parsing_in_process")


def rows(trace, rank, *columns):
    calls = trace.calls().astype(object)
    calls = calls.where(calls.notna(), None)
    return calls[calls["rank"] == rank][list(columns)].to_numpy().tolist()


def test_operations_sizes_and_peers_are_translated(tmp_path):
    job = NcclJob(4, [3, 1])
    job.call("_all_gather_base", shape=[2, 3], dtype="BFloat16", line=7)
    job.call("all_reduce_barrier")
    job.call("reduce_scatter_tensor_coalesced", dtype="Float8_e4m3fn", output_sizes=[[1]])
    job.call("teleport", dtype="Qubit")
    for _ in range(2):
        job.message(3, "send", 1, group="1")
        job.message(1, "recv", 3, group="1")
    trace = colltrace.load(job.write(tmp_path))
    assert rows(trace, 3, "group", "seq", "op", "dtype", "nbytes", "peer", "site") == [
        ["default", 0, "all_gather", "bfloat16", 12, None, "train.py:7"],
        ["default", 1, "barrier", None, None, None, "train.py:20"],
        ["default", 2, "reduce_scatter", "float8_e4m3fn", 4, None, "train.py:20"],
        ["default", 3, "teleport", "qubit", None, None, "train.py:20"],
        ["1", 0, "send", "float32", 16, 1, "train.py:20"],
        ["1", 1, "send", "float32", 16, 1, "train.py:20"],
    ]
    assert verdict(colltrace.analyze(trace)) == []


def test_only_a_timed_call_has_device_times(tmp_path):
    job = NcclJob(1)
    job.call()
    job.call(duration_ms=2.0)
    job.call(pending=True)
    log = colltrace.load(job.write(tmp_path)).log(0)
    assert log.done_how.tolist() == [Done.UPPER_BOUND, Done.DEVICE, -1]
    assert log.done_ns[1] - log.device_start_ns[1] == 2 * MS


@pytest.mark.parametrize("counter", ["p2p", "collective"])
def test_a_batch_of_messages_takes_the_state_of_its_close(tmp_path, counter):
    """Older releases count the batch as a collective, which rank 2 then does not make."""
    job = NcclJob(3)
    job.call()
    for rank in (0, 1):
        job.batch(rank, [("send", 1 - rank), ("recv", 1 - rank)], counter=counter)
    job.call("broadcast")
    trace = colltrace.load(job.write(tmp_path))
    expected = [["all_reduce", 0], ["send", 0], ["recv", 0], ["broadcast", 1]]
    assert rows(trace, 0, "op", "seq") == expected
    assert trace.log(0).complete
    assert (trace.log(0).done_ns > 0).all()
    assert colltrace.analyze(trace).findings == []


@pytest.mark.parametrize("ring", [2000, 2])
def test_a_batch_of_collectives_is_one_call(tmp_path, ring):
    job = NcclJob(2)
    for rank in range(2):
        parts = [("_broadcast_oop", [3]), ("_broadcast_oop", [5])]
        job.batch(rank, parts, close="ALLGATHER_coalesced")
    job.call()
    trace = colltrace.load(job.write(job.write(tmp_path), ranks=[1], ring=ring))
    assert rows(trace, 0, "op", "seq") == [["all_gather", 0], ["all_reduce", 1]]
    assert colltrace.analyze(trace).findings == []


def test_a_batch_that_lists_only_its_close_can_hang(tmp_path):
    job = NcclJob(3)
    job.steps(1)
    job.message(0, "send", 1)
    job.message(1, "recv", 0)
    job.call("coalesced", ranks=[0, 1], pending=True)
    assert verdict(colltrace.analyze(job.write(tmp_path))) == [("rank_stuck", [2])]


def test_a_finished_batch_is_not_revived_by_a_dump_of_unfinished_entries(tmp_path):
    job = NcclJob(3)
    for rank in (0, 1):
        job.batch(rank, [("send", 1 - rank), ("recv", 1 - rank)])
    job.call(ranks=[0, 1], pending=True)
    trace = colltrace.load(job.write(tmp_path, only_active=True))
    assert (trace.log(0).done_ns > 0).tolist() == [True, True, False]
    assert verdict(colltrace.analyze(trace)) == [("rank_stuck", [2])]


@pytest.mark.parametrize("parts", [["send"], ["send", "recv"]])
def test_the_last_batch_in_a_dump_of_unfinished_entries_is_judged_by_the_status(tmp_path, parts):
    job = NcclJob(2)
    job.steps(2)
    for done in (True, True, False):
        job.batch(0, [(op, 1) for op in parts], done=done)
        log = colltrace.load(job.write(tmp_path, ranks=[0], only_active=True)).log(0)
        finished = (log.done_ns > 0).tolist()
        assert finished[-len(parts) :] == [done] * len(parts)
        assert all(finished[: -len(parts)]) or not done


def test_a_deep_stack_keeps_both_its_ends(tmp_path):
    job = NcclJob(1)
    files = ["/env/site-packages/trainer.py"] * 99 + ["/job/train.py"]
    job.call(frames=[{"name": "f", "filename": f, "line": n} for n, f in enumerate(files)])
    frames = colltrace.load(job.write(tmp_path)).log(0).call(0).frames
    assert [frame.line for frame in frames] == [*range(8), *range(52, 100)]
    assert [frame.file for frame in frames if not frame.library] == ["/job/train.py"]


def test_rings_that_wrapped_at_different_points_agree(tmp_path):
    job = NcclJob(4, [0, 1], [2, 3])
    for _ in range(10):
        job.steps(1)
        job.message(0, "send", 3)
        job.message(3, "recv", 0)
    for rank, ring in enumerate([2000, 17, 8, 1]):
        job.write(tmp_path, ranks=[rank], ring=ring)
    report = colltrace.analyze(tmp_path)
    assert report.findings == []
    assert any(line.startswith("ranks 1-3: older calls") for line in report.unchecked)


def test_a_mismatch_is_found_after_wrapping(tmp_path):
    job = NcclJob(4)
    job.steps(20)
    job.call(ranks=[0, 1, 2], pending=True)
    job.call(ranks=[3], shape=[5], pending=True)
    report = colltrace.analyze(job.write(job.write(tmp_path, ring=9), ranks=[0], ring=4))
    assert verdict(report) == [("argument_mismatch", [3])]
    assert report.findings[0].seq == 40


@pytest.mark.parametrize("options", [{"only_active": True}, {"ring": 0}])
def test_the_status_stands_in_for_entries(tmp_path, options):
    job = NcclJob(4, [0, 1], [2, 3])
    job.steps(3)
    job.call(group="2", ranks=[2], pending=True)
    job.call(ranks=[0, 1, 2], pending=True)
    report = colltrace.analyze(job.write(tmp_path, encode=as_json, **options), stall_limit=0)
    assert verdict(report) == [("rank_stuck", [3])]
    assert any("no entry in the dump" in line for line in report.unchecked)


def test_one_name_may_stand_for_two_groups(tmp_path):
    for name, ranks in (("broadcast", [0, 1]), ("all_reduce", [2, 3])):
        job = NcclJob(4, ranks)
        job.call(name, group="1")
        job.write(tmp_path, ranks=ranks)
    trace = colltrace.load(tmp_path)
    assert trace.calls().groupby("group", observed=True)["rank"].apply(list).sort_values(
        key=lambda ranks: ranks.str[0]
    ).tolist() == [[0, 1], [2, 3]]
    assert colltrace.analyze(trace).findings == []


def test_only_the_newest_initialization_is_read(tmp_path):
    job = NcclJob(2)
    job.steps(2)
    job.call("barrier", pg_id=1, collective_seq_id=1)
    trace = colltrace.load(job.write(tmp_path))
    assert rows(trace, 0, "op", "seq") == [["barrier", 0]]
    assert any("earlier initialization" in line for line in colltrace.analyze(trace).unchecked)


def test_a_rank_without_a_dump_is_suspected_where_all_others_wait(tmp_path):
    job = NcclJob(4)
    job.steps(2)
    assert verdict(colltrace.analyze(job.write(tmp_path, ranks=[0, 1, 2]))) == []
    job.call(pending=True)
    report = colltrace.analyze(job.write(tmp_path, ranks=[0, 1, 2]))
    assert (report.world_size, verdict(report)) == (4, [("rank_failed", [3])])
