"""Collectives on symmetric memory, with torch's own operators and buffers."""

import pytest
from gpu.faults import Fault, check_fault
from gpu.nccl_jobs import run

import colltrace
from support.recorded import Recorded

pytestmark = [pytest.mark.job, pytest.mark.gpu]
FINISHED = {"DONE DEVICE", "DONE UPPER_BOUND"}
BUFFER = """
        import torch.distributed._symmetric_memory as symm_mem

        ops, name = torch.ops.symm_mem, dist.group.WORLD.group_name
        shared = symm_mem.empty(1024, device="cuda")
        handle = symm_mem.rendezvous(shared, name)
"""


@pytest.fixture(scope="module")
def healthy(tmp_path_factory, on_path):
    source = """
        from torch._subclasses import FakeTensorMode

        handle.barrier()  # barrier
        ops.one_shot_all_reduce_out(shared, "sum", name, ones(1024))  # one shot
        ops.two_shot_all_reduce_(shared, "sum", group_name=name)  # two shot
        dist.all_reduce(x)  # nccl
        ops.fused_all_gather_matmul(ones(4, 8), [ones(8, 2)], 0, name, return_A=True)  # gathered
        inner = 8 + rank
        ops.fused_matmul_reduce_scatter(ones(4, inner), ones(inner, 2), "avg", 0, name)  # scattered
        torch.ops._c10d_functional.wait_tensor(ops._low_contention_all_gather(x, name))  # aside
        with FakeTensorMode():
            ops._low_contention_all_gather(torch.empty(4, device="cuda"), name)  # traced
        graph = torch.cuda.CUDAGraph()
        for stream in (None, torch.cuda.graph(graph)):
            with stream or torch.no_grad():
                ops.one_shot_all_reduce(shared, "sum", name)  # twice
        graph.replay()
        graph.replay()
        torch.cuda.synchronize()
        del graph, stream
    """
    return run(tmp_path_factory.mktemp("symmetric"), 2, BUFFER + source, env=on_path).trace


def test_each_operator_is_one_call_of_a_group_of_its_own(healthy):
    calls = [call for call in Recorded(healthy, 1).calls if call.backend == "symm_mem"]
    assert [(call.op, call.algorithm, call.shapes, call.reduce_op) for call in calls] == [
        ("barrier", "barrier", None, None),
        ("all_reduce", "one_shot_all_reduce", ((1024,),), "sum"),
        ("all_reduce", "two_shot_all_reduce", ((1024,),), "sum"),
        ("all_gather", "fused_all_gather_matmul", ((4, 8),), None),
        ("reduce_scatter", "fused_matmul_reduce_scatter", ((4, 2),), "avg"),
        ("all_gather", "low_contention_all_gather", ((1024,),), None),
        *[("all_reduce", "one_shot_all_reduce", ((1024,),), "sum")] * 3,
    ]
    assert [call.seq for call in calls] == list(range(9))
    assert [call.replayed for call in calls[-3:]] == [False, True, True]
    assert {(call.group.id, call.device) for call in calls} == {("default/symm_mem", "cuda:1")}
    assert all(FINISHED & set(call.story) for call in (*calls[:7], calls[-1]))


def test_the_nvshmem_that_torch_bundles_is_not_taken_to_be_in_use(healthy):
    process, report = Recorded(healthy).process, colltrace.analyze(healthy)
    assert any("nvshmem" in library for library in process.libraries)
    assert (process.unrecorded, report.findings) == ((), [])


def test_signals_of_the_jobs_own_are_said_to_be_unrecorded(tmp_path):
    source = "        (handle.wait_signal if rank else handle.put_signal)(1 - rank)\n"
    report = colltrace.analyze(run(tmp_path, 2, BUFFER + source).trace)
    assert "calls made through symmetric memory's signals are not recorded" in report.unchecked


def faulty(odd_call, after="x[0].item()"):
    return f"""{BUFFER}
        counter = symm_mem.empty(4, device="cuda")
        have_kernel_wait("one_shot_all_reduce", symm_mem.rendezvous(counter, name))
        ready(timeout=600)
        for step in range(6):
            if rank == 1 and step == 4:
                {odd_call}  # here
            else:
                ops.one_shot_all_reduce(shared, "sum", name)  # here
            {after}
        dist.barrier()
    """


OUT_OF_STEP = ("order_mismatch", "missing_call")
FAULTS = {
    "skipped": (faulty("pass"), OUT_OF_STEP),
    "skipped_before_nccl": (faulty("pass", "dist.all_reduce(x); x[0].item()"), OUT_OF_STEP),
    "another_algorithm": (faulty('ops.two_shot_all_reduce_(shared, "sum", name)'), OUT_OF_STEP),
    "another_size": (
        faulty('ops.one_shot_all_reduce(shared[:8], "sum", name)'),
        ("argument_mismatch",),
    ),
    "stuck": (faulty("queue.Queue().get()"), ("rank_stuck",)),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_faulty_job(tmp_path, name):
    source, kinds = FAULTS[name]
    check_fault(tmp_path, Fault(3, source, kinds, (1,), ends="killed", says="one_shot"))
