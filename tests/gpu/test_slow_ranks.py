"""Stragglers on NCCL with default settings. Delays are long beside a busy machine's."""

import pytest
from gpu.nccl_jobs import run

import colltrace

pytestmark = [pytest.mark.job, pytest.mark.gpu]

# Each loop calls `work`, in which rank 1's device or host is slow.
LOOPS = {
    "far_ahead": """
    for step in range(12):
        work()
        dist.all_reduce(x)
    """,
    "short_with_barriers": """
    for step in range(6):
        work()
        dist.barrier()
        dist.all_reduce(x)
    """,
    "overlap": """
    for step in range(10):
        handle = dist.all_reduce(x, async_op=True)
        work()
        handle.wait()
    """,
    "side_stream": """
    side = torch.cuda.Stream()
    for step in range(10):
        for bucket in range(4):
            work(1 / 4)
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                dist.all_reduce(x)
        torch.cuda.current_stream().wait_stream(side)
        colltrace.step()
    """,
    "kernels_on_side_stream": """
    side = torch.cuda.Stream()
    for step in range(10):
        with torch.cuda.stream(side):
            work()
            dist.all_reduce(x)
        side.synchronize()
        torch.cuda.current_stream().wait_stream(side)
    """,
    "ddp": """
    model = DDP(torch.nn.Linear(4, 4).cuda(), init_sync=False)
    for step in range(10):
        inputs = ones(2, 4)
        work()
        model(inputs).sum().backward()
        colltrace.step()
    """,
    "fsdp2": """
    model = torch.nn.Sequential(*(torch.nn.Linear(16, 16) for _ in range(4))).cuda()
    for layer in model:
        torch.distributed.fsdp.fully_shard(layer)
        layer.register_forward_pre_hook(lambda *_: work(1 / 4))
    torch.distributed.fsdp.fully_shard(model)
    for step in range(10):
        model(ones(4, 16)).sum().backward()
        colltrace.step()
    """,
    "pipeline": """
    for step in range(10):
        for microbatch in range(2):
            if rank == 1:
                dist.recv(x, 0)
            work(1 / 2)
            if rank == 0:
                dist.send(x, 1)
    """,
}
WORK = """
    import colltrace, torch.distributed.fsdp

    def work(share=1):
        time.sleep(share * 0.3 * (rank == 1 and {part!r} == "host"))
        compute(share * (300 if rank == 1 and {part!r} == "device" else 100))
"""


@pytest.mark.parametrize("part", ["device", "host"])
@pytest.mark.parametrize("loop", LOOPS)
def test_the_slow_rank_and_its_slow_part_are_named(tmp_path, loop, part):
    source = WORK.format(part=part) + LOOPS[loop] + "torch.cuda.synchronize()\n"
    report = colltrace.analyze(run(tmp_path, 2, source).trace)
    [finding] = report.alarms
    assert (finding.kind, finding.culprits) == ("straggler", (1,))
    assert finding.to_dict()["slow_part"] == part
    assert 1.5 < finding.extra["slowdown"] < 5  # truly about 3 or 4
    assert "rough" not in " ".join(finding.details)
    assert report.unchecked == []
