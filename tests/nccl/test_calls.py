"""What the plugin records of healthy jobs."""

import pytest
from nccl.plugin_jobs import calls_of, faults, run
from nccl.scenarios import COLUMNS, EVERY_CALL, REPLAYS, every_call_of_rank_0

import colltrace

pytestmark = pytest.mark.job


def healthy_report(trace):
    report = colltrace.analyze(trace)
    assert not faults(report)
    return report


@pytest.mark.parametrize(("version", "mode"), [("4", "1"), ("6", "device"), ("7", "1")])
def test_each_call_is_recorded_with_global_ranks_and_its_line(tmp_path, version, mode):
    options = {"FAKE_NCCL_INTERFACE": version, "COLLTRACE_NCCL_PLUGIN": mode}
    trace = run(tmp_path, 3, EVERY_CALL, **options).trace
    assert calls_of(trace, 0, *COLUMNS) == every_call_of_rank_0(version)
    loaded = colltrace.load(trace)
    assert "comm.reduce(root=0)" in [frame.source for frame in loaded.log(0).call(2).frames]
    assert loaded.processes[0].versions["nccl_plugin"] == f"v{version}"
    assert healthy_report(trace).calls == 24


@pytest.mark.parametrize("version", ["4", "7"])
def test_calls_join_those_of_torch_in_the_order_of_the_program(tmp_path, version):
    source = """
        comm = Communicator("all", size, size - 1 - rank)
        for _ in range(2):
            dist.all_reduce(torch.ones(2))
            comm.broadcast(root=0)
            comm.send(0) if rank == 0 else comm.recv(1)
        comm.synchronize()
        dist.destroy_process_group()
        comm.all_gather()  # which outlives torch's groups
        comm.synchronize()
    """
    trace = run(tmp_path, 2, source, torch=True, FAKE_NCCL_INTERFACE=version).trace
    step = [("all_reduce", None, None), ("ncclBroadcast", 1, None), ("ncclSend", None, 1)]
    assert calls_of(trace, 0, "api", "root", "peer")[1:-2] == step * 2
    assert len(list((trace / "processes").iterdir())) == 2
    assert colltrace.load(trace).processes[1].versions["nccl_plugin"] == f"v{version}"
    healthy_report(trace)


def test_a_communicator_made_before_torch_begins_gives_a_second_run(tmp_path):
    source = """
        comm = Communicator("all", size, rank)
        for _ in range(4):
            comm.all_reduce()
        comm.synchronize()
        import torch.distributed as dist
        dist.init_process_group("gloo")
        dist.barrier()
    """
    report = healthy_report(run(tmp_path, 2, source).trace)
    assert report.calls == 8
    assert any("for the other, --run" in line for line in report.unchecked)


def test_a_rank_without_the_plugin_is_not_blamed(tmp_path):
    source = """
        if rank == 1:
            del os.environ["NCCL_PROFILER_PLUGIN"]
        comm = Communicator("all", size, rank)
        comm.all_reduce()
        comm.send(1) if rank == 0 else comm.recv(0)
        comm.synchronize()
    """
    report = healthy_report(run(tmp_path, 2, source, torch=True).trace)
    assert any("some members" in line for line in report.unchecked)


def test_an_all_to_all_is_its_messages_and_no_deadlock(tmp_path):
    source = """
        comm = Communicator("all", size, rank)
        comm.all_to_all()
        comm.synchronize()
    """
    trace = run(tmp_path, 2, source).trace
    assert calls_of(trace, 0, "op", "peer") == [("send", 1), ("recv", 1)]
    healthy_report(trace)


def test_processes_without_a_launcher_take_ranks_from_their_first_communicator(tmp_path):
    source = """
        comm = Communicator("all", size, rank)
        comm.all_reduce()
        comm.synchronize()
    """
    trace = run(tmp_path, 2, source, WORLD_SIZE="", fresh=True).trace
    assert colltrace.load(trace).ranks == [0, 1]
    assert healthy_report(trace).calls == 2


def test_a_process_with_several_gpus_is_one_rank(tmp_path):
    source = """
        def work(place):
            comm = Communicator("all", 4, place, pynccl.new_stream())
            both_exist.wait()
            comm.all_reduce()
            comm.synchronize()

        both_exist = threading.Barrier(2)
        threads = [threading.Thread(target=work, args=[2 * rank + gpu]) for gpu in (0, 1)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    """
    report = healthy_report(run(tmp_path, 2, source, WORLD_SIZE="").trace)
    assert (report.world_size, report.calls) == (2, 2)
    assert any("several GPUs" in line for line in report.unchecked)


@pytest.mark.parametrize(("version", "mode"), [("4", "1"), ("7", "device")])
def test_each_replay_of_a_graph_is_a_call(tmp_path, version, mode):
    options = {"FAKE_NCCL_INTERFACE": version, "COLLTRACE_NCCL_PLUGIN": mode}
    trace = run(tmp_path, 2, REPLAYS, **options).trace
    assert calls_of(trace, 1, "op") == [("all_gather",), *[("all_reduce",)] * 3]
    healthy_report(trace)


@pytest.mark.parametrize("mode", ["1", "device"])
def test_a_replay_of_torchs_graph_meets_the_same_calls_made_eagerly(tmp_path, mode):
    source = """
        from colltrace.record.torch.graphs import replays

        class Graph:  # a build of torch for CPUs has no CUDAGraph
            def capture_begin(self):
                self.capture = comm.capture()
                self.launch = self.capture.__enter__()

            def capture_end(self):
                self.capture.__exit__(None, None, None)

            def replay(self):
                self.launch()

        def forward():
            comm.all_reduce()

        replays.watch(Graph)
        comm, graph = Communicator("all", size, rank, pynccl.new_stream()), Graph()
        graph.capture_begin()
        forward()
        graph.capture_end()
        for step in range(3):
            graph.replay() if rank or step == 1 else forward()
            comm.all_gather()
        comm.synchronize()
    """
    trace = run(tmp_path, 2, source, torch=True, COLLTRACE_NCCL_PLUGIN=mode).trace
    expected = list(zip(["all_reduce", "all_gather"] * 3, range(6), strict=True))
    assert calls_of(trace, 0, "op", "seq")[1:] == calls_of(trace, 1, "op", "seq")[1:] == expected
    lines = [frame.source for frame in colltrace.load(trace).log(1).call(1).frames]
    assert {"comm.all_reduce()", "graph.replay() if rank or step == 1 else forward()"} < {*lines}
    assert not any("graphs" in line for line in healthy_report(trace).unchecked)


def test_replays_that_are_not_seen_are_named(tmp_path):
    report = healthy_report(run(tmp_path, 2, REPLAYS).trace)
    assert report.calls == 2
    assert any("CUDA graphs" in line for line in report.unchecked)


@pytest.mark.parametrize("torch", [False, True], ids=["own journal", "torch's journal"])
def test_a_long_job_keeps_every_call_across_segments(tmp_path, torch):
    source = """
        comm = Communicator("all", size, rank)
        library.fake_skip_transfers()
        for count in range(9000):  # more signatures than are kept at once
            comm.all_reduce(1 + count)
    """
    trace = run(tmp_path, 2, source, torch=torch, COLLTRACE_MAX_MB="16").trace
    assert len(list((trace / "calls").iterdir())) > 2
    expected = [(count, 4 + 4 * count) for count in range(9000)]
    assert calls_of(trace, 1, "seq", "nbytes")[-9000:] == expected
