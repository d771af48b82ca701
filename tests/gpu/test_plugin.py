"""NCCL's plugin beside torch's own NCCL backend, as in vLLM."""

import textwrap

import pytest
from gpu.nccl_jobs import run, start
from nccl.plugin_jobs import FIND_PYNCCL, calls_of, faults, shown_lines, wait_for_report

import colltrace

pytestmark = [pytest.mark.job, pytest.mark.gpu]

SERVER = """
    import pynccl
    stand_in.fake_events_made()  # pynccl's buffers are the host's

    def forward(count=8):
        dist.all_reduce(x)
        comm.all_reduce(count)

    torch.cuda.set_stream(stream := torch.cuda.Stream())
    comm = pynccl.Communicator("all", size, rank, stream.cuda_stream)
    forward()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    forward()
    graph.capture_end()
    for step in range(6):
        is_odd_one = rank == 1 and step == 4
        {}
        torch.cuda.synchronize()
"""


def server(line):
    return FIND_PYNCCL + textwrap.dedent(SERVER.format(line))


@pytest.mark.parametrize(("version", "mode"), [("4", "1"), ("7", "1"), ("7", "device")])
def test_no_call_is_counted_twice(tmp_path, on_path, version, mode):
    env = on_path | {"FAKE_NCCL_INTERFACE": version, "COLLTRACE_NCCL_PLUGIN": mode}
    trace = run(tmp_path, 2, server("graph.replay() if step % 2 else forward()"), env=env).trace
    made = [api for api, op in calls_of(trace, 1, "api", "op") if op == "all_reduce"]
    assert sorted(made) == ["all_reduce"] * 7 + ["ncclAllReduce"] * 7
    assert not faults(colltrace.analyze(trace))


@pytest.mark.parametrize(
    "line", ["forward(16 if is_odd_one else 8)", "stay() if is_odd_one else graph.replay()"]
)
def test_a_fault_is_found_with_its_rank_and_line(tmp_path, line):
    with start(tmp_path, 3, server(line), env={"COLLTRACE_NCCL_PLUGIN": "1"}) as job:
        finding = wait_for_report(job, lambda r: faults(r) and faults(r)[0].culprits).alarms[0]
    assert list(finding.culprits) == [1]
    assert line in shown_lines(finding)
