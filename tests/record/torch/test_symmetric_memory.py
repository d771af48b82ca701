"""Operators on symmetric memory, as far as that needs no device. tests/gpu has torch's kernels."""

import pytest

import colltrace
from support.launch import run_job, write_script
from support.recorded import Recorded

pytestmark = pytest.mark.job

JOB = """
    import torch
    import torch.distributed as dist
    import torch.distributed._symmetric_memory

    ops = torch.ops.symm_mem

    def one_shot(tensor, reduce_op, group_name):
        if reduce_op != "sum":
            raise RuntimeError("only sum is supported")
        return tensor + 1

    def fused(shard, weights, dim, group_name, *, return_A=True):
        return ops.one_shot_all_reduce(shard, "sum", group_name) if return_A else None, weights

    torch.library.impl("symm_mem::one_shot_all_reduce", "CPU", one_shot)
    torch.library.impl("symm_mem::two_shot_all_reduce_", "CPU", lambda tensor, *_: tensor)
    torch.library.impl("symm_mem::fused_all_gather_matmul", "CPU", fused)
    dist.init_process_group("gloo")
    x, name = torch.ones(2, 4), dist.group.WORLD.group_name
    for step in range(2):
        assert ops.one_shot_all_reduce(x, "sum", name).sum() == 16  # plain
    keywords = {"return_A": False} if torch.__version__ >= (2, 7) else {}
    gathered, _ = ops.fused_all_gather_matmul(x, [x], 0, name, **keywords)
    assert (gathered is None) == bool(keywords)
    ops.fused_all_gather_matmul(x, [x], 0, name)  # fused
    ops.fused_all_gather_matmul(x.to("meta"), [x.to("meta").T], 0, name)
    ops.one_shot_all_reduce(x, "sum", "no such group")
    reduce = ops.two_shot_all_reduce_ if dist.get_rank() == 1 else ops.one_shot_all_reduce
    reduce(x, "sum", name)  # differs
    try:
        ops.one_shot_all_reduce(x, "max", name)  # refused
    except RuntimeError as error:
        print(error)
    dist.barrier()
"""


@pytest.fixture(scope="module")
def result(tmp_path_factory, on_path):
    folder = tmp_path_factory.mktemp("symmetric")
    result = run_job(write_script(folder, JOB), 3, folder / "trace", env=on_path)
    assert result.codes == [0, 0, 0], result.output
    return result


def test_only_the_outermost_real_calls_are_numbered(result):
    rank0 = Recorded(result.trace)
    calls = [call for call in rank0.calls if call.group and call.group.id == "default/symm_mem"]
    fused, one_shot = "fused_all_gather_matmul", "one_shot_all_reduce"
    assert [call.algorithm for call in calls] == [one_shot] * 2 + [fused] * 2 + [one_shot] * 2
    assert [call.seq for call in calls[:5]] == list(range(5))
    call = rank0.one("fused")
    assert (call.op, call.shapes, call.story) == ("all_gather", ((2, 4),), ["DONE ENQUEUED"])


def test_an_operators_error_reaches_the_job_and_the_trace(result):
    assert result.outputs == ["only sum is supported\n"] * 3
    assert Recorded(result.trace).one("refused").story == ["FAILED REFUSED"]


def test_another_algorithm_is_another_call(result):
    [finding] = [each for each in colltrace.analyze(result.trace).alarms if each.culprits == (1,)]
    assert finding.kind == "order_mismatch"
    assert finding.summary == (
        "rank 1 calls two_shot_all_reduce where ranks 0,2 call one_shot_all_reduce"
    )
