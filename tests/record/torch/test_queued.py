"""Backends whose calls return at enqueue: a late one on the CPU, and NCCL where there is a GPU."""

import shutil

import pytest

from support.launch import Job, run_job, write_script
from support.recorded import Recorded

pytestmark = pytest.mark.job
LATE = "record/late_backend.py"


def until_device_stalls(trace, env):
    def third_is_done():
        return any("DONE UPPER_BOUND" in call.story for call in Recorded(trace).calls[3:])

    with Job(LATE, 2, trace, env=env) as job:
        job.wait_until(third_is_done)
    return Recorded(trace)


def test_enqueued_is_not_done_until_the_device_says_so(tmp_path, on_path):
    rank0 = until_device_stalls(tmp_path / "trace", on_path)
    assert all(call.queued for call in rank0.calls[1:])
    assert rank0.one("second").story[:2] == ["WAIT", "DONE ENQUEUED"]
    assert rank0.one("third").story == ["DONE ENQUEUED", "DONE UPPER_BOUND"]
    assert rank0.one("stuck").story == ["DONE ENQUEUED"]


def test_tags_are_left_out_and_a_barrier_is_complete(tmp_path):
    result = run_job(LATE, 2, tmp_path / "trace", args=["p2p"])
    rank0 = Recorded(result.trace)
    assert (rank0.one("p2p").tag, rank0.one("p2p").story) == (None, ["DONE ENQUEUED"])
    assert rank0.one("barrier").story == ["DONE OBSERVED"]


def test_device_timing_is_on_the_hosts_clock(tmp_path):
    rank0 = until_device_stalls(tmp_path / "trace", {"COLLTRACE_DEVICE_TIMING": "1"})
    first, second = ({name: ns for name, ns, _ in rank0.one(x).events} for x in ("first", "second"))
    assert rank0.one("first").issued_ns <= first["DEVICE_START"]
    assert first["DONE DEVICE"] - first["DEVICE_START"] > 49e6
    assert first["DONE DEVICE"] <= second["DEVICE_START"] < second["DONE UPPER_BOUND"]


ON_NCCL = """
    import sys, time, torch, torch.distributed as dist
    from torch.nn.parallel import DistributedDataParallel as DDP

    if not torch.cuda.is_available():
        sys.exit(77)
    dist.init_process_group("nccl")
    print("initialized", torch.cuda.is_initialized())
    x = torch.ones(4, device="cuda")
    dist.all_reduce(x)  # blocking
    dist.all_reduce(x, async_op=True).wait()  # handle
    model = DDP(torch.nn.Linear(4, 4).cuda())
    model(x).sum().backward()  # backward
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(x)
        time.sleep(2)  # the watchdog looks at the device meanwhile
    graph.replay()
    del graph
    dist.all_reduce(x)  # last
    time.sleep(3)
    dist.destroy_process_group()
"""


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs a GPU")
@pytest.mark.parametrize("timed", ["0", "1"])
def test_on_nccl(tmp_path, on_path, timed):
    env = on_path | {"COLLTRACE_DEVICE_TIMING": timed, "NCCL_SOCKET_IFNAME": "lo"}
    env |= {"TORCH_NCCL_TRACE_BUFFER_SIZE": "2000"}
    result = run_job(write_script(tmp_path, ON_NCCL), 1, tmp_path / "trace", env=env, fresh=True)
    if result.codes == [77]:
        pytest.skip("this torch has no CUDA")
    assert result.codes == [0], result.output
    assert "initialized False" in result.output
    rank0 = Recorded(result.trace)
    assert "DONE ENQUEUED" in rank0.one("blocking").story
    assert ("DONE DEVICE" in rank0.one("blocking").story) == (timed == "1")
    assert "WAIT" in rank0.one("handle").story
    assert (rank0.at("backward")[-1].owner, rank0.at("backward")[-1].thread) == ("model", "")
    assert "DONE UPPER_BOUND" in rank0.one("last").story
