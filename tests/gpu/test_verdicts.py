"""Jobs on NCCL with default settings, each with the verdict that it must get."""

import pytest
from gpu.faults import Fault, check_fault
from gpu.nccl_jobs import run

import colltrace

pytestmark = [pytest.mark.job, pytest.mark.gpu]

FAULTS = {
    "crossed_groups": Fault(
        4,
        """
        statistics, counts = dist.new_group(), ones(2)
        ready(statistics)
        for step in range(8):
            if rank % 2 and step == 5:
                dist.all_reduce(counts, group=statistics)  # here
                dist.all_reduce(x)
            else:
                dist.all_reduce(x)  # here
                dist.all_reduce(counts, group=statistics)
            x[0].item()
        """,
        ("deadlock",),
        (0, 1, 2, 3),
    ),
    "skipped_backward": Fault(
        3,
        """
        model = DDP(torch.nn.Linear(16, 16).cuda(), init_sync=False)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for step in range(8):
            if step == 2:
                ready()
            if rank == 1 and step == 5:
                continue
            model(ones(4, 16)).sum().backward()  # here
            optimizer.step()
        dist.barrier()  # here
        """,
        ("order_mismatch", "missing_call"),
        (1,),
    ),
    "extra_call_runs_ahead": Fault(
        3,
        """
        statistic = ones(2)
        ready()
        for step in range(40):
            compute(2)
            dist.all_reduce(x)
            if rank == 0 and step == 10:
                dist.all_reduce(statistic)  # here
        torch.cuda.synchronize()
        """,
        ("order_mismatch", "missing_call"),
        (0,),
    ),
    "rank_raises": Fault(
        3,
        """
        ready()
        for step in range(8):
            if rank == 1 and step == 5:
                raise ValueError("sample 8812 has no label")  # here
            dist.all_reduce(x)
            x[0].item()
        """,
        ("rank_failed",),
        (1,),
        says="sample 8812",
    ),
    "stuck_rank": Fault(
        3,
        """
        ready()
        for step in range(8):
            if rank == 1 and step == 5:
                queue.Queue().get()  # here
            dist.all_reduce(x)
            x[0].item()
        """,
        ("rank_stuck",),
        (1,),
    ),
    "stalled_kernel": Fault(
        3,
        """
        ready()
        for step in range(8):
            compute(600_000 if rank == 2 and step == 5 else 5)
            dist.all_reduce(x)  # here
            x[0].item()  # here
        """,
        ("device_stalled",),
        (2,),
    ),
    "recv_never_sent": Fault(
        2,
        """
        ready()
        for step in range(6):
            dist.barrier()
            if rank == 1:
                dist.recv(x, 0)  # here
            elif step != 4:
                dist.send(x, 1)
            dist.all_reduce(x)  # here
            x[0].item()
        """,
        ("deadlock", "missing_call", "unmatched_message"),
        None,
    ),
    "send_first": Fault(
        2,
        """
        outgoing, incoming = ones(1 << 22), ones(1 << 22)
        ready()
        dist.send(outgoing, 1 - rank)  # here
        dist.recv(incoming, 1 - rank)
        incoming[0].item()
        """,
        ("deadlock",),
        (0, 1),
    ),
    "stuck_stage": Fault(
        4,
        """
        activations = ones(1 << 22)
        ready()
        for step in range(6):
            if rank == 2 and step == 3:
                queue.Queue().get()  # here
            if rank > 0:
                dist.recv(activations, rank - 1)
            if rank < 3:
                dist.send(activations, rank + 1)
            activations[0].item()
        """,
        ("rank_stuck",),
        (2,),
    ),
    "cut_network_killed": Fault(
        3,
        """
        ready(timeout=600)
        stand_in.fake_cut_network()
        dist.all_reduce(x)  # here
        x[0].item()
        """,
        ("call_stalled",),
        (),
        ends="killed",
    ),
    "cut_network_one_aborts": Fault(
        3,
        """
        ready(timeout=4 if rank == 1 else 600)
        stand_in.fake_cut_network()
        dist.all_reduce(x)  # here
        x[0].item()
        """,
        ("call_stalled",),
        (),
        says="timeout",
    ),
    "killed_for_memory": Fault(
        3,
        """
        ready(timeout=600)
        for step in range(8):
            if rank == 1 and step == 5:
                os.kill(os.getpid(), signal.SIGKILL)
            dist.all_reduce(x)  # here
            x[0].item()
        """,
        ("rank_failed",),
        (1,),
        ends="stopped",
    ),
    "outsider_skips_new_group": Fault(
        3,
        """
        ready(timeout=600)
        if rank == 2:
            queue.Queue().get()  # here
        pair = dist.new_group([0, 1])
        dist.barrier()
        """,
        ("rank_stuck",),
        (2,),
        ends="killed",
    ),
    "all_in_destroy": Fault(
        3,
        """
        ready(timeout=600)
        stand_in.fake_cut_network()
        dist.all_reduce(x)  # here
        """,
        ("call_stalled",),
        (),
        ends="killed",
    ),
}

HEALTHY = {
    "fsdp2_and_a_ring": """
        from torch.distributed.fsdp import fully_shard

        model = torch.nn.Sequential(*(torch.nn.Linear(16, 16) for _ in range(3))).cuda()
        for part in (*model, model):
            fully_shard(part)
        for step in range(6):
            model(ones(4, 16)).sum().backward()
            ring = [
                dist.P2POp(dist.isend, ones(64), (rank + 1) % size),
                dist.P2POp(dist.irecv, ones(64), (rank - 1) % size),
            ]
            for work in dist.batch_isend_irecv(ring):
                work.wait()
        torch.cuda.synchronize()
    """,
    "a_mesh_and_uneven_parts": """
        mesh = dist.device_mesh.init_device_mesh("cuda", (2, 2), mesh_dim_names=("dp", "tp"))
        for step in range(6):
            dist.all_reduce(ones(64), group=mesh["tp"].get_group())
            dist.all_reduce(x, group=mesh["dp"].get_group())
            dist.all_gather([ones(8 + other) for other in range(size)], ones(8 + rank))
        torch.cuda.synchronize()
    """,
    "gloo_in_the_background": """
        def save():
            time.sleep(0.1 * rank)
            for _ in range(3):
                dist.all_reduce(torch.ones(3))

        saver = threading.Thread(target=save)
        saver.start()
        for step in range(20):
            dist.all_reduce(x)
            x[0].item()
            time.sleep(0.02)
        saver.join()
    """,
    "a_shrunk_default_group": """
        dist.barrier()
        if rank == 1:
            os._exit(0)
        dist.shrink_group([1])
        for step in range(3):
            dist.all_reduce(x)
        torch.cuda.synchronize()
    """,
    "a_shrunk_subgroup": """
        group = dist.new_group([0, 1, 2])
        if rank < 3:
            dist.barrier(group)
        if rank < 2:
            dist.all_reduce(x, group=dist.shrink_group([2], group))
        dist.barrier()
    """,
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_faulty_job(tmp_path, name):
    first = check_fault(tmp_path, FAULTS[name])
    if any((tmp_path / "dumps").iterdir()):
        # nccl2 dumps the timeout that a group was made with, so its dumps cannot date this hang.
        check_evidence(colltrace.analyze(tmp_path / "dumps", stall_limit=0), first)
    if FAULTS[name].ends == "by a timeout":
        check_evidence(colltrace.analyze(tmp_path / "job.log"), first)


def check_evidence(report, recorded):
    """Dumps and logs must show the hang, and name the same culprits or say what they lack."""
    assert report.alarms, report.to_dict()
    first = report.alarms[0]
    if first.culprits:
        assert first.culprits == recorded.culprits, first.to_dict()
    elif recorded.culprits:
        assert report.unchecked


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_job(tmp_path, name):
    backend = "cpu:gloo,cuda:nccl" if "gloo" in name else "nccl"
    report = colltrace.analyze(run(tmp_path, 4, HEALTHY[name], backend=backend).trace)
    alarms = [alarm.to_dict() for alarm in report.alarms if alarm.kind != "straggler"]
    assert alarms == []  # a busy machine makes stragglers
    assert report.calls > 12


def test_a_slow_device_is_found_although_the_hosts_run_ahead(tmp_path):
    source = """
        loss = ones(1)
        for step in range(60):
            compute(90 if rank == 2 else 30)
            dist.all_reduce(x)
            if step % 10 == 9:
                dist.all_reduce(loss)
                loss.item()
    """
    [finding] = colltrace.analyze(run(tmp_path, 3, source).trace).alarms
    assert (finding.kind, finding.culprits) == ("straggler", (2,))
    assert "device" in str(finding.to_dict())
