"""What is recorded of calls on NCCL, on both paths."""

import re

import pytest
from gpu.nccl_jobs import run, start

from colltrace.format.records import Error
from support.recorded import Recorded

pytestmark = [pytest.mark.job, pytest.mark.gpu]
FINISHED = {"DONE DEVICE", "DONE UPPER_BOUND"}


def times(call):
    return {name: time_ns for name, time_ns, _ in call.events}


def pending(call):
    return [name for name in call.story if name.startswith("PENDING")]


@pytest.fixture(scope="module")
def healthy(tmp_path_factory, on_path):
    source = """
        import weakref
        import torch.distributed._functional_collectives as funcol

        dist.barrier()  # barrier
        compute(300)
        dist.all_reduce(x)  # blocking
        work = dist.all_reduce(x, async_op=True)  # overlapped
        compute(100)
        work.wait()
        for stream in (torch.cuda.current_stream(), torch.cuda.Stream()):
            with torch.cuda.stream(stream):
                dist.all_reduce(x)  # two streams
        torch.cuda.synchronize()
        (dist.send if rank else dist.recv)(x, 1 - rank, tag=7)  # message
        ring = [dist.P2POp(dist.isend, x, 1 - rank), dist.P2POp(dist.irecv, ones(1024), 1 - rank)]
        for work in dist.batch_isend_irecv(ring):  # batch
            work.wait()
        funcol.wait_tensor(funcol.all_reduce(x, "sum", dist.group.WORLD))  # functional
        model = DDP(torch.nn.Linear(4, 4).cuda(), init_sync=False)
        model(ones(2, 4)).sum().backward()  # backward
        dist.all_reduce(torch.ones(3))  # host
        unawaited = dist.all_reduce(x, async_op=True)  # unawaited

        short_lived = ones(5)
        watcher = weakref.ref(short_lived)
        dist.all_reduce(short_lived, async_op=True).wait()
        del short_lived
        while watcher() is not None:  # torch's watchdog lets go of it a moment later
            time.sleep(0.01)
        torch.cuda.synchronize()
    """
    folder = tmp_path_factory.mktemp("healthy")
    return Recorded(run(folder, 2, source, backend="cpu:gloo,cuda:nccl", env=on_path).trace, 1)


def test_default_settings_keep_the_path_and_have_no_limit(healthy, capture):
    assert (healthy.process.capture, healthy.process.limits) == (capture, ())


@pytest.mark.parametrize(
    "label", ["blocking", "overlapped", "message", "batch", "functional", "backward"]
)
def test_a_call_is_enqueued_and_later_finished(healthy, label):
    for call in healthy.at(label):
        assert (call.queued, call.backend, call.device) == (True, "nccl", "cuda:1")
        assert {"DONE ENQUEUED", "DEVICE_START"} < set(call.story)
        assert FINISHED & set(call.story)


def test_a_call_that_nobody_waits_for_is_seen_to_finish(healthy):
    call = healthy.one("unawaited")
    assert "DONE ENQUEUED" not in call.story
    assert any(FINISHED & set(other.story) for other in healthy.calls[call.index :])


def test_device_times_are_on_the_hosts_clock(healthy):
    blocking, overlapped = times(healthy.one("blocking")), times(healthy.one("overlapped"))
    assert blocking["DEVICE_START"] - times(healthy.one("barrier"))["DONE OBSERVED"] > 200e6
    assert blocking["DEVICE_START"] <= blocking["DONE DEVICE"] < healthy.one("message").issued_ns
    assert overlapped["DEVICE_START WAIT"] - overlapped["DEVICE_START"] > 60e6


def test_streams_tell_calls_of_one_line_apart(healthy):
    default, other = (call.stream for call in healthy.at("two streams"))
    assert default == 0 != other


def test_the_hosts_backend_is_a_group_of_its_own(healthy):
    call = healthy.one("host")
    assert (call.group.id, call.seq, call.backend, call.device) == ("default/gloo", 0, "gloo", "")
    assert call.story == ["DONE OBSERVED"]


STALLS = {
    "blocking": "dist.all_reduce(x)  # stalled",
    "unawaited": "work = dist.all_reduce(x, async_op=True)  # stalled",
    "barrier": "dist.barrier()  # stalled",
    "message": "(dist.send if rank else dist.recv)(big, 1 - rank)  # stalled",
    "batch": "works = dist.batch_isend_irecv(ring)  # stalled",
}


@pytest.mark.parametrize("kind", STALLS)
def test_a_stall_shows_whose_stream_has_reached_the_call(tmp_path, on_path, kind):
    source = f"""
        big = ones(1 << 22)
        ring = [dist.P2POp(op, big.clone(), 1 - rank) for op in (dist.isend, dist.irecv)]
        (dist.send if rank else dist.recv)(big, 1 - rank)
        ready(timeout=600)
        compute(600_000 * rank)
        {STALLS[kind]}
        stay()
    """

    def stalled(rank):
        return [call for call in Recorded(job.trace, rank).calls if "# stalled" in call.source]

    def has_said_so_twice(rank):
        calls = stalled(rank)
        return calls and all(len(pending(call)) > 1 for call in calls)

    with start(tmp_path, 2, source, env=on_path) as job:
        job.wait_for_output("ready")
        job.wait_until(lambda: has_said_so_twice(0) and has_said_so_twice(1))
    for rank, state in enumerate(["PENDING REACHED", "PENDING UNREACHED"]):
        for call in stalled(rank):
            assert pending(call)[-1] == state
            assert not FINISHED & set(call.story)


def test_the_watchdogs_timeout_is_put_down_to_its_call(tmp_path, on_path):
    source = """
        ready()
        dist.all_reduce(x)  # finished
        if rank == 0:
            dist.all_reduce(x)  # alone
            dist.all_reduce(x)  # behind it
        stay()
    """
    with start(tmp_path, 2, source, env=on_path) as job:
        job.wait_until(lambda: job.codes[0] is not None)
        log = job.outputs[0]
    rank0 = Recorded(job.trace)
    assert "DONE DEVICE" in rank0.one("finished").story
    assert rank0.one("alone").story[-2:] == ["PENDING REACHED", "FAILED TIMEOUT"]
    assert rank0.one("behind it").story == ["DONE ENQUEUED"]
    [error] = rank0.all(Error)
    assert re.match(r"[A-Za-z ]{20,}", error.message)[0] in log


def test_a_call_that_the_job_aborts_is_not_finished(tmp_path, on_path):
    source = """
        group = dist.new_group()
        ready(group, timeout=600)
        if rank == 0:
            dist.all_reduce(x, group=group)  # aborted
        dist.distributed_c10d._abort_process_group(group)
        dist.all_reduce(x)  # next
        torch.cuda.synchronize()
    """
    rank0 = Recorded(run(tmp_path, 2, source, env=on_path).trace)
    assert not FINISHED & set(rank0.one("aborted").story)
    assert "DONE DEVICE" in rank0.one("next").story


def test_graphs_are_captured_beside_unfinished_calls(tmp_path, on_path):
    source = """
        def capture(graph, action):
            with torch.cuda.stream(torch.cuda.Stream()):
                graph.capture_begin(capture_error_mode="global")
                action()
                graph.capture_end()

        def communicate():
            dist.all_reduce(x)  # captured
            time.sleep(0.5)  # the recorder asks about the earlier call meanwhile

        dist.all_reduce(x)
        torch.cuda.synchronize()
        compute(1500)
        dist.all_reduce(x)  # before
        graphs = [torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()]
        capture(graphs[0], communicate)

        began, done = threading.Event(), threading.Event()
        def hold_open():
            compute(1)
            began.set()
            done.wait()
        def on_thread():
            torch.cuda.set_device(rank)
            capture(graphs[1], hold_open)
            print("captured on a thread")
        thread = threading.Thread(target=on_thread)
        thread.start()
        began.wait()
        time.sleep(0.5)
        done.set()
        thread.join()

        for graph in graphs:
            graph.replay()
        dist.all_reduce(x)  # after
        torch.cuda.synchronize()
        del graph, graphs
    """
    result = run(tmp_path, 1, source, env=on_path)
    rank0 = Recorded(result.trace)
    assert "captured on a thread" in result.output
    assert rank0.one("captured").replayed
    assert "DONE DEVICE" in rank0.one("before").story
    assert "DONE DEVICE" in rank0.one("after").story


STEPS = """
    import colltrace
    for step in range(200):
        dist.all_reduce(x)  # step
        colltrace.step()
    torch.cuda.synchronize()
"""


@pytest.mark.parametrize(
    ("setting", "steps"),
    [("", [*range(129), *range(183, 190)]), ("1", list(range(200))), ("0", [])],
)
def test_all_ranks_time_the_same_steps(tmp_path, on_path, setting, steps):
    trace = run(tmp_path, 2, STEPS, env=on_path | {"COLLTRACE_DEVICE_TIMING": setting}).trace
    for rank in (0, 1):
        recorded = Recorded(trace, rank)
        calls = recorded.at("step")
        assert [call.step for call in calls if "DONE DEVICE" in call.story] == steps
        is_limited = any("no completion" in limit for limit in recorded.process.limits)
        assert bool(FINISHED & set(calls[-1].story)) != is_limited
        assert setting == "0" or not is_limited


def test_events_are_used_again_and_only_on_the_ranks_device(tmp_path, on_path):
    source = """
        for burst in range(10):
            for _ in range(50):
                dist.all_reduce(x)
            torch.cuda.synchronize()
            time.sleep(0.3)
        print("events", stand_in.fake_events_made(), "devices", stand_in.fake_devices_asked())
    """
    output = run(tmp_path, 2, source, env=on_path).outputs[1]
    events, devices = map(int, re.search(r"events (\d+) devices (\d+)", output).groups())
    assert events < 2 * 500
    assert devices == 1 << 1


def test_groups_keep_their_ranks_when_the_default_one_shrinks(tmp_path, on_path):
    source = """
        dist.barrier()
        if rank == 1:
            os._exit(0)
        dist.shrink_group([1])  # shrink
        dist.broadcast(x, group_src=1)  # shrunk
        torch.cuda.synchronize()
    """
    trace = run(tmp_path, 3, source, env=on_path).trace
    rank0, rank2 = Recorded(trace, 0), Recorded(trace, 2)
    shrink, call = rank0.one("shrink"), rank0.one("shrunk")
    assert (shrink.op, shrink.api, shrink.story) == ("new_group", "shrink_group", ["DONE OBSERVED"])
    assert (call.group.ranks, call.root, call.seq) == ((0, 2), 2, 0)
    assert call.group.id == shrink.group.id == rank2.one("shrunk").group.id
    assert "DONE DEVICE" in call.story


SHARDED = {
    "fsdp1": "model = fsdp.FullyShardedDataParallel(model, auto_wrap_policy=lambda **_: True)",
    "fsdp2": "for module in (*model, model): fsdp.fully_shard(module)",
}


@pytest.mark.parametrize("generation", SHARDED)
def test_the_main_streams_wait_for_each_of_fsdps_calls_is_timed(tmp_path, on_path, generation):
    source = f"""
        from torch.distributed import fsdp

        model = torch.nn.Sequential(*(torch.nn.Linear(16, 16) for _ in range(3))).cuda()
        {SHARDED[generation]}
        model(ones(4, 16)).sum().backward()  # step
        torch.cuda.synchronize()
    """
    calls = Recorded(run(tmp_path, 2, source, env=on_path).trace, 1).at("step")
    of_layers = [call for call in calls if call.purpose in ("parameters", "gradients")]
    assert {call.op for call in of_layers} == {"all_gather", "reduce_scatter"}
    assert {call.story.count("DEVICE_START WAIT") for call in of_layers} == {1}


def test_a_wait_long_after_a_prefetch_has_finished_is_timed(tmp_path, on_path):
    source = """
        from torch.distributed.fsdp import fully_shard

        model = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.Linear(16, 16)).cuda()
        for module in (*model, model):
            fully_shard(module)
        model[0].set_modules_to_forward_prefetch([model[1]])
        model[0].register_forward_hook(lambda *_: time.sleep(0.5))
        model(ones(4, 16))  # forward
        torch.cuda.synchronize()
    """
    prefetch = times(Recorded(run(tmp_path, 2, source, env=on_path).trace, 1).at("forward")[1])
    assert prefetch["DEVICE_START WAIT"] - prefetch["DEVICE_START"] > 400e6


def test_following_side_streams_changes_nothing_that_is_compiled(tmp_path):
    source = """
        side = torch.cuda.Stream()

        def overlap(tensor):
            side.wait_stream(torch.cuda.current_stream())
            torch._dynamo.graph_break()
            torch.cuda.current_stream().wait_event(side.record_event())
            return tensor * 2

        def compile_anew():
            torch._dynamo.reset()
            torch._dynamo.utils.counters.clear()
            torch.compile(overlap, backend="eager")(x)
            counters = torch._dynamo.utils.counters
            return dict(counters["frames"]), dict(counters["stats"])

        before = compile_anew()
        with torch.cuda.stream(side):
            dist.all_reduce(x)
        assert hasattr(torch.cuda.Stream.wait_event, "__wrapped__")
        print("alike:", compile_anew() == before)
    """
    assert run(tmp_path, 2, source).output.count("alike: True") == 2
